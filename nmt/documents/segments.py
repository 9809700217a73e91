"""Segments: text with inline codes, such as bold type or a link, in the one form that all file formats share.

A code is written as a *mark*: a character from a private-use plane, which gives its kind and its number. What it stands
for is the format's own business. So a segment is a string, which can be split into sentences and sent to the page.
"""

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import regex

from nmt.messages import InputError

OPEN, CLOSE, POINT, KEEP = range(4)  # the two ends of a pair; a code without text; text that stays as it is
FIRST_MARK, MOST_MARKS = 0xF0000, 0x4000  # of each kind, in a segment
KEEP_END = "\ufdef"  # after KEEP and its text
BOUNDARY = "\f"  # ends a sentence, and is not written

MARK = regex.compile(r"[\U000fc000-\U000fffff][^\ufdef\U000fc000-\U000fffff]*\ufdef|[\U000f0000-\U000fbfff]")
RESERVED = regex.compile(r"[\U000f0000-\U000fffff\ufdef]")
_AT_MARKS, _AT_RESERVED = regex.compile(f"({MARK.pattern})"), regex.compile(rf"({RESERVED.pattern}|\f)")

# Long work calls this function now and then. A server sets one that raises once its client has left.
INTERRUPT: ContextVar[Callable[[], None]] = ContextVar("interrupt", default=lambda: None)


@dataclass
class Document:
    """A file that has been read."""

    segments: list[str]
    write: Callable[[list[str], str | None], bytes]  # from their translations, and the language of those, to the file
    notes: list[str] = field(default_factory=list)  # what is left untranslated, such as "1 chart"; `write` may add some
    places: list[str] = field(default_factory=list)  # where each segment stands, if the format has a name for that
    languages: set[tuple[str | None, str | None]] = field(default_factory=set)  # the directions that it asks for

    def place_of(self, segment: int) -> str:
        return self.places[segment] if self.places else f"Paragraph {segment + 1}"

    @property
    def note(self) -> str:
        """One line that names what was left untranslated, or nothing."""
        return f"Left untranslated: {', '.join(dict.fromkeys(self.notes))}" if self.notes else ""


def kind_and_number(mark: str) -> tuple[int, int]:
    return divmod(ord(mark[0]) - FIRST_MARK, MOST_MARKS)


def plain(text: str) -> str:
    """Returns the text without its marks."""
    return RESERVED.sub("", text)


def masked_kept(text: str) -> str:
    """Returns the text with a NUL for each character of the stretches that are kept, up to their KEEP_END."""
    return MARK.sub(lambda mark: mark[0] if len(mark[0]) == 1 else "\0" * (len(mark[0]) - 1) + KEEP_END, text)


def has_same_codes(segment: str, translation: str) -> bool:
    """Whether the translation has each of the segment's marks once, with its pairs properly nested."""
    opened = []
    for kind, number in map(kind_and_number, marks := MARK.findall(translation)):
        if kind == OPEN:
            opened.append(number)
        elif kind == CLOSE and (not opened or opened.pop() != number):
            return False
    return sorted(marks) == sorted(MARK.findall(segment))


class Segment:
    """Builds a segment, and remembers what its marks mean.

    Codes that do not pair up are tolerated: real files have them.
    """

    def __init__(self) -> None:
        INTERRUPT.get()()
        self._parts: list[str] = []
        self._meanings: dict[str, Any] = {}
        self._open: list[tuple[Any, int]] = []  # each one's name, and its place among the parts

    @property
    def text(self) -> str:
        return "".join(self._parts)

    def add(self, text: str) -> None:
        for index, part in enumerate(_AT_RESERVED.split(text)):
            if index % 2:  # the user's own, as from a font of icons
                self.boundary(part) if part == BOUNDARY else self.point(part)
            else:
                self._parts.append(part)

    def point(self, meaning: Any) -> None:
        self._parts.append(self._mark(POINT, meaning))

    def boundary(self, meaning: Any = None) -> None:
        """Ends the sentence. A code there, such as a line break, has a `meaning`."""
        self._parts.append(BOUNDARY if meaning is None else BOUNDARY + self._mark(POINT, meaning) + BOUNDARY)

    def keep(self, text: str, meaning: Any) -> None:
        self._parts.append(self._mark(KEEP, meaning) + plain(text) + KEEP_END)

    def open(self, name: Any, meaning: Any) -> None:
        self._open.append((name, len(self._parts)))
        self.point(meaning)  # until it is closed

    def is_open(self, name: Any) -> bool:
        return any(other == name for other, _ in self._open[-20:])

    def close(self, name: Any, meaning: Any) -> None:
        if not self.is_open(name):
            self.point(meaning)
            return
        while (opened := self._open.pop())[0] != name:
            continue
        point = self._parts[opened[1]]
        opening, closing = (chr(ord(point) + (kind - POINT) * MOST_MARKS) for kind in (OPEN, CLOSE))
        self._meanings |= {opening: self._meanings[point], closing: meaning}
        self._parts[opened[1]] = opening
        self._parts.append(closing)

    def unpacked(self, translation: str) -> Iterator[tuple[int | None, Any]]:
        """Yields each mark's kind and meaning and, with the kind None, the text between them."""
        INTERRUPT.get()()
        for index, part in enumerate(_AT_MARKS.split(translation)):
            if index % 2 and part[0] in self._meanings:
                yield kind_and_number(part)[0], self._meanings[part[0]]
            elif text := plain(part).replace(BOUNDARY, ""):
                yield None, text

    def _mark(self, kind: int, meaning: Any) -> str:
        if len(self._meanings) >= MOST_MARKS:
            raise InputError(f"a paragraph has over {MOST_MARKS // 3:,} links, tags or changes of style")
        mark = chr(FIRST_MARK + kind * MOST_MARKS + len(self._meanings))
        self._meanings[mark] = meaning
        return mark

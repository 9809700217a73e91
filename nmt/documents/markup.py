"""Text with inline marks, such as bold type or a link, in the one form that all file formats share.

A mark is a character from a private-use plane, which gives its kind and its number. What it stands for is the format's
own business. So a paragraph is a plain string, which can be split into sentences and sent to the page.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import regex

from nmt.messages import InputError

OPEN, CLOSE, POINT, KEEP = range(4)
FIRST_MARK, MOST_MARKS = 0xF0000, 0x4000  # of each kind, in a paragraph
KEEP_END = "\ufdef"  # after KEEP, and the text that stays as it is

MARK = regex.compile(r"[\U000fc000-\U000fffff][^\ufdef]*\ufdef|[\U000f0000-\U000fbfff]")
RESERVED = regex.compile(r"[\U000f0000-\U000fffff\ufdef]")


class Document(NamedTuple):
    paragraphs: list[str]
    # From their translations, and the language of those, to the file.
    write: Callable[[list[str], str | None], bytes]


def kind_and_number(mark: str) -> tuple[int, int]:
    return divmod(ord(mark[0]) - FIRST_MARK, MOST_MARKS)


def plain(text: str) -> str:
    return RESERVED.sub("", text)


def masked_kept(text: str) -> str:
    """With a NUL for each character of the stretches that are kept."""
    return MARK.sub(lambda mark: mark[0] if len(mark[0]) == 1 else "\0" * len(mark[0]), text)


class Paragraph:
    """Builds one. Marks that do not pair up are tolerated, since real files have them."""

    def __init__(self) -> None:
        self._parts: list[str] = []
        self._meanings: dict[str, Any] = {}
        self._open: list[tuple[Any, int]] = []  # each one's name, and its place among the parts

    @property
    def text(self) -> str:
        return "".join(self._parts)

    def add(self, text: str) -> None:
        for index, part in enumerate(regex.split(f"({RESERVED.pattern})", text)):
            if index % 2:  # the user's own, as from a font of icons
                self.point(part)
            else:
                self._parts.append(part)

    def point(self, meaning: Any) -> None:
        self._parts.append(self._mark(POINT, meaning))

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
        """Each mark's kind and meaning, and with the kind None the text between them."""
        for index, part in enumerate(regex.split(f"({MARK.pattern})", translation)):
            if index % 2 and part[0] in self._meanings:
                yield kind_and_number(part)[0], self._meanings[part[0]]
            elif part:
                yield None, plain(part)

    def written(self, translation: str, escaped: Callable[[str], str] = str) -> str:
        """For a format whose marks stand for text."""
        return "".join(escaped(part) if kind is None else part for kind, part in self.unpacked(translation))

    def _mark(self, kind: int, meaning: Any) -> str:
        if len(self._meanings) >= MOST_MARKS:
            raise InputError(f"A paragraph has over {MOST_MARKS // 3:,} links, tags or changes of style")
        mark = chr(FIRST_MARK + kind * MOST_MARKS + len(self._meanings))
        self._meanings[mark] = meaning
        return mark

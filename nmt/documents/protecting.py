"""What a model reads of a sentence: stand-ins for its spans and terms, and none of its marks."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain, count
from typing import NamedTuple

import regex

from nmt.documents.glossary import Glossary
from nmt.documents.markup import CLOSE, KEEP, MARK, OPEN, kind_and_number, plain
from nmt.text.normalize import clean
from nmt.text.spans import APOSTROPHES, PLACEHOLDERS, QUOTES, SPAN, UNIT, UNREAD, Alphabet, find_spans
from nmt.text.tokenizers import Tokenizers

# For a model without placeholders: numbers, since nearly every corpus has some, and its translations copy them.
STAND_INS = ("10", "20", "30", "50", "40", "15", "12")
KNOWN_TERM = 2  # pieces, at most

OPENING_EDGE = regex.compile(r"^(?:[\"“„«‹(\[]\s?)+")
CLOSING_EDGE = regex.compile(r"(?:\s?[\"”“»›)\]]){1,4}$")
ENCLOSING = regex.compile(r"[\"“”„«»‹›()\[\]]")
SHOUTED = regex.compile(r"^(?=(?:\P{L}*[\p{sc=Latn}\p{sc=Cyrl}\p{sc=Grek}\p{sc=Armn}]){4})\P{Ll}*$")
HEADING = regex.compile(r"^\s*(?:\S+\s+){0,7}\S*[\p{Ll}\p{Lu}\d]\s*$")  # or a table's cell: a few words, and no stop


@dataclass
class Unit:
    """A word, a number, a punctuation mark or a whole span."""

    gap: str  # a space, or nothing
    text: str
    read: str  # by the model
    kept: str | None = None  # what must be in the translation for it
    is_term: bool = False


@dataclass
class Mark:
    """It covers the units from `first` up to `last`. One half of a pair may stand in another sentence."""

    first: int
    last: int
    opening: str
    closing: str = ""
    inner: list["Mark"] = field(default_factory=list)
    is_point: bool = False
    spaces: tuple[bool, bool] = (False, False)  # before and after a point


class Protected(NamedTuple):
    read: str
    units: list[Unit]  # empty if there is nothing to put back
    marks: list[Mark]
    in_capitals: bool = False
    is_heading: bool = False
    copied: str | None = None  # the translation, if there is nothing to translate
    is_foreign: bool = False  # whether that is because its words are all in a script that the model lacks


class _Span(NamedTuple):
    start: int
    end: int
    kept: str
    read: str | None = None  # None for a stand-in
    is_term: bool = False


class Protector:
    """For one direction of one model.

    A model with placeholders always gets them. Any other gets stand-ins only in a document, where nothing may be lost.
    """

    def __init__(self, tokenizers: Tokenizers, to: str | None, glossary: Glossary | None = None) -> None:
        self.alphabet: Alphabet = tokenizers.alphabet(to)
        self.placeholders, self._glossary = PLACEHOLDERS if tokenizers.placeholders[0] else "", glossary
        self._encode: Callable[[str], list[int]] = tokenizers.source.encode
        usual = next((mark for mark in self.alphabet.marks if mark in APOSTROPHES), None)
        self.apostrophes = {ord(mark): usual for mark in APOSTROPHES if usual and mark not in self.alphabet.marks}
        self.rare_quotes = regex.compile("|".join(x for x in QUOTES if x not in self.alphabet.marks) or "(?!)")
        self.quote = '"' if '"' in self.alphabet.marks else ""  # what the model reads for those

    def sentence(self, text: str, aligned: bool = False) -> Protected:
        if not text or not self.alphabet.scripts:  # a model of something other than words
            return Protected(text, [], [])
        spans = self._spans(text, self.alphabet.keeps_numbers) if self.placeholders else []
        return self._protected(text, text, spans + self._terms(text) + self._quotes(text), [], aligned)

    def in_document(self, marked: str, aligned: bool = False) -> Protected:
        text, marks, kept = _without_marks(marked)
        spans = kept + self._spans(text, with_numbers=True) + self._terms(text) + _edges(text) + self._quotes(text)
        return self._protected(marked, text, spans, marks, aligned, in_document=True)

    def for_given_translation(self, marked: str) -> Protected:
        """A person's text needs only the marks."""
        text, marks, kept = _without_marks(marked)
        return self._protected(marked, text, [span._replace(read="") for span in kept], marks, aligned=True)

    def _protected(
        self,
        marked: str,
        text: str,
        spans: list[_Span],
        marks: list[tuple[int, str]],
        aligned: bool,
        in_document: bool = False,
    ) -> Protected:
        words = text
        if spans := _without_overlaps(spans):
            ends = [0, *(span.end for span in spans)]
            words = " ".join(
                text[end:start] for end, start in zip(ends, [*(x.start for x in spans), None], strict=True)
            )
        if not any(map(str.isalpha, words)) and not any(span.is_term for span in spans):
            is_foreign = bool(self.alphabet.foreign.search(SPAN.sub(" ", text)))
            return Protected(clean(text), [], [], copied=marked, is_foreign=is_foreign)
        in_capitals = in_document and bool(SHOUTED.match(words))
        is_heading = in_document and bool(HEADING.match(text))
        if not (spans or marks or aligned or in_capitals or is_heading):
            return Protected(clean(text).translate(self.apostrophes), [], [])
        spans, marks = _with_inner_marks(spans, marks)
        units, starts, ends = self._units(text, spans)
        if in_capitals:
            self._to_usual_case(units)
        read = clean("".join(unit.gap + unit.read for unit in units))
        return Protected(read, units, _nested(marks, starts, ends), in_capitals, is_heading)

    def _spans(self, text: str, with_numbers: bool) -> list[_Span]:
        spans = [_Span(*sign.span(), sign[0], "") for sign in UNREAD.finditer(text)]
        return spans + [
            _Span(start, end, text[start:end]) for start, end in find_spans(text, self.alphabet, with_numbers)
        ]

    def _terms(self, text: str) -> list[_Span]:
        """The model reads a term that it knows, and so keeps its grammar. Without placeholders it reads every term."""
        spans = []
        for start, end, term in self._glossary.find(text) if self._glossary else ():
            is_read = not self.placeholders or len(self._encode(clean(text[start:end]))) <= KNOWN_TERM
            spans.append(_Span(start, end, term, text[start:end] if is_read else None, is_term=True))
        return spans

    def _quotes(self, text: str) -> list[_Span]:
        return [_Span(*quote.span(), quote[0], self.quote) for quote in self.rare_quotes.finditer(text)]

    def _units(self, text: str, spans: list[_Span]) -> tuple[list[Unit], list[int], list[int]]:
        """With where each starts and ends."""
        units: list[Unit] = []
        starts, ends = [], [0]
        placeholders, numbers = iter(self.placeholders), chain(STAND_INS, map(str, count(61)))

        def add(start: int, end: int, unit: Unit) -> None:
            after_number = units and units[-1].read[-1:].isdigit() and unit.read[:1].isdigit()
            unit.gap = " " if units and (start > ends[-1] or after_number) else ""
            units.append(unit)
            starts.append(start)
            ends.append(end)

        position = 0
        for span in [*spans, None]:
            for match in UNIT.finditer(text, position, span.start if span else len(text)):
                add(*match.span(), Unit("", match[0], match[0].translate(self.apostrophes)))
            if span:
                read = span.read
                if read is None:  # with 1, the noun stays singular
                    read = next(placeholders, None) or ("1" if plain(span.kept) == "1" else next(numbers))
                add(span.start, span.end, Unit("", text[span.start : span.end], read, span.kept, span.is_term))
                position = span.end
        return units, starts, ends[1:]

    def _to_usual_case(self, units: list[Unit]) -> None:
        """A word keeps its capital if the model knows it better so, as with a name."""
        is_first = True
        for unit in units:
            if unit.read.isupper():
                small, capitalised = unit.read.lower(), unit.read.capitalize()
                is_name = len(self._encode(capitalised)) < len(self._encode(small))
                unit.read, is_first = capitalised if is_first or is_name else small, False


def _edges(text: str) -> list[_Span]:
    """Quotation marks and brackets around the sentence, if it has none inside."""
    edges = [match for pattern in (OPENING_EDGE, CLOSING_EDGE) if (match := pattern.search(text))]
    if sum(len(ENCLOSING.findall(edge[0])) for edge in edges) < len(ENCLOSING.findall(text)):
        return []
    return [_Span(*mark.span(), mark[0], "") for mark in ENCLOSING.finditer(text)]


def _without_overlaps(spans: list[_Span]) -> list[_Span]:
    """The longest wins, and then the one that is listed first."""
    kept: list[_Span] = []
    for span in sorted(spans, key=lambda span: span.start - span.end):
        if all(span.end <= other.start or other.end <= span.start for other in kept):
            kept.append(span)
    return sorted(kept, key=lambda span: span.start)


def _without_marks(marked: str) -> tuple[str, list[tuple[int, str]], list[_Span]]:
    """The text, each mark with its place in that, and the stretches that are kept."""
    text, marks, kept, position = "", [], [], 0
    for match in MARK.finditer(marked):
        text, position = text + marked[position : match.start()], match.end()
        if kind_and_number(match[0])[0] == KEEP and plain(match[0]).strip():
            kept.append(_Span(len(text), len(text) + len(plain(match[0])), match[0]))
            text += plain(match[0])
        else:
            marks.append((len(text), match[0]))
    return text + marked[position:], marks, kept


def _with_inner_marks(spans: list[_Span], marks: list[tuple[int, str]]) -> tuple[list[_Span], list[tuple[int, str]]]:
    """Marks within a span stay in it, as where part of an address is hidden. So does what is kept within it."""
    places: dict[int, list[int]] = {}
    for place, mark in marks:
        places.setdefault(kind_and_number(mark)[1], []).append(place)
    new_spans = []
    for span in spans:
        inner = []
        for place, mark in marks:
            ends = places[kind_and_number(mark)[1]]
            is_pair_inside = len(ends) == 2 and span.start <= ends[0] and ends[1] <= span.end and ends != [*span[:2]]
            if plain(span.kept) == span.kept and not span.is_term and is_pair_inside and ends[0] < span.end:
                inner.append((place, mark))
        kept = span.kept
        for place, mark in reversed(inner):
            kept = kept[: place - span.start] + mark + kept[place - span.start :]
        marks = [mark for mark in marks if mark not in inner]
        new_spans.append(span._replace(kept=kept))
    return new_spans, marks


def _nested(marks: list[tuple[int, str]], starts: list[int], ends: list[int]) -> list[Mark]:
    stack = [Mark(0, len(starts), "")]
    for place, mark in marks:
        kind, before, after = kind_and_number(mark)[0], bisect_right(ends, place), bisect_left(starts, place)
        if kind == OPEN:
            stack[-1].inner.append(Mark(before, len(starts), mark))
            stack.append(stack[-1].inner[-1])
        elif kind == CLOSE and len(stack) > 1:
            closed = stack.pop()
            closed.last, closed.closing = max(after, closed.first), mark
        elif kind == CLOSE:
            stack[0].inner = [Mark(0, after, "", mark, stack[0].inner)]
        else:
            spaces = 0 < after <= before and ends[after - 1] < place, after < len(starts) and starts[after] > place
            stack[-1].inner.append(Mark(after, after, mark, is_point=True, spaces=spaces))
    return stack[0].inner

"""What a model reads of a sentence: what its corpus has taught it, and stand-ins for everything else."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, count
from typing import NamedTuple

import regex

from nmt.documents.glossary import Glossary
from nmt.documents.segments import CLOSE, KEEP, MARK, OPEN, POINT, kind_and_number, plain
from nmt.text.alphabet import APOSTROPHES, NUMBER_OR_SIGN, PUNCTUATION, QUOTES, Alphabet
from nmt.text.normalize import clean
from nmt.text.numerals import numerals
from nmt.text.spans import (
    MAY_HAVE_SPAN,
    NUMBER_PLACEHOLDERS,
    SPAN,
    UNIT,
    UNREAD,
    WORD_PLACEHOLDERS,
    find_spans,
    with_spelling_masked,
)
from nmt.text.tokenizers import Tokenizers

# For a model without placeholders: numbers, since nearly every corpus has some, and its translations copy them.
STAND_INS = ("10", "20", "30", "50", "40", "15", "12")
SPELT_STAND_INS = (5, 6, 7, 8)  # a model knows a small number best as a word, and few languages inflect these
KNOWN_WORD = 2  # pieces, at most

_DIGITS = "0123456789"
BRACKETS = {")": "(", "]": "[", "}": "{", "）": "（", "】": "【"}
SMALL_NUMBER = regex.compile(r"^\d{1,3}$")
STOP = regex.compile(r"[\p{Sentence_Terminal}…]")
OPENING_EDGE = regex.compile(r"^(?:[\"“„«‹(\[]\s?)+")
CLOSING_EDGE = regex.compile(r"(?:\s?[\"”“»›)\]]){1,4}$")
ENCLOSING = regex.compile(r"[\"“”„«»‹›()\[\]]")
SHOUTED = regex.compile(r"^(?=(?:\P{L}*[\p{sc=Latn}\p{sc=Cyrl}\p{sc=Grek}\p{sc=Armn}]){4})\P{Ll}*$")
HEADING = regex.compile(r"^\s*(?:\S+\s+){0,7}\S*[\p{Ll}\p{Lu}\d]\s*$")  # or a table's cell: a few words, and no stop
HEADING_END = regex.compile(r"[\p{L}\p{M}\d\ufdd0-\ufddb]$")


@dataclass
class Unit:
    """A word, a number, a punctuation mark or a whole span."""

    gap: str  # a space, or nothing
    text: str
    read: str  # by the model
    kept: str | None = None  # what must be in the translation for it
    is_term: bool = False
    spellings: tuple[str, ...] = ()  # how the model will write its stand-in, if that is a number in words

    @property
    def reads_its_term(self) -> bool:
        """Whether it is a glossary's term that the model translates, so that its own translation must be replaced."""
        return self.is_term and self.read == self.text


@dataclass
class Mark:
    """A code or a pair of brackets.

    It covers the units from `first` up to `last`. One half of a pair may stand in another sentence.
    """

    first: int
    last: int
    opening: str
    closing: str = ""
    inner: list["Mark"] = field(default_factory=list)
    is_point: bool = False
    spaces: tuple[bool, bool] = (False, False)  # before and after a point


class Protected(NamedTuple):
    """A sentence as the model reads it, and all that it takes to put the rest back."""

    read: str
    units: list[Unit]  # empty if there is nothing to put back
    marks: list[Mark]
    free: str | None = None  # the signs and digits that the translation may add; None if it is not checked at all
    in_capitals: bool = False
    is_heading: bool = False
    copied: str | None = None  # the translation, if there is nothing to translate
    is_foreign: bool = False  # whether that is because its words are all in a script that the model lacks


class _Span(NamedTuple):
    start: int
    end: int
    kind: str  # number | word | term | sign | other
    kept: str
    read: str | None = None  # None for a stand-in


class _Code(NamedTuple):
    """A mark or a bracket, and its place in the text."""

    place: int
    kind: int
    text: str


class Protector:
    """Prepares sentences for one direction of one model."""

    def __init__(self, tokenizers: Tokenizers, to: str | None, glossary: Glossary | None = None) -> None:
        self._tokenizers, self._glossary, self._to = tokenizers, glossary, to
        self.alphabet: Alphabet = tokenizers.alphabet(to)
        self.placeholders = tokenizers.placeholder_characters
        self._is_pretrained = tokenizers.source.name == "pretrained"  # such a model has read every number and sign
        usual = next((mark for mark in self.alphabet.marks if mark in APOSTROPHES), None)
        self.apostrophes = {ord(mark): usual for mark in APOSTROPHES if usual and mark not in self.alphabet.marks}

    @cached_property
    def spelt_stand_ins(self) -> list[tuple[str, tuple[str, ...]]]:
        """Small numbers in words that the model knows, each with its translations. They serve where it has no
        placeholders for numbers, and has not learnt the number itself."""
        languages = self._tokenizers.direction(self._to).codes
        if NUMBER_PLACEHOLDERS[0] in self.placeholders or not (languages[0] and languages[1]):
            return []
        stand_ins = []
        for value in SPELT_STAND_INS:
            read, written = (
                [x for x, y in numerals(code).items() if y == value and UNIT.fullmatch(x)] for code in languages
            )  # type: ignore[arg-type]
            if read and written and read[0][1:] and self._tokenizers.knows(read[0], 1):
                stand_ins.append((read[0], tuple(written)))
        return stand_ins

    def sentence(self, text: str) -> Protected:
        """Prepares a line. If the corpus rewrites its numbers, they are left to the model."""
        if not text or not self.alphabet.scripts:  # a model of something other than words
            return Protected(text, [], [])
        keeps_numbers = self.alphabet.keeps_numbers
        free = (self.alphabet.written or "") + ("" if keeps_numbers else _DIGITS)
        return self._protected(text, text, self._spans(text, [], keeps_numbers), [], free)

    def in_document(self, marked: str, aligned: bool = False) -> Protected:
        """Prepares a sentence with marks. An `aligned` one always has its units, for the page."""
        text, codes, kept = _without_marks(marked)
        spans = self._spans(text, kept + _edges(text), with_numbers=True)
        return self._protected(marked, text, spans, codes, self.alphabet.written or "", aligned, in_document=True)

    def for_given_translation(self, marked: str) -> Protected:
        """Prepares a sentence that a person has translated, which needs only its marks."""
        text, codes, kept = _without_marks(marked)
        return self._protected(marked, text, [span._replace(read="") for span in kept], codes, None, aligned=True)

    def _protected(
        self,
        marked: str,
        text: str,
        spans: list[_Span],
        codes: list[_Code],
        free: str | None,
        aligned: bool = False,
        in_document: bool = False,
    ) -> Protected:
        ends = [0, *(span.end for span in spans)]
        words = " ".join(text[end:start] for end, start in zip(ends, [*(x.start for x in spans), None], strict=True))
        if not any(map(str.isalpha, words)) and not any(span.kind == "term" for span in spans):
            is_foreign = bool(self.alphabet.foreign.search(SPAN.sub(" ", text)))
            return Protected(clean(text), [], [], copied=marked, is_foreign=is_foreign)
        in_capitals = in_document and bool(SHOUTED.match(words))
        ends_unread = bool(spans) and spans[-1].end == len(text) and spans[-1].read == ""
        is_heading = in_document and bool(HEADING.match(text) or (ends_unread and not STOP.search(words)))
        if not (spans or codes or aligned or in_capitals or is_heading):
            return Protected(clean(text).translate(self.apostrophes), [], [], free)
        spans, codes = _with_inner_marks(spans, codes)
        brackets = _brackets(spans, codes)
        units, starts, ends = self._units(text, spans, {bracket.place for bracket in brackets})
        if in_capitals:
            self._to_usual_case(units)
        read = clean("".join(unit.gap + unit.read for unit in units))
        if is_heading and HEADING_END.search(read) and "." in self._tokenizers.source_characters:
            read += "."  # a model that has only seen sentences would write on, in search of the end
        codes = sorted(codes + brackets, key=lambda code: code.place)
        return Protected(read, units, _nested(codes, starts, ends), free, in_capitals, is_heading)

    def _spans(self, text: str, given: list[_Span], with_numbers: bool) -> list[_Span]:
        """Returns all that the model must not translate as it likes, in order."""
        spans, masked = given + self._terms(text), with_spelling_masked(text, self.alphabet)
        for start, end, is_number in find_spans(text, self.alphabet):
            if not is_number or (with_numbers and not self._is_pretrained):
                spans.append(_Span(start, end, "number" if is_number else "word", text[start:end]))
        if MAY_HAVE_SPAN.search(text):
            spans += [_Span(*sign.span(), "other", sign[0], "") for sign in UNREAD.finditer(masked)]
            spans += [span for sign in NUMBER_OR_SIGN.finditer(masked) if (span := self._sign(sign, with_numbers))]
        spans += [span for mark in PUNCTUATION.finditer(text) if (span := self._punctuation(mark, text))]
        if not spans:
            return []
        spans = _with_signs_joined(_with_label_unread(_without_overlaps(spans, len(text)), text), text)
        return [span._replace(read=self._reading(span, text)) if span.read is None else span for span in spans]

    def _terms(self, text: str) -> list[_Span]:
        """The model reads a term that it knows, and so keeps its grammar. Without placeholders it reads every term."""
        spans = []
        for start, end, term in self._glossary.find(text) if self._glossary else ():
            is_read = not self.placeholders or self._tokenizers.knows(clean(text[start:end]), KNOWN_WORD)
            spans.append(_Span(start, end, "term", term, text[start:end] if is_read else None))
        return spans

    def _sign(self, sign: "regex.Match[str]", with_numbers: bool) -> _Span | None:
        if sign[0].isdecimal():
            return (
                _Span(*sign.span(), "number", sign[0], sign[0] if self._is_pretrained else None)
                if with_numbers
                else None
            )
        if sign[0] in (self.alphabet.spelling or ""):
            return None
        if sign[0] in self.alphabet.signs or self._is_pretrained:
            return _Span(*sign.span(), "other", sign[0], sign[0])
        is_bracket = sign[0] in BRACKETS or sign[0] in BRACKETS.values()
        return _Span(*sign.span(), "other", sign[0], "") if is_bracket else _Span(*sign.span(), "sign", sign[0])

    def _punctuation(self, mark: "regex.Match[str]", text: str) -> _Span | None:
        """A mark that the model does not know is kept, and it reads the nearest one that it does."""
        known = self._tokenizers.source_characters
        if mark[0] in QUOTES:
            usual = '"' if '"' in self.alphabet.marks else ""
            return None if mark[0] in self.alphabet.marks else _Span(*mark.span(), "other", mark[0], usual)
        if (
            self._is_pretrained
            or mark[0] in known
            or ord(mark[0]) in self.apostrophes
            or self._tokenizers.knows(mark[0], 3)
        ):
            return None
        is_in_word = text[mark.start() - 1 : mark.start()].isalpha() and text[mark.end() : mark.end() + 1].isalpha()
        usual = "-" if is_in_word else "." if STOP.match(mark[0]) else ","
        is_inside = mark.start() > 0 and (usual == "." or mark.end() < len(text))
        return _Span(*mark.span(), "other", mark[0], usual if is_inside and usual in known else "")

    def _reading(self, span: _Span, text: str) -> str | None:
        """Returns what the model reads for a span, or None if that is a stand-in."""
        if span.kind == "sign":  # one that stands like a word takes a placeholder, and any other is not read at all
            is_between_words = text[span.start - 1 : span.start].isspace() and text[span.end : span.end + 1].isspace()
            return None if self.placeholders and is_between_words else ""
        if span.kind == "number" and span.kept.isdecimal():
            is_known = not self.placeholders and self._tokenizers.knows(span.kept, 1)
            return span.kept if is_known or span.kept == "1" else None  # after 1, the noun stays singular
        return None

    def _units(self, text: str, spans: list[_Span], skipped: set[int]) -> tuple[list[Unit], list[int], list[int]]:
        """Returns the units, with where each starts and ends. The spans that start at the places `skipped` get none."""
        units: list[Unit] = []
        starts, ends = [], [0]
        taken = set(NUMBER_OR_SIGN.findall(text))
        numbers = (x for x in chain(STAND_INS, map(str, count(61))) if x not in taken)
        for_words, for_numbers = (
            iter([x for x in self.placeholders if x in kind]) for kind in (WORD_PLACEHOLDERS, NUMBER_PLACEHOLDERS)
        )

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
            if span and span.start not in skipped:
                unit = Unit("", text[span.start : span.end], span.read or "", span.kept, span.kind == "term")
                if span.read is None and SMALL_NUMBER.match(unit.text) and span.kind == "number":
                    unused = (
                        x for x in self.spelt_stand_ins if x[0] not in (text.lower() + " ".join(u.read for u in units))
                    )
                    unit.read, unit.spellings = next(unused, ("", ()))
                if span.read is None and not unit.read:
                    unit.read = next(for_numbers if span.kind == "number" else for_words, None) or next(numbers)
                add(span.start, span.end, unit)
            position = span.end if span else position
        return units, starts, ends[1:]

    def _to_usual_case(self, units: list[Unit]) -> None:
        """Turns capitals into small letters. A word keeps its first if the model knows it better so, as with a name."""
        is_first, encode = True, self._tokenizers.source.encode
        for unit in units:
            if unit.read.isupper():
                small, capitalised = unit.read.lower(), unit.read.capitalize()
                is_name = len(encode(capitalised)) < len(encode(small))
                unit.read, is_first = capitalised if is_first or is_name else small, False


def _edges(text: str) -> list[_Span]:
    """Finds the quotation marks and brackets around the sentence, if it has none inside."""
    edges = [match for pattern in (OPENING_EDGE, CLOSING_EDGE) if (match := pattern.search(text))]
    if sum(len(ENCLOSING.findall(edge[0])) for edge in edges) < len(ENCLOSING.findall(text)):
        return []
    return [_Span(*mark.span(), "other", mark[0], "") for mark in ENCLOSING.finditer(text)]


def _without_overlaps(spans: list[_Span], length: int) -> list[_Span]:
    """Chooses among spans that overlap. Kept text wins, then the longest, and then the one that is listed first."""
    kept, is_taken = [], bytearray(length)
    for span in sorted(spans, key=lambda span: (not MARK.match(span.kept), span.start - span.end)):
        if not any(is_taken[span.start : span.end]):
            is_taken[span.start : span.end] = b"\1" * (span.end - span.start)
            kept.append(span)
    return sorted(kept)


def _with_label_unread(spans: list[_Span], text: str) -> list[_Span]:
    """Leaves out a label that begins with a sign and stands before a capital, such as § 3 or a verse's \\v 1."""
    if spans[0].start or spans[0].kind == "number" or text[0].isalnum():
        return spans
    size = end = 0
    for span in spans:
        if text[end : span.start].strip() or span.read is not None or span.kept != text[span.start : span.end]:
            break
        size, end = size + 1, span.end
    is_label = size and text[end : end + 1].isspace() and text[end + 1 : end + 2].isupper()
    return [_Span(0, end, "other", text[:end], ""), *spans[size:]] if is_label else spans


def _with_signs_joined(spans: list[_Span], text: str) -> list[_Span]:
    """Joins spans that touch, and each sign to the spans beside it, as in < 18 or 5 × 3."""
    groups: list[list[_Span]] = []
    for span in spans:
        last = groups[-1][-1] if groups else span
        are_plain = all(x.read is None and x.kept == text[x.start : x.end] and x.kind != "term" for x in (last, span))
        between = text[last.end : span.start]
        if groups and are_plain and not (between.strip() if "sign" in (last.kind, span.kind) else between):
            groups[-1].append(span)
        else:
            groups.append([span])
    joined = []
    for first, *rest in groups:
        kind = next(x for x in ("word", "number", first.kind) if x in {span.kind for span in (first, *rest)})
        joined.append(_Span(first.start, rest[-1].end, kind, text[first.start : rest[-1].end]) if rest else first)
    return joined


def _brackets(spans: list[_Span], codes: list[_Code]) -> list[_Code]:
    """Returns the pairs of unread brackets that hold no mark. Like marks, they go around their words' translation."""
    pairs, places = [], [code.place for code in codes]
    opened: list[_Span] = []
    for span in (span for span in spans if span.read == ""):
        if span.kept in BRACKETS.values():
            opened.append(span)
        elif opened and opened[-1].kept == BRACKETS.get(span.kept):
            first = opened.pop()
            if first.end < span.start and bisect_right(places, first.start) == bisect_right(places, span.start):
                pairs += [_Code(first.start, OPEN, first.kept), _Code(span.start, CLOSE, span.kept)]
    return pairs


def _without_marks(marked: str) -> tuple[str, list[_Code], list[_Span]]:
    """Returns the text, its marks, and the stretches that are kept."""
    text, codes, kept, position = "", [], [], 0
    for match in MARK.finditer(marked):
        text, position, kind = text + marked[position : match.start()], match.end(), kind_and_number(match[0])[0]
        if kind == KEEP and (shown := plain(match[0])).strip():
            kept.append(_Span(len(text), len(text) + len(shown), "number" if shown.isdecimal() else "word", match[0]))
            text += shown
        else:
            codes.append(_Code(len(text), min(kind, POINT), match[0]))
    return text + marked[position:], codes, kept


def _with_inner_marks(spans: list[_Span], codes: list[_Code]) -> tuple[list[_Span], list[_Code]]:
    """Moves the pairs of marks that lie within a span into it, as where part of an address is bold."""
    places: dict[int, list[int]] = {}
    for code in codes:
        places.setdefault(kind_and_number(code.text)[1], []).append(code.place)
    new_spans = []
    for span in spans:
        inner = []
        for code in codes if plain(span.kept) == span.kept and span.kind != "term" else ():
            ends = places[kind_and_number(code.text)[1]]
            if len(ends) == 2 and span.start <= ends[0] < ends[1] <= span.end and ends != [span.start, span.end]:
                inner.append(code)
        if inner and any(span.start < x.place < span.end and x.kind != POINT and x not in inner for x in codes):
            inner = []  # a pair that cuts the span is widened over it, and would enclose these
        kept = span.kept
        for code in reversed(inner):
            kept = kept[: code.place - span.start] + code.text + kept[code.place - span.start :]
        codes = [code for code in codes if code not in inner] if inner else codes
        new_spans.append(span._replace(kept=kept))
    return new_spans, codes


def _nested(codes: list[_Code], starts: list[int], ends: list[int]) -> list[Mark]:
    """Returns the codes as a tree over the units, which start and end at these places."""
    stack = [Mark(0, len(starts), "")]
    for place, kind, text in codes:
        before, after = bisect_right(ends, place), bisect_left(starts, place)
        if kind == OPEN:
            stack[-1].inner.append(Mark(before, len(starts), text))
            stack.append(stack[-1].inner[-1])
        elif kind == CLOSE and len(stack) > 1:
            closed = stack.pop()
            closed.last, closed.closing = max(after, closed.first), text
        elif kind == CLOSE:
            stack[0].inner = [Mark(0, after, "", text, stack[0].inner)]
        else:
            spaces = 0 < after <= before and ends[after - 1] < place, after < len(starts) and starts[after] > place
            stack[-1].inner.append(Mark(after, after, text, is_point=True, spaces=spaces))
    return stack[0].inner

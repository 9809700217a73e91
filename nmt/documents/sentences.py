"""Splitting a paragraph into sentences. A needless split costs little, and a missed one a whole sentence."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import regex

from nmt.documents.segments import INTERRUPT, RESERVED, masked_kept, plain
from nmt.text.languages import UNSPACED, base_language, letters_of
from nmt.text.spans import SPAN

# A dot after one of these ends no sentence ...
_TITLES = (
    "Mr|Mrs|Ms|Mt|Dr|Dra|Prof|Rev|St|Sr|Sra|Srta|Mme|Mlle|Hr|Fr|Sig|Dott|Avv|Ing|dott|prof|sig|avv|ing|dr|sr|sra|vs|cf"
    r"|[Ss]ig\.[rn]a|[Dd]ott\.ssa|[Pp]rof\.ssa|e\.g|i\.e|z\.B|d\. ?h|bzw|ул"
    r"|(?<!(?<!\p{L})\p{Ll}{5,20}\s)[A-HJ-ZА-Я]"  # an initial, but not that of "vitamin C."
)
# ... nor after one of these before a number ...
_BEFORE_NUMBERS = "[Nn]o|[Nn]r|n|pp?|[Pp][aá]g|[Aa]rt|[Ff]ig|[Vv]ol|[Cc]ap|[Tt]el|ca|Jan|Feb|Aug|Sept?|Oct|Nov|Dec"
# ... nor after one of these before a small letter.
_ABBREVIATIONS = r"etc|ecc|usw|ca|approx|Inc|Ltd|Jr|(?:\p{L}\.){1,4}\p{L}"
_DOTTED_ORDINALS = ("cs", "da", "de", "et", "fi", "hr", "hu", "is", "lv", "nb", "no", "pl", "sk", "sl", "sr", "tr")

_STOP = r"[\p{Sentence_Terminal}…។៕།༎]"
_CLOSER = (
    r"(?:[\p{Pe}\p{Pf}\p{Pi}\"'\U000f4000-\U000fbfff]|\s[»”›](?!\S)"
    r"|[\p{Extended_Pictographic}\p{Emoji_Modifier}\ufe0f\u200d¹²³⁰-⁹]"
    r"|[\U000f0000-\U000f3fff]{0,3}\[\d{1,3}\]"  # a footnote's mark, in brackets or in a style of its own
    r"|[\U000f0000-\U000f3fff]{1,3}\d{1,3}(?=[\U000f4000-\U000f7fff]))"
)
_OPENER = r"[\U000f0000-\U000f3fff]*"
ENDS_WITH_STOP = regex.compile(rf"{_STOP}{_CLOSER}*\s*$")
ENDS_UNSPACED = regex.compile(rf"(?:{letters_of(*UNSPACED)}|[。！？，、」』])$")

# What numbers or marks an item, where people type that themselves.
LIST_MARK = regex.compile(
    r"^\s*(?:>\s*)*(?:(?:[\-*+•–—]|#{1,6}|\[[ xX]\]|\[\^[^\]\s]+\]:|\(?(?:\d{1,3}|[a-zA-Z]|[ivx]{2,5}|[IVX]{2,5})[.)]"
    r"|\d{1,2}(?:\.\d{1,2})+\.?(?=\s+\P{Ll}))\s+)*"
)
# Spaces and codes without text, at a sentence's start and at its end. They stay where they are.
_OUTSIDE = r"[\s\U000f8000-\U000fbfff]*"
LEADING = regex.compile(rf"^{_OUTSIDE}(?:[\-–—]\s{_OUTSIDE})?")  # and so does a speaker's dash
TRAILING = regex.compile(rf"(?![\s\S])(?<=({_OUTSIDE}))")

CUTS = [regex.compile(x) for x in (r"[,;:，、]\s*", r"\s+", r"[^\x00](?!\p{M})|\x00(?![\x00\ufdef])")]  # the best first

MOST_SENTENCE_CHARACTERS, MOST_SENTENCE_MARKS = 2000, 100  # besides those of its spans; more are translated in parts
MOST_JOINED = 4  # sentences, in one row of a memory


class Sentence(NamedTuple):
    text: str  # with its marks


def ends_with_stop(line: str) -> bool:
    return bool(ENDS_WITH_STOP.search(line[-20:]))


@cache
def sentence_end(language: str) -> "regex.Pattern[str]":
    """Matches the stop, any closing marks and the spaces after them."""
    stop = rf"(?:{_STOP}|;)" if base_language(language) == "el" else _STOP
    titles = _TITLES + (r"|\d\d?" if base_language(language) in _DOTTED_ORDINALS else "")
    start = r"(?<=(?<![^\s(\"“«\U000f0000-\U000f3fff])"
    goes_on = [
        rf"{start}(?:{titles}))\.(?:\s|\p{{Lu}})",
        rf"{start}\p{{L}})\.\s\p{{L}}\.",  # z. B.
        rf"{start}(?:{_BEFORE_NUMBERS}))\.\s+\d",
        rf"{start}(?:{_ABBREVIATIONS}))\.{_CLOSER}*\s+{_OPENER}\p{{Ll}}",
        rf"(?:[!?]+[\p{{Pe}}\p{{Pf}}\p{{Pi}}\"']+|…|\.\.\.)\s+{_OPENER}\p{{Ll}}",  # "Why?" she asked.
    ]
    unspaced = r"[。！？｡។៕།༎።।]+[\p{Pe}\p{Pf}\U000f4000-\U000fbfff]*\s*"
    glued = rf"(?<=\p{{Ll}}{{2}}[\U000f4000-\U000f7fff]*){stop}+{_CLOSER}*(?={_OPENER}\p{{Lu}})"
    next_item = r"(?<=\p{L}) (?=[\p{So}•] \p{Lu})"  # ☐ Yes ☐ No
    ends = rf"{stop}+{_CLOSER}*\s+|{unspaced}|{glued}"
    return regex.compile(rf"(?<!{stop})(?!{'|'.join(goes_on)})(?:{ends})|[\t\n\f]\s*|{next_item}")


def split_sentences(paragraph: str, language: str) -> list[str]:
    """Splits a text into sentences, each with the spaces after it."""
    ends = [match.end() for match in sentence_end(language).finditer(_masked(paragraph))]
    return [paragraph[start:end] for start, end in pairwise(sorted({0, *ends, len(paragraph)}))]


def split_paragraph(
    paragraph: str, language: str, too_long: Callable[[str], bool], is_known: Callable[[str], bool]
) -> list[str | Sentence]:
    """Returns the sentences and, as plain strings, all that stays as it is.

    What a memory knows as a whole stays whole.
    """
    mark = LIST_MARK.match(paragraph)[0]  # type: ignore[index]
    pieces: list[str | Sentence] = [mark]
    sentences, first = split_sentences(paragraph[len(mark) :], language), 0
    while first < len(sentences):
        INTERRUPT.get()()
        sizes = range(min(MOST_JOINED, len(sentences) - first), 0, -1)
        size = next((size for size in sizes if is_known("".join(sentences[first : first + size]))), 0)
        text = "".join(sentences[first : first + (size or 1)])
        parts = [(text, _masked(text))] if size else _short_enough(text, _masked(text), too_long)
        pieces += [piece for part in parts for piece in _with_edges(*part)]
        first += size or 1
    return [piece for piece in pieces if piece]


def assembled(pieces: Sequence[str | Sentence], translations: Iterator[str]) -> str:
    """Puts the translations in the sentences' places, with a space where the source, say in Chinese, needed none."""
    parts: list[str] = []
    for place, piece in enumerate(pieces):
        follows_sentence = place > 0 and isinstance(piece, Sentence) and isinstance(pieces[place - 1], Sentence)
        if follows_sentence and not ENDS_UNSPACED.search(plain(parts[-1])):
            parts.append(" ")
        parts.append(piece if isinstance(piece, str) else next(translations))
    return "".join(parts)


def _masked(text: str) -> str:
    """Hides the spans and the kept text, inside which nothing is a place to cut."""
    return SPAN.sub(lambda span: span[0] if span[0].isdigit() else "\0" * len(span[0]), masked_kept(text))


def _short_enough(text: str, masked: str, too_long: Callable[[str], bool]) -> Iterator[tuple[str, str]]:
    """Halves a text that the model would cut off, at the comma or else the space that is nearest to its middle."""
    INTERRUPT.get()()
    shown, middle = regex.sub("\0+", "10", masked), len(text) // 2
    is_huge = len(shown) > MOST_SENTENCE_CHARACTERS or len(RESERVED.findall(shown)) > MOST_SENTENCE_MARKS
    if len(text) >= 2 and (is_huge or too_long(plain(shown))):
        for pattern in CUTS:
            reach = len(text) if pattern is CUTS[-1] else middle * 0.75
            ends = (match.end() for match in pattern.finditer(masked))
            if cuts := [end for end in ends if abs(end - middle) < reach and end < len(text)]:
                cut = min(cuts, key=lambda end: abs(end - middle))
                yield from _short_enough(text[:cut], masked[:cut], too_long)
                yield from _short_enough(text[cut:], masked[cut:], too_long)
                return
    yield text, masked


def _with_edges(text: str, masked: str) -> list[str | Sentence]:
    if not any(map(str.isalpha, masked)):
        return [text]
    start, end = LEADING.match(text).end(), len(text) - len(TRAILING.search(text)[1])  # type: ignore[union-attr, index]
    return [text[:start], Sentence(text[start:end]), text[end:]]

"""Spans: the parts of a sentence that must arrive whole, such as numbers, addresses and names in another script.

Whatever is not prose is copied, one character at a time if need be. The patterns here only say what belongs together.
The page's JavaScript takes them as they are, so they use only what both languages have.
"""

from typing import NamedTuple

import regex

from nmt.text.alphabet import Alphabet
from nmt.text.languages import UNSPACED, letters_of

# A model that was trained with them reads one of these in a span's place. Unicode keeps them for programs' own use.
WORD_PLACEHOLDERS = "".join(map(chr, range(0xFDD0, 0xFDD8)))
NUMBER_PLACEHOLDERS = "".join(
    map(chr, range(0xFDD8, 0xFDDC))
)  # trained where numbers stand, so they have their grammar
PLACEHOLDERS = WORD_PLACEHOLDERS + NUMBER_PLACEHOLDERS

AS_LETTER = "ʼ"  # a letter of no script, which masks a sign that a language spells with

_MARKS = r"\U000f0000-\U000fffff\ufdef\x00"  # of a segment
_IN_URL = rf"[^\s<>\"()。、，{_MARKS}]"
_URL_TAIL = rf"(?:{_IN_URL}|\({_IN_URL}*\))*(?:(?![.,;:!?'*»”’\]]){_IN_URL}|\({_IN_URL}*\))"
_IN_CODE = rf"(?:(?!{letters_of(*UNSPACED)})[\p{{L}}\p{{N}}\p{{M}}_=@\\|^~&#$%+*/:.?\-])"
# What no word has: a sign between letters or before them, or a dot before an ending (but for sig.ra and dott.ssa).
_NOT_A_WORD = (
    r"[\p{L}\p{N}][_=@\\|^~&#$%+]+[\p{L}\p{N}]|(?<![\p{L}\p{N}])[@#\\$/]\.?\p{L}|:\\"
    r"|[A-Za-z/][\p{L}\p{N}_]\.(?!ra\b|na\b|ssa\b)(?:[a-z][a-z0-9]{1,5}|[A-Z]{3,4})\b"
)
_DIGITS = r"\d+(?:[.,:/\p{Pd}\xa0\u202f]\d+| \d{3}(?!\d))*"
SPAN = regex.compile(
    "|".join(
        [
            rf"(?:(?<![A-Za-z])[A-Za-z]{{2,10}}://|www\.){_URL_TAIL}",
            rf"(?<!\w)[A-Z]:\\(?:[^\\\n:*?\"<>|{_MARKS}]{{1,60}}\\){{0,20}}{_URL_TAIL}",  # which may have spaces
            # What a program fills in or reads: {{ name }}, {name}, [X1X], %s, %1, a tag, an entity.
            rf"\$?\{{\{{[^{{}}{_MARKS}]*\}}\}}|\$?\{{[^{{}}{_MARKS}]*\}}|\[X\d+X\]",
            r"(?<!\d)%(?:(?:\([A-Za-z_]+\)|\d\$)?\d*(?:\.\d+)?[sdf](?![a-z])|\d(?!\d))",
            rf"</?[A-Za-z][A-Za-z0-9]*(?: [^<>{_MARKS}]*)?/?>|&#?[A-Za-z0-9]{{2,8}};",
            rf"(?<!{_IN_CODE})(?={_IN_CODE}*?(?:{_NOT_A_WORD})){_IN_CODE}*(?=[\p{{L}}\p{{N}}\p{{M}}/]){_IN_CODE}",
            r"(?<!\w)(?:[A-Za-z]+-?(?<![a-z]-)[\d₀-₉]|\d+[A-Z])[A-Za-z0-9₀-₉]*(?:[.\-]\d+)*",  # A320, COVID-19, 3D, H₂O
            r"(?<roman>\b(?=[MDCLXVI]{2})M{0,3}(?:C[MD]|D?C{0,3})(?:X[CL]|L?X{0,3})(?:I[XV]|V?I{0,3})\b(?<=\w))",
            r"\+\d[\d \-]{6,20}\d",  # a telephone number
            rf"(?<number>(?:(?<![^\s(])[\-−+±])?(?:\p{{Sc}}\s?{_DIGITS}|{_DIGITS}(?:\s?(?:[%‰]|°[CF]\b|\p{{Sc}}(?!\d)))?))",
        ]
    )
)
# Most sentences have only words and the commonest punctuation, and need no closer look.
MAY_HAVE_SPAN = regex.compile(r"[^\p{L}\p{M} ,.!?'\-]|\.\w|[A-Z]{2}|[\p{Extended_Pictographic}\u20e3]")
# Emoji and the marks of footnotes, which the model does not read at all.
UNREAD = regex.compile(
    r"(?:\[\d{1,3}\]|[¹²³⁰-⁹]|[0-9#*]\ufe0f?\u20e3|[\p{Extended_Pictographic}\p{Regional_Indicator}]"
    r"[\p{Emoji_Modifier}\ufe0f\u200d\U000e0020-\U000e007f]*)+"
)
LETTER = rf"(?:(?!{letters_of(*UNSPACED)})[\p{{L}}\p{{M}}\u200c\u200d])"
# What alignments are made of: a number, a word, or any other character. In the output, "don't" is one word.
UNIT = regex.compile(rf"\d+|{LETTER}+|\S\p{{M}}*")
OUTPUT_UNIT = regex.compile(rf"\d+|{LETTER}+(?:['’]{LETTER}+)*|\S\p{{M}}*")


class Span(NamedTuple):
    start: int
    end: int
    is_number: bool = False


def with_spelling_masked(text: str, alphabet: Alphabet) -> str:
    """Turns the signs and digits with which the language spells its words into letters, for the patterns here."""
    return alphabet.in_words.sub(lambda signs: AS_LETTER * len(signs[0]), text) if alphabet.spelling else text


def find_spans(text: str, alphabet: Alphabet) -> list[Span]:
    """Returns the numbers, codes and foreign words, in order. In a text of capitals, DI or MIX is a word."""
    masked = with_spelling_masked(text, alphabet)
    found = SPAN.finditer(masked) if MAY_HAVE_SPAN.search(text) else ()
    matches = [x for x in found if not (x["roman"] and text.isupper() and x[0].strip("IVX"))]
    spans = [Span(*match.span(), bool(match["number"])) for match in matches]
    if alphabet.foreign.search(text):
        outside = SPAN.sub(lambda match: "\0" * len(match[0]), masked)
        spans = sorted(spans + [Span(*match.span()) for match in alphabet.foreign.finditer(outside)])
    return spans


def with_replaced(text: str, old: str, new: str) -> str | None:
    """Replaces `old` the first time that it stands as a whole. Returns None if it never does."""
    start = -1
    while (start := text.find(old, start + 1)) >= 0:
        end = start + len(old)
        if not any(
            len(edge) == 2 and UNIT.fullmatch(edge) for edge in (text[start - 1 : start + 1], text[end - 1 : end + 1])
        ):
            return text[:start] + new + text[end:]
    return None

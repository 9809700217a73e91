"""Languages by their BCP 47 tags, which cover ISO 639-3 and FLORES codes, and scripts by their ISO 15924 codes."""

import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

import regex
from langcodes import Language, tag_is_valid
from langcodes.data_dicts import MACROLANGUAGES

from nmt.text import evenly

T = TypeVar("T")

# These codes stand for groups, but a text that is labelled with one is in the group's standard language.
_STANDARD_MEMBERS = {"zh": "cmn", "ms": "zsm", "ar": "arb"}

# Scripts that do not put spaces between words.
UNSPACED = ("Hani", "Jpan", "Thai", "Khmr", "Laoo", "Mymr", "Tibt", "Lana", "Tale", "Talu", "Yiii", "Java", "Bali")
_MIXES = {"Hans": ["Hani"], "Hant": ["Hani"], "Jpan": ["Hani", "Hira", "Kana"], "Kore": ["Hang", "Hani"]}
_OTHERS = (
    "Latn Cyrl Arab Deva Beng Grek Hebr Ethi Cher Cans Armn Geor Taml Telu Knda Mlym Gujr Guru Orya Sinh Thaa Mong "
    "Tfng Nkoo Adlm Olck Mtei Syrc Vaii Osge Copt Lisu Kore"
)
SCRIPTS = (*UNSPACED, *_OTHERS.split())
RIGHT_TO_LEFT = ("Arab", "Hebr", "Thaa", "Nkoo", "Adlm", "Syrc", "Rohg")
_SAMPLE = 2000


@cache
def standard(code: str) -> str:
    """`ita` becomes `it`, and `pt_BR` `pt-BR`. A code that no standard lists stays as it is."""
    return Language.get(code).to_tag() if tag_is_valid(code) else code


@cache
def base_language(code: str) -> str:
    """Without region or script, and by the code in common use: `cmn_Hans` becomes `zh`."""
    return (Language.get(code).prefer_macrolanguage().language or code) if tag_is_valid(code) else code


def same_language(first: str, second: str) -> bool:
    """Whether both can name one text, as `pt` and `pt-BR` can, or `que` (Quechua) and `quy` (one of its kinds)."""
    a, b = _member(first), _member(second)
    return a == b or MACROLANGUAGES.get(a) == b or MACROLANGUAGES.get(b) == a


@cache
def _member(code: str) -> str:
    language = (Language.get(code).language or code) if tag_is_valid(code) else code
    return _STANDARD_MEMBERS.get(language, language)


def closest(code: str, candidates: Mapping[T, str]) -> list[T]:
    """Those in the same language that share most of its tag: for `zh-TW`, `zh-Hant` goes before `zh-Hans`."""

    def likeness(other: str) -> tuple[bool, bool]:
        return standard(other) == standard(code), script_of(other) == script_of(code)

    likenesses = {key: likeness(other) for key, other in candidates.items() if same_language(code, other)}
    return [key for key, value in likenesses.items() if value == max(likenesses.values())]


def script_of(code: str | None) -> str | None:
    """The ISO 15924 code of the script that the tag names, or else of the language's usual one."""
    return Language.get(code).maximize().script if code and tag_is_valid(code) else None


def name_of(code: str) -> str:
    """In English, or the code itself for a language that has no name."""
    name = Language.get(code).display_name() if tag_is_valid(code) else ""
    return (
        name
        if name and not name.startswith("Unknown")
        else {"source": "the source language", "target": "the target language"}.get(code, code)
    )


def language_named(name: str) -> str | None:
    """The code for a language's whole name, in any language. `langcodes.find` would also take a name's beginning."""
    from language_data import names

    bare = "".join(letter for letter in unicodedata.normalize("NFD", name) if not unicodedata.combining(letter))
    for spelling in map(names.normalize_name, (name, bare)):
        for trie in _name_tries():
            if spelling in trie:
                return standard(names.get_trie_value(trie, spelling))
    return None


@cache
def _name_tries() -> list[Any]:
    from language_data import names

    return [
        names.load_trie(names.data_filename(f"trie/{in_language}/name_to_language.marisa"))
        for in_language in ("und", "en")
    ]


def letters_of(*scripts: str) -> str:
    """A pattern for one character of these scripts."""
    return "[" + "".join(rf"\p{{sc={part}}}" for script in scripts for part in _MIXES.get(script, [script])) + "]"


@cache
def letter_pattern(script: str) -> "regex.Pattern[str]":
    return regex.compile(letters_of(script))


def main_script(sentences: Sequence[str]) -> str | None:
    """The script in which most of the text is written. None if that is no script listed here."""
    letters = Counter(filter(str.isalpha, "".join(evenly(sentences, _SAMPLE))))
    counts = {
        script: sum(count for letter, count in letters.items() if letter_pattern(script).match(letter))
        for script in SCRIPTS
    }
    for mix in ("Jpan", "Kore"):  # these include Han, and count only where their own letters are common too
        if counts[mix] <= 1.1 * counts["Hani"]:
            counts[mix] = 0
    for dense in ("Hani", "Jpan", "Kore"):  # one of these stands for several letters
        counts[dense] *= 2
    best = max(counts, key=counts.__getitem__)
    return best if counts[best] > letters.total() / 3 else None


def is_written_in(sentences: Sequence[str], script: str | None) -> bool:
    return script is not None and main_script(sentences) == ("Hani" if script in ("Hans", "Hant") else script)


def writing_direction(sentences: Sequence[str], code: str | None) -> str:
    """For HTML's `dir`. A browser would go by each sentence's first letter, which may be a foreign name's."""
    return "rtl" if (main_script(sentences) or script_of(code)) in RIGHT_TO_LEFT else "ltr"

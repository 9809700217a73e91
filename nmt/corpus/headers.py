"""What a header or a file's name says: a language, or the role of source or target."""

from collections.abc import Sequence
from pathlib import Path

import regex
from langcodes import tag_is_valid

from nmt.config.schema import Reading
from nmt.corpus.tables import Row
from nmt.text.languages import base_language, language_named, same_language, standard

ROLES = ("source", "target")
_ROLES = {
    **dict.fromkeys(("source", "src", "input", "original", "originale", "sorgente", "quelle", "from"), "source"),
    **dict.fromkeys(("target", "tgt", "trg", "output", "reference", "ref", "translated", "ziel", "to"), "target"),
    **dict.fromkeys(("translation", "traduzione", "traducción", "traduction", "übersetzung"), "target"),
}
_NOUNS = {
    *("text", "texts", "sentence", "sentences", "sent", "phrase", "frase", "satz", "testo", "words", "word"),
    *("segment", "column", "col", "lang", "language", "l", "v"),
}
_REGIONS = {"us", "gb", "uk", "br", "cn", "tw", "mx", "latn"}
# These are language codes too, but in a file's name or a record's key they hardly ever are.
_NOT_CODES = {
    *("idx", "uid", "key", "num", "url", "tag", "pos", "doc", "row", "len", "txt", "tsv", "csv", "tok", "bpe"),
    *("raw", "hyp", "sys", "in", "out", "dev", "val", "old", "new", "one", "two", "low"),
}
# Nearly any three letters are some language's code. In a first row they count as one beside one of these.
_WIDELY_PAIRED = {"en", "es", "fr", "pt", "ru", "de", "it", "zh", "ar", "id", "hi", "nl"}
_TAG = regex.compile(r"[a-z]{2,3}(?:[-_][a-z]{4})?(?:[-_](?:[a-z]{2}|\d{3}))?", regex.IGNORECASE)
_TITLE_ROWS = 20


def label_of(name: str) -> str | None:
    """Returns what a header means. A nested key may have its meaning in its last part, as in `pair.en`."""
    return meaning(name) or meaning(name.rpartition(".")[2])


def find_header(rows: Sequence[Row], config: Reading) -> int | None:
    """Returns the index of the header: a row of labels with only titles, and no pair, above it."""
    names = {name.lower() for name in config.columns or config.known_headers if isinstance(name, str)}
    for index, row in enumerate(rows[:_TITLE_ROWS] if names else []):
        if names <= {cell.strip().lower() for cell in row.cells}:
            return index
    given = [code for code in (config.source_lang, config.target_lang, *names) if code]
    for index, row in enumerate(rows[:_TITLE_ROWS]):
        cells = [cell.strip() for cell in row.cells if cell.strip()]
        below = rows[index + 1].cells if index + 1 < len(rows) else []
        # A column of language codes says the same in every row.
        if _are_labels(
            [cell.strip() for n, cell in enumerate(row.cells) if cell.strip() and below[n : n + 1] != [cell]], given
        ):
            return index
        below_is_blank = index + 1 < len(rows) and rows[index + 1].line > row.line + 1
        if len(cells) > 1 and not (cells[0].startswith("#") or cells[0].endswith(":") or below_is_blank):
            break
    return None


def meaning(cell: str, any_code: bool = True) -> str | None:
    """Returns a language's tag, `source`, `target`, or `other` for some other label; None if the cell is no label."""
    if regex.search(r"[!?。]|\.\s*$", cell) or len(cell) > 60:
        return None
    words = regex.findall(r"[\p{L}\p{M}]+", regex.sub(r"(?<=\p{Ll})(?=\p{Lu})", " ", cell).lower())
    if len(words) > 1 and not {*words} & {*_ROLES, *_NOUNS}:
        if _TAG.fullmatch(cell) and tag_is_valid(cell) and (any_code or not cell.islower() or _word_meaning(words[0])):
            return standard(cell)
        if whole := language_named(cell):
            return whole
    words = words[:1] + [word for word in words[1:] if word not in _REGIONS]
    named = {_ROLES.get(word) or _word_meaning(word, any_code) for word in words if word not in _NOUNS}
    languages = named - {*ROLES}
    if not words or None in named or len(languages) > 1:
        return None
    return next(iter(languages or sorted(named, key=str)), f"other {cell.strip().lower()}")


def language_in(label: str | None) -> str | None:
    return None if not label or label in ROLES or label.startswith("other ") else label


def languages_in_names(first: Path, second: Path) -> tuple[str, str] | None:
    """Returns the languages in the part where two files' names differ, as in train.es and train.hch."""
    for pattern in (r"\.", r"[._-]"):
        parts = (reversed(regex.split(pattern, path.name)) for path in (first, second))
        differing = next((pair for pair in zip(*parts, strict=False) if pair[0] != pair[1]), ("", ""))
        if all(_TAG.fullmatch(part) and language_in(meaning(part)) for part in differing):
            return differing
        source, target = (language_named(part) if len(part) > 3 else None for part in differing)
        if source and target:
            return source, target
    return None


def _word_meaning(word: str, any_code: bool = False) -> str | None:
    if len(word) > 3 or not word.isascii():
        return language_named(word)
    is_code = tag_is_valid(word) and word not in _NOT_CODES
    return (
        standard(word)
        if is_code and (any_code or len(base_language(word)) == 2 or word in ("fil", "tgl", "tl"))
        else None
    )


def _are_labels(cells: list[str], given: list[str]) -> bool:
    if len(cells) > 1 and cells == [str(number) for number in range(len(cells))]:  # pandas, with unnamed columns
        return True
    if not all(meaning(cell) or regex.fullmatch(r"[\w #:/()°№'?.-]{1,30}", cell) for cell in cells):
        return False
    cells = [cell for cell in cells if cell.lower() != "id" or (len(cells) == 2 and cell == "id")]
    sure = {cell: meaning(cell, any_code=False) for cell in cells}
    paired = any(base_language(label) in _WIDELY_PAIRED for label in sure.values() if label)
    labels = set(sure.values())
    for cell in (cell for cell in cells if not sure[cell]):
        label = meaning(cell)
        if label and ((paired and not cell.istitle()) or any(same_language(label, code) for code in given)):
            labels.add(label)
    labels.discard(None)
    if (
        len(labels) == 1
        and len(cells) == 2
        and None in sure.values()
        and all(len(cell) > 3 and cell.isalpha() for cell in cells)
    ):
        # One language that the user gave, beside a name that langcodes lacks, as in "Wixarika, Spanish".
        return any(same_language(str(*labels), code) for code in given)
    return len(labels) > 1  # two different ones: "Italiano, Italian" and "No, No" are pairs

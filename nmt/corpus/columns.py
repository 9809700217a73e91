"""Finding the source and the target among a file's columns, by what its header or its name says."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import regex
from langcodes import tag_is_valid

from nmt.config.schema import Reading
from nmt.corpus.identify import evidence, identify_columns, unknown_languages
from nmt.corpus.tables import Row, Table, table_of_units
from nmt.messages import InputError
from nmt.text.languages import base_language, closest, language_named, same_language, standard

LICENCE = re.compile(r"CC[- ]?(BY|0)\b")
# A number, date, time, id, address or flag.
_NOT_A_SENTENCE = re.compile(
    r"[-+$€#(]?\d[\d.,:/%)eETZ+-]*( \d\d?:[\d:]+)?|[a-z]*[-_#]?\d[\da-f_-]*|[\da-f-]{32,}|https?://\S+|true|false",
    re.IGNORECASE,
)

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


class UnclearColumns(InputError):
    """Neither a header nor the text says which column is in which language."""


class Columns(NamedTuple):
    source: int
    target: int
    how: str  # they were found


def find_columns(
    path: Path,
    sample: list[list[str]],
    header: list[str],
    config: Reading,
    held_out: bool,
    must_choose: bool,
) -> Columns:
    """Finds the source and the target column, from a `sample` of rows of equal width.

    A `held_out` file, whose languages nothing can check, is taken to be in the order of the training file. With
    `must_choose`, the first two of three languages will not do.
    """
    columns, key = [list(column) for column in zip(*sample, strict=True)], config.key("columns")
    if config.columns:
        first, second = (_chosen(path, choice, header, len(columns), config) for choice in config.columns)
        if first == second:
            raise InputError(f"{key}={config.columns} names one column of {path} twice", key=key)
        return Columns(first, second, f"by {key}")
    texts = {index: column for index, column in enumerate(columns) if _holds_sentences(column)}
    if len(texts) < 2:
        remedy = f"if it does, name them with {key}"
        raise InputError(f"{path} does not have two columns of sentences", key=key, remedy=remedy)
    if len(varied := {index: column for index, column in texts.items() if not _is_category(column)}) >= 2:
        texts = varied
    # `id` is Indonesian's code too, but a column of ids has no spaces.
    named = [i for i in texts if i < len(header) and (header[i].lower() != "id" or " " in "".join(texts[i]))]
    labels = {index: label for index in named if (label := label_of(header[index]))}
    languages = {index: label for index, label in labels.items() if language_in(label)}
    preferred = sorted(labels, key=lambda index: -_weight_of_role(header[index]))
    roles = {labels[index]: index for index in reversed(preferred)}
    source, target = config.source_lang, config.target_lang
    with_labels = [index for index in labels if labels[index] in ROLES or index in languages]
    _refuse_two_blocks(path, with_labels, labels, key)
    if source != target and (by_header := _by_header(languages, list(texts), source, target)):
        return Columns(*by_header, "by the header")
    if must_choose and len(set(languages.values())) > 2:
        raise InputError(
            f"{path} has the languages {', '.join(header[index] for index in languages)}",
            key=config.key("source_lang"),
            remedy=f"choose two with {config.key('source_lang')} and {config.key('target_lang')}",
        )
    has_roles = "source" in roles and "target" in roles
    if source != target:
        if candidates := identify_columns(texts, source, target):
            return _among_candidates(path, candidates, labels, header, key)
        if not (unknown_languages(source, target) and (has_roles or held_out)):
            why = f"its header names {', '.join(languages.values())}" if languages else evidence(texts, source, target)
            kind = InputError if languages else UnclearColumns
            raise kind(
                f"Cannot tell which columns of {path} are {source or 'the source'} and {target or 'the target'} "
                f"({why})",
                key=key,
                remedy=f"set {key}=[SOURCE,TARGET], or other languages with {config.key('source_lang')} and "
                f"{config.key('target_lang')}",
            )
    if has_roles:
        return Columns(roles["source"], roles["target"], "by the header")
    first, second, *_ = sorted(roles.values()) if len(roles) >= 2 else texts
    return Columns(first, second, "by position")


def _among_candidates(
    path: Path, candidates: list[tuple[int, int]], labels: dict[int, str], header: list[str], key: str
) -> Columns:
    """Chooses among several columns in one language: the one whose header has a role, or else the first."""

    def roles(columns: tuple[int, int]) -> int:
        return sum(_weight_of_role(header[index]) for index in columns if labels.get(index) in ROLES)

    best = max(candidates, key=roles)
    if len(candidates) > 1 and roles(best):
        return Columns(*best, "by language and the header")
    for other in candidates:
        if not {*other} & {*best}:
            raise _two_blocks(path, best, other, key)
    return Columns(*best, "by language")


def _weight_of_role(name: str) -> int:
    """Ranks a header's claim to its role. Beside a `reference`, a `translation` or an `output` is a machine's."""
    if "ref" in name.lower():
        return 3
    return 1 if re.search("transl|output", name.lower()) else 2


def _refuse_two_blocks(path: Path, columns: list[int], labels: dict[int, str], key: str) -> None:
    """Refuses two blocks of pairs side by side, as in `Italian, English, Italian, English`."""
    blocks = list(zip(columns[::2], columns[1::2], strict=False))
    for first, second in combinations(blocks, 2):
        named = {labels[index] for index in first}
        if len(named) == 2 and named == {labels[index] for index in second}:
            raise _two_blocks(path, first, second, key)


def _two_blocks(path: Path, first: tuple[int, int], second: tuple[int, int], key: str) -> InputError:
    return InputError(
        f"{path} has two blocks of pairs side by side from its first row on, in columns {list(first)} and "
        f"{list(second)}, counted from 0",
        key=key,
        remedy=f"put one below the other, or choose one with {key}",
    )


def label_of(name: str) -> str | None:
    """Returns what a header means. A nested key may have its meaning in its last part, as in `pair.en`."""
    return meaning(name) or meaning(name.rpartition(".")[2])


def _chosen(path: Path, choice: int | str, header: list[str], width: int, config: Reading) -> int:
    """Returns the column that the user has named by its number, its header or its language."""
    key = config.key("columns")
    if isinstance(choice, int):
        if choice >= width:
            raise InputError(f"{key}={config.columns}, but {path} has {width} columns, counted from 0", key=key)
        return choice
    names = [name.lower() for name in header]
    languages = {index: label for index, name in enumerate(header) if (label := language_in(label_of(name)))}
    for matching in (
        [index for index, name in enumerate(names) if name == choice.lower()],
        [
            index
            for index, name in enumerate(names)
            if choice.lower() in (name.rpartition(".")[2], f"translation.{name}")
        ],
        closest(language_in(meaning(choice)) or choice, languages),
    ):
        if matching:
            return matching[0]
    held = f"its columns are {', '.join(filter(None, header))}" if header else "no header has both names"
    raise InputError(f"{key} names {choice!r}, which {path} lacks: {held}", key=key)


def _by_header(languages: dict[int, str], texts: list[int], *wanted: str | None) -> tuple[int, int] | None:
    """Finds the wanted languages in the header. If it names only one, the other is in the one column that is left."""
    sources, targets = (closest(language, languages) if language else [] for language in wanted)
    for indices in (sources, targets):
        if len({languages[index] for index in indices}) > 1:  # pt-BR and pt-PT, for pt
            return None
    if sources and targets:
        return (sources[0], targets[0]) if sources[0] != targets[0] else None
    rest = [index for index in (languages if len(languages) > 1 else texts) if index not in sources + targets]
    if not (sources or targets) or len(rest) != 1 or (all(wanted) and rest[0] in languages):
        return None
    return (sources[0], rest[0]) if sources else (rest[0], targets[0])


def _holds_sentences(column: list[str]) -> bool:
    filled = [cell for cell in column if cell]
    if len(filled) > 2 and len(set(filled)) == 1 and language_in(meaning(filled[0])):
        return False
    sentences = sum(not (_NOT_A_SENTENCE.fullmatch(cell) or LICENCE.match(cell)) for cell in filled)
    return sentences > 0.2 * len(filled)


def _is_category(column: list[str]) -> bool:
    """Whether a column has a few one-word values over and over, such as a domain or a locale."""
    values = set(column)
    return len(values) <= len(column) / 3 and not any(" " in value for value in values)


def find_header(rows: Sequence[Row], config: Reading) -> int | None:
    """Returns the index of the header: a row of labels with only titles, and no pair, above it."""
    names = {name.lower() for name in config.columns or [] if isinstance(name, str)}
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


def by_each_rows_languages(
    path: Path, rows: Iterable[Row], sample: list[list[str]], header: list[str], config: Reading
) -> Table | None:
    """Regroups the pairs by language, if the header is like `src_lang, tgt_lang, source, target`."""
    languages: dict[str, str | None] = {}

    def language(cell: str) -> str | None:
        if cell not in languages:
            languages[cell] = language_in(meaning(cell.strip()))
        return languages[cell]

    names_languages: dict[str | None, int] = {}  # the columns, by their role
    holds_text: dict[str | None, int] = {}
    for index, name in enumerate(header[: len(sample[0])]):
        if (role := label_of(name.replace("locale", "lang"))) in ROLES:
            cells = [row[index] for row in sample if row[index]]
            is_language = sum(bool(language(cell)) for cell in cells) > 0.9 * len(cells)
            (names_languages if is_language else holds_text).setdefault(role, index)
    if len(names_languages) < 2 or len(holds_text) < 2:
        return None
    source_codes, target_codes = ([row[names_languages[role]] for row in sample] for role in ROLES)
    if source_codes == target_codes:  # one language on both sides
        return None

    def unit(row: Row) -> dict[str, str] | str:
        cells = row.cells + [""] * (len(header) - len(row.cells))
        source, target = (language(cells[names_languages[role]]) for role in ROLES)
        if row.fault or any(map(str.strip, cells[len(header) :])):
            return row.fault or "it has more cells than the header"
        if not source or not target or source == target:
            return "it does not name two languages"
        return {source: cells[holds_text["source"]], target: cells[holds_text["target"]]}

    units = [(row.line, unit(row)) for row in rows if row.cells != header]
    usual_source = Counter(next(iter(texts)) for _, texts in units if isinstance(texts, dict)).most_common(1)
    if not usual_source:
        return None
    return table_of_units(path, units, usual_source[0][0], (config.source_lang, config.target_lang))

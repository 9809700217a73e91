"""Finding the source and the target among a file's columns. Where there are two readings, it asks."""

import re
import shlex
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path
from statistics import mean
from string import ascii_uppercase
from typing import NamedTuple

from nmt.config.schema import Reading
from nmt.corpus.headers import ROLES, label_of, language_in, meaning
from nmt.corpus.identify import evidence, identify_columns, unknown_languages
from nmt.corpus.tables import Row, Table, column_letter, table_of_units
from nmt.messages import InputError
from nmt.text.languages import closest

LICENCE = re.compile(r"CC[- ]?(BY|0)\b")
# A number, date, time, id, address or flag.
_NOT_A_SENTENCE = re.compile(
    r"[-+$€#(]?\d[\d.,:/%)eETZ+-]*( \d\d?:[\d:]+)?|[a-z]*[-_#]?\d[\da-f_-]*|[\da-f-]{32,}|https?://\S+|true|false",
    re.IGNORECASE,
)
_CORRECTED = re.compile(r"corr[eiè][cgtz]|korr[ei][kg]|post.?edit|revised|edited", re.IGNORECASE)
_ALIKE = 60  # out of 100: two translations of a sentence mostly have more in common, and two other sentences far less
_MOST_SHOWN = 8  # columns, in a question


class UnclearColumns(InputError):
    """Neither a header nor the text says which column is in which language."""


class Columns(NamedTuple):
    source: int
    target: int
    how: str  # they were found


@dataclass(frozen=True)
class Sample:
    """Some rows of a file, all of one width, and its header if it has one."""

    path: Path
    header: list[str]
    rows: list[list[str]]

    def name(self, index: int) -> str:
        """Returns a column's letter, as in a spreadsheet, and its header."""
        header = self.header[index] if index < len(self.header) else ""
        return f"column {column_letter(index)}" + (f" ({header})" if header else "")


def find_columns(sample: Sample, config: Reading, held_out: bool, must_choose: bool) -> Columns:
    """Finds the source and the target column.

    A `held_out` file, whose languages nothing can check, is taken to be in the order of the training file. With
    `must_choose`, the first two of three languages will not do.
    """
    columns, key = [list(column) for column in zip(*sample.rows, strict=True)], config.key("columns")
    if config.columns:
        first, second = (_chosen(sample, choice, config) for choice in config.columns)
        if first == second:
            raise InputError(f"{key}={config.columns} names one column of {sample.path} twice", key=key)
        return Columns(first, second, f"by {key}")
    texts = {index: column for index, column in enumerate(columns) if _holds_sentences(column)}
    if len(varied := {index: column for index, column in texts.items() if not _is_category(column)}) >= 2:
        texts = varied
    if not (readings := _as_in_the_corpus(sample, config)):
        if len(texts) < 2:
            remedy = f"if it does, name them with {key}"
            raise InputError(f"{sample.path} does not have two columns of sentences", key=key, remedy=remedy)
        readings = _readings(sample, texts, config, held_out, must_choose)
    if len(readings) == 1:
        readings += [readings[0]._replace(target=other) for other in _other_translations(sample, texts, readings[0])]
    if len(readings) > 1:
        raise _question(sample, readings, config)
    return readings[0]


def _as_in_the_corpus(sample: Sample, config: Reading) -> list[Columns]:
    """Returns the readings that have the headers of the model's own corpus. `source` and `target` name no language."""
    if any(label_of(name) in ROLES for name in config.known_headers):
        return []
    names = [name.lower() for name in sample.header]
    pairs = permutations(range(min(len(names), len(sample.rows[0]))), 2) if config.known_headers else ()
    known = [name.lower() for name in config.known_headers]
    return [Columns(a, b, "as in the model's corpus") for a, b in pairs if [names[a], names[b]] == known]


def _readings(
    sample: Sample, texts: dict[int, list[str]], config: Reading, held_out: bool, must_choose: bool
) -> list[Columns]:
    """Returns each choice of two columns that the header and the languages allow."""
    path, header, key = sample.path, sample.header, config.key("columns")
    # `id` is Indonesian's code too, but a column of ids has no spaces.
    named = [i for i in texts if i < len(header) and (header[i].lower() != "id" or " " in "".join(texts[i]))]
    labels = {index: label for index in named if (label := label_of(header[index]))}
    languages = {index: label for index, label in labels.items() if language_in(label)}
    source, target = config.source_lang, config.target_lang
    if source != target and (by_header := _by_header(languages, list(texts), source, target)):
        return [Columns(*pair, "by the header") for pair in by_header]
    if must_choose and len(set(languages.values())) > 2:
        raise InputError(
            f"{path} has the languages {', '.join(header[index] for index in languages)}",
            key=config.key("source_lang"),
            remedy=f"choose two with {config.key('source_lang')} and {config.key('target_lang')}",
        )

    def with_clearest_roles(pairs: list[tuple[int, int]], how: str) -> list[Columns]:
        weights = [sum(_weight_of_role(header[i]) for i in pair if labels.get(i) in ROLES) for pair in pairs]
        return [Columns(*pair, how) for pair, weight in zip(pairs, weights, strict=True) if weight == max(weights)]

    by_roles = [(a, b) for a, b in permutations(labels, 2) if (labels[a], labels[b]) == ROLES]
    if source != target:
        if by_language := identify_columns(texts, source, target):
            return with_clearest_roles(by_language, "by language")
        if not (unknown_languages(source, target) and (by_roles or held_out)):
            why = f"its header names {', '.join(languages.values())}" if languages else evidence(texts, source, target)
            raise (InputError if languages else UnclearColumns)(
                f"Cannot tell which columns of {path} are {source or 'the source'} and {target or 'the target'} "
                f"({why}). It has {_shown(sample, list(texts))}",
                key=key,
                remedy=f"name the source and then the target, as in {_to_type(sample, list(texts)[:2], config)}",
            )
    if by_roles:
        return with_clearest_roles(by_roles, "by the header")
    candidates = list(labels if len(labels) >= 2 else texts)
    return [Columns(a, b, "by position") for a, b in permutations(candidates, 2) if a < b]


def _other_translations(sample: Sample, texts: dict[int, list[str]], chosen: Columns) -> list[int]:
    """Returns the other columns that could be the translation: corrections, and those that resemble the chosen one."""
    from rapidfuzz import fuzz  # only now, to keep the start quick

    header = dict(enumerate(sample.header))
    name = header.get(chosen.target, "")
    is_settled = label_of(name) == "target" and _weight_of_role(name) > 1
    others = []
    for index in (index for index in range(len(sample.rows[0])) if index not in chosen[:2]):
        filled = [(row[index], row[chosen.target]) for row in sample.rows if row[index]]
        if _CORRECTED.search(header.get(index, "")):
            could_be = not filled or (index in texts and not _is_category([cell for cell, _ in filled]))
        else:
            is_open = index in texts and not is_settled and not language_in(label_of(header.get(index, "")))
            could_be = is_open and _ALIKE < mean(fuzz.ratio(*cells) for cells in filled) < 100
        if could_be:
            others.append(index)
    return others


def _question(sample: Sample, readings: list[Columns], config: Reading) -> InputError:
    columns = sorted({index for reading in readings for index in reading[:2]})
    choices = " or ".join(_to_type(sample, [source, target], config) for source, target, _ in readings[:3])
    return InputError(
        f"Which columns of {sample.path} are the source and its translation? It has {_shown(sample, columns)}",
        key=config.key("columns"),
        remedy=f"name them in that order, as in {choices}",
    )


def _shown(sample: Sample, columns: list[int]) -> str:
    """Lists the columns, each with its cell in one row. Without a known header, the first row may be one."""
    header = sample.header or (sample.rows[0] if _may_be_header(sample) else [])
    rows = sample.rows if sample.header or not header else sample.rows[1:]
    row = max(rows, key=lambda row: sum(bool(row[index]) for index in columns))
    named = Sample(sample.path, header, rows)
    return "; ".join(f"{named.name(index)}, “{row[index]:.50}”" for index in columns[:_MOST_SHOWN])


def _to_type(sample: Sample, columns: list[int], config: Reading) -> str:
    """Returns the words that choose two columns. A first row that is named in them counts as the header."""
    names = [sample.rows[0][i] if _may_be_header(sample) else column_letter(i) for i in columns]
    key = config.key("columns")
    if key.startswith("--"):
        return f"{key} {shlex.quote(','.join(names))}"
    quoted = (name if name.isascii() and name.isalnum() else f'"{name}"' for name in names)
    return shlex.quote(f"{key}=[{','.join(quoted)}]")


def _may_be_header(sample: Sample) -> bool:
    first = sample.rows[0]
    are_names = all(re.fullmatch(r"[\w ()-]{2,30}", cell) for cell in first) and len({*first}) == len(first)
    return not sample.header and len(sample.rows) > 1 and are_names


def _weight_of_role(name: str) -> int:
    """Ranks a header's claim to its role. Beside a `reference`, a `translation` or an `output` is a machine's."""
    if "ref" in name.lower():
        return 3
    return 1 if re.search("transl|output", name.lower()) else 2


def _chosen(sample: Sample, choice: int | str, config: Reading) -> int:
    """Returns the column that the user has named by its header, its language, its letter or its number."""
    key, header, width = config.key("columns"), sample.header, len(sample.rows[0])
    names = [name.lower() for name in header]
    if isinstance(choice, str) and choice.lower() not in names and re.fullmatch("[A-Za-z]", choice):
        choice = ascii_uppercase.index(choice.upper())
    if isinstance(choice, int):
        if choice >= width:
            cause = f"{key}={config.columns}, but {sample.path} has {width} columns, counted from A or from 0"
            raise InputError(cause, key=key)
        return choice
    languages = {index: label for index, name in enumerate(header) if (label := language_in(label_of(name)))}
    nested = [i for i, name in enumerate(names) if choice.lower() in (name.rpartition(".")[2], f"translation.{name}")]
    for matching in (
        [index for index, name in enumerate(names) if name == choice.lower()],
        nested,
        closest(language_in(meaning(choice)) or choice, languages),
    ):
        if len(matching) > 1:
            raise InputError(
                f"{choice!r} could be {_shown(sample, matching)}", key=key, remedy=f"give {key} its letter"
            )
        if matching:
            return matching[0]
    held = f"its columns are {', '.join(filter(None, header))}" if header else "no header has both names"
    raise InputError(f"{key} names {choice!r}, which {sample.path} lacks: {held}", key=key)


def _by_header(languages: dict[int, str], texts: list[int], *wanted: str | None) -> list[tuple[int, int]]:
    """Finds the wanted languages in the header. If it names only one, the other is in a column that is left."""
    sources, targets = (closest(language, languages) if language else [] for language in wanted)
    if not (sources and targets):
        rest = [index for index in (languages if len(languages) > 1 else texts) if index not in sources + targets]
        if not (sources or targets) or len(rest) != 1 or (all(wanted) and rest[0] in languages):
            return []
        sources, targets = sources or rest, targets or rest
    return [(source, target) for source in sources for target in targets if source != target]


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

"""The one reader of corpora, for training and evaluation."""

import logging
import random
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice, zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np
import regex

from nmt.config.schema import Reading
from nmt.corpus.columns import LICENCE, Sample, by_each_rows_languages, find_columns
from nmt.corpus.downloads import local_path
from nmt.corpus.files import File, decode, read_file, split_lines
from nmt.corpus.formats import STRUCTURED, open_table
from nmt.corpus.headers import find_header, label_of, language_in, languages_in_names
from nmt.corpus.identify import check_named_languages, check_text_languages
from nmt.corpus.pairs import Corpus
from nmt.corpus.review import reviewed_pairs
from nmt.corpus.tables import Row, Table, column_letter, holds_pairs
from nmt.messages import InputError
from nmt.text.normalize import clean, visible

log = logging.getLogger(__name__)

_SENTENCE_END = regex.compile(r"\p{Sentence_Terminal}\p{P}*$")
_FORMULA_ERROR = regex.compile(r"#(N/[AD]|NV|Н/Д|[¡¿]?\p{Lu}+(/0)?[!?])|Err:\d{3}")  # also in other languages
_SAMPLE_ROWS = 200
_REPORTED_ON_SCREEN = 10


class NothingApproved(InputError):
    """A review sheet or an XLIFF file holds only drafts."""


class Skipped(NamedTuple):
    path: Path
    line: int
    reason: str

    def __str__(self) -> str:
        return f"{self.path}:{self.line}: {self.reason}"


def read_corpus(files: str | list[str], config: Reading, held_out: bool = False) -> tuple[Corpus, list[Skipped]]:
    """Reads a pairs file, or a source file with one or more aligned reference files."""
    paths = [local_path(location) for location in ([files] if isinstance(files, str) else files)]
    if len(paths) == 1:
        corpus, skipped = _read_pairs(paths[0], config, held_out)
    else:
        corpus, skipped = _read_aligned(paths, config)
    check_named_languages(paths, corpus.languages, config)
    if len(paths) > 1 or (corpus.languages and not config.columns):
        check_text_languages(paths, corpus, config)
    total = len(corpus) + len(skipped)
    if len(skipped) > max(20, total / 10):
        reason, _ = Counter(skip.reason for skip in skipped).most_common(1)[0]
        first = next(skip for skip in skipped if skip.reason == reason)
        raise InputError(f"{len(skipped):,} of {total:,} lines cannot be used, which is over a tenth; first, {first}")
    if not corpus:
        raise InputError(f"{paths[0]} holds no sentence pairs" + (f"; {skipped[0]}" if skipped else ""))
    for index, skip in enumerate(skipped):
        log.log(logging.WARNING if index < _REPORTED_ON_SCREEN else logging.DEBUG, f"Skipped {skip}")
    if len(skipped) > _REPORTED_ON_SCREEN:
        log.warning(f"Skipped {len(skipped):,} lines in all; the log file lists them")
    return corpus, skipped


def lines_in(file: File, config: Reading) -> list[str]:
    """Returns the lines of a plain text file, and none for a file of records."""
    if file.suffix in STRUCTURED:
        return []
    return split_lines(file.path, decode(file, config.encoding, config.key("encoding")))


def refuse_tabs(path: Path, lines: list[str], remedy: str) -> None:
    """Refuses a file of sentences with tabs on most lines: those are columns, which would be read as one text."""
    filled = [line.strip() for line in lines if line.strip()]
    if (count := sum("\t" in line for line in filled)) > max(len(filled) / 2, 1):
        raise InputError(f"{count:,} of the {len(filled):,} lines of {path} have tabs, and so several texts: {remedy}")


def _read_aligned(paths: list[Path], config: Reading) -> tuple[Corpus, list[Skipped]]:
    sides, paired = [], []
    for path in paths:
        file = read_file(path)
        sides.append(lines_in(file, config))
        paired.append(holds_pairs(file.name, sides[-1]))
        if file.suffix in STRUCTURED or (len(paired) == len(paths) and all(paired)):
            raise InputError(
                f"{path} holds pairs, but a list of files is [source_file,target_file]. "
                "Add a further corpus with +data.extra.NAME.path=FILE"
            )
    for index, path in enumerate(paths):
        refuse_tabs(path, sides[index], "give the source and each reference a file of its own")
        sides[index] = [_sentence(line) for line in sides[index]]
    shortest = min(range(len(sides)), key=lambda index: len(sides[index]))
    for path, side in zip(paths, sides, strict=True):
        if any(side[len(sides[shortest]) :]):  # blank lines at the end shift nothing
            raise InputError(
                f"{path} has {len(side):,} lines but {paths[shortest]} has {len(sides[shortest]):,}, "
                "so they are not aligned"
            )
    for side in sides[1:]:
        side += [""] * (len(sides[0]) - len(side))
    kept, skipped, gaps = [], [], {}
    for row, cells in enumerate(zip_longest(*sides, fillvalue="")):
        if all(cells) or (cells[0] and any(cells[1:])):
            # A blank reference would lift the brevity penalty, while a repeated one changes no score.
            for side in sides[1:]:
                side[row] = side[row] or next(filter(None, cells[1:]))
            kept.append(row)
            continue
        if row < len(sides[0]):
            gaps[row] = cells[0]
        if any(cells):
            skipped.append(Skipped(paths[cells.index("")], row + 1, "it is empty, but its counterpart is not"))
    whole = Corpus(sides[0], sides[1:], np.arange(1, len(sides[0]) + 1), languages=languages_in_names(*paths[:2]))
    return replace(whole.select(kept), gaps=gaps), skipped


def _read_pairs(path: Path, config: Reading, held_out: bool) -> tuple[Corpus, list[Skipped]]:
    table = open_table(path, config)
    if reviewed := reviewed_pairs(path, table, config.columns):
        table = reviewed
    elif config.is_glossary:
        table = _without_comments(table, config)
    if table.columns_are_known:
        config = replace(config, columns=None, known_headers=())
    top = [] if table.keys else list(islice(table.rows(), 50))
    header_index = find_header(top, config)
    header = table.keys or ([] if header_index is None else top[header_index].cells)
    if header_index is not None:
        log.info(f"{path}: the pairs start below the header on line {top[header_index].line}")

    def body() -> Iterator[Row]:
        if header_index is None:
            return table.rows()
        return islice(table.rows(), header_index + 1, None)

    sample = _sample((row for row in body() if row.cells != header), table.size)
    if not sample and table.columns_are_known:
        raise NothingApproved(f"{path} has no translation that a person has written or accepted")
    if not sample:
        raise InputError(f"{path} holds no sentence pairs")
    names = [clean(cell) for cell in header]
    if not config.columns and (by_language := by_each_rows_languages(path, body(), sample, names, config)):
        table, header_index, names = by_language, None, list(by_language.keys or [])
        sample = _sample(body(), table.size)
    width = len(sample[0])
    named_sample = Sample(path, names, sample)
    first, second, how = find_columns(named_sample, config, held_out, not table.delimiter)
    headers = tuple(names[index] for index in (first, second) if index < len(names) and names[index])
    labels = [label_of(names[index]) if index < len(names) else None for index in (first, second)]
    log.info(f"{path}: {named_sample.name(first)} is the source and {named_sample.name(second)} the target, {how}")

    sources: list[str] = []
    skipped: list[Skipped] = []
    targets, lines, gaps, wider = [], array("i"), {}, []
    first_block = first, second
    for line, cells, fault in body():
        if header_index is not None and cells == header:  # joined files repeat their header
            first, second = first_block
            continue
        source = _sentence(cells[first]) if first < len(cells) else ""
        target = _sentence(cells[second]) if second < len(cells) else ""
        if header_index is not None and not config.is_glossary and (moved := _moved(cells, first, labels)):
            first, second = moved
            log.info(f"{path}: below the header on line {line}, the source is in column {column_letter(first)}")
            continue
        if len(cells) > width and any(map(str.strip, cells[width:])):
            if table.delimiter not in (None, "\t", "|||"):
                fault = f"it has more than {width} cells; a sentence with {table.delimiter!r} needs quotes"
            elif config.columns or not table.delimiter or _is_unshifted(source, target, cells[width]):
                wider.append(line)
            else:
                fault = (
                    f"it has an extra cell, which may be part of a sentence ({config.key('columns')} would ignore it)"
                )
        if table.sparse and not (fault or (source and target)):
            continue
        if fault := fault or _fault(source, target, len(cells)):
            gaps[len(sources) + len(skipped)] = source
            skipped.append(Skipped(path, line, fault))
        else:
            sources.append(source)
            targets.append(target)
            lines.append(line)
    if wider:
        log.warning(f"{path}: {len(wider):,} lines have extra cells, which are ignored; the first is line {wider[0]}")
    if table.sparse:
        log.info(f"{path}: {len(sources):,} of its {table.size:,} units have both languages")
    named = list(map(language_in, labels))
    languages = (named[0], named[1]) if named[0] and named[1] else None
    return Corpus(sources, [targets], np.asarray(lines), gaps, languages, headers if headers[1:] else ()), skipped


def _without_comments(glossary: Table, config: Reading) -> Table:
    """Reads a tab-separated glossary as CAT tools do, which allow a line of comment, and a comment after a term."""
    if glossary.delimiter != "\t":
        return glossary
    rows = [row for row in glossary.rows() if not (row.cells and row.cells[0].startswith("#") and len(row.cells) == 1)]
    header = find_header(rows, config)
    has_third_column = bool(config.columns) or (header is not None and len(rows[header].cells) > 2)
    if not has_third_column and sum(len(row.cells) == 2 for row in rows) > len(rows) / 3:
        rows = [row._replace(cells=row.cells[:2]) for row in rows]
    return replace(glossary, rows=lambda: iter(rows))


def _sentence(cell: str) -> str:
    """Returns a cell's cleaned text. A formula that failed leaves none."""
    text = clean(cell)
    return "" if text[:1] in "#E" and _FORMULA_ERROR.fullmatch(text) else text


def _moved(cells: list[str], source_column: int, labels: list[str | None]) -> tuple[int, int] | None:
    """Returns where the source and the target stand from here on, if this row is a further header."""
    cell = cells[source_column].strip() if source_column < len(cells) else ""
    if None in labels or labels[0] == labels[1] or len(cell) > 30 or cell.count(" ") > 1 or not label_of(cell):
        return None
    row_labels = [label_of(cell.strip()) for cell in cells]
    return (row_labels.index(labels[0]), row_labels.index(labels[1])) if {*labels} <= {*row_labels} else None


def _is_unshifted(source: str, target: str, extra: str) -> bool:
    """Whether an extra cell is a further column. A tab inside a sentence also makes one, and cuts it short."""
    if LICENCE.match(extra) and source[-1:].isalnum() == target[-1:].isalnum():
        return True
    return all(map(_SENTENCE_END.search, (source, target)))


def _fault(source: str, target: str, cells: int) -> str:
    if cells < 2:
        return "it has no delimiter"
    if not source or not target:
        return f"its {'target' if source else 'source'} is empty"
    if ("CC" in source or "CC" in target) and bool(LICENCE.match(source)) != bool(LICENCE.match(target)):
        return "a licence stands where a sentence should"
    return ""


def _sample(rows: Iterable[Row], lines: int) -> list[list[str]]:
    """Returns random rows of the commonest width, since corpora often start with one-word sentences."""
    chance, coin = _SAMPLE_ROWS / max(lines, 1), random.Random(0).random
    candidates = (row.cells for row in rows if len(row.cells) > 1 and not row.fault)
    sample = [cells for index, cells in enumerate(candidates) if index < 10 or coin() < chance]
    widths = Counter(map(len, sample))
    width = max(sorted(widths), key=widths.__getitem__, default=0)
    return [[visible(clean(cell), " ") for cell in cells] for cells in sample if len(cells) == width]

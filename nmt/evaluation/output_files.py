"""Scoring any system's output, from a file with one translation a line."""

import logging
import re
from pathlib import Path

from nmt.config.schema import Config
from nmt.data.corpus import Corpus
from nmt.data.files import read_lines
from nmt.data.out_of_step import is_reordered
from nmt.data.reader import refuse_tabs
from nmt.errors import InputError
from nmt.evaluation.result import Evaluation
from nmt.text.normalize import clean

log = logging.getLogger(__name__)

_PIECE_MARK = re.compile(r"@@(?: |$)|▁|￭|Ġ|(?<= )##(?=\w)")  # of subword-nmt, SentencePiece, OpenNMT, GPT-2 and BERT


def evaluate_file(path: Path, encoding: str, corpus: Corpus, rows: list[int], config: Config) -> Evaluation:
    """Scores these `rows`. The file has a line for each pair, and may have one for each skipped line as well."""
    lines = read_lines(path, encoding)
    refuse_tabs(path, lines, "keep only the translations")
    lines = [clean(line) for line in lines]
    whole = len(corpus) + len(corpus.gaps)
    filled = max((number for number, line in enumerate(lines, start=1) if line), default=0)
    size = next((size for size in (whole, len(corpus)) if filled <= size <= len(lines)), None)
    if size is None:  # blank lines at the end shift nothing
        gaps = f" ({whole:,} with its skipped lines)" * bool(corpus.gaps)
        raise InputError(f"{path} has {len(lines):,} lines, but the data has {len(corpus):,} sentences{gaps}")
    gap_lines = {row: lines[row] for row in corpus.gaps} if size == whole else {}
    hypotheses = [line for row, line in enumerate(lines[:size]) if row not in gap_lines]
    _warn_of_pieces(path, hypotheses, corpus.targets)
    if is_reordered(hypotheses, corpus.targets):
        log.warning(f"Warning: the lines of {path} seem to be in another order than the references; were they sorted?")
    cased = any(line != line.lower() for line in hypotheses) or all(line == line.lower() for line in corpus.targets)
    scored, gap_lines = [hypotheses[row] for row in rows], gap_lines if len(rows) == len(corpus) else {}
    return Evaluation(corpus.select(rows), scored, config.bleu, config.data.target_lang, cased, None, gap_lines)


def _warn_of_pieces(path: Path, hypotheses: list[str], references: list[str]) -> None:
    marks = [found[0].strip() for found in map(_PIECE_MARK.search, hypotheses) if found]
    if len(marks) > 1 + 2 * sum(bool(_PIECE_MARK.search(line)) for line in references):
        log.warning(
            f"Warning: {len(marks):,} lines of {path} are still in subword pieces, marked with {marks[0]}, "
            "which lowers every score: join them first"
        )

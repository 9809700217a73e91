"""Scoring any system's output, from a file with one translation a line."""

from pathlib import Path

from nmt.config.schema import Config
from nmt.data.corpus import Corpus
from nmt.data.files import read_lines
from nmt.errors import InputError
from nmt.evaluation.result import Evaluation
from nmt.text.normalize import clean


def evaluate_file(path: Path, encoding: str, corpus: Corpus, rows: list[int], config: Config) -> Evaluation:
    """Scores these `rows`. The file has a line for each pair, and may have one for each skipped line as well."""
    lines = [clean(line) for line in read_lines(path, encoding)]
    whole = len(corpus) + len(corpus.gaps)
    filled = max((number for number, line in enumerate(lines, start=1) if line), default=0)
    size = next((size for size in (whole, len(corpus)) if filled <= size <= len(lines)), None)
    if size is None:  # blank lines at the end shift nothing
        gaps = f" ({whole:,} with its skipped lines)" * bool(corpus.gaps)
        raise InputError(f"{path} has {len(lines):,} lines, but the data has {len(corpus):,} sentences{gaps}")
    gap_lines = {row: lines[row] for row in corpus.gaps} if size == whole else {}
    hypotheses = [line for row, line in enumerate(lines[:size]) if row not in gap_lines]
    cased = any(line != line.lower() for line in hypotheses) or all(line == line.lower() for line in corpus.targets)
    scored, gap_lines = [hypotheses[row] for row in rows], gap_lines if len(rows) == len(corpus) else {}
    return Evaluation(corpus.select(rows), scored, config.bleu, config.data.target_lang, cased, None, gap_lines)

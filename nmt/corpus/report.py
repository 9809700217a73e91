"""What may be wrong with a corpus: a few lines for the log, and all of it for corpus_report.txt."""

import logging
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import regex

from nmt.corpus.checks import KINDS, find_odd_pairs
from nmt.corpus.out_of_step import stretches_out_of_step
from nmt.corpus.pairs import Corpus
from nmt.corpus.splits import Splits
from nmt.messages import counted, printable, short_path
from nmt.storage import write_lines
from nmt.text import UNK, evenly
from nmt.text.alphabet import APOSTROPHES
from nmt.text.languages import UNSPACED, main_script
from nmt.text.normalize import ZERO_WIDTH_SPACE, visible
from nmt.text.subwords import BYTES, SubwordTokenizer
from nmt.text.tokenizers import Tokenizer, Tokenizers
from nmt.text.words import WhitespaceTokenizer

log = logging.getLogger(__name__)

_SAMPLE = 2000
_EXAMPLES = 20
_SPLIT_NAMES = {"train": "training", "val": "validation", "test": "test"}

_SPELLING_SAMPLE = 5000
_APOSTROPHES = APOSTROPHES + "ꞌ"
_MARKS = ".,?!:;" + _APOSTROPHES
_ENOUGH = 15  # cases, for a difference not to be chance


@dataclass(frozen=True)
class Finding:
    headline: str
    details: list[str]


def examine_corpus(splits: Splits, tokenizers: Tokenizers) -> tuple[list[Finding], dict[str, float]]:
    """Gives figures too, by their tags."""
    train = splits.train
    figures: dict[str, float] = {}
    findings = [Finding(f"data.drop left out {n:,} pairs that {KINDS[kind]}", []) for kind, n in splits.dropped.items()]
    findings += [*_out_of_step(splits), *_odd_pairs(splits, figures)]
    sides = {"source": (train.sources, splits.val.sources), "target": (train.targets, splits.val.targets)}
    for side, (trained, held_out) in sides.items():
        if differences := list(spelling_differences(trained, held_out)):
            headline = f"The {side} is spelt or tokenised otherwise than in validation: {'; '.join(differences[:2])}"
            findings.append(Finding(headline, differences))
        tokenizer = getattr(tokenizers, side)
        if isinstance(tokenizer, WhitespaceTokenizer) and _lacks_spaces(trained):
            findings.append(Finding(f"The {side} has no spaces between words to split at: use tokenizer=subword", []))
    sample = evenly(train.targets, _SAMPLE)
    findings += _unwritable(tokenizers.target, sample, figures)
    return findings, figures


def report_findings(findings: list[Finding], path: Path) -> None:
    for finding in findings:
        log.warning(f"Corpus: {finding.headline}")
    lines = chain.from_iterable(
        [finding.headline, *(f"  {line}" for line in finding.details), ""] for finding in findings
    )
    write_lines(path, map(printable, lines) if findings else ["Nothing unusual was found."])
    if any(finding.details for finding in findings):
        log.info(f"Corpus: the cases are in {short_path(path)}")


def _out_of_step(splits: Splits) -> Iterator[Finding]:
    for key, corpus in splits.files.items():
        stretches = stretches_out_of_step(corpus.sources, corpus.targets)
        if details := [stretch.describe(corpus.lines, "source", "target") for stretch in stretches]:
            elsewhere = f", and in {counted(len(details) - 1, 'more place')}" if details[1:] else ""
            yield Finding(f"The two sides of data.{key} seem out of step: {details[0]}{elsewhere}", details)


def _odd_pairs(splits: Splits, figures: dict[str, float]) -> Iterator[Finding]:
    """Finds odd pairs. Each file is checked whole, since a small split says little about what is usual."""
    odd = {key: find_odd_pairs(corpus) for key, corpus in splits.files.items()}
    for kind, description in KINDS.items():
        counts, details = [], []
        for name, split in splits.by_name().items():
            key = name if name in splits.files else "path"
            cases = []
            if split and not (name == "train" and kind in splits.dropped):
                cases = _cases(splits.files[key], odd[key][kind], split)
            figures[f"data/odd_{kind}" if name == "train" else f"data/{name}_odd_{kind}"] = float(len(cases))
            if cases:
                label = _SPLIT_NAMES.get(name, f"data.{name}")
                counts.append(f"{len(cases):,} {label} pairs ({len(cases) / len(split):.1%})")
                details += cases if name == "train" else [f"{label}, {case}" for case in cases]
        if counts:
            remedy = f"; data.drop=[{kind}] leaves them out of training" if figures[f"data/odd_{kind}"] else ""
            yield Finding(f"{' and '.join(counts)} {description}{remedy}", details)


def _cases(file: Corpus, rows: np.ndarray, split: Corpus) -> list[str]:
    assert file.lines is not None and split.lines is not None
    in_split = rows[np.isin(file.lines[rows], split.lines)]
    return [f"line {file.lines[row]}: {file.sources[row]}  ->  {file.targets[row]}" for row in in_split]


def _lacks_spaces(sentences: list[str]) -> bool:
    sample = evenly(sentences, _SAMPLE)
    words = [word for text in sample for word in visible(text, " ").split()]
    return main_script(sample) in UNSPACED and (len(words) < 1.5 * len(sample) or sum(map(len, words)) > 8 * len(words))


def _unwritable(tokenizer: Tokenizer, targets: Sequence[str], figures: dict[str, float]) -> Iterator[Finding]:
    """Sends targets through the vocabulary and back. Case counts only for a tokenizer that keeps it."""
    encoded = [[tokenizer.vocabulary[index] for index in tokenizer.encode(text)] for text in targets]
    subwords = not isinstance(tokenizer, WhitespaceTokenizer)
    in_case = str.lower if tokenizer.lowercase else str
    changed = [
        f"{text}  becomes  {written}"
        for text, written in zip(targets, map(tokenizer.join, encoded), strict=True)
        if in_case(written) != visible(in_case(text), ZERO_WIDTH_SPACE if subwords else " ")
    ]
    tokens = list(chain.from_iterable(encoded))
    figures["data/unwritable_target_rate"] = 100 * len(changed) / len(targets)
    if changed and not subwords:
        unknown = tokens.count(tokenizer.vocabulary[UNK]) / len(tokens)
        yield Finding(
            f"The {tokenizer.name} tokenizer cannot write {len(changed) / len(targets):.1%} of the target sentences as "
            f"they are, and lacks {unknown:.1%} of their tokens; a new model with tokenizer=subword writes any text",
            changed[:_EXAMPLES],
        )
    if (
        isinstance(tokenizer, SubwordTokenizer)
        and (share := sum(token in BYTES for token in tokens) / len(tokens)) > 0.05
    ):
        yield Finding(
            f"{share:.0%} of the target tokens are bytes, which spell characters that the vocabulary lacks", []
        )


def spelling_differences(train: Sequence[str], val: Sequence[str]) -> Iterator[str]:
    samples = [evenly(side, _SPELLING_SAMPLE) for side in (train, val)]
    texts = ["\n".join(sample) for sample in samples]
    totals = [Counter(text) for text in texts]
    for mark in _MARKS:
        if min(counts := [total[mark] for total in totals]) >= _ENOUGH:
            spaced = [text.count(f" {mark}") / count for text, count in zip(texts, counts, strict=True)]
            if max(spaced) > 0.3 and max(spaced) > 4 * min(spaced):
                example = regex.search(rf"\S* {regex.escape(mark)}\S*", texts[spaced[1] > spaced[0]])
                yield f"a space stands before {mark} {_compared(spaced)}, as in {example and example[0]}"
    sizes = [len(sample) for sample in samples]
    lines = [Counter(letter for line in sample for letter in set(line.lower())) for sample in samples]
    for letter, _ in (lines[0] + lines[1]).most_common():
        if letter in _APOSTROPHES or unicodedata.category(letter)[0] in "LM":
            shares = [count[letter] / size for count, size in zip(lines, sizes, strict=True)]
            if max(shares) > max(0.02, 20 * min(shares), _ENOUGH / min(sizes)):
                yield f"{letter} (U+{ord(letter):04X}) is in a sentence {_compared(shares)}"
    capitals = [sum(line != line.lower() for line in sample) / len(sample) for sample in samples]
    if max(capitals) > max(0.5, 10 * min(capitals), _ENOUGH / min(sizes)):
        yield f"a sentence has capitals {_compared(capitals)}"


def _compared(shares: list[float]) -> str:
    return f"{shares[0]:.0%} of the time in training and {shares[1]:.0%} in validation"

"""What the report says about an evaluation, beyond its scores."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import reduce
from operator import and_, or_

import numpy as np

from nmt.evaluation.result import Evaluation
from nmt.inference.translation import Translation
from nmt.metrics.significance import half_interval, resampled_scores
from nmt.reports.system import LoadedModel
from nmt.text.symbols import UNK
from nmt.text.tokenizers import Tokenizer

_LENGTH_GROUPS = 6
_COMMONEST = 12
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")  # 1,000 and 1.000 are one number
_MAPS = 6
_LONGEST_MAPPED = 40  # tokens


@dataclass(frozen=True)
class Group:
    name: str
    sentences: int
    bleu: float
    baseline_bleu: float | None


def statistics(system: Evaluation, baseline: Evaluation | None) -> dict[str, float]:
    """Half-widths of the 95% intervals and, with a baseline, its scores."""
    figures = {f"baseline_{name}": score for name, score in baseline.scores.items()} if baseline else {}
    for name, metric in system.metrics.items():
        figures[f"{name}_ci95"] = half_interval(resampled_scores(metric, system.counts[name]))
        if baseline and name in baseline.counts:
            figures[f"baseline_{name}_ci95"] = half_interval(resampled_scores(metric, baseline.counts[name]))
    return figures


def length_masks(lengths: np.ndarray) -> dict[str, np.ndarray]:
    """Groups of about equal size."""
    tops = np.unique(np.quantile(lengths, np.linspace(0, 1, _LENGTH_GROUPS + 1)[1:], method="lower"))
    lows = [lengths.min(), *(tops[:-1] + 1)]
    return {
        f"{low}–{top}" if low < top else f"{top}": (low <= lengths) & (lengths <= top)
        for low, top in zip(lows, tops, strict=True)
    }


def bleu_by_group(masks: dict[str, np.ndarray], system: Evaluation, baseline: Evaluation | None) -> list[Group]:
    def bleu(evaluation: Evaluation, mask: np.ndarray) -> float:
        return evaluation.metrics["bleu"].score(evaluation.counts["bleu"][mask])

    return [
        Group(name, int(mask.sum()), bleu(system, mask), bleu(baseline, mask) if baseline else None)
        for name, mask in masks.items()
        if mask.any()
    ]


def unknown_rate(tokenizer: Tokenizer, sentences: list[str]) -> float:
    counts = Counter(index for sentence in sentences for index in tokenizer.encode(sentence))
    return 100 * counts[UNK] / max(counts.total(), 1)


def repetition_rate(evaluation: Evaluation) -> float:
    """The percentage of outputs that say some run of three words twice, and more often than any reference does."""

    def runs(line: str) -> Counter[tuple[str, ...]]:
        words = evaluation.metrics["bleu"].words(line)
        return Counter(zip(words, words[1:], words[2:], strict=False))

    def repeats(output: str, *references: str) -> bool:
        allowed = max(count for line in references for count in (1, *runs(line).values()))
        return max(runs(output).values(), default=0) > allowed

    return 100 * float(np.mean(list(map(repeats, evaluation.hypotheses, *evaluation.corpus.references))))


def lost_numbers(evaluation: Evaluation) -> tuple[int, int]:
    """Of the numbers that both the source and the reference have: how many the output lacks, and how many there are."""
    lost = total = 0
    for lines in zip(evaluation.corpus.sources, evaluation.corpus.targets, evaluation.hypotheses, strict=True):
        source, reference, output = (Counter(re.sub(r"\D", "", n) for n in _NUMBER.findall(line)) for line in lines)
        lost, total = lost + ((source & reference) - output).total(), total + (source & reference).total()
    return lost, total


def missing_and_extra(evaluation: Evaluation) -> tuple[list[tuple[str, int]], list[tuple[str, int]]]:
    """Words that every reference has and the output lacks, and words that only the output has."""
    words = evaluation.metrics["bleu"].words
    missing: Counter[str] = Counter()
    extra: Counter[str] = Counter()
    for hypothesis, *given in zip(evaluation.hypotheses, *evaluation.corpus.references, strict=True):
        lines = hypothesis, *filter(None, given)
        output, *references = (Counter(word for word in words(line) if any(map(str.isalnum, word))) for line in lines)
        missing.update(reduce(and_, references) - output)
        extra.update(output - reduce(or_, references))
    return missing.most_common(_COMMONEST), extra.most_common(_COMMONEST)


def sentence_chrf(evaluation: Evaluation) -> list[float]:
    return [round(evaluation.metrics["chrf"].score(counts), 1) for counts in evaluation.counts["chrf"]]


def attention_samples(
    model: LoadedModel, system: Evaluation, lengths: np.ndarray, chrf: list[float]
) -> list[tuple[int, Translation]]:
    """Rows from the best translated to the worst, among the longer sentences that fit a screen."""
    rows = np.flatnonzero(lengths <= _LONGEST_MAPPED)
    if not len(rows):
        rows = np.array([lengths.argmin()])
    ranked = sorted(rows[lengths[rows] >= np.median(lengths[rows])], key=lambda row: -chrf[row])
    samples = []
    for place in np.unique(np.linspace(0, 0.95 * len(ranked), _MAPS).astype(int)):
        row = int(ranked[place])
        samples.append((row, model.engine.attention_sample(system.corpus.sources[row], model.search, model.to)))
    return [(row, translation) for row, translation in samples if translation.alignment]

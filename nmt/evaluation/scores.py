"""Scores from 0 to 100, against raw references, and comparing them. BLEU, chrF and the bootstrap are sacrebleu's.

Nothing here needs torch, so a file of translations is scored without it.
"""

import math
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import regex
from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.metrics.base import Metric as SacreBleuMetric
from sacrebleu.significance import _bootstrap_resample, _compute_p_value, estimate_ci

from nmt.config.schema import BleuConfig
from nmt.messages import InputError
from nmt.text.languages import UNSPACED, letters_of, main_script, script_of

# By script. sacrebleu's own choice for Japanese and Korean needs MeCab, and a score should not depend on what is
# installed.
_TOKENIZERS = dict.fromkeys((*UNSPACED, "Kore", "Hang"), "char") | dict.fromkeys(("Hani", "Hans", "Hant"), "zh")
# Each from the first two counts of one score. They stand beside the scores, since padding would raise chrF.
LENGTH_RATIOS = {"length_ratio": "bleu", "length_ratio_chars": "chrf"}

_UNSPACED = letters_of(*UNSPACED)
_WORD = regex.compile(rf"{_UNSPACED}|(?:(?!{_UNSPACED})[\p{{L}}\p{{N}}\p{{M}}])+")

SIGNIFICANCE_LEVEL = 0.05

RankingKey = tuple[float, ...]

SCORE_NAMES = {
    "bleu": "BLEU",
    "bleu_cased": "cased BLEU",
    "chrf": "chrF",
    "chrf_cased": "cased chrF",
    "chrfpp": "chrF++",
    "chrfpp_cased": "cased chrF++",
    "rouge1": "ROUGE-1",
    "rouge2": "ROUGE-2",
    "rougeL": "ROUGE-L",
    "perplexity": "perplexity",
    "length_ratio": "length in words",
    "length_ratio_chars": "length in chars",
}
LOWER_IS_BETTER = {"loss", "perplexity"}


def length_ratio(summed_counts: Sequence[int]) -> float:
    output, reference = summed_counts[:2]
    return output / max(reference, 1)


class Scorer:
    """One of sacrebleu's scores, as counts by sentence, which add up exactly over any grouping."""

    def __init__(self, metric: SacreBleuMetric) -> None:
        self.metric = metric
        self.no_counts = np.zeros_like(metric._extract_corpus_statistics(["a"], [["a"]])[0])  # of no sentence

    def counts(self, hypotheses: Sequence[str], references: Sequence[Sequence[str]]) -> np.ndarray:
        """[sentences, counts]"""
        if any(len(lines) != len(hypotheses) for lines in references):  # sacrebleu would cut them short in silence
            raise ValueError("There must be as many references as hypotheses")
        return np.array(self.metric._extract_corpus_statistics(hypotheses, references), self.no_counts.dtype)

    def score(self, counts: np.ndarray) -> float:
        return self.metric._compute_score_from_stats(counts.reshape(-1, len(self.no_counts)).sum(axis=0).tolist()).score

    def words(self, line: str) -> list[str]:
        """As the metric sees them."""
        return self.metric._preprocess_segment(line).split()

    def signature(self, references: int) -> str:
        self.metric.num_refs = references
        return str(self.metric.get_signature())


def sacrebleu_scorers(
    config: BleuConfig, target_lang: str | None, references: Sequence[str] = (), cased: bool = False
) -> dict[str, Scorer]:
    """The scores of every validation, test and evaluation, by name. A new one goes here.

    BLEU's tokeniser follows the script: the language's if that needs one of its own, and else the references'.
    """
    by_language = _TOKENIZERS.get(script_of(target_lang) or "")
    tokenize = config.tokenize or by_language or _TOKENIZERS.get(main_script(references) or "", "13a")

    def bleu(lowercase: bool) -> Scorer:
        try:
            return Scorer(BLEU(lowercase=lowercase, tokenize=tokenize, force=True))
        except (RuntimeError, ImportError, OSError) as error:
            raise InputError(f"bleu.tokenize={tokenize} cannot be used: {' '.join(str(error).split())}") from error

    scorers = {}
    cases = {"": config.lowercase, "_cased": False} if cased else {"": config.lowercase}
    for suffix, lowercase in cases.items():
        scorers[f"bleu{suffix}"] = bleu(lowercase)
        scorers[f"chrf{suffix}"] = Scorer(CHRF(lowercase=lowercase))
        scorers[f"chrfpp{suffix}"] = Scorer(CHRF(lowercase=lowercase, word_order=2))
    return scorers


def words(line: str) -> list[str]:
    """In a script without spaces, each character counts as one."""
    return _WORD.findall(line)


def rouge(hypotheses: Sequence[str], references: Sequence[Sequence[str]], lowercase: bool) -> dict[str, float]:
    """The mean over sentences, each against its best reference."""
    scores = []
    for lines in zip(hypotheses, *references, strict=True):
        output, *others = (words(line.lower() if lowercase else line) for line in lines)
        scores.append(np.max([_f_scores(output, other) for other in others], axis=0))
    return dict(zip(("rouge1", "rouge2", "rougeL"), (100 * np.mean(scores, axis=0)).tolist(), strict=True))


def _f_scores(a: list[str], b: list[str]) -> list[float]:
    """Twice what two sentences share over what they hold: in words, pairs of words, and words in the same order."""
    units: list[tuple[Counter[Any], Counter[Any]]]
    units = [(Counter(a), Counter(b)), (Counter(pairwise(a)), Counter(pairwise(b)))]
    scores = [2 * (x & y).total() / max(x.total() + y.total(), 1) for x, y in units]
    return [*scores, 2 * _longest_common_subsequence(a, b) / max(len(a) + len(b), 1)]


def _longest_common_subsequence(a: list[str], b: list[str]) -> int:
    above = [0] * (len(b) + 1)
    for word in a:
        row = [0]
        for index, other in enumerate(b):
            row.append(above[index] + 1 if word == other else max(row[-1], above[index + 1]))
        above = row
    return above[-1]


def resample_count(sentences: int) -> int:
    """sacrebleu's 1,000, or fewer past 10,000 sentences, since it holds every resample in memory."""
    return max(100, min(1000, 10_000_000 // sentences))


def resampled_scores(scorer: Scorer, counts: np.ndarray) -> np.ndarray:
    """sacrebleu's seed is fixed, so two systems on the same sentences get the same resamples."""
    _, scores = _bootstrap_resample(counts, scorer.metric, resample_count(len(counts)))  # type: ignore[arg-type]
    return np.array([score.score for score in scores])


def half_interval(resampled: np.ndarray) -> float:
    """Half the width of the 95% interval."""
    return float(estimate_ci(resampled)[1])


def paired_p_value(resampled: np.ndarray, other_resampled: np.ndarray, difference: float) -> float:
    if difference == 0:  # sacrebleu would call two identical systems significantly different
        return 1.0
    differences = np.abs(resampled - other_resampled)
    return float(_compute_p_value(differences - differences.mean(), abs(difference)))


def merit(tag: str, score: float) -> float:
    """The score, with the sign that makes more better."""
    return -score if tag.rpartition("/")[2] in LOWER_IS_BETTER else score


def ranking_key(scores: Mapping[str, float], tag: str) -> RankingKey:
    """Higher is better. Ties fall to chrF and then to the loss, since BLEU can stay at 0 while a model learns."""
    return tuple(merit(name, scores[name]) for name in (tag, "val/chrf", "val/loss"))


def ranking_keys(history: Sequence[Mapping[str, float]], tag: str) -> list[RankingKey]:
    """The first release did not record every score."""
    return [ranking_key(entry, tag) for entry in history if tag in entry]


def names_to_print(present: Container[str], lowercase: bool) -> dict[str, str]:
    """Without `lowercase` the plain scores are cased already, and the cased ones would only repeat them."""
    return {key: name for key, name in SCORE_NAMES.items() if key in present and (lowercase or "cased" not in key)}


def name_of_tag(tag: str) -> str:
    return SCORE_NAMES.get(tag.partition("/")[2], "loss")


def score_text(scores: Mapping[str, float], tag: str) -> str:
    return f"{name_of_tag(tag)} {scores.get(tag, math.nan):.2f}"

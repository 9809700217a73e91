"""Whether a difference in score is more than the luck of the test sentences, and of the seeds."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from sacrebleu.significance import _compute_p_value, estimate_ci

from nmt.evaluation.scores import Scorer

SIGNIFICANCE_LEVEL = 0.05
FEWEST_SENTENCES = 10  # resamples of fewer are so alike that any difference looks certain

_SACREBLEU_SEED = 12345
_SEED_DRAWS = 2000


class Resampled(NamedTuple):
    """One output's score, and its scores on test sets drawn from the real one with replacement (Koehn, 2004)."""

    score: float
    scores: np.ndarray
    sentences: int

    @classmethod
    def of(cls, scorer: Scorer, counts: np.ndarray) -> "Resampled":
        totals = _times_drawn(len(counts)) @ counts.astype(np.float32)
        return cls(scorer.score(counts), scorer.scores(totals.astype(np.float64)), len(counts))

    @property
    def half_interval(self) -> float:
        """Half the width of the 95% interval."""
        return float(estimate_ci(self.scores)[1])


def resample_count(sentences: int) -> int:
    """sacrebleu's 1,000, or fewer past 10,000 sentences, to spare memory."""
    return max(100, min(1000, 10_000_000 // sentences))


@lru_cache(maxsize=4)
def _times_drawn(sentences: int) -> np.ndarray:
    """[resamples, sentences]. They are sacrebleu's own draws, and the same for every system."""
    draws = np.random.default_rng(_SACREBLEU_SEED).choice(sentences, size=(resample_count(sentences), sentences))
    return np.stack([np.bincount(rows, minlength=sentences).astype(np.float32) for rows in draws])


def paired_p_value(system: Resampled, baseline: Resampled) -> float:
    """sacrebleu's test of two outputs."""
    if system.sentences < FEWEST_SENTENCES:
        return 1.0
    if system.score == baseline.score:  # sacrebleu would call two identical systems significantly different
        return 1.0
    differences = np.abs(system.scores - baseline.scores)
    return float(_compute_p_value(differences - differences.mean(), abs(system.score - baseline.score)))


def p_value_over_seeds(
    arm: Sequence[Resampled], baseline: Sequence[Resampled], trained: tuple[bool, bool] = (True, True)
) -> float:
    """Of the difference between two means over seeds. A side that is not `trained` is one fixed output.

    The difference varies with the sentences and with the seeds (Sellam et al., 2022). Drawing two or three seeds
    with replacement would understate the second part, so their variance is drawn instead, as Student's t implies.
    """
    if arm[0].sentences < FEWEST_SENTENCES:
        return 1.0
    sides = arm, baseline
    scores = [np.array([seed.score for seed in side]) for side in sides]
    shifts = [np.stack([seed.scores - seed.score for seed in side]) for side in sides]  # [seeds, resamples]
    difference = abs(scores[0].mean() - scores[1].mean())
    variances = np.array([(shifts[0].mean(axis=0) - shifts[1].mean(axis=0)).var()])
    if degrees := len(arm) + len(baseline) - 2:
        weight = sum(1 / len(side) for side, varies in zip(sides, trained, strict=True) if varies)
        between_seeds = sum(((side - side.mean()) ** 2).sum() for side in scores) / degrees
        # That seeds err on different sentences is part of both variances, and must count once.
        in_both = sum(((side - side.mean(axis=0)) ** 2).sum(axis=0).mean() for side in shifts) / degrees
        drawn = between_seeds * degrees / np.random.default_rng(0).chisquare(degrees, _SEED_DRAWS)
        variances = max(variances[0] - weight * in_both, 0) + weight * drawn
    return float(np.mean([math.erfc(difference / math.sqrt(2 * variance + 1e-18)) for variance in variances.tolist()]))


def holm(p_values: Sequence[float]) -> list[float]:
    """Corrected so that, of all these tests together, a false alarm is no likelier than of one (Holm, 1979)."""
    corrected, least = list(p_values), 0.0
    for rank, index in enumerate(np.argsort(p_values).tolist()):
        corrected[index] = least = max(least, min(1.0, (len(p_values) - rank) * p_values[index]))
    return corrected


def p_text(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"

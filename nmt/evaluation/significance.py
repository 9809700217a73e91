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
    """Returns sacrebleu's 1,000, or fewer past 10,000 sentences, to spare memory."""
    return max(100, min(1000, 10_000_000 // sentences))


@lru_cache(maxsize=16)
def _times_drawn(sentences: int) -> np.ndarray:
    """Returns [resamples, sentences]: sacrebleu's own draws, which are the same for every system."""
    draws = np.random.default_rng(_SACREBLEU_SEED).choice(sentences, size=(resample_count(sentences), sentences))
    return np.stack([np.bincount(rows, minlength=sentences).astype(np.float32) for rows in draws])


def paired_p_value(system: Resampled, baseline: Resampled) -> float:
    """Returns the p-value of sacrebleu's test of two outputs."""
    if system.sentences < FEWEST_SENTENCES:
        return 1.0
    if system.score == baseline.score:  # sacrebleu would call two identical systems significantly different
        return 1.0
    differences = np.abs(system.scores - baseline.scores)
    return float(_compute_p_value(differences - differences.mean(), abs(system.score - baseline.score)))


class Difference(NamedTuple):
    """How far one arm's mean score lies from another's, and how much that may owe to chance."""

    gap: float
    known: float  # the part of its variance that the bootstrap gives
    estimated: float = 0.0  # the part that is estimated from a few runs, ...
    degrees: float = 0.0  # ... with these degrees of freedom

    @classmethod
    def of(
        cls, arm: Sequence[Resampled], baseline: Sequence[Resampled], trained: tuple[bool, bool] = (True, True)
    ) -> "Difference":
        """Compares two arms' seeds on one test set. A side that is not `trained` is one fixed output.

        The gap varies with the sentences and with the seeds (Sellam et al., 2022).
        """
        sides = arm, baseline
        scores = [np.array([seed.score for seed in side]) for side in sides]
        shifts = [np.stack([seed.scores - seed.score for seed in side]) for side in sides]  # [seeds, resamples]
        gap, variance = scores[0].mean() - scores[1].mean(), (shifts[0].mean(axis=0) - shifts[1].mean(axis=0)).var()
        if not (degrees := len(arm) + len(baseline) - 2):
            return cls(gap, variance)
        weight = sum(1 / len(side) for side, varies in zip(sides, trained, strict=True) if varies)
        between_seeds = sum(((side - side.mean()) ** 2).sum() for side in scores) / degrees
        # That seeds err on different sentences is part of both variances, and must count once.
        in_both = sum(((side - side.mean(axis=0)) ** 2).sum(axis=0).mean() for side in shifts) / degrees
        return cls(gap, max(variance - weight * in_both, 0), weight * between_seeds, degrees)

    @classmethod
    def mean_of(cls, parts: Sequence["Difference"]) -> "Difference":
        """Averages the differences on independent test sets, with Satterthwaite's degrees of freedom."""
        gaps, known, estimated, degrees = np.array(parts, float).T
        spread = (estimated**2 / degrees.clip(min=1)).sum()
        count, in_all = len(parts), estimated.sum() ** 2 / spread if spread else 0.0
        return cls(gaps.mean(), known.sum() / count**2, estimated.sum() / count**2, in_all)

    @classmethod
    def over_splits(cls, parts: Sequence["Difference"], overlap: float = 1.0) -> "Difference":
        """Averages the differences on one corpus's folds or splits. A tested sentence is in `overlap` of them."""
        mean = cls.mean_of(parts)
        if len(parts) == 1:
            return mean
        if all(part.degrees for part in parts):  # the same arms train on each, so their seeds' variance is pooled
            return mean._replace(known=overlap * mean.known, degrees=sum(part.degrees for part in parts))
        # With one seed, only the splits show how much training varies: this is the paired t-test.
        between_splits = float(np.var([part.gap for part in parts], ddof=1))
        return cls(mean.gap, (overlap - 1) * mean.known, between_splits / len(parts), len(parts) - 1)

    @property
    def p_value(self) -> float:
        """The chance of so large a gap between equal arms.

        Drawing two or three runs with replacement understates their variance, so that is drawn as Student's t implies.
        """
        variances = np.array([self.known])
        if self.degrees:
            variances = self.known + self.estimated * self.degrees / np.random.default_rng(0).chisquare(
                self.degrees, _SEED_DRAWS
            )
        return float(np.mean(list(map(math.erfc, (abs(self.gap) / np.sqrt(2 * variances + 1e-18)).tolist()))))


def holm(p_values: Sequence[float]) -> list[float]:
    """Corrects p-values, so that a false alarm in any of the tests is no likelier than in one (Holm, 1979)."""
    corrected, least = list(p_values), 0.0
    for rank, index in enumerate(np.argsort(p_values).tolist()):
        corrected[index] = least = max(least, min(1.0, (len(p_values) - rank) * p_values[index]))
    return corrected


def p_text(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"

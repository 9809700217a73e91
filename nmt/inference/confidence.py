"""The chrF to expect of a translation, from how sure the model was of it. It is fitted on validation sentences."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nmt.messages import counted
from nmt.text.tokenizers import Direction

DOUBTFUL = 50  # below this, a translation is marked

_ENOUGH_FOR_ALL_FEATURES = 200  # sentences
_SENTENCE_SPREAD = 25  # the standard deviation of single sentences' chrF is seldom larger
_ROUGH_MARGIN = 4  # points of chrF, from which a note gives the range

# From the least chrF that earns it.
_VERDICTS = (
    (60, "On everyday text like its training text, it is often right"),
    (40, "It often gives the gist, with mistakes in most sentences"),
    (0, "It is weak: it may get some words right, but most sentences are wrong"),
)


def features(log_probability: float, written: int, read: int) -> list[float]:
    """Returns the numbers that a confidence is computed from. `written` and `read` count tokens."""
    surprise = max(-log_probability, 0)
    return [1.0, float(np.log(surprise / written + 0.05)), float(np.log(written)), float(np.log(read))]


def fit(rows: Sequence[list[float]], chrf: Sequence[float]) -> list[float]:
    """Fits the weights by logistic regression, with Newton's method. The mean confidence is then the mean chrF."""
    used = len(rows[0]) if len(rows) >= _ENOUGH_FOR_ALL_FEATURES else 2
    x, y, weights = np.array(rows)[:, :used], np.clip(np.array(chrf) / 100, 1e-3, 1 - 1e-3), np.zeros(used)
    ridge = np.diag([1e-6, *[0.1] * (used - 1)])
    for _ in range(20):
        p = 1 / (1 + np.exp(-x @ weights))
        weights += np.linalg.solve(x.T * (p * (1 - p)) @ x + ridge, x.T @ (y - p) - ridge @ weights)
    return weights.tolist()


def expected_chrf(weights: Sequence[float], row: list[float]) -> float:
    return float(100 / (1 + np.exp(-np.dot(weights, row[: len(weights)]))))


def quality_note(scores: Mapping[str, Any], direction: Direction, main: Direction) -> str:
    """Says in plain words what a model's scores mean. The verdict holds even if its test sentences were lucky."""
    pairs = scores.get("data/trained_pairs", scores.get("data/train_pairs"))
    origin = "This is a machine translator" + (f", trained on {pairs:,} sentence pairs." if pairs else ".")
    group = "" if direction == main else "-".join(direction) + "/"
    split = "test" if f"test/{group}chrf" in scores else "val"
    if (chrf := scores.get(f"{split}/{group}chrf")) is None:
        return f"{origin} Its quality has not been measured."
    sentences = scores.get(f"data/{split}_pairs")
    margin = 2 * _SENTENCE_SPREAD / sentences**0.5 if sentences else 0
    verdict = next(text for least, text in _VERDICTS if max(chrf - margin, 0) >= least)
    if margin < _ROUGH_MARGIN:
        return f"{origin} {verdict} (chrF {chrf:.0f} out of 100, on sentences held back from training)."
    return (
        f"{origin} {verdict}, as far as {counted(sentences or 0, 'sentence')} held back from training can show "
        f"(chrF {chrf:.0f} out of 100, give or take {margin:.0f})."
    )

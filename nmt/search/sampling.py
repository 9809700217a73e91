"""Drawing translations from the model's distribution, without its unlikely tail (Hewitt et al., 2022), and choosing
among them by minimum Bayes risk (Eikema and Aziz, 2020).

A weak model's likeliest translation is often short or loops, while its typical one is not.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from fastchrf import pairwise_chrf

from nmt.search.decoding import Decoding, Hypothesis, Rules
from nmt.text import BOS, EOS

FLOOR = 0.02  # a less likely token is never drawn, unless it is the likeliest of all
WIDTH = 16  # the candidates for each draw, besides the rules' spare ones
_IDLE_SHARE = 0.1  # finished rows leave together, since dropping rows copies the state of all the others


def sample(decoding: Decoding, rules: Rules, count: int, seeds: Sequence[Sequence[int]]) -> list[list[Hypothesis]]:
    """`count` samples for each sentence. Each sentence has its own seed, so its neighbours do not change them."""
    steps = int(rules.limits.max()) + 1
    chances = np.concatenate([np.random.default_rng(seed).random((steps, count)) for seed in seeds], axis=1)
    rows = np.arange(len(seeds) * count)  # the samples that the decoding still carries
    written, totals = np.full((len(rows), steps + 1), EOS), np.zeros(len(rows), np.float32)
    written[:, 0] = BOS
    decoding, live = decoding.select(rows // count), np.ones(len(rows), bool)
    for step in range(steps):
        (tokens, log_probs), decoding = rules.candidates(decoding, written[rows, : step + 1], rows // count, WIDTH)
        drawn = np.flatnonzero(live), _draw(log_probs[live], chances[step, rows[live]])
        written[rows[live], step + 1] = tokens[drawn]
        totals[rows[live]] += log_probs[drawn]
        live = written[rows, step + 1] != EOS
        if not live.any():
            break
        if live.mean() < 1 - _IDLE_SHARE:
            decoding, rows, live = decoding.select(np.flatnonzero(live)), rows[live], live[live]
    hypotheses = [
        Hypothesis(ids[1 : ids.index(EOS)], p) for ids, p in zip(written.tolist(), totals.tolist(), strict=True)
    ]
    return [hypotheses[first : first + count] for first in range(0, len(hypotheses), count)]


def _draw(log_probs: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """[R]: a column for each row, by where its chance falls in the cumulative distribution."""
    best = log_probs.max(axis=1, keepdims=True)
    kept = log_probs >= np.minimum(best, np.log(FLOOR))
    cumulative = np.cumsum(np.exp(log_probs - best, dtype=np.float64) * kept, axis=1)
    return (cumulative <= chances[:, None] * cumulative[:, -1:]).sum(axis=1)


def most_typical(samples: Sequence[str], beta: float) -> list[tuple[int, float]]:
    """The distinct samples' places and utilities, best first.

    The utility is the mean chrF against each sample in turn. Against their pooled n-grams, which is quicker, a long
    outlier would beat a short majority. A `beta` above 1 weighs recall over precision, and so favours longer output.
    """
    counts = Counter(samples)
    texts = list(counts)
    (chrf,) = pairwise_chrf([texts], [texts], beta=beta)
    utilities = np.average(chrf, axis=1, weights=list(counts.values())).tolist()
    return sorted(zip(map(samples.index, texts), utilities, strict=True), key=lambda scored: (-scored[1], scored[0]))

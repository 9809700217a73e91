"""Minimum Bayes risk (Eikema and Aziz, 2020): of many samples, the one that is most like the others.

A weak model's likeliest translation is often short or loops, while its typical one is not.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from fastchrf import pairwise_chrf


def most_typical(samples: Sequence[str], beta: float) -> list[tuple[int, float]]:
    """The distinct samples' places and utilities, best first.

    The utility is the mean chrF against each sample in turn. Against their pooled n-grams, which is quicker, a long
    outlier would beat a short majority. A `beta` above 1 weighs recall over precision, and so favours longer output.
    """
    counts = Counter(samples)
    texts = list(counts)
    (chrf,) = pairwise_chrf([texts], [texts], beta=beta)
    utilities = np.average(chrf, axis=1, weights=list(counts.values())).tolist()
    return sorted(zip(map(samples.index, texts), utilities, strict=True), key=lambda one: (-one[1], one[0]))

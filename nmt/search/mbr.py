"""Minimum Bayes risk (Eikema and Aziz, 2020): of many samples, the one that is most like the others.

A weak model's likeliest translation is often short or loops, while its typical one is not.
"""

from collections.abc import Sequence

from fastchrf import aggregate_chrf


def most_typical(samples: Sequence[str], beta: float) -> list[tuple[int, float]]:
    """The distinct samples' places and utilities, best first.

    The utility is chrF against the samples' mean n-gram counts, which takes linear time (Vamvas and Sennrich, 2024).
    A `beta` above 1 weighs recall over precision, and so favours longer translations.
    """
    places = {text: place for place, text in reversed(list(enumerate(samples)))}
    (utilities,) = aggregate_chrf([list(places)], [list(samples)], beta=beta)
    return sorted(zip(places.values(), utilities, strict=True), key=lambda one: (-one[1], one[0]))

"""The one rule for a translation that loops: it repeats a run of tokens more often than its original repeats any two.

Pairs of tokens set the allowance, since a phrase is often shorter in one language than in the other.
"""

from collections import Counter
from collections.abc import Hashable, Sequence


def most_repeats(tokens: Sequence[Hashable], size: int) -> int:
    """Returns how often the commonest run of `size` tokens occurs, and at least 1."""
    runs = zip(*(tokens[start:] for start in range(size)), strict=False)
    return max(Counter(runs).values(), default=1)


def allowed_repeats(original: Sequence[Hashable]) -> int:
    """Returns how often a translation of `original` may write any one run of tokens."""
    return most_repeats(original, 2)


def loops(translation: Sequence[str], *originals: Sequence[str]) -> bool:
    """Whether a translation repeats three words more often than its source, or each of its references, allows."""
    return most_repeats(translation, 3) > max(map(allowed_repeats, originals))

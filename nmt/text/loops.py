"""How often a translation may repeat itself: as often as its original repeats any two tokens.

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
    """Whether a finished translation loops, beside its source or each of its references.

    It may say any three words once more than they allow, since one language spells out what another leaves out.
    """
    return most_repeats(translation, 3) > max(map(allowed_repeats, originals)) + 1

"""Text without torch: normalising, languages and tokenizers. Here stands what all of them share."""

from collections.abc import Sequence
from math import ceil
from typing import TypeVar

PAD, BOS, EOS, UNK = range(4)
SYMBOLS = ("<pad>", "<bos>", "<eos>", "<unk>")

T = TypeVar("T")


def evenly(items: Sequence[T], most: int) -> Sequence[T]:
    """At most that many, at equal steps from the first, since a file's start is often unlike the rest."""
    return items[:: ceil(len(items) / most) or 1]

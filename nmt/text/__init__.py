"""Text without torch: normalising, languages and tokenizers. Here stands what all of them share."""

from collections.abc import Sequence
from typing import TypeVar

PAD, BOS, EOS, UNK = range(4)
SYMBOLS = ("<pad>", "<bos>", "<eos>", "<unk>")

T = TypeVar("T")


def evenly(items: Sequence[T], most: int) -> Sequence[T]:
    """Returns up to `most` items, spread evenly, since a file's start is often unlike the rest."""
    if len(items) <= most:
        return items
    return [items[number * len(items) // most] for number in range(most)]

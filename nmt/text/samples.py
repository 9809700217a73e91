from collections.abc import Sequence
from math import ceil
from typing import TypeVar

T = TypeVar("T")


def evenly(items: Sequence[T], most: int) -> Sequence[T]:
    """At most that many, at equal steps from the first, since a file's start is often unlike the rest."""
    return items[:: ceil(len(items) / most) or 1]

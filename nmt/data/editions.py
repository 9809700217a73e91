"""Reading a stored run's corpus as the release that trained it did."""

from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum
from typing import TypeVar

from nmt.data.corpus import Corpus
from nmt.errors import InputError

T = TypeVar("T")


class Edition(IntEnum):
    """The rules of reading, numbered as the checkpoint format that came with them."""

    FIRST = 1  # took the header of a less common language for a pair, and did not look at files' names
    SECOND = 2  # trusted a file's first header throughout, and let punctuation tell two sentences apart
    CURRENT = 3


def as_trained_on(read: Callable[[Edition], tuple[T, dict[str, Corpus]]], fingerprint: dict[str, str]) -> T:
    """What `read` gives under the newest rules by which its corpora have the run's `fingerprint`."""

    def checked(edition: Edition) -> T:
        result, corpora = read(edition)
        for name, corpus in corpora.items():
            if name in fingerprint and corpus.fingerprint() != fingerprint[name]:
                raise InputError(f"The corpus has changed since this run was trained: its {name} split differs")
        return result

    try:
        return checked(Edition.CURRENT)
    except InputError:
        for edition in (Edition.SECOND, Edition.FIRST):
            with suppress(InputError):
                return checked(edition)
        raise

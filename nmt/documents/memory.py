"""Sentences that a person has translated already."""

from collections.abc import Iterable
from typing import NamedTuple

from nmt.documents.segments import plain
from nmt.text.normalize import clean, fold, visible

NEAR = 70  # the least likeness, out of 100
MOST_NEAR = 3


class NearMatch(NamedTuple):
    source: str
    translation: str
    similarity: float  # out of 100


class Memory:
    """Finds the translations of a sentence, and of those like it. Of two rows with one source, the later wins."""

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        self._rows = {_key(source): (source, plain(target)) for source, target in pairs}
        self._keys = list(self._rows)

    def get(self, sentence: str) -> str | None:
        row = self._rows and self._rows.get(_key(sentence))
        return row[1] if row else None

    def near(self, sentence: str) -> list[NearMatch]:
        if not self._rows or not (key := _key(sentence)):
            return []
        from rapidfuzz import fuzz, process  # only now, to keep the start quick

        found = process.extract(key, self._keys, scorer=fuzz.ratio, limit=MOST_NEAR + 1, score_cutoff=NEAR)
        return [NearMatch(*self._rows[other], likeness) for other, likeness, _ in found if other != key][:MOST_NEAR]


def _key(sentence: str) -> str:
    return fold(visible(clean(plain(sentence)), ""))

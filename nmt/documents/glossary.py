"""Terms that must be translated in one way."""

from collections.abc import Iterable, Iterator

from nmt.documents.segments import plain
from nmt.text.normalize import fold
from nmt.text.spans import UNIT


class Glossary:
    """A term matches whole words. One with a capital matches only as it is written, or in all capitals."""

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        self._terms: dict[tuple[str, ...], dict[str, str]] = {}  # by the words in small letters, and then as written
        for source, target in pairs:
            words = UNIT.findall(source)
            self._terms.setdefault(_key(words), {})[fold("".join(words))] = plain(target)
        self._most_words = max(map(len, self._terms), default=0)

    def find(self, text: str) -> Iterator[tuple[int, int, str]]:
        """Yields the start, the end and the translation of every match. They may overlap."""
        if not self._terms:
            return
        matches = list(UNIT.finditer(text))
        words = [match[0] for match in matches]
        keys = _key(words)
        for first in range(len(words)):
            for last in range(first + 1, min(first + self._most_words, len(words)) + 1):
                if not (spellings := self._terms.get(keys[first:last])):
                    continue
                written = fold("".join(words[first:last]))
                term = spellings.get(written) or spellings.get(written.lower())
                if term or written.isupper():
                    yield matches[first].start(), matches[last - 1].end(), term or next(iter(spellings.values()))


def _key(words: list[str]) -> tuple[str, ...]:
    return tuple(fold(word).lower() for word in words)

"""Sentences that a person has translated already, and reading those and a glossary from the user's files."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

from nmt.config.schema import DataConfig
from nmt.documents.glossary import Glossary
from nmt.documents.markup import plain
from nmt.messages import InputError
from nmt.text.normalize import clean, fold, visible
from nmt.text.tokenizers import Direction

NEAR = 70  # the least likeness, out of 100
MOST_NEAR = 3

Pairs = list[tuple[str, str]]


class NearMatch(NamedTuple):
    source: str
    translation: str
    similarity: float  # out of 100


class Memory:
    """Of two rows with one source, the later wins."""

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        self._rows = {_key(source): (source, target) for source, target in pairs}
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


class Resources:
    """A model's glossary and memory: its export's own, and then the user's files, which are read anew when edited."""

    def __init__(self, main: Direction, stored: dict[str, Pairs], files: dict[str, Sequence[Any]]) -> None:
        self._main, self._stored = main, stored
        self._files = {kind: [Path(path).expanduser() for path in paths] for kind, paths in files.items()}
        self._read: dict[str, tuple[Any, Pairs]] = {}  # with the state of the files
        self._built: dict[tuple[str, Direction], Any] = {}
        for kind in self._files:  # so that a bad file is refused at once
            self.pairs(kind)

    def glossary(self, direction: Direction) -> Glossary:
        return self._for_direction("glossary", Glossary, direction)

    def memory(self, direction: Direction) -> Memory:
        return self._for_direction("memory", Memory, direction)

    def pairs(self, kind: str, direction: Direction | None = None) -> Pairs:
        paths = self._files.get(kind, [])
        state = [(info.st_mtime_ns, info.st_size) for info in map(os.stat, filter(Path.exists, paths))]
        if kind not in self._read or self._read[kind][0] != state:
            pairs = [pair for path in paths for pair in _read_pairs(path, kind, self._main)]
            self._read[kind] = state, [*((source, target) for source, target in self._stored.get(kind, [])), *pairs]
            self._built = {key: built for key, built in self._built.items() if key[0] != kind}
        if direction in (None, self._main):
            return self._read[kind][1]
        return (
            [(target, source) for source, target in self._read[kind][1]] if direction == self._main.reversed() else []
        )

    def _for_direction(self, kind: str, build: Any, direction: Direction) -> Any:
        self.pairs(kind)
        if (kind, direction) not in self._built:
            self._built[kind, direction] = build(self.pairs(kind, direction))
        return self._built[kind, direction]


def _read_pairs(path: Path, kind: str, direction: Direction) -> Pairs:
    """A header says which column is which, or else the text does. Failing both, the source comes first."""
    from nmt.corpus.columns import UnclearColumns  # only now, to keep the start quick
    from nmt.corpus.reader import read_corpus

    def read(source: str | None, target: str | None) -> Any:
        given = {"path": str(path), "encoding": "utf-8", "source_lang": source, "target_lang": target}
        unset: dict[str, object] = dict.fromkeys(field.name for field in fields(DataConfig)) | {
            "extra": {},
            "tests": {},
        }
        return read_corpus(str(path), DataConfig(**unset | given))[0]  # type: ignore[arg-type]

    try:
        try:
            corpus = read(*direction.codes)
        except UnclearColumns:
            corpus = read(None, None)
    except InputError as error:
        cause = str(error).partition(": set data.")[0].partition(". Set data.")[0]
        raise InputError(f"Cannot use the {kind}: {cause}. It needs UTF-8, and its languages in row 1") from error
    return list(zip(corpus.sources, corpus.targets, strict=True))

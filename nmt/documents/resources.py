"""A model's glossary and memory, from its export and from the user's files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nmt.config.schema import Reading
from nmt.documents.glossary import Glossary
from nmt.documents.memory import Memory
from nmt.messages import InputError
from nmt.text.tokenizers import Direction

Pairs = list[tuple[str, str]]


class UnreadableResource(InputError):
    """A glossary or a memory cannot be read. The message names its file, which a server's clients must not learn."""


class Resources:
    """The export's own pairs come first, and then the user's files, which are read anew when edited.

    With `target_first`, the files were made for the reverse direction, which matters if their columns have no names.
    """

    def __init__(
        self, main: Direction, stored: dict[str, Pairs], files: dict[str, Sequence[Any]], target_first: bool = False
    ) -> None:
        self._main, self._stored, self._target_first = main, stored, target_first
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
        files = (path if path.exists() else path.parent for path in paths)  # FILE/SHEET names a workbook's sheet
        state = [(file.stat().st_mtime_ns, file.stat().st_size) for file in files if file.is_file()]
        if kind not in self._read or self._read[kind][0] != state:
            as_made = self._main.reversed() if self._target_first else self._main
            pairs = [pair for path in paths for pair in _read_pairs(path, kind, as_made)]
            if self._target_first:
                pairs = [(source, target) for target, source in pairs]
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
    """Reads a file of pairs.

    A header says which column is which, or else the text does, or else the source is first.
    """
    from nmt.corpus.columns import UnclearColumns  # only now, to keep the start quick
    from nmt.corpus.reader import read_corpus

    def read(source: str | None, target: str | None) -> Any:
        return read_corpus(str(path), Reading(source, target))[0]

    try:
        try:
            corpus = read(*direction.codes)
        except UnclearColumns:
            corpus = read(None, None)
    except InputError as error:
        # A glossary and a memory have no settings, so a remedy that names one would not help.
        remedy = "it needs UTF-8, and its languages in row 1" if error.key else error.remedy
        raise UnreadableResource(f"Cannot use the {kind}: {error.cause}", remedy=remedy) from error
    return list(zip(corpus.sources, corpus.targets, strict=True))

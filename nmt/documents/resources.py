"""A model's glossary and memory, from its export and from the user's files."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from nmt.config.parsing import Columns, parse
from nmt.config.schema import Reading
from nmt.documents.glossary import Glossary
from nmt.documents.memory import Memory
from nmt.messages import InputError
from nmt.text.tokenizers import Direction

Pairs = list[tuple[str, str]]

_SYNONYMS = re.compile(r"(?<=\w)\s?;\s?(?=\w)")


class PairsFile(NamedTuple):
    """The file of a glossary or a memory, with its columns and its encoding."""

    path: str | os.PathLike[str]
    columns: Sequence[int | str] | None = None  # the source's and the target's header, letter or number
    encoding: str = "utf-8"  # if it is not valid UTF-8


class UnreadableResource(InputError):
    """A glossary or a memory cannot be read. The message names its file, which a server's clients must not learn."""


class Resources:
    """Holds the glossary and the memory.

    The export's own pairs come first, and then the user's files, which are read anew when edited.

    With `target_first`, the files were made for the reverse direction, which matters if their columns have no names.
    `headers` are those of the model's corpus.
    """

    def __init__(
        self,
        main: Direction,
        stored: dict[str, Pairs],
        files: dict[str, Sequence[Any]],
        headers: tuple[str, ...] = (),
        target_first: bool = False,
    ) -> None:
        self._main, self._stored, self._target_first = main, stored, target_first
        self._files = {
            kind: [x if isinstance(x, PairsFile) else PairsFile(x) for x in xs] for kind, xs in files.items()
        }
        self._headers = headers
        self._read: dict[str, tuple[Any, Pairs]] = {}  # with the state of the files
        self._built: dict[tuple[str, Direction], Any] = {}
        for kind in self._files:  # so that a bad file is refused at once
            self.pairs(kind)

    def glossary(self, direction: Direction) -> Glossary:
        return self._for_direction("glossary", Glossary, direction)

    def memory(self, direction: Direction) -> Memory:
        return self._for_direction("memory", Memory, direction)

    def pairs(self, kind: str, direction: Direction | None = None) -> Pairs:
        paths = [Path(file.path).expanduser() for file in self._files.get(kind, [])]
        files = (path if path.exists() else path.parent for path in paths)  # FILE/SHEET names a workbook's sheet
        state = [(file.stat().st_mtime_ns, file.stat().st_size) for file in files if file.is_file()]
        if kind not in self._read or self._read[kind][0] != state:
            as_made = self._main.reversed() if self._target_first else self._main
            headers = self._headers[::-1] if self._target_first else self._headers
            pairs = [pair for file in self._files.get(kind, []) for pair in _read_pairs(file, kind, as_made, headers)]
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


def _read_pairs(file: PairsFile, kind: str, direction: Direction, headers: tuple[str, ...]) -> Pairs:
    """Reads a file of pairs.

    A header says which column is which, or else the text does, or else the first of two is the source.
    """
    from nmt.corpus.columns import UnclearColumns  # only now, to keep the start quick
    from nmt.corpus.reader import NothingApproved, read_corpus

    def read(config: Reading) -> Pairs:
        try:
            corpus = read_corpus(str(Path(file.path).expanduser()), config)[0]
        except NothingApproved:
            return []
        except UnclearColumns:
            return read(replace(config, source_lang=None, target_lang=None))
        except InputError as error:
            if error.key != config.key("encoding") or config.encoding == file.encoding:
                raise
            return read(replace(config, encoding=file.encoding))
        return list(zip(corpus.sources, corpus.targets, strict=True))

    columns = parse(Columns, list(file.columns), "columns") if file.columns else None
    try:
        pairs = read(
            Reading(*direction.codes, columns, group="", known_headers=headers, is_glossary=kind == "glossary")
        )
    except InputError as error:
        has_flag = error.key in (None, "--columns", "--encoding")
        remedy = error.remedy if has_flag else "put the model's two languages in row 1, above two columns"
        raise UnreadableResource(f"Cannot use the {kind}: {error.cause}", remedy=remedy) from error
    return _with_synonyms_apart(pairs) if kind == "glossary" else pairs


def _with_synonyms_apart(terms: Pairs) -> Pairs:
    """Gives each of `doctor; physician` a row. The first one comes last, and so wins."""
    return [
        (source, target)
        for sources, targets in terms
        for source in reversed(_SYNONYMS.split(sources))
        for target in reversed(_SYNONYMS.split(targets))
    ]

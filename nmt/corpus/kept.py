"""A run keeps its sentence pairs in splits.zip, so that resuming and evaluating need no corpus file.

Without that archive, as in a run of an earlier release, the files are read again and checked by their fingerprint.
"""

import io
import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from nmt.config.schema import DataConfig, Reading, as_list
from nmt.corpus.dataset import Dataset, read_dataset
from nmt.corpus.downloads import with_preset_files
from nmt.corpus.files import is_present
from nmt.corpus.mixture import Part
from nmt.corpus.pairs import Corpus, Seen
from nmt.corpus.reader import read_corpus
from nmt.corpus.splits import Splits, files_by_key, load_splits
from nmt.messages import InputError
from nmt.storage import replacing
from nmt.text.tokenizers import Direction

_INDEX = "index.json"


class CorpusChanged(InputError):
    """The files no longer give the pairs that a run was trained on."""


def keep_dataset(dataset: Dataset, path: Path) -> None:
    """Writes each corpus as line-aligned text files, beside an index of all that is not text."""
    splits = dataset.splits
    corpora = splits.by_name()
    for part in dataset.extras:
        corpora |= {f"extra.{part.name}": part.corpus} | ({f"extra.{part.name}.val": part.val} if part.val else {})
    index = {
        "fingerprint": dataset.fingerprint,
        "splits": {
            "skipped_lines": splits.skipped_lines,
            "languages": splits.languages,
            "dropped": splits.dropped,
            "headers": splits.headers,
        },
        "tests": list(splits.tests),
        "extras": [
            {"name": x.name, "direction": x.direction, "size": x.size, "tag": x.tag, "left_out": x.left_out}
            for x in dataset.extras
        ],
        "corpora": {
            name: {"references": len(corpus.references), "gaps": corpus.gaps, "languages": corpus.languages}
            for name, corpus in corpora.items()
        },
    }
    with replacing(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(_INDEX, json.dumps(index))
        for name, corpus in corpora.items():
            numbers = map(str, [] if corpus.lines is None else corpus.lines.tolist())
            sides = corpus.sources, *corpus.references, numbers
            for member, lines in zip(_members(name, len(corpus.references)), sides, strict=True):
                with io.TextIOWrapper(archive.open(member, "w", force_zip64=True), "utf-8", newline="\n") as text:
                    text.writelines(f"{line}\n" for line in lines)


def kept_dataset(path: Path, fingerprint: dict[str, str], inherited: Seen) -> Dataset | None:
    """Returns the corpora in the archive, if it exists and they have this fingerprint."""
    with _opened(path, fingerprint) as opened:
        if not opened:
            return None
        archive, index = opened
        corpora = {name: _corpus(archive, name, **facts) for name, facts in index["corpora"].items()}
        facts = index["splits"] | {name: tuple(index["splits"].get(name, ())) for name in ("languages", "headers")}
        tests = {name: corpora[f"tests.{name}"] for name in index["tests"]}
        splits = Splits(corpora["train"], corpora["val"], corpora["test"], **facts, files={}, tests=tests)
        extras = [
            Part(
                **part | {"direction": Direction(*part["direction"])},
                corpus=corpora[f"extra.{part['name']}"],
                val=corpora.get(f"extra.{part['name']}.val"),
            )
            for part in index["extras"]
        ]
        return Dataset(splits, tuple(extras), inherited)


def kept_split(path: Path, fingerprint: dict[str, str], name: str) -> Corpus | None:
    """Returns one split from the archive, such as `test` or `tests.news`, without reading the others."""
    with _opened(path, fingerprint) as opened:
        return opened and _corpus(opened[0], name, **opened[1]["corpora"][name])


def reread_dataset(
    config: DataConfig, fingerprint: dict[str, str], inherited: Seen, remedy: str, in_memory: Corpus | None = None
) -> Dataset:
    """Reads a run's files again. If they give other pairs now, the error ends with the `remedy`."""
    if in_memory is None:
        _require_present(files_by_key(config))
    dataset = read_dataset(config, inherited, in_memory)
    _require_same(dataset.fingerprint, fingerprint, remedy)
    return dataset


def reread_split(config: DataConfig, fingerprint: dict[str, str], inherited: Seen, name: str) -> Corpus:
    """Reads one split of a run from its files again, and refuses one that has changed."""
    remedy = "name the sentences to score with data.test"
    if not fingerprint or not (config.path or config.train or config.preset or getattr(config, name)):
        raise InputError("This checkpoint does not know a file of its corpus", key="data.test", remedy=remedy)
    config = config if getattr(config, name) else with_preset_files(config)
    if files := getattr(config, name):
        _require_present({name: files})
        corpora = {name: read_corpus(files, Reading.of(config), held_out=True)[0]}
    else:
        _require_present(files_by_key(config))
        corpora = load_splits(config, inherited).by_name()
    _require_same({name: corpus.fingerprint() for name, corpus in corpora.items()}, fingerprint, remedy)
    return corpora[name]


def _members(name: str, references: int) -> list[str]:
    """Returns the names of a corpus's files: its sources, each reference, and the pairs' line numbers."""
    further = (f"{name}.tgt{number}" for number in range(2, references + 1))
    return [f"{name}.src", f"{name}.tgt", *further, f"{name}.lines"]


def _corpus(archive: zipfile.ZipFile, name: str, references: int, gaps: dict[str, str], languages: Any) -> Corpus:
    sources, *targets, numbers = (archive.read(x).decode().split("\n")[:-1] for x in _members(name, references))
    skipped = {int(row): source for row, source in gaps.items()}
    return Corpus(sources, targets, np.array(numbers, int), skipped, languages and tuple(languages))


@contextmanager
def _opened(path: Path, fingerprint: dict[str, str]) -> Iterator[tuple[zipfile.ZipFile, dict[str, Any]] | None]:
    """Yields the archive and its index, or None if it is missing or belongs to another run."""
    if not path.is_file():
        yield None
        return
    try:
        with zipfile.ZipFile(path) as archive:
            index = json.loads(archive.read(_INDEX))
            yield (archive, index) if index["fingerprint"] == fingerprint else None
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged", remedy="delete it, and the corpus files are read instead") from error


def _require_present(files: dict[str, str | list[str]]) -> None:
    for name, locations in files.items():
        for location in as_list(locations):
            if not is_present(location):
                remedy = f"say where it is now with data.{name}="
                raise InputError(f"The run's corpus is no longer at {location}", key=f"data.{name}", remedy=remedy)


def _require_same(now: dict[str, str], then: dict[str, str], remedy: str) -> None:
    for name in now:
        if then.get(name, now[name]) != now[name]:
            cause = f"The corpus has changed since this run was trained, or is now read otherwise ({name} differs)"
            raise CorpusChanged(cause, remedy=remedy)

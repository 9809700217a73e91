"""Writing files so that a crash or a full disk leaves the old contents whole."""

import codecs
import csv
import hashlib
import io
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import webencodings

from nmt.messages import InputError

SPLITS_FILE = "splits.zip"  # in a run's folder


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yields a file that takes the place of `path` once it is written whole."""
    # A sibling, since renames are atomic within one file system only.
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                with suppress(OSError):  # a private file stays private, from before anything is written
                    shutil.copymode(path, partial)
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}") from error


def is_locked(path: Path) -> bool:
    """Whether a process holds this lock file."""
    from filelock import FileLock, Timeout  # only now, to keep the start quick

    if not path.exists():
        return False
    try:
        with FileLock(path, timeout=0):
            return False
    except Timeout:
        return True
    except OSError:  # a folder that we may only read
        return False


def decoded(data: bytes, encoding: str) -> str:
    """Turns bytes into text. A byte-order mark overrules the `encoding`, as in a browser. Raises UnicodeError."""
    return webencodings.decode(data, webencodings.Encoding(encoding, codecs.lookup(encoding)), "strict")[0]


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def write_lines(path: Path, lines: Iterable[str]) -> None:
    write_text(path, "".join(f"{line}\n" for line in lines))


def written_lines(path: Path) -> list[str]:
    """Returns exactly the lines that `write_lines` was given."""
    return path.read_text(encoding="utf-8").split("\n")[:-1]


def checksum(paths: Iterable[Path]) -> str:
    """Returns the SHA-256 of these files' contents, one after another."""
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            while block := file.read(2**20):
                digest.update(block)
    return digest.hexdigest()


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def write_csv(path: Path, rows: list[list[Any]], mark: bool = False) -> None:
    """Writes rows as CSV. Excel reads the file as UTF-8 only if it starts with a byte-order `mark`."""

    def inert(value: Any) -> Any:
        """A spreadsheet would run text that starts like a formula."""
        return f"'{value}" if isinstance(value, str | Path) and str(value).startswith(tuple("=+-@\t\r")) else value

    contents = io.StringIO()
    csv.writer(contents).writerows([inert(value) for value in row] for row in rows)
    write_text(path, ("\ufeff" if mark else "") + contents.getvalue())

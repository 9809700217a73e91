"""From a path to its lines, through compression and archives."""

import bz2
import gzip
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nmt.config import limits
from nmt.errors import InputError

_DECOMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_TAR = re.compile(r"\.(tar(\.(gz|bz2|xz))?|tgz)$", re.IGNORECASE)
_NOT_TEXT = {".xlsx", ".xls", ".ods", ".docx", ".pdf", ".parquet", ".json", ".jsonl", ".tmx", ".7z", ".rar", ".zst"}
_NOT_A_CORPUS = re.compile(
    r"(^|/)(__MACOSX/|\.[^./]|(_about|readme|licen[cs]e|copying|thumbs|desktop)(\.\w+)?$)", re.IGNORECASE
)
_DAMAGED = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError)


def read_lines(path: Path, encoding: str) -> list[str]:
    """`path` may also lead into an archive, as in `corpus.zip/train.tsv`."""
    try:
        text = _read_bytes(path).decode(encoding).replace("\ufeff", "")
    except UnicodeError as error:
        raise InputError(f"{path} is not {encoding} text: set data.encoding (cp1252 or utf-16, say)") from error
    if "\0" in text:
        raise InputError(f"{path} holds NUL characters, so it is not {encoding} text: set data.encoding (utf-16, say)")
    # Not splitlines(), which also breaks at U+2028 and the like, and would shift one file against another.
    lines = text.split("\n" if "\n" in text else "\r")
    if not lines[-1]:
        lines.pop()
    if max(map(len, lines), default=0) > limits.MAX_LINE_CHARACTERS:
        number = next(n for n, line in enumerate(lines, start=1) if len(line) > limits.MAX_LINE_CHARACTERS)
        raise InputError(f"{path}:{number} is longer than the limit of {limits.MAX_LINE_CHARACTERS:,} characters")
    return lines


def _is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".zip" or bool(_TAR.search(path.name))


def _read_bytes(path: Path) -> bytes:
    if path.suffix.lower() in _NOT_TEXT:
        raise InputError(f"{path}: {path.suffix} files cannot be read; save the pairs as CSV or tab-separated text")
    try:
        with _open(path) as file:
            data = bytearray()
            while chunk := file.read(2**24):
                data += chunk
                _check_size(path, len(data))
            return data  # type: ignore[return-value]
    except _DAMAGED as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    archive = next((part for part in (path, *path.parents) if _is_archive(part) and part.is_file()), None)
    if archive is None:
        if path.is_file():
            _check_size(path, path.stat().st_size)
        with _DECOMPRESSORS.get(path.suffix.lower(), open)(path, "rb") as file:
            yield file
    elif _TAR.search(archive.name):
        with tarfile.open(archive) as tar:
            sizes: dict[str, int] = {}
            for member in tar:
                _check_size(path, member.size)
                sizes |= {member.name: member.size} if member.isfile() else {}
            yield tar.extractfile(_member(path, archive, sizes))
    else:
        with zipfile.ZipFile(archive) as zipped:
            sizes = {member.filename: member.file_size for member in zipped.infolist() if not member.is_dir()}
            yield zipped.open(_member(path, archive, sizes))


def _member(path: Path, archive: Path, sizes: dict[str, int]) -> str:
    corpora = [name for name in sizes if not _NOT_A_CORPUS.search(name)]
    chosen = corpora if path == archive else [name for name in sizes if archive / name == path]
    if len(chosen) != 1:
        held = ", ".join(corpora[:8]) or "no text file"
        raise InputError(f"{archive} holds {held}: name one file in it, as {archive.name}/NAME")
    _check_size(path, sizes[chosen[0]])
    return chosen[0]


def _check_size(path: Path, size: int) -> None:
    if size > limits.MAX_FILE_BYTES:
        raise InputError(f"{path} is larger, unpacked, than the limit of {limits.MAX_FILE_BYTES / 2**30:g} GiB")

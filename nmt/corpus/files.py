"""From a path to bytes and lines, through compression and archives."""

import bz2
import gzip
import html
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from nmt.messages import InputError
from nmt.storage import decoded

# Bounds far above real use, which turn a wrong file into a quick, clear error.
MAX_FILE_BYTES = 2 * 2**30  # unpacked
MAX_LINE_CHARACTERS = 100_000

_DECOMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_TAR = re.compile(r"\.(tar(\.(gz|bz2|xz))?|tgz)$", re.IGNORECASE)
_NOT_A_CORPUS = re.compile(
    r"(^|/)(__MACOSX/|\.[^./]|(_about|readme|licen[cs]e|copying|thumbs|desktop)(\.\w+)?$)", re.IGNORECASE
)
_DAMAGED = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError)
_SGML_SET = re.compile(r"\s*(?:<\?xml[^<>]*>\s*|<mteval>\s*)*<(?:src|ref|tst)set\b", re.IGNORECASE)
_SGML_SEGMENT = re.compile(r"<seg\b[^<>]*>((?:(?!</?seg\b).)*)</seg>", re.IGNORECASE | re.DOTALL)


class File(NamedTuple):
    path: Path  # as the user gave it
    name: str  # of what it holds: that of an archive's member, and without .gz
    data: bytes

    @property
    def suffix(self) -> str:
        return Path(self.name).suffix.lower()


def read_file(path: Path) -> File:
    """Reads and unpacks a file. `path` may also lead into an archive, as in `corpus.zip/train.tsv`."""
    try:
        with _open(path) as (name, file):
            data = io.BytesIO()
            while chunk := file.read(2**24):
                data.write(chunk)
                check_size(path, data.tell())
            return File(path, name, data.getvalue())
    except _DAMAGED as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


def decode(file: File, encoding: str, key: str = "data.encoding") -> str:
    """Returns the file's text. `key` is the setting that names its encoding."""
    try:
        text = decoded(file.data, encoding).replace("\ufeff", "")
    except UnicodeError as error:
        remedy = f"set {key} (cp1252 or utf-16, say)"
        raise InputError(f"{file.path} is not {encoding} text", key=key, remedy=remedy) from error
    if "\0" in text:
        cause = f"{file.path} holds NUL characters, so it is not {encoding} text"
        raise InputError(cause, key=key, remedy=f"set {key} (utf-16, say)")
    return text


def read_lines(path: Path, encoding: str) -> list[str]:
    return split_lines(path, decode(read_file(path), encoding))


def split_lines(path: Path, text: str) -> list[str]:
    """Returns a text's lines; for the SGML in which shared tasks hand out their test sets, its segments."""
    if _SGML_SET.match(text):
        return [html.unescape(" ".join(segment.split())) for segment in _SGML_SEGMENT.findall(text)]
    # Not splitlines(), which also breaks at U+2028 and the like, and would shift one file against another.
    lines = text.split("\n" if "\n" in text else "\r")
    if not lines[-1]:
        lines.pop()
    if max(map(len, lines), default=0) > MAX_LINE_CHARACTERS:
        number = next(n for n, line in enumerate(lines, start=1) if len(line) > MAX_LINE_CHARACTERS)
        raise too_long(path, number)
    return lines


def too_long(path: Path, line: int) -> InputError:
    return InputError(f"{path}:{line} is longer than the limit of {MAX_LINE_CHARACTERS:,} characters")


def _is_archive(path: Path) -> bool:
    """Whether it is a zip or tar file. The name alone proves nothing, as `tar` is also Tarahumara's code."""
    return path.is_file() and (
        path.suffix.lower() == ".zip" or bool(_TAR.search(path.name) and tarfile.is_tarfile(path))
    )


@contextmanager
def _open(path: Path) -> Iterator[tuple[str, Any]]:
    archive = next((part for part in (path, *path.parents) if _is_archive(part)), None)
    if archive is None:
        if path.is_file():
            check_size(path, path.stat().st_size)
        with _DECOMPRESSORS.get(path.suffix.lower(), open)(path, "rb") as file:
            yield path.stem if path.suffix.lower() in _DECOMPRESSORS else path.name, file
    elif _TAR.search(archive.name):
        with tarfile.open(archive) as tar:
            sizes: dict[str, int] = {}
            for member in tar:
                check_size(path, member.size)
                sizes |= {member.name: member.size} if member.isfile() else {}
            name = _member(path, archive, sizes)
            yield name, tar.extractfile(name)
    else:
        with zipfile.ZipFile(archive) as zipped:
            sizes = {member.filename: member.file_size for member in zipped.infolist() if not member.is_dir()}
            name = _member(path, archive, sizes)
            yield name, zipped.open(name)


def _member(path: Path, archive: Path, sizes: dict[str, int]) -> str:
    corpora = [name for name in sizes if not _NOT_A_CORPUS.search(name)]
    chosen = corpora if path == archive else [name for name in sizes if archive / name == path]
    if len(chosen) != 1:
        held = ", ".join(corpora[:8]) or "no text file"
        raise InputError(f"{archive} holds {held}: name one file in it, as {archive.name}/NAME")
    check_size(path, sizes[chosen[0]])
    return chosen[0]


def check_size(path: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger, unpacked, than the limit of {MAX_FILE_BYTES / 2**30:g} GiB")


def file_holding(location: str) -> Path | None:
    """Returns the file that a location is in, since its name may lead on into an archive or a workbook."""
    return next((part for part in (Path(location), *Path(location).parents) if part.is_file()), None)


def is_present(location: str) -> bool:
    return "://" in location or bool(file_holding(location))

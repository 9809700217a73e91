"""From a path, an address or a preset's name to bytes and lines, through downloads, compression and archives."""

import bz2
import gzip
import hashlib
import io
import logging
import lzma
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import pooch
from filelock import FileLock
from langcodes import Language

from nmt.config.schema import DataConfig
from nmt.messages import InputError
from nmt.text.languages import base_language

log = logging.getLogger(__name__)

# Bounds far above real use, which turn a wrong file into a quick, clear error.
MAX_FILE_BYTES = 2 * 2**30  # unpacked
MAX_LINE_CHARACTERS = 100_000

_DECOMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_TAR = re.compile(r"\.(tar(\.(gz|bz2|xz))?|tgz)$", re.IGNORECASE)
_NOT_A_CORPUS = re.compile(
    r"(^|/)(__MACOSX/|\.[^./]|(_about|readme|licen[cs]e|copying|thumbs|desktop)(\.\w+)?$)", re.IGNORECASE
)
_DAMAGED = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError)

TIMEOUT_SECONDS = 30
_HEADERS = {"User-Agent": "Mozilla/5.0", "Accept": "*/*"}  # manythings.org turns away clients that are not browsers

DEMO = Path(__file__).with_name("demo-synthetic.tsv")
TATOEBA_URL = "https://www.manythings.org/anki"
# Where Tatoeba names one language of the group that a two-letter code stands for.
_TATOEBA_CODES = {
    "fa": "pes",
    "lv": "lvs",
    "ms": "zsm",
    "ne": "npi",
    "no": "nob",
    "sw": "swh",
    "tl": "tgl",
    "zh": "cmn",
}
MULTI30K_URL = "https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1"
MULTI30K_SHA256 = {
    "raw/test_2016_flickr.de.gz": "9204244e408ccb38d2a55cfcd344df15005fc42a07a6e55ca6c52b6ababb8cc8",
    "raw/test_2016_flickr.en.gz": "611d361c6334bc7246101d48097c13cf5c4413c5befc793cc629934359d532d9",
    "raw/train.de.gz": "726e39b2fa9eb9ffb6dc763fb35a179f80fae06ffc5d28b6ace5faa883de28a6",
    "raw/train.en.gz": "d79cfa999dd4c51d2cb42499b6796d5a882c3a8a961923c25a898c90f8bbd56f",
    "raw/val.de.gz": "f0cba2f995189cf5770f29a8a9a537a3ad3f51657ad873405082ff6863a5e75a",
    "raw/val.en.gz": "14f7d25ddd868909a9213e361768460edcacdd6ab9d1e77b92560dc10c10dc28",
    "tok/test_2016_flickr.lc.norm.tok.de": "c6a33d39d48f9f510de147651316cd9d918e09ad0219df734a2f16b6baccacc4",
    "tok/test_2016_flickr.lc.norm.tok.en": "5b7f32627cf99eced828311b955dae9800bb52bc8b91cf8b6526829e605b29d2",
    "tok/train.lc.norm.tok.de": "cb5a23529b65ec2061f1dc446192a9c37382b63cc75f81a0be59d34894b3a505",
    "tok/train.lc.norm.tok.en": "08925f8e0572bcd5a006702fc5fe20e2d77c6917d4eebd576fc20de6693c2119",
    "tok/val.lc.norm.tok.de": "97232bd273eceb7207f689527386a97e4be2616b18ada47576bdaf96c8ae1f00",
    "tok/val.lc.norm.tok.en": "46573ce391ae227f1c72f873392436a20ef18e0a6d518098cfbd70b77c8572ec",
}


class File(NamedTuple):
    path: Path  # as the user gave it
    name: str  # of what it holds: that of an archive's member, and without .gz
    data: bytes

    @property
    def suffix(self) -> str:
        return Path(self.name).suffix.lower()


def read_file(path: Path) -> File:
    """`path` may also lead into an archive, as in `corpus.zip/train.tsv`."""
    try:
        with _open(path) as (name, file):
            data = io.BytesIO()
            while chunk := file.read(2**24):
                data.write(chunk)
                check_size(path, data.tell())
            return File(path, name, data.getvalue())
    except _DAMAGED as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


def decode(file: File, encoding: str) -> str:
    path = file.path
    try:
        text = file.data.decode(encoding).replace("\ufeff", "")
    except UnicodeError as error:
        raise InputError(f"{path} is not {encoding} text: set data.encoding (cp1252 or utf-16, say)") from error
    if "\0" in text:
        raise InputError(f"{path} holds NUL characters, so it is not {encoding} text: set data.encoding (utf-16, say)")
    return text


def read_lines(path: Path, encoding: str) -> list[str]:
    return split_lines(path, decode(read_file(path), encoding))


def split_lines(path: Path, text: str) -> list[str]:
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
    """`tar` is also the code of Tarahumara, so that name alone proves nothing."""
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


def cache_folder() -> Path:
    return Path(os.environ.get("NMT_CACHE") or pooch.os_cache("nmt")).expanduser()


def file_holding(location: str) -> Path | None:
    """The name may lead on into an archive or a workbook."""
    return next((part for part in (Path(location), *Path(location).parents) if part.is_file()), None)


def is_present(location: str) -> bool:
    return "://" in location or bool(file_holding(location))


def local_path(location: str) -> Path:
    if "://" not in location:
        return Path(location)
    name = Path(urlsplit(location).path).name or "corpus"
    return fetch(location, f"{hashlib.sha256(location.encode()).hexdigest()[:12]}/{name}")


def fetch(url: str, name: str, sha256: str | None = None) -> Path:
    """The cached file `name`. Pooch moves a download there only when it is complete."""
    path = cache_folder() / name
    if path.is_file() and (sha256 is None or pooch.file_hash(str(path)) == sha256):
        return path

    def download(url: str, partial: str, _: object) -> None:
        log.info(f"Downloading {url}")
        pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS, headers=_HEADERS)(url, partial, None)
        _check_contents(partial, path.suffix)

    pooch.get_logger().setLevel(logging.WARNING)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"):
            pooch.retrieve(url, sha256, path.name, path.parent, downloader=download)
    except (OSError, ValueError) as error:
        cause = " ".join(str(error).split())[:160]
        raise InputError(f"Cannot download {url} ({cause}). Fetch it by hand and put it at {path}") from error
    return path


def _check_contents(partial: str, suffix: str) -> None:
    with open(partial, "rb") as file:
        start = file.read(1024).lstrip().lower()
    if start.startswith((b"<!doctype html", b"<html")):
        raise ValueError("the server sent a web page")
    if not start or (suffix == ".zip" and not zipfile.is_zipfile(partial)):
        raise ValueError("the server sent an empty or damaged file")


def with_preset_files(config: DataConfig) -> DataConfig:
    """Fills in the preset's files, downloading them if need be. Files that the user named come first."""
    if config.path or config.train:
        return config
    if config.preset == "demo":
        return replace(config, path=str(DEMO))
    languages = [config.source_lang or "", config.target_lang or ""]
    if config.preset == "tatoeba":
        return replace(config, path=_tatoeba(languages))
    languages = [base_language(language) for language in languages]
    if sorted(languages) != ["de", "en"]:
        raise InputError(f"data={config.preset} needs data.source_lang and data.target_lang to be en and de")
    pattern = "raw/{}.{}.gz" if config.preset == "multi30k" else "tok/{}.lc.norm.tok.{}"
    train, val, test = (
        [_multi30k(pattern.format(split, language)) for language in languages]
        for split in ("train", "val", "test_2016_flickr")
    )
    return replace(config, train=train, val=val, test=config.test or test)


def _tatoeba(languages: list[str]) -> str:
    others = [language for language in languages if base_language(language) != "en"]
    if len(others) != 1:
        raise InputError("data=tatoeba needs one of data.source_lang and data.target_lang to be en")
    code = others[0].replace("_", "-").partition("-")[0].lower()
    try:
        code = code if len(code) == 3 else _TATOEBA_CODES.get(code) or Language.get(code).to_alpha3()
    except (LookupError, ValueError) as error:
        raise InputError(f"data=tatoeba does not know the language {code!r}: give its three-letter code") from error
    return str(fetch(f"{TATOEBA_URL}/{code}-eng.zip", f"tatoeba/{code}-eng.zip"))


def _multi30k(name: str) -> str:
    return str(fetch(f"{MULTI30K_URL}/{name}", f"multi30k/{name}", MULTI30K_SHA256[name]))

"""Downloading a corpus once."""

import hashlib
import logging
import os
import zipfile
from pathlib import Path
from urllib.parse import urlsplit

import pooch
from filelock import FileLock

from nmt.errors import InputError

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 30
_HEADERS = {"User-Agent": "Mozilla/5.0", "Accept": "*/*"}  # manythings.org turns away clients that are not browsers


def cache_folder() -> Path:
    return Path(os.environ.get("NMT_CACHE") or pooch.os_cache("nmt")).expanduser()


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

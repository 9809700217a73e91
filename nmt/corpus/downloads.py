"""From an address or a preset's name to a file in the cache."""

import hashlib
import logging
import os
import zipfile
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import pooch
from filelock import FileLock
from langcodes import Language

from nmt.config.schema import DataConfig
from nmt.messages import InputError, one_line
from nmt.text.languages import base_language

log = logging.getLogger(__name__)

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


def cache_folder() -> Path:
    return Path(os.environ.get("NMT_CACHE") or pooch.os_cache("nmt")).expanduser()


def local_path(location: str) -> Path:
    if "://" not in location:
        return Path(location)
    name = Path(urlsplit(location).path).name or "corpus"
    return fetch(location, f"{hashlib.sha256(location.encode()).hexdigest()[:12]}/{name}")


def fetch(url: str, name: str, sha256: str | None = None) -> Path:
    """Returns the cached file `name`, and downloads it first if need be. Only a complete download gets there."""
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
        remedy = f"fetch it by hand and put it at {path}"
        raise InputError(f"Cannot download {url} ({one_line(error):.160})", remedy=remedy) from error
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
    if not config.preset:
        raise InputError("data.path or data.train must name a corpus", key="data.path")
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

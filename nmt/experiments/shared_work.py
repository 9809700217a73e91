"""Work that the jobs of one sweep share, such as reading the corpus and learning its tokenizers."""

import hashlib
import logging
import os
import pickle
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from nmt.messages import recorded_log
from nmt.storage import is_locked, replacing

log = logging.getLogger(__name__)

T = TypeVar("T")

SHARED_PREFIX = ".shared-"


@contextmanager
def new_shared_folder(sweep: Path) -> Iterator[Path]:
    """Makes a folder for this command's shared work. It is private and new, so its pickles are this command's own."""
    for left_by_a_kill in sweep.glob(f"{SHARED_PREFIX}*/in-use"):
        with suppress(Timeout, OSError), FileLock(left_by_a_kill, timeout=0):
            shutil.rmtree(left_by_a_kill.parent)
    temporary = tempfile.TemporaryDirectory(prefix=SHARED_PREFIX, dir=sweep, ignore_cleanup_errors=True)
    with temporary as folder, FileLock(Path(folder, "in-use")):
        yield Path(folder)


def is_sweep_running(sweep: Path) -> bool:
    """Whether a command is carrying out jobs in this folder just now."""
    return any(map(is_locked, sweep.glob(f"{SHARED_PREFIX}*/in-use")))


def once(folder: str | None, key: Any, work: Callable[[], T]) -> T:
    """Returns what `work` gives, and logs what it logs. With a `folder`, only the first job with this `key` does it."""
    if not folder:
        return work()
    path = Path(folder, _name_for(key))
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            with recorded_log() as messages:
                result = work()
            with replacing(path) as file:
                pickle.dump((result, messages), file)
            return result
    with path.open("rb") as file:
        result, messages = pickle.load(file)
    for level, message in messages:
        log.log(level, message)
    return result


def write_once(folder: str | None, key: Any, path: Path, write: Callable[[Path], None]) -> None:
    """Has `write` make the file at `path`. The jobs of a sweep that come with the same `key` share one copy on disk."""
    if not folder:
        write(path)
        return
    shared = Path(folder, f"{_name_for(key)}{path.suffix}")
    once(folder, (key, path.name), lambda: write(shared))
    path.unlink(missing_ok=True)
    try:
        os.link(shared, path)
    except OSError:  # this file system has no hard links
        write(path)


def _name_for(key: Any) -> str:
    return hashlib.sha256(repr(key).encode()).hexdigest()

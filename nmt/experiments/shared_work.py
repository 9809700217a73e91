"""Work that the jobs of one sweep share, such as reading the corpus and learning its tokenizers."""

import hashlib
import logging
import pickle
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from nmt.messages import recorded_log
from nmt.storage import replacing

log = logging.getLogger(__name__)

T = TypeVar("T")

SHARED_PREFIX = ".shared-"


@contextmanager
def new_shared_folder(sweep: Path) -> Iterator[Path]:
    """It is private and new, so its pickles are this command's own, wherever the sweep's folder came from."""
    for left_by_a_kill in sweep.glob(f"{SHARED_PREFIX}*/in-use"):
        with suppress(Timeout, OSError), FileLock(left_by_a_kill, timeout=0):
            shutil.rmtree(left_by_a_kill.parent)
    temporary = tempfile.TemporaryDirectory(prefix=SHARED_PREFIX, dir=sweep, ignore_cleanup_errors=True)
    with temporary as folder, FileLock(Path(folder, "in-use")):
        yield Path(folder)


def once(folder: str | None, key: Any, work: Callable[[], T]) -> T:
    """What `work` gives, and logs. With a `folder`, only the first job that comes with this `key` does it."""
    if not folder:
        return work()
    path = Path(folder, hashlib.sha256(repr(key).encode()).hexdigest())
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

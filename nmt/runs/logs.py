"""Where the commands' messages go."""

import io
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from nmt.runs.formatting import printable


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def log_to_terminal(stream: TextIO | None = None, level: int = logging.INFO) -> None:
    stream = stream or sys.stdout
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")  # a terminal need not know every script
    handler = logging.StreamHandler(stream)
    handler.setLevel(level)
    handler.setFormatter(_Formatter())
    logger = logging.getLogger("nmt")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.DEBUG)


class _FileHandler(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        if not isinstance(sys.exception(), OSError):  # the next save reports a full disk, in one line
            super().handleError(record)


@contextmanager
def log_to_file(path: Path) -> Iterator[None]:
    handler = _FileHandler(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(_Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logging.getLogger("nmt").addHandler(handler)
    try:
        yield
    finally:
        logging.getLogger("nmt").removeHandler(handler)
        with suppress(OSError):  # a full disk has been reported by whatever failed on it
            handler.close()

"""Standard input, in groups of whatever lines have arrived: a pipe gets its answer at once, and a file is batched."""

import codecs
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress

from nmt.errors import InputError

_CHUNK_BYTES = 2**16


def input_groups(encoding: str) -> Iterator[list[str]]:
    return _prompted() if sys.stdin.isatty() else _piped(encoding)


def _prompted() -> Iterator[list[str]]:
    with suppress(ImportError):
        import readline  # noqa: F401  gives input() line editing and history
    print("Type a sentence and press Enter. Ctrl-D ends.", file=sys.stderr)
    with suppress(EOFError):
        while True:
            if not sys.stdout.isatty():  # input() would write its prompt among the translations
                print("> ", end="", file=sys.stderr, flush=True)
            yield [input("> " if sys.stdout.isatty() else "")]
    print(file=sys.stderr)


def _piped(encoding: str) -> Iterator[list[str]]:
    pending, saw_newline = "", False
    try:
        for text in codecs.iterdecode(_chunks(), encoding):
            if "\0" in text:
                raise UnicodeError
            *lines, pending = (pending + text).split("\n")
            saw_newline |= bool(lines)
            yield lines
    except (UnicodeError, LookupError) as error:
        raise InputError(f"The input is not {encoding} text: set --encoding (cp1252 or utf-16, say)") from error
    if pending.strip("\ufeff"):  # as in a corpus, CR ends lines only where there is no LF
        yield [pending] if saw_newline else pending.removesuffix("\r").split("\r")


def _chunks() -> Iterator[bytes]:
    chunks = iter(lambda: os.read(sys.stdin.fileno(), _CHUNK_BYTES), b"")
    info = os.fstat(sys.stdin.fileno())
    size = info.st_size if stat.S_ISREG(info.st_mode) else None
    if not sys.stderr.isatty() or sys.stdout.isatty() or (size is not None and size < _CHUNK_BYTES // 8):
        yield from chunks
        return
    from rich.console import Console  # only now, to keep the start quick
    from rich.progress import DownloadColumn, Progress

    columns = *Progress.get_default_columns(), DownloadColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Translating", total=size)
        for chunk in chunks:
            yield chunk
            bar.advance(task, len(chunk))

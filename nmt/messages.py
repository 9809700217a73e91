"""What the user gets to read: errors in one line, the log, and paths, commands and tables as they are printed."""

import io
import logging
import os
import re
import shlex
import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class InputError(ValueError):
    """A mistake that the user can put right. It prints as one line: the cause, and then the remedy.

    `key` is the setting at fault, where there is one.
    """

    def __init__(self, cause: str, *, key: str | None = None, remedy: str | None = None) -> None:
        super().__init__(f"{cause}: {remedy}" if remedy else cause)
        self.cause, self.key, self.remedy = cause, key, remedy

    def within(self, context: str) -> "InputError":
        """Returns the same error, with `context` before its cause."""
        return InputError(f"{context}: {self.cause}", key=self.key, remedy=self.remedy)


class Stopped(BaseException):
    """A signal ended the work. Like KeyboardInterrupt, it passes through `except Exception`."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(f"Stopped by {signal.Signals(signal_number).name}")
        self.exit_code = 128 + signal_number


@contextmanager
def extra(name: str, purpose: str) -> Iterator[None]:
    """Turns a failed import into an error that names the extra to install."""
    try:
        yield
    except ImportError as error:
        raise InputError(
            f"{purpose} needs an extra",
            remedy=f"in nmt's folder, pip install -e '.[{name}]'; "
            f"or, with the address that you installed from, pip install 'nmt[{name}] @ URL'",
        ) from error


def non_finite(what: str, step: int) -> InputError:
    return InputError(
        f"Stopped at step {step:,} on a non-finite {what}; earlier checkpoints are kept",
        key="optimizer.lr",
        remedy="try a lower optimizer.lr",
    )


def one_line(error: object) -> str:
    """Returns a library's error message as one line."""
    return " ".join(str(error).split())


def printable(text: str) -> str:
    """Escapes control characters, so that a sentence cannot drive the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def short_path(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def command(program: str, *arguments: str) -> str:
    """Returns a line to paste into a shell, whether or not the virtual environment is active."""
    installed = Path(sys.executable).with_name(program)
    on_path = shutil.which(program)
    if installed.exists() and not (on_path and os.path.samefile(on_path, installed)):
        program = short_path(installed)
    return shlex.join([program, *arguments])


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


def epoch_line(entry: dict[str, float]) -> str:
    """Formats one entry of a run's history."""
    planned = f"/{entry['planned_epochs']:g}" if "planned_epochs" in entry else ""
    length = f"length {entry['val/length_ratio_chars']:.2f}  " if "val/length_ratio_chars" in entry else ""
    return (
        f"epoch {entry['epoch']:g}{planned}  loss {entry['train/loss']:.3f}  "
        f"val BLEU {entry['val/bleu']:.2f}  chrF {entry['val/chrf']:.2f}  {length}"
        f"perplexity {entry['val/perplexity']:.2f}  "
        f"{entry['train/pairs_per_second']:,.0f} pairs/s  {duration(entry['seconds'])}"
    )


def table(header: list[str], rows: list[list[str]]) -> str:
    """Lays out plain columns, which are never cut to the terminal's width."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in (header, *rows))


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


class _TerminalHandler(logging.StreamHandler):  # type: ignore[type-arg]
    def handleError(self, record: logging.LogRecord) -> None:
        if not isinstance(sys.exception(), BrokenPipeError):  # as under `| head`; the work itself goes on
            super().handleError(record)


def log_to_terminal(stream: TextIO | None = None, level: int = logging.INFO) -> None:
    stream = stream or sys.stdout
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")  # a terminal need not know every script
    handler = _TerminalHandler(stream)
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


@contextmanager
def recorded_log() -> Iterator[list[tuple[int, str]]]:
    """Collects the level and the text of each message, which is also logged as usual."""
    messages: list[tuple[int, str]] = []
    handler = logging.Handler()
    handler.emit = lambda record: messages.append((record.levelno, record.getMessage()))  # type: ignore[method-assign]
    logging.getLogger("nmt").addHandler(handler)
    try:
        yield messages
    finally:
        logging.getLogger("nmt").removeHandler(handler)


@contextmanager
def one_line_errors() -> Iterator[None]:
    """Prints a user's mistake as one line, and exits with status 1. Only a bug gets a traceback."""
    try:
        yield
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)  # 128 + SIGPIPE, which Windows lacks
    except (InputError, OSError) as error:
        sys.exit(f"Error: {printable(str(error))}")
    except Stopped as stopped:
        sys.exit(stopped.exit_code)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def stop_on_signals() -> None:
    def stop(number: int, _: object) -> None:
        raise Stopped(number)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)

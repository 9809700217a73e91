"""Paths, commands, times and tables, as the commands print them."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """A sentence must not be able to drive the terminal."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def short_path(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def command(program: str, *arguments: str) -> str:
    """A line to paste into a shell, whether or not the virtual environment is active."""
    installed = Path(sys.executable).with_name(program)
    on_path = shutil.which(program)
    if installed.exists() and not (on_path and os.path.samefile(on_path, installed)):
        program = short_path(installed)
    return shlex.join([program, *arguments])


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


def epoch_line(entry: dict[str, float]) -> str:
    """One entry of a run's history."""
    planned = f"/{entry['planned_epochs']:g}" if "planned_epochs" in entry else ""
    length = f"length {entry['val/length_ratio_chars']:.2f}  " if "val/length_ratio_chars" in entry else ""
    return (
        f"epoch {entry['epoch']:g}{planned}  loss {entry['train/loss']:.3f}  "
        f"val BLEU {entry['val/bleu']:.2f}  chrF {entry['val/chrf']:.2f}  {length}"
        f"perplexity {entry['val/perplexity']:.2f}  "
        f"{entry['train/pairs_per_second']:,.0f} pairs/s  {duration(entry['seconds'])}"
    )


def table(header: list[str], rows: list[list[str]]) -> str:
    """Plain columns that are never cut to the terminal's width."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in (header, *rows))

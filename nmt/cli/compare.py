"""nmt-compare"""

import argparse
import csv
import io
import logging
import statistics
from pathlib import Path
from typing import Any

from nmt.cli.exits import one_line_errors
from nmt.errors import InputError
from nmt.plots.curves import save_bleu_curves
from nmt.reports import leaderboard
from nmt.reports.leaderboard import Entry
from nmt.runs.formatting import command, duration, short_path, table
from nmt.runs.logs import log_to_terminal
from nmt.storage import write_text

log = logging.getLogger(__name__)

_SCORES = ("val/bleu", "val/chrf", "test/bleu", "test/chrf")


def main() -> None:
    parser = argparse.ArgumentParser(prog="nmt-compare", description="Rank the runs under some folders.")
    parser.add_argument("folders", nargs="+", type=Path, metavar="DIR")
    parser.add_argument("--output", type=Path, metavar="DIR", help="for the CSV and the plot (default: the first DIR)")
    arguments = parser.parse_args()
    with one_line_errors():
        log_to_terminal()
        for folder in arguments.folders:
            if not folder.is_dir():
                raise InputError(f"{folder} is not a folder")
        show_leaderboard(arguments.folders, arguments.output or arguments.folders[0])


def show_leaderboard(folders: list[Path], output: Path) -> None:
    entries = leaderboard.ranked_entries(folders)
    keys, tied = leaderboard.differing_keys(entries), leaderboard.tied_with_best(entries)
    header = ["rank", *keys, "state", "best_epoch", *_SCORES, "time", "device"]
    rows = [_row(rank, entry, keys) for rank, entry in enumerate(entries, start=1)]
    shown = [[_text(value, name) for name, value in zip(header, row, strict=True)] for row in rows]
    for cells, is_tied in zip(shown, tied, strict=True):
        cells[0] += " ~" * is_tied
    log.info("\n" + table(header, shown))
    if any(tied):
        log.info("~ cannot be told from the best (paired bootstrap on validation BLEU, p >= 0.05)")
    _show_seed_means(entries, keys)
    for warning in leaderboard.warnings(entries):
        log.warning(warning)
    if entries[0].bleu is not None:
        log.info(f"\nBest checkpoint: {short_path(entries[0].folder.best)}")
        log.info(f"Reproduce it:    {command('nmt-train', *entries[0].status.get('overrides', []))}")
    full_rows = [[*row, is_tied, entry.folder.path] for row, is_tied, entry in zip(rows, tied, entries, strict=True)]
    _write_csv(output / "leaderboard.csv", [[*header, "tied_with_best", "folder"], *full_rows])
    log.info(f"Table:           {short_path(output / 'leaderboard.csv')}")
    if curves := [_curve(entry, keys) for entry in entries if entry.history]:
        save_bleu_curves(curves, output / "leaderboard.png")
        log.info(f"BLEU by epoch:   {short_path(output / 'leaderboard.png')}")


def _row(rank: int, entry: Entry, keys: list[str]) -> list[Any]:
    seconds = entry.history[-1]["seconds"] if entry.history else entry.status.get("seconds")
    device = entry.status.get("device")
    if (lease := entry.status.get("lease", "")).startswith("gpu"):
        device = f"{lease}: {device}" if device else lease
    results = [entry.metrics.get(name) for name in ("best_epoch", *_SCORES)]
    return [rank, *map(entry.settings.get, keys), entry.state, *results, seconds and duration(seconds), device]


def _text(value: Any, name: str = "") -> str:
    if isinstance(value, float):
        return f"{value:.2f}" if name in _SCORES else f"{value:.4g}"
    return "-" if value is None else str(value)


def _show_seed_means(entries: list[Entry], keys: list[str]) -> None:
    def spread(group: list[Entry], name: str) -> str:
        values = [entry.metrics[name] for entry in group if name in entry.metrics]
        deviation = f" ± {statistics.stdev(values):.2f}" if len(values) > 1 else ""
        return f"{statistics.mean(values):.2f}{deviation}" if values else "-"

    groups, others = leaderboard.seed_groups(entries, keys), [key for key in keys if key != "seed"]
    if "seed" in keys and any(len(group) > 1 for group in groups):
        rows = [
            [*(_text(group[0].settings.get(key)) for key in others), str(len(group))]
            + [spread(group, name) for name in _SCORES]
            for group in groups
        ]
        log.info("\nMean ± standard deviation over seeds:\n" + table([*others, "seeds", *_SCORES], rows))


def _curve(entry: Entry, keys: list[str]) -> tuple[str, list[float], list[float]]:
    name = ", ".join(f"{key}={_text(entry.settings.get(key))}" for key in keys) or entry.folder.path.name
    return name[:100], [one["epoch"] for one in entry.history], [one["val/bleu"] for one in entry.history]


def _write_csv(path: Path, rows: list[list[Any]]) -> None:
    def inert(value: Any) -> Any:
        """A spreadsheet would run text that starts like a formula."""
        return f"'{value}" if isinstance(value, str | Path) and str(value).startswith(tuple("=+-@\t\r")) else value

    contents = io.StringIO()
    csv.writer(contents).writerows([inert(value) for value in row] for row in rows)
    write_text(path, contents.getvalue())

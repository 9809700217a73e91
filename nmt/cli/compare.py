"""nmt-compare"""

import argparse
import logging
import statistics
from pathlib import Path
from typing import Any

from nmt.evaluation.scores import name_of_tag
from nmt.experiments import leaderboard
from nmt.experiments.leaderboard import Entry
from nmt.messages import InputError, command, duration, log_to_terminal, one_line_errors, short_path, table
from nmt.plots import save_curves
from nmt.storage import write_csv

log = logging.getLogger(__name__)

_SCORES = ("val/bleu", "val/chrf", "val/chrfpp", "test/bleu", "test/chrf", "test/chrfpp", "test/length_ratio_chars")
_CASED_SCORES = ("test/bleu_cased", "test/chrf_cased", "test/chrfpp_cased")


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
    ranked_by = leaderboard.ranked_by(entries)
    label = name_of_tag(ranked_by)
    cased = [name for name in _CASED_SCORES if any(name in entry.metrics for entry in entries)]
    scores = [*_SCORES, *cased]
    if ranked_by not in scores:
        scores.insert(0, ranked_by)
    header = ["rank", *keys, "state", "best_epoch", *scores, "time", "device"]
    rows = [_row(rank, entry, keys, scores) for rank, entry in enumerate(entries, start=1)]
    printed_rows = [[_text(value, name) for name, value in zip(header, row, strict=True)] for row in rows]
    for cells, is_tied in zip(printed_rows, tied, strict=True):
        if is_tied:
            cells[0] += " ~"
    log.info("\n" + table(header, printed_rows))
    if any(tied):
        log.info(f"~ cannot be told from the best (paired bootstrap on validation {label}, p >= 0.05)")
    for name in scores:
        for signature in dict.fromkeys(filter(None, (entry.metrics.get(f"{name}_signature") for entry in entries))):
            log.info(f"{name}: {signature}")
    _show_seed_means(entries, keys, scores)
    for warning in leaderboard.warnings(entries):
        log.warning(warning)
    if ranked_by in entries[0].metrics:
        log.info(f"\nBest checkpoint: {short_path(entries[0].folder.best)}")
        log.info(f"Reproduce it:    {command('nmt-train', *leaderboard.reproducing_overrides(entries[0]))}")
    full_rows = [[*row, is_tied, entry.folder.path] for row, is_tied, entry in zip(rows, tied, entries, strict=True)]
    write_csv(output / "leaderboard.csv", [[*header, "tied_with_best", "folder"], *full_rows])
    log.info(f"Table:           {short_path(output / 'leaderboard.csv')}")
    if curves := [_curve(entry, keys, ranked_by) for entry in entries if entry.history]:
        save_curves(curves, f"validation {label}", output / "leaderboard.png")
        log.info(f"{label + ' by epoch:':<17}{short_path(output / 'leaderboard.png')}")


def _row(rank: int, entry: Entry, keys: list[str], scores: list[str]) -> list[Any]:
    seconds = entry.history[-1]["seconds"] if entry.history else entry.status.get("seconds")
    device = entry.status.get("device")
    if (lease := entry.status.get("lease", "")).startswith("gpu"):
        device = f"{lease}: {device}" if device else lease
    results = [entry.metrics.get(name) for name in ("best_epoch", *scores)]
    return [rank, *map(entry.settings.get, keys), entry.state, *results, seconds and duration(seconds), device]


def _text(value: Any, name: str = "") -> str:
    if isinstance(value, float):
        return f"{value:.2f}" if name.startswith(("val/", "test/")) else f"{value:.4g}"
    return "-" if value is None else str(value)


def _show_seed_means(entries: list[Entry], keys: list[str], scores: list[str]) -> None:
    def spread(group: list[Entry], name: str) -> str:
        values = [entry.metrics[name] for entry in group if name in entry.metrics]
        deviation = f" ± {statistics.stdev(values):.2f}" if len(values) > 1 else ""
        return f"{statistics.mean(values):.2f}{deviation}" if values else "-"

    groups, others = leaderboard.seed_groups(entries, keys), [key for key in keys if key != "seed"]
    if "seed" in keys and any(len(group) > 1 for group in groups):
        rows = [
            [*(_text(group[0].settings.get(key)) for key in others), str(len(group))]
            + [spread(group, name) for name in scores]
            for group in groups
        ]
        log.info("\nMean ± standard deviation over seeds:\n" + table([*others, "seeds", *scores], rows))


def _curve(entry: Entry, keys: list[str], score: str) -> tuple[str, list[float], list[float]]:
    name = ", ".join(f"{key}={_text(entry.settings.get(key))}" for key in keys) or entry.folder.path.name
    return (
        name[:100],
        [validation["epoch"] for validation in entry.history],
        [validation[score] for validation in entry.history],
    )

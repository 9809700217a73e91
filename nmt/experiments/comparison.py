"""The files that nmt-compare writes, and with which a sweep ends."""

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from nmt.evaluation.scores import Scorer, name_of_tag
from nmt.experiments import table_formats
from nmt.experiments.analysis import curves_figure, data_curves, data_figure, effects, last_doubling
from nmt.experiments.entries import Entry, labels_of
from nmt.experiments.leaderboard import Leaderboard
from nmt.experiments.runs import SWEEP_COMMAND
from nmt.experiments.shared_work import is_sweep_running
from nmt.experiments.table import Table
from nmt.messages import duration, short_path, table
from nmt.pages import render
from nmt.plots import inline_svg, save
from nmt.storage import write_csv, write_text

log = logging.getLogger(__name__)

TABLE_SCORES = ("bleu", "chrf")

_SCORES = ("val/bleu", "val/chrf", "val/chrfpp", "test/bleu", "test/chrf", "test/chrfpp", "test/length_ratio_chars")
_CASED_SCORES = ("test/bleu_cased", "test/chrf_cased", "test/chrfpp_cased")


class Comparison:
    """The leaderboard, the table and the curves of some runs."""

    def __init__(
        self,
        board: Leaderboard,
        baseline: Sequence[str] = (),
        scores: Sequence[str] = TABLE_SCORES,
        own: Mapping[str, Scorer] | None = None,
    ) -> None:
        self._board, self._table = board, Table(board, scores, board.baseline(baseline), own)
        self._data_curves = data_curves(board, self._table)
        self._doublings = [last_doubling(curve, self._table) for curve in self._data_curves]

    def write_page(self, folder: Path, with_figure_files: bool = False, next_within: float | None = None) -> None:
        """Writes leaderboard.html. A running sweep promises the next one `next_within` so many seconds."""
        board, figures = self._board, {}

        def drawn(drawing: AbstractContextManager[Figure], *file_names: str) -> str:
            with drawing as figure:
                svg = inline_svg(figure)
                if with_figure_files:
                    figure.set_layout_engine("none")  # it stays as it is laid out now
                    for name in file_names:
                        save(figure, folder / name)
            return svg

        if board.started_arms:
            figures["curves"] = drawn(curves_figure(board), "curves.pdf", "leaderboard.png")
        if self._data_curves:
            figures["data"] = drawn(data_figure(self._data_curves), "data_size.pdf")
        page = render(
            "experiments/leaderboard.html",
            title=folder.resolve().name,
            board=board,
            jobs=zip(labels_of(board.entries, board.keys), board.entries, strict=True),
            table=self._table,
            score_name=name_of_tag(board.ranked_by),
            figures=figures,
            effects=effects(board),
            doublings=self._doublings,
            duration=duration,
            training=table_formats.Training.of,
            is_running=bool(next_within) or is_sweep_running(folder),
            overdue_at=next_within and time.time() + next_within,
            written_at=time.strftime("%Y-%m-%d %H:%M:%S"),
            carry_on=_command_to_carry_on(board, folder),
        )
        write_text(folder / "leaderboard.html", page)

    def write_all(self, folder: Path) -> None:
        """Writes every file, and prints the leaderboard and the table."""
        board = self._board
        if board.entries:
            self._show_runs(folder)
        if self._table.columns:
            header, *rows = table_formats.text_rows(self._table)
            log.info("\n".join(["", table(header, rows), *self._table.notes, *self._doublings]))
        write_text(folder / "table.tex", table_formats.latex(self._table))
        write_text(folder / "table.md", table_formats.markdown(self._table))
        write_csv(folder / "table.csv", table_formats.csv_rows(self._table))
        self.write_page(folder, with_figure_files=True)
        for warning in board.warnings():
            log.warning(f"Warning: {warning}")
        for name, entries in board.corpora.items():
            if best := next((x for x in entries if x.state == "finished" and board.ranked_by in x.metrics), None):
                log.info(f"\nBest checkpoint{f' on {name}' * bool(name)}: {short_path(best.folder.best)}")
                log.info(f"Reproduce it:    {best.command}")
        log.info(f"Leaderboard:     {short_path(folder / 'leaderboard.html')}, and as .csv and .png")
        log.info(f"For a paper:     {short_path(folder / 'table.tex')}, and as .md and .csv; curves.pdf")

    def _show_runs(self, folder: Path) -> None:
        board = self._board
        entries = [entry for runs in board.corpora.values() for entry in runs]
        scores = [*_SCORES, *(name for name in _CASED_SCORES if any(name in entry.metrics for entry in entries))]
        if board.ranked_by not in scores:
            scores.insert(0, board.ranked_by)
        header = ["rank", *board.keys, "state", "best_epoch", *scores, "time", "device"]
        tied = [is_tied for runs in board.corpora.values() for is_tied in board.tied_with_best(runs)]
        rows = [
            _row(rank, entry, board.keys, scores)
            for runs in board.corpora.values()
            for rank, entry in enumerate(runs, start=1)
        ]
        printed_rows = [[_text(value, name) for name, value in zip(header, row, strict=True)] for row in rows]
        for cells, is_tied in zip(printed_rows, tied, strict=True):
            if is_tied:
                cells[0] += " ~"
        log.info("\n" + table(header, printed_rows))
        if any(tied):
            score = name_of_tag(board.ranked_by)
            log.info(f"~ cannot be told from the best run (paired bootstrap on validation {score}, p >= 0.05)")
        in_table = {f"test/{column.score}" for column in self._table.columns}  # which gives their signatures
        for name in scores:
            if name in in_table:
                continue
            for signature in dict.fromkeys(filter(None, (entry.metrics.get(f"{name}_signature") for entry in entries))):
                log.info(f"{name}: {signature}")
        full_rows = [[*row, is_tied, x.folder.path] for row, is_tied, x in zip(rows, tied, entries, strict=True)]
        write_csv(folder / "leaderboard.csv", [[*header, "tied_with_best", "folder"], *full_rows])


def _command_to_carry_on(board: Leaderboard, folder: Path) -> str:
    """Returns the sweep's command, if it has jobs left."""
    path = folder / SWEEP_COMMAND
    has_jobs_left = any(entry.state not in ("finished", "pruned") for entry in board.entries)
    return path.read_text(encoding="utf-8", errors="replace").strip() if has_jobs_left and path.is_file() else ""


def _row(rank: int, entry: Entry, keys: list[str], scores: list[str]) -> list[Any]:
    results = [entry.metrics.get(name) for name in ("best_epoch", *scores)]
    return [
        rank,
        *map(entry.settings.get, keys),
        entry.state,
        *results,
        entry.seconds and duration(entry.seconds),
        entry.device,
    ]


def _text(value: Any, name: str) -> str:
    if isinstance(value, float):
        return f"{value:.2f}" if name.startswith(("val/", "test/")) else f"{value:.4g}"
    return "-" if value is None else str(value)

"""What a sweep shows beyond its ranking: its curves, which settings mattered, and whether more data would help."""

import statistics
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator

from nmt.evaluation.scores import name_of_tag
from nmt.evaluation.significance import p_text
from nmt.experiments.entries import Entry, labels_of, texts_of
from nmt.experiments.leaderboard import Arm, Leaderboard
from nmt.experiments.table import Column, Table
from nmt.plots import new_figure

_SHARE = "data.train_share"
_MOST_VALUES, _RANGES = 6, 4  # a number with more values than that is cut into ranges
_PAGE_WIDTH = 6.5  # inches
# Okabe and Ito's, which colour-blind readers can tell apart. The dashes serve in print.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_DASHES = ("-", "--", "-.", ":")


class Effect(NamedTuple):
    key: str
    share: float  # of the variance between the jobs' scores
    means: dict[str, float]  # by its value, best first


def effects(board: Leaderboard) -> list[Effect]:
    """Returns each setting's own effect, less what chance would give it (Kelley's ε²), largest first.

    After pruning only the first rung has all jobs on equal terms.
    """
    tag, scores = board.ranked_by, {}
    if any(entry.state == "pruned" for entry in board.entries):
        scores = {entry: entry.rungs[min(entry.rungs)][tag] for entry in board.entries if entry.rungs}
    scores = scores or {entry: entry.metrics[tag] for arm in board.arms if arm.is_trained for entry in arm.entries}
    if len(set((scores := board.centred(scores)).values())) < 2:
        return []
    results = []
    for key in (key for key in board.keys if key not in board.corpus_keys):
        groups: dict[str, list[float]] = {}
        for name, score in zip(_value_names(list(scores), key), scores.values(), strict=True):
            groups.setdefault(name, []).append(score)
        if 1 < len(groups) < len(scores):
            within = sum(np.var(group) * len(group) for group in groups.values()) / (len(scores) - len(groups))
            means = [(name, statistics.mean(group)) for name, group in groups.items()]
            means.sort(key=lambda named: -board.ranking.value(named[1]))
            share = max(1 - float(within) / statistics.variance(scores.values()), 0)
            results.append(Effect(key, share, dict(means)))
    return sorted(results, key=lambda effect: -effect.share)


def _value_names(entries: list[Entry], key: str) -> list[str]:
    values: list[Any] = [entry.settings.get(key) for entry in entries]
    if not all(type(value) in (int, float) for value in values) or len(set(values)) <= _MOST_VALUES:
        return texts_of(entries, key)
    edges = np.quantile(values, np.linspace(0, 1, _RANGES + 1))
    places = np.searchsorted(edges[1:-1], values, side="right")
    return [f"{edges[place]:.3g} to {edges[place + 1]:.3g}" for place in places]


@contextmanager
def curves_figure(board: Leaderboard) -> Iterator[Figure]:
    """Draws the best arms in colour, with bands of one standard deviation over their repeats, and the rest in grey."""
    arms, tag, labels = board.started_arms, board.ranked_by, [arm.label for arm in board.started_arms[: len(_COLOURS)]]
    runs = {name: [[x for x in arm.entries if board.corpus_of[x] == name] for arm in arms] for name in board.corpora}
    runs = {name: by_arm for name, by_arm in runs.items() if any(by_arm)}
    with _figure(labels, len(runs), "".join(runs)) as figure:
        rows = figure.subplots(len(runs), 2, sharey="row", squeeze=False)
        for panels, (name, by_arm) in zip(rows, runs.items(), strict=True):
            for axes, (key, unit, title) in zip(
                panels, (("epoch", 1, "epoch"), ("seconds", 60, "minutes")), strict=True
            ):
                curves = {rank: _mean_curve(some, key, unit, tag) for rank, some in enumerate(by_arm) if some}
                grey = [np.column_stack(curve[:2]) for rank, curve in curves.items() if rank >= len(_COLOURS)]
                axes.add_collection(LineCollection(grey, colors="0.8", linewidths=0.6))
                axes.plot(*np.reshape([line[-1] for line in grey], (-1, 2)).T, ".", color="0.7", markersize=3)
                for rank in curves.keys() & range(len(_COLOURS)):
                    _draw(axes, rank, *curves[rank])
                axes.set(xlabel=title, xlim=(0, None))
            panels[0].xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
            panels[0].set(ylabel=f"validation {name_of_tag(tag)}")
            panels[0].set_title(name, loc="left", fontsize=10)
        _finish(figure, labels)
        yield figure


def _mean_curve(runs: list[Entry], key: str, unit: float, tag: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the places, means and deviations of an arm's repeats.

    A run that has stopped early keeps its last score to the end. While some train, the curve ends with the slowest.
    """
    histories = [[point for point in run.history if tag in point] for run in runs]
    curves = [np.array([[point[key] / unit, point[tag]] for point in history]) for history in histories]
    if len(set(map(len, curves))) == 1:
        places, scores = np.mean(curves, axis=0)[:, 0], np.array(curves)[:, :, 1]
    else:
        places = (max if runs[0].state == "finished" else min)(curves, key=lambda curve: curve[-1, 0])[:, 0]
        scores = np.stack([np.interp(places, *curve.T) for curve in curves])
    return places, scores.mean(axis=0), scores.std(axis=0, ddof=1 if len(curves) > 1 else 0)


class DataCurve(NamedTuple):
    """Arms that differ only in how much they trained on, from the least."""

    label: str
    arms: list[Arm]
    column: Column

    @property
    def pairs(self) -> list[int]:
        runs = ([x.entry for x in self.column.cells[arm].results] or arm.entries for arm in self.arms)
        return [round(statistics.fmean(run.metrics["data/train_pairs"] for run in some)) for some in runs]


def data_curves(board: Leaderboard, table: Table) -> list[DataCurve]:
    """Returns a curve for each corpus and for each set of arms that differ only in `data.train_share`."""
    if _SHARE not in board.keys or not table.columns:
        return []
    columns = [x for x in table.tests if x.is_main] or table.tests[:1] or table.columns[:1]
    score = next((x.score for x in columns if f"val/{x.score}" == board.ranked_by), columns[0].score)
    curves = []
    for column in (column for column in columns if column.score == score):
        arms = sorted((arm for arm in column.cells if arm.is_trained), key=lambda arm: arm.entries[0].settings[_SHARE])
        labels = labels_of([arm.entries[0] for arm in arms], [key for key in board.arm_keys if key != _SHARE])
        for label in dict.fromkeys(labels):
            alike = [arm for arm, other in zip(arms, labels, strict=True) if other == label]
            curves.append(DataCurve(f"{column.test_set * bool(table.means)} {label}".strip(), alike, column))
    return [curve for curve in curves if curve.pairs[0] < curve.pairs[-1]]


def last_doubling(curve: DataCurve, table: Table) -> str:
    pairs, column = curve.pairs, curve.column
    half = min(
        (x for x in range(len(pairs)) if pairs[x] < pairs[-1]), key=lambda x: abs(np.log(2 * pairs[x] / pairs[-1]))
    )
    gain = column.cells[curve.arms[-1]].mean - column.cells[curve.arms[half]].mean
    step = "The last doubling" if round(pairs[-1] / pairs[half], 1) == 2 else "The last increase"
    difference = table.difference(column, curve.arms[-1], curve.arms[half])
    chance = f" ({p_text(difference.p_value)})" if difference else ""
    whose = f"{curve.label}: " if curve.label else ""
    return f"{whose}{step}, from {pairs[half]:,} to {pairs[-1]:,} pairs, gave {gain:+.2f} {column.title}{chance}."


@contextmanager
def data_figure(curves: list[DataCurve]) -> Iterator[Figure]:
    labels = [curve.label for curve in curves if curve.label]
    is_one_corpus = all(curve.column is curves[0].column for curve in curves)
    title = curves[0].column.title if is_one_corpus else f"test {curves[0].column.score_name}"
    with _figure(labels, 1, title) as figure:
        axes = figure.subplots()
        for rank, curve in enumerate(curves):
            cells = [curve.column.cells[arm] for arm in curve.arms]
            _draw(axes, rank, *np.array([curve.pairs, [x.mean for x in cells], [x.deviation or 0 for x in cells]]))
        axes.set(xscale="log", xlabel="training pairs", ylabel=title)
        axes.set_xticks(curves[0].pairs, [f"{pairs:,}" for pairs in curves[0].pairs])
        axes.xaxis.set_minor_locator(NullLocator())
        _finish(figure, labels)
        yield figure


def _figure(labels: Sequence[str], rows: int, other_text: str) -> Any:
    lines = sum(len(_wrapped(label).splitlines()) for label in labels)
    return new_figure(_PAGE_WIDTH, 0.8 + 2 * rows + 0.17 * lines, "".join([*labels, other_text]))


def _wrapped(label: str) -> str:
    return textwrap.fill(label, 90)


def _style(rank: int) -> dict[str, Any]:
    colour, dashes = _COLOURS[rank % len(_COLOURS)], _DASHES[rank % len(_DASHES)]
    return {"color": colour, "linestyle": dashes, "marker": ".", "markersize": 4, "linewidth": 1.3}


def _draw(axes: Any, rank: int, places: np.ndarray, means: np.ndarray, deviations: np.ndarray) -> None:
    style = _style(rank)
    axes.plot(places, means, **style)
    axes.fill_between(places, means - deviations, means + deviations, color=style["color"], alpha=0.18, linewidth=0)


def _finish(figure: Figure, labels: list[str]) -> None:
    for axes in figure.axes:
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
    lines = [Line2D([], [], **_style(rank)) for rank in range(len(labels))]
    if labels:
        figure.legend(lines, list(map(_wrapped, labels)), loc="outside lower left", frameon=False, fontsize=8)

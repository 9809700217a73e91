from collections.abc import Sequence
from pathlib import Path

from matplotlib.ticker import MaxNLocator

from nmt.plots.canvas import new_figure, save

_MOST_NAMED = 10  # as many as there are colours


def save_curves(curves: Sequence[tuple[str, list[float], list[float]]], label: str, path: Path) -> None:
    """`curves` holds a name, epochs and scores for each run, best first. The rest are drawn in grey."""
    with new_figure(8, 4.5 + 0.2 * min(len(curves), _MOST_NAMED), "".join(name for name, _, _ in curves)) as figure:
        axes = figure.subplots()
        for _, epochs, scores in curves[_MOST_NAMED:]:
            axes.plot(epochs, scores, color="0.85")
        lines = [axes.plot(epochs, scores, marker=".")[0] for _, epochs, scores in curves[:_MOST_NAMED]]
        axes.set(xlabel="epoch", ylabel=label)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(alpha=0.3)
        figure.legend(lines, [name for name, _, _ in curves[:_MOST_NAMED]], loc="outside lower left", frameon=False)
        save(figure, path)

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from matplotlib.figure import Figure

from nmt.plots.canvas import new_figure

_MOST_LABELS = 80
_LONGEST_LABEL = 20


@contextmanager
def attention_figure(source: Sequence[str], output: Sequence[str], weights: np.ndarray) -> Iterator[Figure]:
    """A row for each word written and a column for each word read."""
    width, height = (0.36 * min(len(tokens), _MOST_LABELS) for tokens in (source, output))
    with new_figure(width + 2.8, height + 1.8, "".join([*source, *output])) as figure:
        axes = figure.subplots()
        image = axes.imshow(weights, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        axes.xaxis.tick_top()
        axes.xaxis.set_label_position("top")
        axes.set_xticks(*_labels(source), rotation=45, ha="left", rotation_mode="anchor")
        axes.set_yticks(*_labels(output))
        axes.set(xlabel="source", ylabel="translation")
        figure.colorbar(image, label="attention")
        yield figure


def _labels(tokens: Sequence[str]) -> tuple[range, list[str]]:
    places = range(0, len(tokens), (len(tokens) - 1) // _MOST_LABELS + 1)
    return places, [tokens[i][:_LONGEST_LABEL] + "…" * (len(tokens[i]) > _LONGEST_LABEL) for i in places]

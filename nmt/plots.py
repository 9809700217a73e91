"""Figures that need no screen. Users' text is drawn as it is, never parsed as mathematics or markup."""

import io
import logging
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from html import escape
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.ticker import MaxNLocator

from nmt.messages import InputError
from nmt.storage import replacing

log = logging.getLogger(__name__)

_DEFAULT_FONT = "DejaVu Sans"

_MOST_LABELS = 80
_LONGEST_LABEL = 20

_MOST_NAMED = 10  # as many as there are colours

_PLAIN = "padding:0;border:0;background:none;font-weight:normal;white-space:nowrap;color:inherit;line-height:1.1"


def fonts_for(text: str) -> list[str]:
    """Font families, for matplotlib to try in turn."""
    default_font = font_manager.get_font(font_manager.findfont(_DEFAULT_FONT))
    lacking = [
        letter for letter in sorted(set(text)) if letter.isprintable() and not default_font.get_char_index(ord(letter))
    ]
    families = {letter: _family_with(letter) for letter in lacking}
    for letter in (letter for letter in lacking if not families[letter] and letter.isalpha()):
        _say_missing(unicodedata.name(letter, "these").split()[0].title())
    return list(dict.fromkeys([_DEFAULT_FONT, *filter(None, families.values())]))


@cache
def _say_missing(script: str) -> None:
    log.warning(f"No installed font has {script} letters, so pictures show boxes for them; the Noto fonts have most")


def _family_with(letter: str) -> str | None:
    return next((_registered(path) for path, letters in _installed() if ord(letter) in letters), None)


@cache
def _installed() -> list[tuple[str, frozenset[int]]]:
    """From the system itself, since matplotlib's list is as old as its first use. Plain sans-serif fonts come first."""
    fonts = []
    for path in font_manager.findSystemFonts():
        with suppress(RuntimeError, OSError):
            font = FT2Font(path)
            plain = font.style_name in ("Regular", "Book", "Medium", "Normal", "Roman")
            if plain and font.scalable and not any(word in font.family_name for word in ("Last", "Color")):
                fonts.append((("Sans" not in font.family_name, len(path), path), frozenset(font.get_charmap())))
    return [(order[2], letters) for order, letters in sorted(fonts)]


@cache
def _registered(path: str) -> str:
    font_manager.fontManager.addfont(path)
    return FT2Font(path).family_name


@contextmanager
def new_figure(width: float, height: float, text: str) -> Iterator[Figure]:
    """Draw and save inside the block. `text` is all of the user's text that it will show."""
    fonts = fonts_for(text)
    with matplotlib.rc_context({"text.parse_math": False, "font.family": fonts}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield Figure((width, height), dpi=110, layout="constrained")


def save(figure: Figure, path: Path) -> None:
    contents = io.BytesIO()
    try:
        figure.savefig(contents, format=path.suffix[1:] or "png")
    except ValueError as error:
        raise InputError(f"Cannot draw {path}: {error}") from error
    with replacing(path) as file:
        file.write(contents.getvalue())


def pixels(figure: Figure) -> np.ndarray:
    """[height, width, RGB]"""
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]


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
    labels = [tokens[place] for place in places]
    return places, [label if len(label) <= _LONGEST_LABEL else f"{label[:_LONGEST_LABEL]}…" for label in labels]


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


def attention_table(source: Sequence[str], output: Sequence[str], weights: np.ndarray) -> str:
    """A row for each word written and a column for each word read. A long one shrinks, and then scrolls."""
    size = np.clip(24 / max(len(source), len(output)), 0.85, 1.4)
    heads = "".join(
        f'<th scope="col" style="{_PLAIN};vertical-align:bottom;text-align:center;padding-bottom:.3em">'
        f'<bdi style="writing-mode:vertical-rl">{escape(word)}</bdi></th>'
        for word in source
    )
    rows = "".join(
        f'<tr style="background:none"><th scope="row" style="{_PLAIN};text-align:end;vertical-align:middle;'
        f'padding-right:.4em"><bdi>{escape(word)}</bdi></th>{_cells(row, size)}</tr>'
        for word, row in zip(output, weights, strict=True)
    )
    style = f"width:auto;table-layout:auto;border-collapse:collapse;font-size:{min(0.85 * size, 0.85):.2f}rem"
    return (
        f'<div style="overflow-x:auto;max-width:100%" tabindex="0"><table class="map" style="{style}">'
        f'<tr style="background:none"><td style="{_PLAIN}"></td>{heads}</tr>{rows}</table></div>'
    )


def _cells(weights: np.ndarray, size: float) -> str:
    style = f"padding:0;border:1px solid #8883;min-width:{size:.2f}rem;height:{size:.2f}rem;box-sizing:border-box"
    return "".join(f'<td title="{x:.2f}" style="{style};background:rgb(37 99 200/{x:.2f})"></td>' for x in weights)

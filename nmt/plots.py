"""Figures that need no screen. Users' text is drawn as it is, never parsed as mathematics or markup."""

import io
import logging
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font

from nmt.messages import InputError
from nmt.storage import replacing

log = logging.getLogger(__name__)

_DEFAULT_FONT = "DejaVu Sans"

_MOST_LABELS = 80
_LONGEST_LABEL = 20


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
    # Publishers refuse the Type 3 fonts that a PDF would get, and in a page the browser's own fonts know more scripts.
    settings: Any = {"text.parse_math": False, "font.family": fonts, "pdf.fonttype": 42, "svg.fonttype": "none"}
    with matplotlib.rc_context(settings), warnings.catch_warnings():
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


def inline_svg(figure: Figure) -> str:
    contents = io.StringIO()
    figure.savefig(contents, format="svg", metadata={"Creator": None, "Date": None, "Format": None, "Type": None})
    return "<svg" + contents.getvalue().partition("<svg")[2]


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

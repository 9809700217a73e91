"""Filling in the package's templates. In HTML, users' text stays text."""

from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

_PLAIN = "padding:0;border:0;background:none;font-weight:normal;white-space:nowrap;color:inherit;line-height:1.1"


def render(template: str, **values: Any) -> str:
    """`template`, and whatever it includes, is a path within the package."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=template.endswith(".html"),
        trim_blocks=template.endswith(".md"),
        undefined=jinja2.StrictUndefined,
    )
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    return environment.get_template(template).render(**values)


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

import html
import os
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from nmt.errors import InputError
from nmt.text.pieces import words_of


@dataclass(frozen=True)
class Translation:
    text: str
    score: float  # what the search ranks by: log_probability / length ** length_penalty, or under MBR a chrF
    log_probability: float
    source_tokens: list[str]  # what the model read, ending with <eos>; unknown words keep their spelling
    tokens: list[str]  # what it wrote, ending with <eos>
    attention: np.ndarray | None = field(default=None, compare=False, repr=False)  # [tokens, source_tokens]
    cut_short: bool = False  # whether it reached the length limit

    @property
    def alignment(self) -> list[int]:
        """For each token, the source token it attended to most. Empty without attention."""
        return self.attention.argmax(axis=1).tolist() if self.attention is not None and self.attention.any() else []

    def by_word(self) -> tuple[list[str], list[str], np.ndarray]:
        """The source's words, the translation's words, and the attention between them, with subword pieces merged."""
        if self.attention is None:
            raise InputError("This translation has no attention: it takes a sentence, and attention=True")
        source, output = words_of(self.source_tokens), words_of(self.tokens)
        summed = np.stack([self.attention[:, places].sum(axis=1) for _, places in source], axis=1)
        weights = np.stack([summed[places].mean(axis=0) for _, places in output])
        return [word for word, _ in source], [word for word, _ in output], weights

    def save_attention(self, path: str | os.PathLike[str], pieces: bool = False) -> None:
        """Draws the attention map, as PNG, SVG or PDF. With `pieces`, it shows each subword."""
        from nmt.plots.attention_map import attention_figure  # matplotlib takes long to import
        from nmt.plots.canvas import save

        if self.attention is None or not self.attention.any():
            raise InputError("No attention to draw: it takes a sentence, a model with attention, and attention=True")
        shown = (self.source_tokens, self.tokens, self.attention) if pieces else self.by_word()
        with attention_figure(*shown) as figure:
            save(figure, Path(path))

    def _repr_html_(self) -> str:
        """For Jupyter."""
        from nmt.plots.attention_table import attention_table

        text = f'<p dir="auto">{html.escape(self.text)}</p>'
        return text + attention_table(*self.by_word()) if self.alignment else text

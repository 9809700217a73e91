import os
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from nmt.errors import InputError


@dataclass(frozen=True)
class Translation:
    text: str
    score: float  # what the search ranks by: log_probability / length ** length_penalty
    log_probability: float
    source_tokens: list[str]  # what the model read, ending with <eos>; unknown words keep their spelling
    tokens: list[str]  # what it wrote, ending with <eos>
    attention: np.ndarray | None = field(default=None, compare=False, repr=False)  # [tokens, source_tokens]
    cut_short: bool = False  # whether it reached the length limit

    @property
    def alignment(self) -> list[int]:
        """For each token, the source token it attended to most. Empty without attention."""
        return self.attention.argmax(axis=1).tolist() if self.attention is not None and self.attention.any() else []

    def save_attention(self, path: str | os.PathLike[str]) -> None:
        """Draws the attention map, as PNG, SVG or PDF."""
        from nmt.plots.attention_map import attention_figure  # matplotlib takes long to import
        from nmt.plots.canvas import save

        if self.attention is None or not self.attention.any():
            raise InputError("No attention to draw: it takes a sentence, a model with attention, and attention=True")
        with attention_figure(self.source_tokens, self.tokens, self.attention) as figure:
            save(figure, Path(path))

"""Teacher forcing, and `Forward`: what it computed for one batch, which every loss is called with.

Shapes: B sentences, S source and T target positions, F features, and V tokens in the target vocabulary.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from nmt.model.fast import over_steps, precision_of
from nmt.model.precision import weights_cast_once
from nmt.model.protocol import Forced, Model
from nmt.text import BOS, EOS, PAD
from nmt.text.tokenizers import Tokenizers


@dataclass(eq=False)
class Forward:
    """One batch's pass through the model. Each sentence in `source` and `target` ends with EOS, and then has PAD."""

    model: Model
    source: Tensor  # [B, S]
    target: Tensor  # [B, T]
    features: Tensor  # [B, T, F]: position t predicts target[:, t]
    tokenizers: Tokenizers = field(repr=False)
    _attention: Callable[[], Tensor | None] = field(repr=False)

    @cached_property
    def attention(self) -> Tensor | None:
        """[B, T, S]: how much each target position attended to each source position. None if the model cannot say."""
        return self._attention()

    @cached_property
    def logits(self) -> Tensor:
        """[B, T, V]"""
        return self.model.output(self.features)

    @torch.no_grad()
    def sample(self, count: int = 1, temperature: float = 1.0, max_length: int | None = None) -> Tensor:
        """Draws `count` translations of each source from the model, without dropout or gradients.

        Returns ids [B * count, length], laid out as `target` is, with each source's samples in consecutive rows. A
        sample has at most `max_length` tokens before its EOS, by default twice as many as the longest target.
        """
        was_training = {module: module.training for module in self.model.modules()}
        try:
            with weights_cast_once():
                self.model.eval()
                return self._sample(count, temperature, max_length or 2 * self.target.size(1))
        finally:
            for module, training in was_training.items():
                module.training = training

    def text(self, ids: Tensor) -> list[str]:
        """Turns each row of target ids, such as `target` or what `sample` returns, into a sentence."""
        target = self.tokenizers.target
        return [target.join([target.vocabulary[x] for x in row if x not in (PAD, EOS)]) for row in ids.tolist()]

    def _sample(self, count: int, temperature: float, max_length: int) -> Tensor:
        device = self.source.device
        rows = torch.arange(len(self.source), device=device).repeat_interleave(count)
        state = self.model.select(self.model.start(self.source), rows)
        unwritable = torch.tensor(self.tokenizers.unwritable, device=device)
        tokens, ended = torch.full_like(rows, BOS), torch.zeros_like(rows, dtype=torch.bool)
        written: list[Tensor] = []
        while len(written) < max_length and not ended.all():
            features, _, state = self.model.step(tokens, state)
            logits = self.model.output(features).float().index_fill(1, unwritable, -torch.inf)
            tokens = (logits / temperature).softmax(dim=1).multinomial(1).squeeze(1)
            written.append(tokens.masked_fill(ended, PAD))
            ended = ended | (tokens == EOS)
        if not ended.all():
            written.append(torch.where(ended, PAD, EOS))
        return torch.stack(written, dim=1)


def teacher_forcing(
    model: Model,
    source: Tensor,
    target: Tensor,
    reads_reference: Sequence[bool] | Tensor,
    tokenizers: Tokenizers,
    fast_path: bool = True,
) -> Forward:
    """Runs the model over a batch whose translations are known (Bengio et al., 2015).

    Where `reads_reference[t]` holds, the decoder reads the reference's previous token, and elsewhere its own guess.
    """
    dtype = precision_of(next(model.parameters())) if fast_path else None
    with weights_cast_once(), over_steps(target.size(1), dtype):
        if not isinstance(reads_reference, Tensor) and all(reads_reference[1:]):
            features, attention = model.forced(source, target)  # which a model may compute all at once
        else:
            features, attention = _step_by_step(model, source, target, reads_reference)
    return Forward(model, source, target, features, tokenizers, attention)


def _step_by_step(model: Model, source: Tensor, target: Tensor, reads_reference: Sequence[bool] | Tensor) -> Forced:
    tokens, state = torch.full_like(target[:, 0], BOS), model.start(source)
    features: list[Tensor] = []
    attention = []
    for t in range(target.size(1)):
        if t > 0:
            reference = target[:, t - 1]
            if isinstance(reads_reference, Tensor):  # a branch on it would make the host wait for the device
                tokens = torch.where(reads_reference[t], reference, _guess(model, features[-1]))
            else:
                tokens = reference if reads_reference[t] else _guess(model, features[-1])
        output, weights, state = model.step(tokens, state)
        features.append(output)
        attention.append(weights)
    return Forced.of_steps(features, attention)


@torch.no_grad()
def _guess(model: Model, features: Tensor) -> Tensor:
    """Returns the likeliest token, which is never PAD or BOS."""
    return model.output(features)[:, EOS:].argmax(dim=-1) + EOS

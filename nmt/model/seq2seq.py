from collections.abc import Sequence

import torch
from torch import Tensor, nn

from nmt.config.schema import ModelConfig
from nmt.model.attention import Memory
from nmt.model.cells import State
from nmt.model.decoders import DECODERS
from nmt.model.encoder import Encoder, RunRnn, run_packed
from nmt.text.symbols import BOS, EOS, PAD


class Seq2Seq(nn.Module):
    def __init__(self, config: ModelConfig, source_vocabulary_size: int, target_vocabulary_size: int) -> None:
        super().__init__()
        self.encoder = Encoder(source_vocabulary_size, config)
        self.decoder = DECODERS[config.architecture](target_vocabulary_size, config)
        if config.tie_embeddings != "none":
            self.decoder.output.weight = self.decoder.embedding.table.weight
        if config.tie_embeddings == "all":
            self.encoder.embedding.table.weight = self.decoder.embedding.table.weight

    def encode(self, source: Tensor, lengths: Tensor, run_rnn: RunRnn = run_packed) -> tuple[Memory, State]:
        """`source` [B, S] ends each sentence with EOS; `lengths` [B] counts it."""
        values, last = self.encoder(source, lengths, run_rnn)
        return Memory(values, self.decoder.attention.keys(values), source == PAD), self.decoder.first_state(last)

    def unroll(self, memory: Memory, state: State, target: Tensor, forced: Sequence[bool] | Tensor) -> Tensor:
        """The features [B, T, output] that predict `target` [B, T].

        Where `forced[t]` holds, step t reads the reference's previous token; elsewhere, the model's own choice.
        """
        tokens = torch.full_like(target[:, 0], BOS)
        features: list[Tensor] = []
        for t in range(target.size(1)):
            if t > 0:
                tokens = self._next_input(target[:, t - 1], features[-1], forced[t])
            output, _, state = self.decoder.step(tokens, state, memory)
            features.append(output)
        return torch.stack(features, dim=1)

    @torch.no_grad()
    def _next_input(self, reference: Tensor, features: Tensor, forced: bool | Tensor) -> Tensor:
        if forced is True:
            return reference
        own = self.decoder.output(features)[:, EOS:].argmax(dim=-1) + EOS  # never PAD or BOS
        return own if forced is False else torch.where(forced, reference, own)  # a coin on the device stays there

    def forward(self, source: Tensor, lengths: Tensor, target: Tensor) -> Tensor:
        """The logits [B, T, V] under full teacher forcing."""
        return self.decoder.output(self.unroll(*self.encode(source, lengths), target, [True] * target.size(1)))

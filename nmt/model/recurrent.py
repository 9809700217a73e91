"""A bidirectional recurrent encoder, and two recurrent decoders that attend to it.

A decoder's `step` serves training, search and scoring alike. `Seq2Seq`, at the end, joins the two halves.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from nmt.config.schema import ModelConfig
from nmt.model import fast
from nmt.model.attention import ATTENTIONS, Memory, weighted_average
from nmt.model.layers import Dropout, Embedding, start_output
from nmt.model.protocol import Forced, Model, Step, previous_tokens
from nmt.text import PAD

_SATURATION = 1e4  # its sigmoid is exactly 1, and it fits fp16
_MARK_WIDTH = 8  # one column would do; eight keep the rows aligned for tensor cores


class State(NamedTuple):
    """What the decoder carries from one step to the next."""

    h: Tensor  # [B, layers, decoder]
    c: Tensor  # [B, layers, decoder]; a GRU's is empty
    fed: Tensor  # [B, output]: the previous output, under input feeding; otherwise empty


class Cells(nn.Module):
    """One time step of a stack of LSTM or GRU layers."""

    def __init__(self, input_size: int, config: ModelConfig) -> None:
        super().__init__()
        kind = fast.LSTMCell if config.cell == "lstm" else nn.GRUCell
        input_sizes = [input_size] + [config.decoder_size] * (config.decoder_layers - 1)
        self.layers = nn.ModuleList(kind(size, config.decoder_size) for size in input_sizes)
        self.dropout = Dropout(config.hidden_dropout)

    def forward(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        """Returns the top layer's new h, and the new state."""
        hs: list[Tensor] = []
        cs: list[Tensor] = []
        for layer, h, c in zip(self.layers, state.h.unbind(1), state.c.unbind(1), strict=True):
            x = self.dropout(hs[-1]) if hs else x
            h, c = layer(x, (h, c)) if isinstance(layer, nn.LSTMCell) else (layer(x, h), c)
            hs.append(h)
            cs.append(c)
        return hs[-1], state._replace(h=torch.stack(hs, dim=1), c=torch.stack(cs, dim=1))


def run_packed(rnn: nn.RNNBase, embedded: Tensor, lengths: Tensor) -> tuple[Tensor, list[Tensor]]:
    """Returns the states [B, S, 2 * encoder], and the top layer's last h and, for an LSTM, c, each [B, 2 * encoder]."""
    packed, last = rnn(pack_padded_sequence(embedded, lengths.cpu(), batch_first=True, enforce_sorted=False))
    states, _ = pad_packed_sequence(packed, batch_first=True, total_length=embedded.size(1))
    parts = last if isinstance(rnn, nn.LSTM) else [last]
    return states, [torch.cat([part[-2], part[-1]], dim=-1) for part in parts]


@contextmanager
def rnn_precision(x: Tensor) -> Iterator[torch.dtype]:
    """Yields the type to give an RNN, as torch picks its kernel before autocast would cast.

    Under autocast cuDNN always runs in fp16. In a bf16 run no gradient scaler guards that, so there it stays in fp32.
    """
    device = x.device.type
    if not (torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)):
        yield x.dtype
    elif device == "cuda" and torch.get_autocast_dtype(device) == torch.bfloat16:
        with torch.autocast(device, enabled=False):
            yield torch.float32
    else:
        yield torch.get_autocast_dtype(device)


class Encoder(nn.Module):
    """Reads the source in both directions."""

    def __init__(self, vocabulary_size: int, config: ModelConfig) -> None:
        super().__init__()
        self.embedding = Embedding(vocabulary_size, config, tied=config.tie_embeddings == "all")
        self.rnn = (nn.LSTM if config.cell == "lstm" else nn.GRU)(
            config.embedding_size,
            config.encoder_size,
            config.encoder_layers,
            dropout=config.hidden_dropout if config.encoder_layers > 1 else 0,
            batch_first=True,
            bidirectional=True,
        )
        self.norm = nn.LayerNorm(2 * config.encoder_size) if config.layer_norm else nn.Identity()
        self.dropout = Dropout(config.hidden_dropout)

    def forward(self, source: Tensor, lengths: Tensor) -> tuple[Tensor, list[Tensor]]:
        embedded = self.embedding(source)
        run = run_unpacked if self.training and isinstance(self.rnn, nn.LSTM) else run_packed
        with rnn_precision(embedded) as dtype:
            states, last = run(self.rnn, embedded.to(dtype), lengths)
        return self.dropout(self.norm(states)), last


def run_unpacked(rnn: nn.RNNBase, embedded: Tensor, lengths: Tensor) -> tuple[Tensor, list[Tensor]]:
    """Returns what `run_packed` does, for training: packing rules out a CPU's fused kernel, and a GPU's CUDA graph.

    An extra input marks padding, and its weights shut the input gate and open the forget gate completely. The forward
    direction then carries c unchanged past the end of a sentence, and the backward one stays at zero until it begins.
    """
    size = rnn.hidden_size
    padding = (torch.arange(embedded.size(1), device=embedded.device).unsqueeze(1) >= lengths).unsqueeze(-1)
    states = embedded.transpose(0, 1)  # [S, B, embedding]
    for layer in range(rnn.num_layers):
        states = F.dropout(states, rnn.dropout, rnn.training and layer > 0)
        states, h, c = _unpacked_layer(rnn, layer, torch.cat([states, padding.expand(-1, -1, _MARK_WIDTH)], dim=-1))
    last_forward = states[..., :size].gather(0, (lengths - 1).view(1, -1, 1).expand(1, -1, size)).squeeze(0)
    last = [torch.cat([last_forward, h[1]], dim=-1), torch.cat([c[0], c[1]], dim=-1)]
    return states.masked_fill(padding, 0).transpose(0, 1).contiguous(), last


def _unpacked_layer(rnn: nn.RNNBase, layer: int, marked: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    freeze = marked.new_zeros(4, rnn.hidden_size, _MARK_WIDTH)  # gates in torch's order: input, forget, cell, output
    freeze[0, :, 0].fill_(-_SATURATION)
    freeze[1, :, 0].fill_(_SATURATION)
    weights = []
    for suffix in (f"l{layer}", f"l{layer}_reverse"):
        weights.append(torch.cat([getattr(rnn, f"weight_ih_{suffix}"), freeze.flatten(0, 1)], dim=1))
        weights += [getattr(rnn, f"{name}_{suffix}") for name in ("weight_hh", "bias_ih", "bias_hh")]
    weights = [weight.to(marked.dtype) for weight in weights]
    zeros = marked.new_zeros(2, marked.size(1), rnn.hidden_size)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous chunk")
        return torch.lstm(marked, [zeros, zeros], weights, True, 1, 0.0, torch.is_grad_enabled(), True, False)


class Decoder(nn.Module):
    """The layers that both recurrent decoders have."""

    output: nn.Linear

    def __init__(self, vocabulary_size: int, config: ModelConfig, bridge_bias: bool) -> None:
        super().__init__()
        self.layers = config.decoder_layers
        self.tied = config.tie_embeddings != "none"
        self.embedding = Embedding(vocabulary_size, config, self.tied)
        self.attention = ATTENTIONS[config.attention](config)
        self.dropout = Dropout(config.output_dropout)
        self.bridges = nn.ModuleList(  # one for h and, in an LSTM, one for c
            nn.Linear(2 * config.encoder_size, self.layers * config.decoder_size, bias=bridge_bias)
            for _ in range(2 if config.cell == "lstm" else 1)
        )

    def bridge(self, last: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Returns the first h and c, each [B, layers, decoder], from the encoder's last ones. A GRU's c is empty."""
        h = self.bridges[0](last[0]).unflatten(1, (self.layers, -1))
        if len(last) == 1:
            return h, h[..., :0]
        return h, self.bridges[1](last[1]).unflatten(1, (self.layers, -1))

    def first_state(self, last: list[Tensor]) -> State:
        raise NotImplementedError

    def step(self, embedded: Tensor, state: State, memory: Memory) -> Step:
        raise NotImplementedError


class BahdanauDecoder(Decoder):
    """Attends with the previous h, and feeds the context to the cell."""

    def __init__(self, vocabulary_size: int, config: ModelConfig) -> None:
        super().__init__(vocabulary_size, config, bridge_bias=True)
        width = config.decoder_size + self.attention.context_size
        self.cells = Cells(config.embedding_size + self.attention.context_size, config)
        self.narrow = fast.Linear(width, config.embedding_size) if self.tied else nn.Identity()
        self.output = nn.Linear(config.embedding_size if self.tied else width, vocabulary_size)

    def first_state(self, last: list[Tensor]) -> State:
        h, c = self.bridge(last)
        return State(h.tanh(), c.tanh(), fed=h.new_zeros(h.size(0), 0))

    def step(self, embedded: Tensor, state: State, memory: Memory) -> Step:
        context, weights = self.attention(state.h[:, -1], memory)
        h, state = self.cells(torch.cat([embedded, context], dim=-1), state)
        return Step(self.narrow(self.dropout(torch.cat([h, context], dim=-1))), weights, state)


class LuongDecoder(Decoder):
    """Attends with the new h, and feeds the previous output to the cell."""

    def __init__(self, vocabulary_size: int, config: ModelConfig) -> None:
        super().__init__(vocabulary_size, config, bridge_bias=False)
        width = config.embedding_size if self.tied else config.decoder_size
        self.cells = Cells(config.embedding_size + width, config)
        self.combine = fast.Linear(config.decoder_size + self.attention.context_size, width, bias=False)
        self.squash = nn.LayerNorm(width) if config.layer_norm else nn.Tanh()
        self.output = nn.Linear(width, vocabulary_size, bias=False)

    def first_state(self, last: list[Tensor]) -> State:
        h, c = self.bridge(last)
        return State(h, c, fed=h.new_zeros(h.size(0), self.output.in_features))

    def step(self, embedded: Tensor, state: State, memory: Memory) -> Step:
        h, state = self.cells(torch.cat([embedded, state.fed], dim=-1), state)
        context, weights = self.attention(h, memory)
        output = self.dropout(self.squash(self.combine(torch.cat([h, context], dim=-1))))
        return Step(output, weights, state._replace(fed=output))


DECODERS = {"bahdanau": BahdanauDecoder, "luong": LuongDecoder}


class LexicalShortcut(nn.Module):
    """Lets the attended source words vote for the output directly, past the LSTMs (after Nguyen and Chiang, 2018).

    With w = Σ αᵢ E·xᵢ, the features f become f + W·tanh(w) + sigmoid(g·f)·w. The second term learns a dictionary. The
    third copies: where the output layer is E too, it raises the logits of the attended tokens themselves.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.W = nn.Linear(width, width, bias=False)
        self.g = nn.Linear(width, 1)
        nn.init.constant_(self.g.bias, -2.0)  # copying starts out rare
        self.average: Callable[[Tensor, Tensor], Tensor] = weighted_average  # an export has a faster way

    def forward(self, features: Tensor, words: Tensor) -> Tensor:
        return features + self.W(torch.tanh(words)) + self.g(features).sigmoid() * words


class Seq2Seq(Model):
    """The encoder and a decoder, joined into one model."""

    def __init__(self, config: ModelConfig, source_size: int, target_size: int) -> None:
        super().__init__()
        self.encoder = Encoder(source_size, config)
        self.decoder = DECODERS[config.architecture](target_size, config)
        self.lexical = LexicalShortcut(config.embedding_size) if config.lexical else None
        if config.tie_embeddings != "none":
            self.decoder.output.weight = self.decoder.embedding.table.weight
        if config.tie_embeddings == "all":
            self.encoder.embedding.table.weight = self.decoder.embedding.table.weight
        if config.init == "scaled" and config.tie_embeddings == "none":
            start_output(self.decoder.output, gain=3)
        elif config.init == "scaled" and config.architecture == "luong" and not config.layer_norm:
            self.decoder.output.weight.data *= 2  # since tanh keeps the features small

    def start(self, source: Tensor) -> tuple[Memory, Tensor | None, State]:
        padding = source == PAD
        values, last = self.encoder(source, lengths=(~padding).sum(dim=1))
        embedded = self.encoder.embedding(source) if self.lexical else None
        return Memory(values, self.decoder.attention.keys(values), padding), embedded, self.decoder.first_state(last)

    def step(self, tokens: Tensor, state: tuple[Memory, Tensor | None, State]) -> Step:
        memory, embedded, carried = state
        features, attention, carried = self.decoder.step(self.decoder.embedding(tokens), carried, memory)
        if self.lexical and attention is not None and embedded is not None:
            features = self.lexical(features, self.lexical.average(attention, embedded))
        return Step(features, attention, (memory, embedded, carried))

    def features(self, source: Tensor, target: Tensor) -> Tensor:
        return self.forced(source, target).features

    def forced(self, source: Tensor, target: Tensor) -> Forced:
        """Returns what `step` gives at each position. Only what depends on the previous step stays in the loop."""
        memory, embedded, carried = self.start(source)
        outputs, attention = [], []
        for previous in self.decoder.embedding(previous_tokens(target)).unbind(dim=1):
            output, weights, carried = self.decoder.step(previous, carried, memory)
            outputs.append(output)
            attention.append(weights)
        forced = Forced.of_steps(outputs, attention)
        if self.lexical:
            return forced._replace(features=self.lexical(forced.features, forced.attention() @ embedded))  # type: ignore[operator]
        return forced

    @property
    def output(self) -> nn.Module:  # type: ignore[override]
        return self.decoder.output

    @property
    def source_embedding(self) -> Embedding:
        return self.encoder.embedding

    @property
    def target_embedding(self) -> Embedding:
        return self.decoder.embedding

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from nmt.config.schema import ModelConfig
from nmt.model.embedding import Embedding

# (rnn, embedded [B, S, embedding], lengths [B]) -> states [B, S, 2 * encoder], and the top layer's last h and,
# for an LSTM, last c, each [B, 2 * encoder]
RunRnn = Callable[[nn.RNNBase, Tensor, Tensor], tuple[Tensor, list[Tensor]]]


def run_packed(rnn: nn.RNNBase, embedded: Tensor, lengths: Tensor) -> tuple[Tensor, list[Tensor]]:
    packed, last = rnn(pack_padded_sequence(embedded, lengths.cpu(), batch_first=True, enforce_sorted=False))
    states, _ = pad_packed_sequence(packed, batch_first=True, total_length=embedded.size(1))
    parts = last if isinstance(rnn, nn.LSTM) else [last]
    return states, [torch.cat([part[-2], part[-1]], dim=-1) for part in parts]


@contextmanager
def rnn_precision(x: Tensor) -> Iterator[torch.dtype]:
    """The type to give an RNN, as torch picks its kernel before autocast would cast.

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
        self.dropout = nn.Dropout(config.hidden_dropout)
        self.run_rnn: RunRnn = run_packed

    def forward(self, source: Tensor, lengths: Tensor) -> tuple[Tensor, list[Tensor]]:
        embedded = self.embedding(source)
        with rnn_precision(embedded) as dtype:
            states, last = self.run_rnn(self.rnn, embedded.to(dtype), lengths)
        return self.dropout(self.norm(states)), last

"""The recurrent encoder and a decoder, joined into one model."""

from torch import Tensor, nn

from nmt.config.schema import ModelConfig
from nmt.model.attention import Memory
from nmt.model.embedding import Embedding
from nmt.model.protocol import Model, Step
from nmt.model.recurrent.cells import State
from nmt.model.recurrent.decoders import DECODERS
from nmt.model.recurrent.encoder import Encoder
from nmt.model.recurrent.lexical import LexicalShortcut
from nmt.model.registry import register_architecture
from nmt.text.symbols import PAD


@register_architecture("luong")
@register_architecture("bahdanau")
class Seq2Seq(Model):
    def __init__(self, config: ModelConfig, source_size: int, target_size: int) -> None:
        super().__init__()
        self.encoder = Encoder(source_size, config)
        self.decoder = DECODERS[config.architecture](target_size, config)
        self.lexical = LexicalShortcut(config.embedding_size) if config.lexical else None
        if config.tie_embeddings != "none":
            self.decoder.output.weight = self.decoder.embedding.table.weight
        if config.tie_embeddings == "all":
            self.encoder.embedding.table.weight = self.decoder.embedding.table.weight

    def start(self, source: Tensor) -> tuple[Memory, Tensor | None, State]:
        padding = source == PAD
        values, last = self.encoder(source, lengths=(~padding).sum(dim=1))
        embedded = self.encoder.embedding(source) if self.lexical else None
        return Memory(values, self.decoder.attention.keys(values), padding), embedded, self.decoder.first_state(last)

    def step(self, tokens: Tensor, state: tuple[Memory, Tensor | None, State]) -> Step:
        memory, embedded, carried = state
        features, attention, carried = self.decoder.step(tokens, carried, memory)
        if self.lexical and attention is not None and embedded is not None:
            features = self.lexical(features, attention, embedded)
        return Step(features, attention, (memory, embedded, carried))

    @property
    def output(self) -> nn.Module:  # type: ignore[override]
        return self.decoder.output

    @property
    def source_embedding(self) -> Embedding:
        return self.encoder.embedding

    @property
    def target_embedding(self) -> Embedding:
        return self.decoder.embedding

"""A model's two tokenizers: learning them, and keeping them in a checkpoint."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from nmt.config.schema import TokenizerConfig
from nmt.text.subwords import SubwordTokenizer
from nmt.text.words import WhitespaceTokenizer, WordTokenizer

Tokenizer = WhitespaceTokenizer | SubwordTokenizer
_KINDS: dict[str, type[Tokenizer]] = {
    "word": WordTokenizer,
    "whitespace": WhitespaceTokenizer,
    "subword": SubwordTokenizer,
}


@dataclass(frozen=True)
class Tokenizers:
    source: Tokenizer
    target: Tokenizer

    @classmethod
    def train(cls, sources: Sequence[str], targets: Sequence[str], config: TokenizerConfig) -> Self:
        kind = _KINDS[config.name]
        if config.joint:
            both = kind.train([*sources, *targets], config)
            return cls(both, both)
        return cls(kind.train(sources, config), kind.train(targets, config))

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(_restore(**state["source"]), _restore(**state["target"]))

    def state(self) -> dict[str, Any]:
        return {"source": self.source.state(), "target": self.target.state()}

    @property
    def sizes(self) -> tuple[int, int]:
        return len(self.source.vocabulary), len(self.target.vocabulary)


def _restore(name: str, **arguments: Any) -> Tokenizer:
    return _KINDS[name](**arguments)

"""Tokenizers with one id for each word of the training text."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, Self

import regex

from nmt.config.schema import TokenizerConfig
from nmt.text.normalize import fold, invisible_in, visible
from nmt.text.spacing import join_words
from nmt.text.symbols import BOS, PAD, SYMBOLS, UNK

# Combining marks and joiners belong to their word: Hindi and Persian need them. Spaces are str.split's.
WORD_OR_MARK = regex.compile(r"[\p{L}\p{N}\p{M}_\u200c\u200d]+|[^\s\x1c-\x1f]")
# No token spans a space, so each distinct chunk between spaces needs splitting only once.
_REMEMBERED_CHUNKS = 200_000


class WhitespaceTokenizer:
    name = "whitespace"
    unwritable: tuple[int, ...] = (PAD, BOS)
    invisible: tuple[int, ...] = ()

    def __init__(self, words: Sequence[str], lowercase: bool) -> None:
        self.lowercase = lowercase
        self.vocabulary = [*SYMBOLS, *words]
        self._ids = {word: index for index, word in enumerate(words, start=len(SYMBOLS))}
        self._kept = invisible_in(words)
        self._chunks: dict[str, list[int]] = {}

    @classmethod
    def train(cls, sentences: Iterable[str], config: TokenizerConfig) -> Self:
        split = cls([], config.lowercase).split
        counts: Counter[str] = Counter()
        for chunk, count in Counter(chain.from_iterable(visible(text, " ").split() for text in sentences)).items():
            for token in split(chunk):
                counts[token] += count
        room = config.vocab_size and config.vocab_size - len(SYMBOLS)
        return cls([word for word, count in counts.most_common(room) if count >= config.min_freq], config.lowercase)

    def split(self, text: str) -> list[str]:
        text = visible(text, " ", self._kept)
        return (text.lower() if self.lowercase else text).split()

    def join(self, tokens: Sequence[str]) -> str:
        return " ".join(tokens)

    def encode(self, text: str) -> list[int]:
        ids: list[int] = []
        for chunk in visible(text, " ", self._kept).split():
            ids += self._chunks.get(chunk) or self._encode_chunk(chunk)
        return ids

    def _encode_chunk(self, chunk: str) -> list[int]:
        ids = [self._ids.get(token, UNK) for token in self.split(chunk)]
        if len(self._chunks) < _REMEMBERED_CHUNKS:
            self._chunks[chunk] = ids
        return ids

    def extended(self, learnt: Self, everything: bool) -> Self:
        """With the words that it lacks, after its own. It can write none of them, so `everything` changes nothing."""
        words = dict.fromkeys([*self.vocabulary[len(SYMBOLS) :], *learnt.vocabulary[len(SYMBOLS) :]])
        return type(self)(list(words), self.lowercase)

    def spelling(self, token: str) -> list[int]:
        """A word has no parts."""
        return []

    def state(self) -> dict[str, Any]:
        return {"name": self.name, "lowercase": self.lowercase, "words": self.vocabulary[len(SYMBOLS) :]}


class WordTokenizer(WhitespaceTokenizer):
    name = "word"

    def split(self, text: str) -> list[str]:
        text = visible(text, " ", self._kept)
        # Lower-cased after folding, which can produce capitals (™).
        return WORD_OR_MARK.findall(fold(text).lower() if self.lowercase else fold(text))

    def join(self, tokens: Sequence[str]) -> str:
        return join_words(tokens)

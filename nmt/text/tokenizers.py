"""A model's two tokenizers and its tags, and the ids that they give for many sentences."""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from nmt.config.schema import MAX_SENTENCE_TOKENS, SearchConfig, TokenizerConfig, as_list
from nmt.messages import InputError
from nmt.text import EOS, PAD, SYMBOLS, UNK
from nmt.text.alphabet import APOSTROPHES, NUMBER_OR_SIGN, QUOTES, Alphabet
from nmt.text.languages import closest
from nmt.text.pretrained import PretrainedTokenizer
from nmt.text.spans import PLACEHOLDERS
from nmt.text.subwords import BYTES, SPACE, OwnSubwordTokenizer, SubwordTokenizer
from nmt.text.words import WhitespaceTokenizer, WordTokenizer

Tokenizer = WhitespaceTokenizer | SubwordTokenizer | PretrainedTokenizer
_KINDS: dict[str, Any] = {
    "word": WordTokenizer,
    "whitespace": WhitespaceTokenizer,
    "subword": SubwordTokenizer,
    "sentencepiece": OwnSubwordTokenizer,
    "pretrained": PretrainedTokenizer,
}
_COMMON_CHARACTERS, _COMMON_WORDS = 40, 100  # among which a sign must be, to count as part of a language


class Direction(NamedTuple):
    """Two language codes. A language that nothing names is called after its side."""

    source: str = "source"
    target: str = "target"

    @classmethod
    def of(cls, source: str | None, target: str | None) -> "Direction":
        return cls(source or "source", target or "target")

    def reversed(self) -> "Direction":
        return Direction(self.target, self.source)

    @property
    def codes(self) -> tuple[str | None, str | None]:
        source, target = (None if name in self._fields else name for name in self)
        return source, target


@dataclass(frozen=True)
class Tokenizers:
    """The source's and the target's tokenizer, and the tags.

    A tag is a token before the source that names the language to write, or the corpus (Johnson et al., 2017). Tags
    take the ids after each vocabulary's own, so no text maps to one.
    """

    source: Tokenizer
    target: Tokenizer
    tags: tuple[str, ...] = ()
    directions: tuple[Direction, ...] = (Direction(),)  # the main one first
    alphabets: dict[str, Alphabet] = field(default_factory=dict)  # of the sources, by the language written
    model_limit: int | None = None  # the most tokens that a pretrained model can read or write; it is not stored

    @classmethod
    def train(
        cls, sources: Sequence[str], targets: Sequence[str], config: TokenizerConfig, placeholders: bool = False
    ) -> Self:
        """Learns the tokenizers from the training text, or reads the user's own."""
        reserved = PLACEHOLDERS if placeholders else ""
        if files := as_list(config.model):
            own = [OwnSubwordTokenizer.from_file(path, config.lowercase, reserved) for path in files]
            return cls(own[0], own[-1])

        def learnt(sentences: Sequence[str]) -> Tokenizer:
            if config.name == "pretrained":
                raise InputError("Only a pretrained model has a pretrained tokenizer")
            if config.has_pieces:
                return SubwordTokenizer.train(sentences, config, reserved)
            return _KINDS[config.name].train(sentences, config)

        if config.joint:
            both = learnt([*sources, *targets])
            return cls(both, both)
        return cls(learnt(sources), learnt(targets))

    @classmethod
    def from_state(cls, state: dict[str, Any], main: Direction | None = None) -> Self:
        """Restores stored tokenizers. A model with one direction does not store it, and takes `main`."""
        directions = tuple(Direction(*pair) for pair in state.get("directions", [main or ()]))
        alphabets = {to: Alphabet(tuple(scripts), *rest) for to, (scripts, *rest) in state.get("alphabets", {}).items()}
        sides = _restore(**state["source"]), _restore(**state["target"])
        return cls(*sides, tuple(state.get("tags", ())), directions, alphabets)

    def state(self) -> dict[str, Any]:
        sides = {"source": self.source.state(), "target": self.target.state()}
        several = {"directions": [list(direction) for direction in self.directions]} if self.directions[1:] else {}
        alphabets = {to: [list(scripts), *rest] for to, (scripts, *rest) in self.alphabets.items()}
        return sides | ({"tags": list(self.tags)} if self.tags else {}) | several | {"alphabets": alphabets}

    def alphabet(self, to: str | None) -> Alphabet:
        """Returns what the model has learnt to read and to write, in its direction into that language."""
        return self._completed_alphabets[self.direction(to).target]

    @cached_property
    def _completed_alphabets(self) -> dict[str, Alphabet]:
        """What an older model did not store about its alphabets is told from its vocabularies."""
        completed = {}
        for to in dict.fromkeys(direction.target for direction in self.directions):
            if not (alphabet := self.alphabets.get(to)):
                pieces = [piece for piece in self.source.vocabulary[len(SYMBOLS) :] if piece not in BYTES]
                marks = "".join(piece for piece in pieces if len(piece) == 1 and piece in APOSTROPHES + QUOTES)
                alphabet = Alphabet(Alphabet.of(pieces).scripts, marks)
            if alphabet.spelling is None or self.source.name == "whitespace":
                digits = "" if alphabet.keeps_numbers else "0123456789"
                spelling, written = (_own_signs(side) for side in (self.source, self.target))
                spelling, written = spelling + (alphabet.spelling or digits), written + (alphabet.written or digits)
                alphabet = alphabet._replace(spelling=spelling, written=written)
            completed[to] = alphabet
        return completed

    @cached_property
    def source_characters(self) -> frozenset[str]:
        """The characters that the source's vocabulary spells without bytes."""
        return frozenset("".join(piece for piece in self.source.vocabulary[len(SYMBOLS) :] if piece not in BYTES))

    def knows(self, text: str, most_pieces: int) -> bool:
        """Whether the model reads the text in so few pieces, which means that it has often seen it."""
        ids = [index for index in self.source.encode(text) if self.source.vocabulary[index] != SPACE]
        return len(ids) <= most_pieces and not any(x == UNK or self.source.vocabulary[x] in BYTES for x in ids)

    @cached_property
    def placeholder_characters(self) -> str:
        """The placeholders that the model has. One from before checkpoint format 4 has none for numbers."""
        return "".join(x for x in PLACEHOLDERS if x in self.source.vocabulary and x in self.target.vocabulary)

    @cached_property
    def placeholders(self) -> tuple[list[int], list[int]]:
        """The placeholders' ids on each side, if there are any."""
        source, target = (
            list(map(side.vocabulary.index, self.placeholder_characters)) for side in (self.source, self.target)
        )
        return source, target

    @property
    def sizes(self) -> tuple[int, int]:
        """The sizes of the two vocabularies. Both count the tags, so that one table can serve both sides."""
        return len(self.source.vocabulary) + len(self.tags), len(self.target.vocabulary) + len(self.tags)

    @property
    def most_tokens(self) -> int:
        """The most tokens of a sentence that the model is given."""
        return min(self.model_limit or MAX_SENTENCE_TOKENS, MAX_SENTENCE_TOKENS)

    def limited(self, search: SearchConfig) -> SearchConfig:
        """Returns the search with a length limit that the model can reach."""
        return replace(search, max_length=min(search.max_length, self.model_limit)) if self.model_limit else search

    @property
    def unwritable(self) -> tuple[int, ...]:
        return *self.target.unwritable, *range(len(self.target.vocabulary), self.sizes[1])

    def with_tags(self, directions: Iterable[Direction], corpus_tags: Iterable[str]) -> Self:
        """Adds the tags for these directions and corpora. Those that it has already keep their order."""
        directions = tuple(dict.fromkeys(directions))
        languages = [f"to:{direction.target}" for direction in directions]
        if len(set(languages)) == 1 and not any(tag.startswith("to:") for tag in self.tags):
            languages = []  # a model of one direction needs no steering
        if isinstance(self.source, PretrainedTokenizer):
            languages = []  # it has a way of its own
        tags = dict.fromkeys([*self.tags, *languages, *corpus_tags])
        return replace(self, tags=tuple(tags), directions=directions)

    def direction(self, to: str | None) -> Direction:
        """Returns the first direction into that language or, without one, the main direction."""
        known = {direction.target: direction for direction in reversed(self.directions)}
        if to is None or to in known:
            return known[to] if to else self.directions[0]
        if len(matching := closest(str(to), {code: code for code in known})) != 1:
            names = ", ".join(dict.fromkeys(direction.target for direction in self.directions))
            raise InputError(f"This model cannot translate into {to!r}; it translates into {names}")
        return known[matching[0]]

    def tag_ids(self, to: str | None, corpus_tag: str | None = None, source: str | None = None) -> list[int]:
        """Returns the ids that go before a source sentence."""
        direction = self.direction(to)
        wanted = f"to:{direction.target}", corpus_tag
        ids = [len(self.source.vocabulary) + self.tags.index(tag) for tag in wanted if tag in self.tags]
        if isinstance(self.source, PretrainedTokenizer):
            return self.source.steering_ids(source or direction.source, direction.target) + ids
        return ids


def _own_signs(tokenizer: Tokenizer) -> str:
    """Returns the signs and digits that are as common as letters. A vocabulary lists its commonest entries first."""
    entries = [piece for piece in tokenizer.vocabulary[len(SYMBOLS) :] if piece not in (*PLACEHOLDERS, SPACE)]
    if tokenizer.name == "whitespace":  # its text has been prepared, and may have any sign in a token such as &apos;
        return "".join(sorted({x for x in NUMBER_OR_SIGN.findall("".join(entries)) if not x.isdecimal()}))
    if tokenizer.name == "word":
        common = [word for word in entries[:_COMMON_WORDS] if not word.isdecimal()]
    else:
        common = [piece for piece in entries if len(piece) == 1][:_COMMON_CHARACTERS]
    return "".join(sorted({x for found in NUMBER_OR_SIGN.findall(" ".join(common)) for x in found}))


def _restore(name: str, **arguments: Any) -> Tokenizer:
    return _KINDS[name](**arguments)


@dataclass(frozen=True)
class Sequences:
    """The ids of many sentences, in one array."""

    ids: np.ndarray  # all sentences end to end, each closed by EOS
    offsets: np.ndarray  # sentence i is ids[offsets[i] : offsets[i + 1]]

    @classmethod
    def of(cls, sentences: Iterable[Sequence[int]]) -> Self:
        ids, offsets = array("i"), array("q", [0])
        for sentence in sentences:
            ids.extend(sentence)
            ids.append(EOS)
            offsets.append(len(ids))
        return cls(np.asarray(ids), np.asarray(offsets))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def padded(self, rows: np.ndarray, longest: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Returns ids [rows, length] and lengths [rows].

        Sentences over `longest` tokens are cut, and keep their EOS.
        """
        lengths = self.lengths[rows] if longest is None else self.lengths[rows].clip(max=longest + 1)
        columns = np.arange(lengths.max())
        ids = np.where(columns < lengths[:, None], self.ids.take(self.offsets[rows, None] + columns, mode="clip"), PAD)
        ids[np.arange(len(rows)), lengths - 1] = EOS
        return ids.astype(np.int64), lengths

    def with_pieces_split(self, halves: np.ndarray, chance: float, rng: np.random.Generator) -> "Sequences":
        """Subword dropout: undoes each piece's merge with this chance, then its halves' merges, and so on."""
        ids, offsets = self.ids, self.offsets
        fresh = np.ones(len(ids), bool)
        while (split := fresh & (halves[ids, 0] != PAD) & (rng.random(len(ids)) < chance)).any():
            offsets = offsets + np.concatenate([[0], split.cumsum()])[offsets]
            fresh = split.repeat(split + 1)
            ids, parents = ids.repeat(split + 1), ids[split]
            ids[fresh] = halves[parents].ravel()
        return Sequences(ids, offsets)

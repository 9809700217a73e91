"""A pretrained model's tokenizer, as plain data and with nmt's ids. It needs no transformers."""

import base64
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import regex
import sentencepiece
from langcodes import tag_distance, tag_is_valid

from nmt.config.schema import TokenizerConfig
from nmt.messages import InputError, extra
from nmt.text import BOS, PAD, SYMBOLS, UNK
from nmt.text.languages import closest, name_of, script_of
from nmt.text.subwords import BYTES, SPACE, SubwordTokenizer, spelt

_LONGEST_PIECE = 16
_WORDS_FOR_EACH_PIECE, _MOST_NEW_PIECES = 30, 4000


@dataclass(frozen=True)
class PretrainedTokenizer:
    """A word that the model's own pieces cannot spell is cut into the longest pieces that the vocabulary has."""

    splitter: str  # sentencepiece | tokenizers | bytes
    model: str  # for that splitter: in base64, or in JSON
    vocabulary: list[str]
    reserved: list[str]  # the pieces that no text may spell
    steering: str  # how a direction is named: by a prompt, or by the target's code, or by both codes
    codes: dict[str, str]  # each language's piece
    related: dict[str, str] = field(default_factory=dict)  # for each piece of a new language, the one that it starts as

    name = "pretrained"
    lowercase = False

    @cached_property
    def unwritable(self) -> tuple[int, ...]:
        return PAD, BOS, UNK, *(self._all_ids[piece] for piece in self.reserved)

    @cached_property
    def invisible(self) -> tuple[int, ...]:
        return tuple(self._ids[piece] for piece in (SPACE, "<0x20>") if piece in self._ids)

    def split(self, text: str) -> list[str]:
        pieces = self._own_pieces(text)
        if all(piece in self._ids for piece in pieces):
            return pieces
        return [piece for word in text.split() for piece in self._pieces_of_word(word)]

    def encode(self, text: str) -> list[int]:
        return [self._ids.get(piece, UNK) for piece in self.split(text)]

    def join(self, tokens: Sequence[str]) -> str:
        if self.splitter == "tokenizers" and SPACE not in self._ids:  # as with BART
            return self._library.decoder.decode(list(tokens)).strip()
        return spelt(tokens).removeprefix(" ")

    def steering_ids(self, source: str, target: str) -> list[int]:
        """The target's code, which the decoder reads, or else PAD; and then what the encoder reads first."""
        if self.steering == "prompt":
            space = " " if self.splitter == "bytes" else ""  # the others' pieces bring their own
            return [PAD, *self.encode(prompt_for(source, target) + space)]
        if self.steering == "target":
            return [PAD, self._code_id(target)] if self.codes else [PAD]
        return [self._code_id(target), self._code_id(source)]

    def with_pieces(self, pieces: Iterable[str]) -> Self:
        return replace(self, vocabulary=list(dict.fromkeys([*self.vocabulary, *pieces])))

    def missing_pieces(self, sentences: Sequence[str]) -> list[str]:
        """Each character that it lacks and, where there is much of such text, subwords of those."""
        words = [word for sentence in sentences for word in sentence.split()]
        lacking = {word for word in set(words) if UNK in self.encode(word)}
        characters = {character for word in lacking for character in word} - self._ids.keys()
        words = [word for word in words if word in lacking]
        room = min(len(words) // _WORDS_FOR_EACH_PIECE, _MOST_NEW_PIECES)
        learnt = []
        if room > len(characters):
            config = TokenizerConfig("subword", False, True, 1, 300 + len(characters) + room, 0.0, False)
            learnt = SubwordTokenizer.train(words, config).vocabulary[len(SYMBOLS) :]
        return sorted(characters) + [piece for piece in learnt if piece not in BYTES and characters & set(piece)]

    def with_languages(self, languages: Iterable[str], related: dict[str, str]) -> Self:
        """A new code starts as that of the language which the user calls `related`, or else of the nearest one."""
        new = [language for language in dict.fromkeys(languages) if self.codes and not self._code(language)]
        pieces = {language: f"<{language}>" for language in new}
        starts = {pieces[x]: self.vocabulary[self._code_id(related.get(x) or self._nearest(x))] for x in new}
        grown = self.with_pieces(pieces.values())
        return replace(
            grown, reserved=[*self.reserved, *starts], codes=self.codes | pieces, related=self.related | starts
        )

    def spelling(self, piece: str) -> list[int]:
        """The pieces whose mean a new one starts as."""
        return [self._all_ids[self.related[piece]]] if piece in self.related else []

    def state(self) -> dict[str, Any]:
        return {"name": self.name} | asdict(self)

    def _code(self, language: str) -> str | None:
        matching = closest(language, {piece: code for code, piece in self.codes.items()})
        return self.codes.get(language) or next(iter(matching), None)

    def _code_id(self, language: str) -> int:
        if not (piece := self._code(language)):
            raise InputError(f"The pretrained model has no code for {name_of(language)}; fine-tuning gives it one")
        return self._all_ids[piece]

    def _nearest(self, language: str) -> str:
        """By Unicode's table of which languages' speakers read which others, and then by the script."""

        def distance(code: str) -> tuple[int, bool, bool]:
            steps = tag_distance(language, code) if tag_is_valid(language) and tag_is_valid(code) else 1000
            return min(steps, 80), script_of(code) != script_of(language), not code.startswith("en")

        return min(self.codes, key=distance)

    @cached_property
    def _all_ids(self) -> dict[str, int]:
        return {piece: index for index, piece in enumerate(self.vocabulary)}

    @cached_property
    def _ids(self) -> dict[str, int]:
        reserved = {*SYMBOLS, *self.reserved}
        return {piece: index for piece, index in self._all_ids.items() if piece not in reserved}

    @cached_property
    def _library(self) -> Any:
        if self.splitter == "sentencepiece":
            return sentencepiece.SentencePieceProcessor(model_proto=base64.b64decode(self.model))
        with extra("finetune", "A pretrained model"):
            from tokenizers import Tokenizer
        tokenizer = Tokenizer.from_str(self.model)
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer

    def _own_pieces(self, text: str) -> list[str]:
        if self.splitter == "bytes":
            return [f"<0x{byte:02X}>" for byte in text.encode()]
        if self.splitter == "sentencepiece":
            return self._library.encode(text, out_type=str)
        return list(map(self._library.id_to_token, self._library.encode(text, add_special_tokens=False).ids))

    def _pieces_of_word(self, word: str) -> list[str]:
        pieces = self._own_pieces(word)
        if all(piece in self._ids for piece in pieces):
            return pieces
        pieces, rest = [], SPACE + word
        while rest:
            size = next((size for size in range(min(len(rest), _LONGEST_PIECE), 0, -1) if rest[:size] in self._ids), 1)
            pieces.append(rest[:size])
            rest = rest[size:]
        return pieces


def prompt_for(source: str, target: str) -> str:
    """As T5 was trained with."""
    names = (regex.sub(r" \(.*", "", name_of(language)) for language in (source, target))
    return "translate {} to {}:".format(*names)

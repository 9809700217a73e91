"""A pretrained model's tokenizer, as plain data and with nmt's ids. It needs no transformers."""

import base64
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import Any, Self

import regex
import sentencepiece

from nmt.config.schema import TokenizerConfig
from nmt.messages import InputError, extra
from nmt.text import BOS, PAD, SYMBOLS, UNK
from nmt.text.languages import closest, name_of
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
    is_exact: bool = False  # for the target: whether to keep the characters that the model's own rules would rewrite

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
        if self._can_spell(pieces, text):
            return pieces
        return [piece for word in text.split() for piece in self._pieces_of_word(word)]

    def encode(self, text: str) -> list[int]:
        return [self._ids.get(piece, UNK) for piece in self.split(text)]

    def join(self, tokens: Sequence[str]) -> str:
        if self.splitter == "tokenizers" and SPACE not in self._ids:  # as with BART
            return self._library.decoder.decode(list(tokens)).strip()
        return spelt(tokens).removeprefix(" ")

    def steering_ids(self, source: str, target: str) -> list[int]:
        """Returns the target's code, which the decoder reads, or else PAD; and then what the encoder reads first."""
        if self.steering == "prompt":
            space = " " if self.splitter == "bytes" else ""  # the others' pieces bring their own
            return [PAD, *self.encode(prompt_for(source, target) + space)]
        if self.steering == "target":
            return [PAD, self._code_id(target)] if self.codes else [PAD]
        return [self._code_id(target), self._code_id(source)]

    def with_pieces(self, pieces: Iterable[str]) -> Self:
        return replace(self, vocabulary=list(dict.fromkeys([*self.vocabulary, *pieces])))

    def missing_pieces(self, sentences: Sequence[str]) -> list[str]:
        """Returns each character that it lacks and, where there is much of such text, subwords of those."""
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

    def with_codes(self, codes: dict[str, str], starts: dict[str, str]) -> Self:
        """Sets these languages' pieces. `starts` has, for each new one, the piece that it starts as."""
        reserved, related = [*self.reserved, *starts], self.related | starts
        return replace(self.with_pieces(starts), reserved=reserved, codes=self.codes | codes, related=related)

    def spelling(self, piece: str) -> list[int]:
        """Returns the pieces whose mean a new one starts as: a near language's code, or plainer characters."""
        if piece in self.related:
            return [self._all_ids[self.related[piece]]]
        pieces = self._longest_pieces("".join(map(_plainer, piece)))
        return [self._ids[x] for x in pieces] if all(x in self._ids for x in pieces) else []

    def state(self) -> dict[str, Any]:
        return {"name": self.name} | asdict(self)

    def _code_id(self, language: str) -> int:
        matching = closest(language, {piece: code for code, piece in self.codes.items()})
        if not (piece := self.codes.get(language) or next(iter(matching), None)):
            raise InputError(f"The pretrained model has no code for {name_of(language)}; fine-tuning gives it one")
        return self._all_ids[piece]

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

    def _can_spell(self, pieces: list[str], text: str) -> bool:
        return all(piece in self._ids for piece in pieces) and (not self.is_exact or self.join(pieces) == text)

    def _pieces_of_word(self, word: str) -> list[str]:
        if self._can_spell(pieces := self._own_pieces(word), word):
            return pieces
        if not self.is_exact:
            return self._longest_pieces(SPACE + word)
        # A whole sentence of Chinese or Thai is one word, so the stretches between odd characters keep their pieces.
        pieces = []
        for _, characters in groupby(word, lambda x: self._can_spell(self._own_pieces(x), x)):
            stretch = "".join(characters)
            if not self._can_spell(own := self._own_pieces(stretch), stretch):
                own = self._longest_pieces(SPACE + stretch)
            pieces += self._longest_pieces(own[0].removeprefix(SPACE)) + own[1:] if pieces else own
        return pieces

    def _longest_pieces(self, rest: str) -> list[str]:
        pieces = []
        while rest:
            size = next((size for size in range(min(len(rest), _LONGEST_PIECE), 0, -1) if rest[:size] in self._ids), 1)
            pieces.append(rest[:size])
            rest = rest[size:]
        return pieces


def _plainer(character: str) -> str:
    """Returns the ASCII kin of a typographic mark, and the usual form of a wide, raised or joined character."""
    if regex.match(r"\p{Quotation_Mark}|ʼ", character):
        return "'" if regex.search("SINGLE|APOSTROPHE", unicodedata.name(character)) else '"'
    return "-" if regex.match(r"\p{Dash}", character) else unicodedata.normalize("NFKC", character)


def prompt_for(source: str, target: str) -> str:
    """Returns the words with which T5 was trained to translate."""
    names = (regex.sub(r" \(.*", "", name_of(language)) for language in (source, target))
    return "translate {} to {}:".format(*names)

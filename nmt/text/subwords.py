"""SentencePiece tokenizers: subwords or characters that are learnt here, or the user's own model."""

import base64
import io
import logging
import random
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, Self

import numpy as np
import regex
import sentencepiece

from nmt.config.schema import TokenizerConfig
from nmt.messages import InputError, one_line
from nmt.text import BOS, EOS, PAD, SYMBOLS, UNK
from nmt.text.languages import UNSPACED, letters_of
from nmt.text.normalize import ZERO_WIDTH_SPACE, invisible_in, visible
from nmt.text.spans import PLACEHOLDERS

log = logging.getLogger(__name__)

SPACE = "▁"  # how SentencePiece writes a space
BYTES = {f"<0x{byte:02X}>": byte for byte in range(256)}
_TRAINING_SENTENCES = 1_000_000
_MOST_CHARACTERS = 50_000
_COVERAGE = 0.9995  # SentencePiece gives the commonest characters a piece each, until they cover this much text

# Where there are no spaces between words, each piece counts as one.
_IN_A_WORD = regex.compile(rf"(?!{letters_of(*UNSPACED)})[\p{{L}}\p{{N}}\p{{M}}'’]")
_FIRST_BYTE, LATER_BYTE = regex.compile("<0x[C-F][0-9A-F]>"), regex.compile("<0x[89AB][0-9A-F]>")


class SubwordTokenizer:
    """Byte-pair encoding, which gives back exactly the text that it was given. Without merges, it cuts characters."""

    name = "subword"

    def __init__(self, model: str, lowercase: bool) -> None:
        """`model` is the SentencePiece model in base64, which a checkpoint can hold safely."""
        self.lowercase = lowercase
        self._model = model
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=base64.b64decode(model))
        self.vocabulary: list[str] = self._processor.id_to_piece(list(range(len(self._processor))))
        self._ids = {piece: index for index, piece in enumerate(self.vocabulary)}
        self._kept = invisible_in(self.vocabulary) - {ZERO_WIDTH_SPACE}
        control_bytes = [self._ids[piece] for piece, byte in BYTES.items() if byte <= ord(" ") and piece in self._ids]
        self.unwritable = (PAD, BOS, UNK, *control_bytes)
        self.invisible: tuple[int, ...] = (self._ids[SPACE],) if SPACE in self._ids else ()

    @classmethod
    def train(cls, sentences: Iterable[str], config: TokenizerConfig, reserved: str = "") -> Self:
        """Learns the pieces. Each `reserved` character gets one of its own, which never merges."""
        texts = [" " + visible(text.lower() if config.lowercase else text, ZERO_WIDTH_SPACE) for text in sentences]
        if len(texts) > _TRAINING_SENTENCES:
            texts = random.Random(0).sample(texts, _TRAINING_SENTENCES)
        size, by_character = config.vocab_size or _MOST_CHARACTERS, config.name == "char"
        texts = _without_rare_characters(texts, size - len(SYMBOLS) - len(BYTES) - len(reserved))
        model = io.BytesIO()
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(texts),
                model_writer=model,
                model_type="char" if by_character else "bpe",
                vocab_size=size,
                hard_vocab_limit=False,  # a small corpus gets fewer pieces
                character_coverage=1.0 if by_character and not config.vocab_size else _COVERAGE,
                max_sentence_length=2**14,  # bytes; it passes over longer sentences
                byte_fallback=True,  # unseen characters are spelt in bytes
                normalization_rule_name="identity",
                remove_extra_whitespaces=False,
                add_dummy_prefix=False,
                required_chars=SPACE,
                user_defined_symbols=list(reserved),
                pad_id=PAD,
                bos_id=BOS,
                eos_id=EOS,
                unk_id=UNK,
                bos_piece=SYMBOLS[BOS],
                eos_piece=SYMBOLS[EOS],
                minloglevel=2,
            )
        except (RuntimeError, ValueError) as error:
            cause = f"SentencePiece cannot learn tokenizer.vocab_size={size} pieces ({one_line(error)})"
            raise InputError(cause, key="tokenizer.vocab_size") from error
        return cls(base64.b64encode(model.getvalue()).decode(), config.lowercase)

    def encode(self, text: str) -> list[int]:
        if not text:
            return []
        text = visible(text, ZERO_WIDTH_SPACE, self._kept)
        first, *others = (" " + (text.lower() if self.lowercase else text)).split(SPACE)
        ids = self._processor.encode(first)
        for part in others:  # a real ▁ is spelt in bytes, or it would come back as a space
            ids += [self._ids[f"<0x{byte:02X}>"] for byte in SPACE.encode()] + self._processor.encode(part)
        return ids

    def split(self, text: str) -> list[str]:
        return [self.vocabulary[index] for index in self.encode(text)]

    def join(self, tokens: Sequence[str]) -> str:
        return spelt(tokens).removeprefix(" ")

    def halves(self) -> np.ndarray:
        """Returns [V, 2]: for each piece, the two earliest pieces that merge into it, or PAD where there are none."""
        table = np.full((len(self.vocabulary), 2), PAD, np.int32)
        merged = {piece: i for piece, i in self._ids.items() if i >= len(SYMBOLS) and piece not in BYTES}
        for piece, index in merged.items():
            cuts = [(piece[:cut], piece[cut:]) for cut in range(1, len(piece))]
            if known := [cut for cut in cuts if cut[0] in merged and cut[1] in merged]:
                best = min(known, key=lambda cut: max(merged[half] if len(half) > 1 else 0 for half in cut))
                table[index] = [merged[half] for half in best]
        return table

    def extended(self, learnt: Self, everything: bool) -> Self:
        """Adds pieces, which merge after its own: all of `learnt`'s, or only those with a new character."""
        from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

        model, known = ModelProto.FromString(base64.b64decode(self._model)), set(self.vocabulary)
        last = min(piece.score for piece in model.pieces)
        fresh = [piece for piece in learnt.vocabulary if piece not in known and piece not in PLACEHOLDERS]
        known.update(piece for piece in fresh if len(piece) == 1)
        for piece in fresh:  # in the order of merging; one whose halves are missing could never come about
            reachable = len(piece) == 1 or any({piece[:cut], piece[cut:]} <= known for cut in range(1, len(piece)))
            if reachable and (everything or not self.spelling(piece)):
                known.add(piece)
                model.pieces.add(piece=piece, score=(last := last - 1))
        if len(model.pieces) == len(self.vocabulary):
            return self
        return type(self)(base64.b64encode(model.SerializeToString()).decode(), self.lowercase)

    def spelling(self, piece: str) -> list[int]:
        """Returns its own pieces for another tokenizer's piece, or none if that would take bytes."""
        return self._processor.encode(piece.replace(SPACE, " ")) if set(piece) <= self._ids.keys() else []

    def state(self) -> dict[str, Any]:
        return {"name": self.name, "lowercase": self.lowercase, "model": self._model}


class OwnSubwordTokenizer(SubwordTokenizer):
    """The user's SentencePiece model. It cuts and normalises text as it always does, and only its ids are nmt's."""

    name = "sentencepiece"

    @classmethod
    def from_file(cls, path: str, lowercase: bool, reserved: str = "") -> Self:
        """Reads a .model file. Each `reserved` character gets a piece of its own."""
        from google.protobuf.message import DecodeError
        from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

        try:
            model = ModelProto.FromString(Path(path).read_bytes())
            sentencepiece.SentencePieceProcessor(model_proto=model.SerializeToString())
        except (OSError, DecodeError, RuntimeError, ValueError) as error:
            cause = getattr(error, "strerror", None) or "it is not a SentencePiece .model file"
            raise InputError(f"Cannot read {path}: {cause}", key="tokenizer.model") from error
        piece = ModelProto.SentencePiece
        ours = [piece(piece=name, type=piece.UNKNOWN if name == SYMBOLS[UNK] else piece.CONTROL) for name in SYMBOLS]
        ours += [piece(piece=character, type=piece.USER_DEFINED) for character in reserved]
        taken = {*SYMBOLS, *reserved}
        theirs = [x for x in model.pieces if x.type not in (piece.UNKNOWN, piece.CONTROL) and x.piece not in taken]
        converted = ModelProto(pieces=ours + theirs, trainer_spec=model.trainer_spec)
        converted.normalizer_spec.CopyFrom(model.normalizer_spec)
        return cls(base64.b64encode(converted.SerializeToString()).decode(), lowercase)

    def encode(self, text: str) -> list[int]:
        return self._processor.encode(text.lower() if self.lowercase else text)

    def join(self, tokens: Sequence[str]) -> str:
        return spelt(tokens).strip(" ")


def spelt(pieces: Sequence[str]) -> str:
    """Joins pieces into text."""
    return "".join(
        bytes(map(BYTES.__getitem__, run)).decode(errors="replace") if raw else "".join(run).replace(SPACE, " ")
        for raw, run in groupby(pieces, BYTES.__contains__)
    )


def _without_rare_characters(texts: list[str], room: int) -> list[str]:
    """Removes the characters for which the vocabulary has no room, as in Chinese. They will be spelt in bytes."""
    if len(set().union(*texts)) <= room:
        return texts
    counts = Counter("".join(texts))
    if sum(count for _, count in counts.most_common(room)) >= _COVERAGE * counts.total():
        return texts
    rare = counts.most_common()[room * 3 // 4 :]  # the last quarter is left for merges
    log.warning(
        f"The text has {len(counts):,} different characters, so the rarest {len(rare):,} are spelt in bytes; "
        f"tokenizer.vocab_size={2 * len(counts) // 1000 * 1000 + 1000} would hold them all"
    )
    spaces = {ord(character): " " for character, _ in rare}
    return [text.translate(spaces) for text in texts]


def words_of(tokens: Sequence[str]) -> list[tuple[str, list[int]]]:
    """Returns each word or mark, with the places of its tokens. A word model's tokens are words already."""
    if not any(token.startswith(SPACE) for token in tokens):
        return [(token, [place]) for place, token in enumerate(tokens)]
    characters: list[list[int]] = []  # the bytes of one character stay together
    for place, token in enumerate(tokens):
        if characters and LATER_BYTE.fullmatch(token) and _FIRST_BYTE.fullmatch(tokens[characters[-1][0]]):
            characters[-1].append(place)
        else:
            characters.append([place])
    words: list[tuple[str, list[int]]] = []
    for places in characters:
        text, (last, earlier) = spelt([tokens[place] for place in places]), words[-1] if words else ("", [])
        in_word = _IN_A_WORD.match(last[-1:]) and _IN_A_WORD.match(text)
        if (last.isspace() or in_word) and text != SYMBOLS[EOS]:
            words[-1] = last + text, earlier + places
        else:
            words.append((text, places))
    return [(text.strip(), places) for text, places in words]

"""Cutting sentences into batches of ids, for translating and scoring."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nmt.documents.protecting import Protected, Protector
from nmt.text.spans import with_replaced
from nmt.text.tokenizers import Sequences, Tokenizer, Tokenizers

log = logging.getLogger(__name__)

_HYPOTHESES = {"cuda": 4096, "onnx": 256}  # in a batch; an export is bound by the cache more than by arithmetic


@dataclass
class TextBatch:
    rows: list[int]  # where each sentence stands in the input
    sentences: list[Protected]
    source: np.ndarray  # [B, S]: the tags, the sentence, EOS and padding
    tags: int  # how many
    ids: list[list[int]]  # the sentences alone
    target: np.ndarray | None
    to: str  # the language to write

    def select(self, places: list[int]) -> "TextBatch":
        return replace(
            self,
            rows=[self.rows[place] for place in places],
            sentences=[self.sentences[place] for place in places],
            source=self.source[places],
            ids=[self.ids[place] for place in places],
            target=None if self.target is None else self.target[places],
        )


def text_batches(
    tokenizers: Tokenizers,
    sentences: Sequence[str | Protected],
    targets: Sequence[str] | None,
    width: int,
    device_type: str,
    first_line: int = 1,
    to: str | None = None,
) -> list[TextBatch]:
    """Cuts sentences into batches, in which each will have `width` hypotheses. Blank sentences are in none."""
    tags = np.array(tokenizers.tag_ids(to), np.int64)
    most = tokenizers.most_tokens
    protector, to = Protector(tokenizers, to), tokenizers.direction(to).target
    protected = [protector.sentence(text) if isinstance(text, str) else text for text in sentences]
    source_ids = _encode(tokenizers.source, [sentence.read for sentence in protected], "Line", first_line, most)
    target_ids = None
    if targets is not None:
        target_ids = _encode(tokenizers.target, list(map(as_written, protected, targets)), "Target", first_line, most)
    filled = np.flatnonzero(source_ids.lengths > 1)
    batches = []
    for places in decoding_batches(source_ids.lengths[filled], width, device_type):
        rows = filled[places]
        source, lengths = source_ids.padded(rows, most)
        ids = [row[: length - 1] for row, length in zip(source.tolist(), lengths, strict=True)]
        source = np.concatenate([np.tile(tags, (len(rows), 1)), source], axis=1)
        target = None if target_ids is None else target_ids.padded(rows, most)[0]
        batches.append(TextBatch(rows.tolist(), [protected[row] for row in rows], source, len(tags), ids, target, to))
    return batches


def as_written(source: Protected, target: str) -> str:
    """Returns the target as the model would write it: with the source's placeholders for what both sides have."""
    for unit in source.units:
        if unit.kept is not None and unit.read not in ("", unit.kept):
            target = with_replaced(target, unit.kept, (*unit.spellings, unit.read)[0]) or target
    return target


def decoding_batches(lengths: np.ndarray, width: int, device_type: str) -> list[np.ndarray]:
    """Returns the rows of each batch, shortest first. Validation and evaluation share these, and so agree exactly."""
    hypotheses = _HYPOTHESES.get(device_type, 512)
    order = np.argsort(lengths, kind="stable")
    cuts, size = [], 0
    for index, length in enumerate(lengths[order].tolist()):
        if size and (size + 1) * width * max(length, 32) > hypotheses * 32:
            cuts.append(index)
            size = 0
        size += 1
    return np.split(order, cuts) if len(order) else []


def _encode(tokenizer: Tokenizer, sentences: Sequence[str], noun: str, first_line: int, most: int) -> Sequences:
    ids = Sequences.of(map(tokenizer.encode, sentences))
    for row in np.flatnonzero(ids.lengths > most + 1):
        log.warning(
            f"{noun} {row + first_line} has {ids.lengths[row] - 1:,} tokens; "
            f"those past the limit of {most} are left out"
        )
    return ids

"""Sentences as the batches that translating and scoring take."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nmt.config.limits import MAX_SENTENCE_TOKENS
from nmt.data.sequences import Sequences
from nmt.text.tokenizers import Tokenizer, Tokenizers

log = logging.getLogger(__name__)

_HYPOTHESES = {"cuda": 4096, "onnx": 256}  # in a batch; an export is bound by the cache more than by arithmetic


@dataclass
class TextBatch:
    rows: list[int]  # where each sentence stands in the input
    sentences: list[str]
    source: np.ndarray  # [B, S]: the tags, the sentence, EOS and padding
    tags: int  # how many
    ids: list[list[int]]  # the sentences alone
    target: np.ndarray | None


def text_batches(
    tokenizers: Tokenizers,
    sentences: Sequence[str],
    targets: Sequence[str] | None,
    width: int,
    device_type: str,
    first_line: int = 1,
    to: str | None = None,
) -> list[TextBatch]:
    """Each sentence will have `width` hypotheses. Blank sentences are in no batch."""
    tags = np.array(tokenizers.tag_ids(to), np.int64)
    source_ids = _encode(tokenizers.source, sentences, "Line", first_line)
    target_ids = None if targets is None else _encode(tokenizers.target, targets, "Target", first_line)
    filled = np.flatnonzero(source_ids.lengths > 1)
    batches = []
    for places in decoding_batches(source_ids.lengths[filled], width, device_type):
        rows = filled[places]
        source, lengths = source_ids.padded(rows, MAX_SENTENCE_TOKENS)
        ids = [row[: length - 1] for row, length in zip(source.tolist(), lengths, strict=True)]
        source = np.concatenate([np.tile(tags, (len(rows), 1)), source], axis=1)
        target = None if target_ids is None else target_ids.padded(rows, MAX_SENTENCE_TOKENS)[0]
        batches.append(TextBatch(rows.tolist(), [sentences[row] for row in rows], source, len(tags), ids, target))
    return batches


def decoding_batches(lengths: np.ndarray, width: int, device_type: str) -> list[np.ndarray]:
    """The rows of each batch, shortest first. Validation and evaluation share these, and so agree exactly."""
    hypotheses = _HYPOTHESES.get(device_type, 512)
    order = np.argsort(lengths, kind="stable")
    cuts, size = [], 0
    for index, length in enumerate(lengths[order].tolist()):
        if size and (size + 1) * width * max(length, 32) > hypotheses * 32:
            cuts.append(index)
            size = 0
        size += 1
    return np.split(order, cuts) if len(order) else []


def _encode(tokenizer: Tokenizer, sentences: Sequence[str], noun: str, first_line: int) -> Sequences:
    ids = Sequences.of(map(tokenizer.encode, sentences))
    for row in np.flatnonzero(ids.lengths > MAX_SENTENCE_TOKENS + 1):
        log.warning(
            f"{noun} {row + first_line} has {ids.lengths[row] - 1:,} tokens; "
            f"those past the limit of {MAX_SENTENCE_TOKENS} are left out"
        )
    return ids

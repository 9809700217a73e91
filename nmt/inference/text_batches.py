"""Sentences as the batches that translating and scoring take."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from nmt.config.limits import MAX_SENTENCE_TOKENS
from nmt.data.batching import decoding_batches
from nmt.data.sequences import Sequences
from nmt.text.tokenizers import Tokenizer, Tokenizers

log = logging.getLogger(__name__)


@dataclass
class TextBatch:
    rows: list[int]  # where each sentence stands in the input
    sentences: list[str]
    source: Tensor
    source_lengths: Tensor
    target: Tensor | None


def text_batches(
    tokenizers: Tokenizers,
    sentences: Sequence[str],
    targets: Sequence[str] | None,
    beam_size: int,
    device_type: str,
    first_line: int = 1,
) -> list[TextBatch]:
    """Blank sentences are in no batch."""
    source_ids = _encode(tokenizers.source, sentences, "Line", first_line)
    target_ids = None if targets is None else _encode(tokenizers.target, targets, "Target", first_line)
    filled = np.flatnonzero(source_ids.lengths > 1)
    batches = []
    for places in decoding_batches(source_ids.lengths[filled], beam_size, device_type):
        rows = filled[places]
        source, lengths = source_ids.padded(rows, MAX_SENTENCE_TOKENS)
        target = None if target_ids is None else target_ids.padded(rows, MAX_SENTENCE_TOKENS)[0]
        batches.append(TextBatch(rows.tolist(), [sentences[row] for row in rows], source, lengths, target))
    return batches


def _encode(tokenizer: Tokenizer, sentences: Sequence[str], noun: str, first_line: int) -> Sequences:
    ids = Sequences.of(map(tokenizer.encode, sentences))
    for row in np.flatnonzero(ids.lengths > MAX_SENTENCE_TOKENS + 1):
        log.warning(
            f"{noun} {row + first_line} has {ids.lengths[row] - 1:,} tokens; "
            f"those past the limit of {MAX_SENTENCE_TOKENS} are left out"
        )
    return ids

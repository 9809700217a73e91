"""Running a model over a corpus. Training takes the batches one by one, and `evaluate` takes them all."""

import logging
from dataclasses import replace
from typing import NamedTuple

from nmt.config.schema import BleuConfig, SearchConfig
from nmt.data.corpus import Corpus
from nmt.evaluation.result import Evaluation, Output
from nmt.inference.engine import Engine
from nmt.inference.text_batches import TextBatch, text_batches
from nmt.text.symbols import PAD
from nmt.text.tokenizers import Direction, Tokenizers

log = logging.getLogger(__name__)


class HeldOut(NamedTuple):
    """A corpus to score. Only the main one has no name."""

    name: str
    corpus: Corpus
    direction: Direction


class ReferencedBatch(NamedTuple):
    text: TextBatch
    references: list[list[str]]  # for each sentence
    name: str
    direction: Direction
    shown: bool = False  # whether training draws an attention map from it


def referenced_batches(tokenizers: Tokenizers, held_out: HeldOut, width: int, device: str) -> list[ReferencedBatch]:
    name, corpus, direction = held_out
    return [
        ReferencedBatch(batch, [[lines[row] for lines in corpus.references] for row in batch.rows], name, direction)
        for batch in text_batches(tokenizers, corpus.sources, corpus.targets, width, device, to=direction.target)
    ]


def outputs_of(engine: Engine, batch: ReferencedBatch, search: SearchConfig) -> list[Output]:
    text = batch.text
    assert text.target is not None
    translations, log_probabilities = engine.translate_and_score(text, search)
    hypotheses, losses = [one.text for one in translations], [-one for one in log_probabilities]
    cut = [one.cut_short for one in translations]
    tokens = (text.target != PAD).sum(axis=1).tolist()
    return list(map(Output, text.rows, text.sentences, batch.references, hypotheses, losses, tokens, cut))


def translated(engine: Engine, sources: list[str], search: SearchConfig, to: str | None = None) -> list[str]:
    """With no warning about any one line."""
    return [best.text for (best,) in engine.translate_all(sources, search, to=to)]


def evaluate(
    engine: Engine, held_out: HeldOut, search: SearchConfig, bleu: BleuConfig, is_baseline: bool = False
) -> Evaluation:
    batches = referenced_batches(engine.tokenizers, held_out, search.width, engine.backend.device_type)
    outputs = [output for batch in batches for output in outputs_of(engine, batch, search)]
    if cut := sorted(output.row + 1 for output in outputs if output.cut_short):
        reached = "translations reached the length limit (search.max_length, search.max_length_ratio)"
        if is_baseline:  # whose output is not written to a file
            log.warning(f"{len(cut):,} of the baseline's {reached}")
        else:
            lines = f"{', '.join(map(str, cut[:5]))}{' and so on' * (len(cut) > 5)}"
            log.warning(f"{len(cut):,} {reached}; see line {lines} of hypotheses.txt")
    gaps, direction = held_out.corpus.gaps, held_out.direction
    evaluation = Evaluation.of(outputs, bleu, direction.codes[1], not engine.tokenizers.target.lowercase)
    unscored = translated(engine, list(gaps.values()), search, direction.target)
    return replace(evaluation, gap_hypotheses=dict(zip(gaps, unscored, strict=True)))

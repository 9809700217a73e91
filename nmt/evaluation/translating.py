"""Running a model over a corpus. Training takes the batches one by one, and `evaluate` takes them all."""

import logging
from dataclasses import replace
from typing import NamedTuple

from nmt.config.schema import Config, SearchConfig
from nmt.data.corpus import Corpus
from nmt.evaluation.result import Evaluation, Output
from nmt.inference.engine import Engine
from nmt.inference.text_batches import TextBatch, text_batches
from nmt.inference.translator import Translator
from nmt.text.symbols import PAD
from nmt.text.tokenizers import Tokenizers

log = logging.getLogger(__name__)


class ReferencedBatch(NamedTuple):
    text: TextBatch
    references: list[list[str]]  # for each sentence


def referenced_batches(tokenizers: Tokenizers, corpus: Corpus, beam_size: int, device: str) -> list[ReferencedBatch]:
    return [
        ReferencedBatch(batch, [[lines[row] for lines in corpus.references] for row in batch.rows])
        for batch in text_batches(tokenizers, corpus.sources, corpus.targets, beam_size, device)
    ]


def outputs_of(engine: Engine, batch: ReferencedBatch, search: SearchConfig) -> list[Output]:
    text = batch.text
    assert text.target is not None
    translations, log_probabilities = engine.translate_and_score(text, search)
    hypotheses, losses = [one.text for one in translations], [-one for one in log_probabilities]
    cut = [one.cut_short for one in translations]
    tokens = (text.target != PAD).sum(dim=1).tolist()
    return list(map(Output, text.rows, text.sentences, batch.references, hypotheses, losses, tokens, cut))


def evaluate(engine: Engine, corpus: Corpus, config: Config) -> Evaluation:
    batches = referenced_batches(engine.tokenizers, corpus, config.search.beam_size, engine.device.type)
    outputs = [output for batch in batches for output in outputs_of(engine, batch, config.search)]
    if cut := sorted(output.row + 1 for output in outputs if output.cut_short):
        log.warning(
            f"{len(cut):,} translations reached the length limit (search.max_length, search.max_length_ratio); "
            f"see line {', '.join(map(str, cut[:5]))}{' and so on' * (len(cut) > 5)} of hypotheses.txt"
        )
    evaluation = Evaluation.of(outputs, config.bleu, config.data.target_lang, not engine.tokenizers.target.lowercase)
    unscored = Translator(engine, config.search).translate(corpus.gaps.values())
    return replace(evaluation, gap_hypotheses=dict(zip(corpus.gaps, unscored, strict=True)))

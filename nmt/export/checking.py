"""Holding an export against its checkpoint."""

import random
from dataclasses import dataclass

import numpy as np

from nmt.config.schema import Config
from nmt.data.corpus import Corpus
from nmt.errors import InputError
from nmt.evaluation.result import Evaluation
from nmt.evaluation.translating import translated
from nmt.export.web_page import page_search
from nmt.inference.engine import Engine
from nmt.runs.folder import RunFolder
from nmt.text.samples import evenly
from nmt.text.subwords import BYTES
from nmt.text.symbols import PAD, SYMBOLS
from nmt.text.tokenizers import Tokenizer

_SENTENCES = 300
_TOLERANCE = {"fp32": 1e-3, "int8": 0.1}  # the mean gap in log-probability, per token


@dataclass(frozen=True)
class Check:
    sentences: int
    same: int  # translations
    scores: dict[str, Evaluation]  # by what translated; empty without the run's validation sentences
    in_page: Evaluation | None  # if the page searches in another way


def check(original: Engine, exported: Engine, config: Config, run: RunFolder | None, precision: str) -> Check:
    val = _validation_sample(run) if run else None
    sources = val.sources if val else _made_up(original.tokenizers.source)
    expected, found = (translated(engine, sources, config.search) for engine in (original, exported))
    gap = tokens = 0.0
    for direction in dict.fromkeys(direction.target for direction in original.tokenizers.directions):
        for batch in original.batches(sources, expected, to=direction):
            gap += np.abs(np.subtract(original.log_probabilities(batch), exported.log_probabilities(batch))).sum()
            tokens += np.count_nonzero(batch.target != PAD)
    if not gap / tokens < _TOLERANCE[precision]:
        remedy = "try --precision fp32" if precision == "int8" else "does the model branch on a tensor's size or value?"
        raise InputError(
            f"The export's log-probabilities are {gap / tokens:.2g} a token off the checkpoint's: {remedy}"
        )
    outputs = {
        f"The checkpoint, {config.search.description}": expected,
        f"This export, {config.search.description}": found,
    }
    in_page = page_search(config.search)
    page_name = f"The page, {in_page.description}"
    if in_page != config.search:
        outputs[page_name] = translated(exported, sources, in_page)
    language = config.data.target_lang
    scores = {name: Evaluation(val, lines, config.bleu, language) for name, lines in outputs.items()} if val else {}
    return Check(len(sources), sum(map(str.__eq__, expected, found)), scores, scores.get(page_name))


def _validation_sample(run: RunFolder) -> Corpus:
    val = Corpus.read(run.validation)
    return val.select(evenly([row for row, source in enumerate(val.sources) if source], _SENTENCES))


def _made_up(tokenizer: Tokenizer) -> list[str]:
    """For a checkpoint without its run: strings of tokens, from short to long."""
    tokens = [token for token in tokenizer.vocabulary[len(SYMBOLS) :] if token not in BYTES] or ["a"]
    choose = random.Random(0).choices
    return [tokenizer.join(choose(tokens, k=length)).strip() or "a" for length in range(1, 25)]

"""Choosing a trained model's search, on its validation split."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from nmt.config.automatic import SEARCH_STAND_INS
from nmt.config.schema import Config, SearchConfig
from nmt.data.corpus import Corpus
from nmt.evaluation.result import Evaluation
from nmt.evaluation.translating import translated
from nmt.inference.engine import Engine
from nmt.text.samples import evenly

log = logging.getLogger(__name__)

_SENTENCES = 500
_MBR_SAMPLES = 32
_TOLERANCE = 0.1  # of the length ratio
# From short output to long.
_LENGTH_SETTINGS = {"length_penalty": (0.5, 1.0, 1.5, 2.0, 3.0), "mbr_beta": (0.5, 0.75, 1.0, 1.5, 2.0, 3.0)}


def best_search(engine: Engine, val: Corpus, config: Config) -> dict[str, Any]:
    """The highest BLEU plus chrF among the searches whose output has about the references' length."""
    corpus = val.select(evenly(range(len(val)), _SENTENCES))
    open_keys = {key.removeprefix("search.") for key in config.auto}
    either = {"beam_size", "mbr_samples"} <= open_keys and not config.search.sample  # typing one chooses that search
    sizes = (0, _MBR_SAMPLES) if either else (config.search.mbr_samples,)
    log.info(f"Choosing the search on {len(corpus):,} validation sentences:")
    starts = [replace(config.search, mbr_samples=size) for size in sizes]
    tried = [one for start in starts for one in _towards_the_right_length(engine, corpus, config, start, open_keys)]

    def merit(one: tuple[SearchConfig, dict[str, float]]) -> tuple[float, float]:
        return -max(abs(one[1]["length_ratio_chars"] - 1), _TOLERANCE), one[1]["bleu"] + one[1]["chrf"]

    search, _ = max(tried, key=merit)
    log.info(f"Chosen: {search.description}")
    return {key: getattr(search, key.removeprefix("search.")) for key in SEARCH_STAND_INS}


def _towards_the_right_length(
    engine: Engine, corpus: Corpus, config: Config, search: SearchConfig, open_keys: set[str]
) -> Iterator[tuple[SearchConfig, dict[str, float]]]:
    """Moves the search's length setting a notch at a time, until the output has come to the references' length."""
    key = "mbr_beta" if search.mbr_samples else "length_penalty"
    yield search, (scores := _scores(engine, corpus, config, search))
    short, start = scores["length_ratio_chars"] < 1, getattr(search, key)
    further = [x for x in _LENGTH_SETTINGS[key][:: 1 if short else -1] if (x > start if short else x < start)]
    for value in further if key in open_keys else ():
        if (scores["length_ratio_chars"] < 1) != short or abs(scores["length_ratio_chars"] - 1) < _TOLERANCE / 5:
            return
        search = search.changed({key: value})
        yield search, (scores := _scores(engine, corpus, config, search))


def _scores(engine: Engine, corpus: Corpus, config: Config, search: SearchConfig) -> dict[str, float]:
    evaluation = Evaluation(corpus, translated(engine, corpus.sources, search), config.bleu, config.data.target_lang)
    log.info(f"  {search.description}: {evaluation.brief()}")
    return evaluation.main_scores

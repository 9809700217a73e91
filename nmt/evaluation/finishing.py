"""What a run does with its best model: choose its search, calibrate its confidence, and list doubtful pairs."""

import logging
from dataclasses import replace
from pathlib import Path

from nmt.config.schema import BleuConfig, Config, SearchConfig
from nmt.corpus.pairs import Corpus
from nmt.evaluation.outputs import Evaluation, HeldOut, Scoring, translated
from nmt.inference.confidence import fit
from nmt.inference.engine import Engine
from nmt.storage import write_csv
from nmt.text import PAD, evenly

log = logging.getLogger(__name__)

_SENTENCES = 500
_MBR_SAMPLES = 32
_MBR_MUST_GAIN = 1.0  # in BLEU plus chrF, since it takes several times as long as a beam
_TOLERANCE = 0.1  # of the length ratio
# From short output to long.
_LENGTH_SETTINGS = {"length_penalty": (0.5, 1.0, 1.5, 2.0, 3.0), "mbr_beta": (0.5, 0.75, 1.0, 1.5, 2.0, 3.0)}


def best_search(engine: Engine, val: Corpus, config: Config) -> SearchConfig:
    """Returns the search with the highest BLEU plus chrF, among those whose output has about the references' length."""
    corpus = val.select(evenly(range(len(val)), _SENTENCES))
    open_keys = {key.removeprefix("search.") for key in config.auto}
    starts = [config.search]
    if {"beam_size", "mbr_samples"} <= open_keys and not config.search.sample:  # typing either chooses that search
        starts = [replace(config.search, mbr_samples=samples) for samples in (0, _MBR_SAMPLES)]
    log.info(f"Choosing the search on {len(corpus):,} validation sentences:")
    tried: dict[SearchConfig, dict[str, float]] = {}
    for start in starts:
        tried |= _towards_the_right_length(engine, corpus, config, start, open_keys)

    def rank(search: SearchConfig) -> tuple[float, float]:
        scores, cost = tried[search], _MBR_MUST_GAIN if search.mbr_samples else 0
        return -max(abs(scores["length_ratio_chars"] - 1), _TOLERANCE), scores["bleu"] + scores["chrf"] - cost

    best = max(tried, key=rank)
    log.info(f"Chosen: {best.description}")
    if best.mbr_samples and (beams := [search for search in tried if not search.mbr_samples]):
        return replace(best, length_penalty=max(beams, key=rank).length_penalty)  # for the page, and for --beam
    return best


def calibrated(engine: Engine, val: HeldOut, search: SearchConfig, bleu: BleuConfig) -> tuple[list[float], Evaluation]:
    """Fits the weights of the confidence. Returns them, and the output that they were fitted to."""
    corpus = val.corpus.select(evenly(range(len(val.corpus)), _SENTENCES if search.mbr_samples else 2 * _SENTENCES))
    translations = [best for (best,) in engine.translate_all(corpus.sources, search, to=val.direction.target)]
    evaluation = Evaluation(corpus, [best.text for best in translations], Scoring(bleu), val.direction.codes[1])
    chrf = [evaluation.scorers["chrf"].score(counts) for counts in evaluation.counts["chrf"]]
    return fit([best.features for best in translations], chrf), evaluation


def _towards_the_right_length(
    engine: Engine, corpus: Corpus, config: Config, search: SearchConfig, open_keys: set[str]
) -> dict[SearchConfig, dict[str, float]]:
    """Moves the search's length setting a notch at a time, until the output has come to the references' length."""
    key = "mbr_beta" if search.mbr_samples else "length_penalty"
    tried = {search: _scores(engine, corpus, config, search)}
    if key not in open_keys:
        return tried
    is_short = tried[search]["length_ratio_chars"] < 1
    if is_short:
        notches = [value for value in _LENGTH_SETTINGS[key] if value > getattr(search, key)]
    else:
        notches = [value for value in reversed(_LENGTH_SETTINGS[key]) if value < getattr(search, key)]
    for value in notches:
        ratio = tried[search]["length_ratio_chars"]
        if (ratio < 1) != is_short or abs(ratio - 1) < _TOLERANCE / 5:
            break
        search = search.changed({key: value})
        tried[search] = _scores(engine, corpus, config, search)
    return tried


def _scores(engine: Engine, corpus: Corpus, config: Config, search: SearchConfig) -> dict[str, float]:
    outputs = translated(engine, corpus.sources, search)
    evaluation = Evaluation(corpus, outputs, Scoring(config.bleu), config.data.target_lang)
    log.info(f"  {search.description}: {evaluation.brief()}")
    return evaluation.main_scores


def write_review(path: Path, engine: Engine, corpus: Corpus, count: int) -> None:
    """Writes the `count` pairs that the model finds least likely, per token."""
    scores: dict[int, float] = {}
    for batch in engine.batches(corpus.sources, corpus.targets):
        assert batch.target is not None
        totals = zip(
            batch.rows, engine.log_probabilities(batch), (batch.target != PAD).sum(axis=1).tolist(), strict=True
        )
        scores |= {row: total / tokens for row, total, tokens in totals}
    assert corpus.lines is not None
    worst = sorted(scores, key=scores.__getitem__)[:count]
    rows = [[corpus.lines[row], round(scores[row], 3), corpus.sources[row], corpus.targets[row]] for row in worst]
    write_csv(path, [["line", "log_probability_per_token", "source", "target"], *rows], mark=True)

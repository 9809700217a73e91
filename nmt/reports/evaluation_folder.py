"""A whole evaluation, from its settings to its folder."""

import logging
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from nmt.config.parsing import parse
from nmt.config.schema import Config, DataConfig, EvaluateConfig
from nmt.data.corpus import Corpus
from nmt.data.reader import read_corpus
from nmt.data.splits import load_own_split, random_subset
from nmt.errors import InputError
from nmt.evaluation.translating import evaluate
from nmt.inference.checkpoint import Checkpoint, load_checkpoint
from nmt.inference.translator import build_engine
from nmt.metrics.overlap import overlap_metrics
from nmt.reports.page import System, write_report
from nmt.runs.formatting import short_path
from nmt.storage import write_json

log = logging.getLogger(__name__)

_FILE_DEFAULTS = {"columns": None, "encoding": "utf-8", "delimiter": None, "quoted": None, "max_examples": None}


def write_evaluation(settings: EvaluateConfig, folder: Path) -> dict[str, Any]:
    """Writes the folder, and gives what is in its metrics.json."""
    checkpoints, baselines = _load(settings.checkpoint), _load(settings.baseline)
    config = _configured(checkpoints[0].header.config, settings)
    corpus, data_name = _corpus(settings, config.data, checkpoints[0])
    overlap_metrics(config.bleu, config.data.target_lang)  # a tokeniser that is not installed fails before the work
    system = _system(checkpoints, config, settings, corpus)
    baseline = None
    if baselines:  # with its own search, unless that is overridden, but scored in the same way
        own = _configured(baselines[0].header.config, settings)
        if own.data.target_lang and config.data.target_lang not in (None, own.data.target_lang):
            log.warning(f"The baseline translates into {own.data.target_lang}, not {config.data.target_lang}")
        scored_alike = replace(config, search=own.search)
        baseline = _system(baselines, scored_alike, settings, corpus)
    corpus.write(folder, system.evaluation.hypotheses)
    figures = write_report(folder / "report.html", data_name, system, baseline)
    metrics: dict[str, Any] = system.evaluation.tagged(settings.split) | {f"data/{settings.split}_pairs": len(corpus)}
    metrics |= {f"{settings.split}/{name}": value for name, value in figures.items()}
    write_json(folder / "metrics.json", metrics)
    log.info(f"{system.name} on {data_name}, {len(corpus):,} sentences, beam {config.search.beam_size}:")
    log.info("\n".join(system.evaluation.summary()))
    log.info(f"{figures['seen_source_rate']:.1f}% of these sources also stand in its training data")
    if baseline:
        log.info(f"Baseline {baseline.name}: BLEU {figures['baseline_bleu']:.2f}, p = {figures['bleu_p_value']:.3f}")
    log.info(f"Report: {short_path(folder / 'report.html')}")
    return metrics


def _load(locations: str | list[str] | None) -> list[Checkpoint]:
    return [load_checkpoint(one) for one in ([locations] if isinstance(locations, str) else locations or [])]


def _configured(config: Config, settings: EvaluateConfig) -> Config:
    values = asdict(config)
    if settings.data["test"]:
        values["data"] |= _FILE_DEFAULTS
    for group in ("data", "search", "bleu"):
        values[group] |= {name: value for name, value in getattr(settings, group).items() if value is not None}
    return parse(Config, values)


def _corpus(settings: EvaluateConfig, data: DataConfig, checkpoint: Checkpoint) -> tuple[Corpus, str]:
    if not settings.data["test"]:
        return load_own_split(data, settings.split, checkpoint.header.split), f"its {settings.split} split"
    assert data.test
    if settings.split != "test":
        raise InputError("data.test scores other data, so it cannot go with split=val")
    if (columns := checkpoint.header.config.data.columns) and not (data.columns or data.source_lang):
        log.warning(f"The run read its corpus with data.columns={columns}; give that here if this file is like it")
    corpus, _ = read_corpus(data.test, data)
    names = [data.test] if isinstance(data.test, str) else data.test
    return corpus.select(sorted(random_subset(len(corpus), data))), ", ".join(Path(name).name for name in names)


def _system(checkpoints: list[Checkpoint], config: Config, settings: EvaluateConfig, corpus: Corpus) -> System:
    trainer = settings.trainer
    device = f"cuda:{trainer.devices[0]}" if isinstance(trainer.devices, list) else trainer.accelerator
    engine = build_engine(checkpoints, device, trainer.precision and str(trainer.precision))
    paths = (one.path.parents[1] if one.path.match("checkpoints/best.ckpt") else one.path for one in checkpoints)
    trained = np.concatenate([one.header.source_hashes for one in checkpoints])
    return System(" + ".join(map(short_path, paths)), engine, config, trained, evaluate(engine, corpus, config))

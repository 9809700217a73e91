"""A whole evaluation, from its settings to its folder. Only a checkpoint makes it import torch."""

import logging
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from nmt.config.ranges import first_device
from nmt.config.schema import Config, EvaluateConfig
from nmt.data.corpus import Corpus
from nmt.errors import InputError
from nmt.evaluation.output_files import evaluate_file
from nmt.evaluation.translating import HeldOut, evaluate
from nmt.inference.loading import Models, load_models
from nmt.metrics.names import SCORE_NAMES
from nmt.metrics.overlap import overlap_metrics
from nmt.reports.evaluation_data import configured, direction_into, evaluation_data, is_steered
from nmt.reports.page import judging_score, write_report
from nmt.reports.system import LoadedModel, System
from nmt.runs.formatting import short_path
from nmt.storage import write_json

log = logging.getLogger(__name__)


def write_evaluation(settings: EvaluateConfig, folder: Path) -> dict[str, Any]:
    """Writes the folder, and gives what is in its metrics.json."""
    baseline_file = settings.baseline if _is_output_file(settings.baseline) else None
    models, baselines = _load(settings.checkpoint), None if baseline_file else _load(settings.baseline)
    config, corpus, rows, data_name = evaluation_data(models or baselines, settings)
    if baselines and not direction_into(baselines, language := config.data.target_lang):
        written = baselines.tokenizers.directions[0].codes[1]
        if language and written and is_steered(models or baselines, settings):
            raise InputError(f"The baseline translates into {written}, not {language}")
        if language and written:
            log.warning(f"The baseline translates into {written}, not {language}")
    overlap_metrics(config.bleu, config.data.target_lang)  # a tokeniser that is not installed fails before the work
    for file in filter(None, (settings.hypotheses, baseline_file)):
        if Path(str(file)).resolve() in [
            (folder / name).resolve() for name in ("hypotheses.txt", "hypotheses.aligned.txt")
        ]:
            raise InputError(f"{file} would be overwritten: choose another hydra.run.dir")

    def from_file(location: Any) -> System:
        path, encoding = Path(location), settings.data["encoding"] or "utf-8"
        return System(short_path(path), evaluate_file(path, encoding, corpus, rows, config))

    baseline = from_file(baseline_file) if baseline_file else None  # first, as it may be refused
    subset = corpus if len(rows) == len(corpus) else corpus.select(rows)
    system = _run(models, config, settings, subset) if models else from_file(settings.hypotheses)
    if baselines:  # with its own search, unless that is overridden, but scored in the same way
        own_search = replace(config, search=configured(baselines, settings).search)
        baseline = _run(baselines, own_search, settings, subset, is_baseline=True)
    system.evaluation.write(folder)
    figures = write_report(folder / "report.html", data_name, config, system, baseline)
    metrics: dict[str, Any] = system.evaluation.tagged(settings.split) | {f"data/{settings.split}_pairs": len(rows)}
    metrics |= {f"{settings.split}/{name}": value for name, value in figures.items()}
    write_json(folder / "metrics.json", metrics)
    log.info(f"{system.description}, on {data_name}, {len(rows):,} sentences:")
    log.info("\n".join(system.evaluation.summary()))
    if "seen_source_rate" in figures:
        log.info(f"{figures['seen_source_rate']:.1f}% of these sources also occur in its training data")
    for name in dict.fromkeys([judging_score(config), "bleu", "chrf"]) if baseline else ():
        score, p = figures[f"baseline_{name}"], figures[f"{name}_p_value"]
        log.info(f"Baseline {baseline and baseline.name}: {SCORE_NAMES[name]} {score:.2f}, p = {p:.3f}")
    log.info(f"Report: {short_path(folder / 'report.html')}")
    return metrics


def _is_output_file(location: str | list[str] | None) -> bool:
    """A checkpoint is a zip file, whatever its name."""
    if not isinstance(location, str) or location.endswith(".ckpt") or not Path(location).is_file():
        return False
    return location.endswith(".zip") or not zipfile.is_zipfile(location)


def _load(locations: str | list[str] | None) -> Models | None:
    return load_models([locations] if isinstance(locations, str) else locations) if locations else None


def _run(models: Models, config: Config, settings: EvaluateConfig, corpus: Corpus, is_baseline: bool = False) -> System:
    trainer, language = settings.trainer, config.data.target_lang
    engine = models.engine(
        first_device(trainer.accelerator, trainer.devices), trainer.precision and str(trainer.precision)
    )
    direction = direction_into(models, language) or models.tokenizers.direction(
        settings.to if settings.to == "source" else None
    )
    evaluation = evaluate(engine, HeldOut("", corpus, direction), config.search, config.bleu, is_baseline)
    model = LoadedModel(engine, config.search, models.source_hashes, direction.target)
    return System(" + ".join(map(short_path, models.paths)), replace(evaluation, target_lang=language), model)

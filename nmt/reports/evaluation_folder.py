"""A whole evaluation, from its settings to its folder. Only a checkpoint makes it import torch."""

import logging
import re
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from nmt.config.ranges import first_device
from nmt.config.schema import Config, EvaluateConfig
from nmt.data.corpus import Corpus
from nmt.data.out_of_step import stretches_out_of_step
from nmt.errors import InputError
from nmt.evaluation.output_files import evaluate_file
from nmt.evaluation.translating import HeldOut, evaluate
from nmt.inference.loading import Models, load_models
from nmt.metrics.names import SCORE_NAMES
from nmt.metrics.overlap import overlap_metrics
from nmt.reports.evaluation_data import configured, direction_into, evaluation_data, is_steered
from nmt.reports.page import judging_score, write_report
from nmt.reports.system import LoadedModel, System
from nmt.reports.verdict import compare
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
    _refuse_to_overwrite([settings.hypotheses, baseline_file, settings.data["test"]], folder)

    def from_file(location: Any) -> System:
        path, encoding = Path(location), settings.data["encoding"] or "utf-8"
        return System(short_path(path), evaluate_file(path, encoding, corpus, rows, config))

    baseline = from_file(baseline_file) if baseline_file else None  # first, as it may be refused
    subset = corpus if len(rows) == len(corpus) else corpus.select(rows)
    system = _run(models, config, settings, subset) if models else from_file(settings.hypotheses)
    if baselines:  # with its own search, unless that is overridden, but scored in the same way
        own_search = replace(config, search=configured(baselines, settings).search)
        baseline = _run(baselines, own_search, settings, subset, is_baseline=True)
    verdict = None
    if baseline:
        seen = (system.seen | baseline.seen).pairs(subset.sources, subset.targets)
        verdict = compare(system.evaluation, baseline.evaluation, seen, judging_score(config))
    if (folder / "report.html").exists():  # an earlier evaluation may have written files that this one does not
        for path in _text_files(folder):
            path.unlink()
    system.evaluation.write(folder)
    figures = write_report(folder / "report.html", data_name, config, system, baseline, verdict)
    metrics: dict[str, Any] = system.evaluation.tagged(settings.split) | {f"data/{settings.split}_pairs": len(rows)}
    metrics |= {f"{settings.split}/{name}": value for name, value in figures.items()}
    write_json(folder / "metrics.json", metrics)
    log.info(f"{system.description}, on {data_name}, {len(rows):,} sentences:")
    log.info("\n".join(system.evaluation.summary()))
    if len(subset) == len(corpus):
        _warn_if_out_of_step(corpus, [system, baseline] if baseline_file else [system])
    for prefix, whose in (("", "its"), ("baseline_", "the baseline's")):
        if f"{prefix}seen_rate" in figures:
            sources, either = figures[f"{prefix}seen_source_rate"], figures[f"{prefix}seen_rate"]
            log.info(
                f"{sources:.1f}% of these sources also occur in {whose} training data; "
                f"{either:.1f}% of the pairs share a sentence with it"
            )
    if baseline and verdict:
        names = dict.fromkeys([verdict.judge, "bleu", "chrf"])
        scores = ", ".join(f"{SCORE_NAMES[name]} {figures[f'baseline_{name}']:.2f}" for name in names)
        log.info(f"Baseline {baseline.name}: {scores}")
        log.info(" ".join([verdict.headline, *verdict.terms]))
    log.info(f"Report: {short_path(folder / 'report.html')}")
    return metrics


def _text_files(folder: Path) -> list[Path]:
    """Those that an evaluation writes, as far as they exist."""
    names = re.compile(r"(sources|references\d*|hypotheses(\.aligned)?)\.txt")
    return [path for path in folder.glob("*.txt") if names.fullmatch(path.name)]


def _refuse_to_overwrite(inputs: list[Any], folder: Path) -> None:
    written = [path.resolve() for path in _text_files(folder)]
    for given in filter(None, inputs):
        for file in given if isinstance(given, list) else [given]:
            if Path(file).resolve() in written:
                raise InputError(f"{file} would be overwritten: choose another hydra.run.dir")


def _warn_if_out_of_step(corpus: Corpus, systems: list[System | None]) -> None:
    """Outputs are in the references' language, and so show a shift best. If they are poor, the sources still may."""
    sides = [(f"output of {one.name}", one.evaluation.hypotheses) for one in systems if one]
    for name, sentences in [*sides, ("source", corpus.sources)]:
        stretches = stretches_out_of_step(sentences, corpus.targets)
        for stretch in stretches[:5]:
            log.warning(f"Warning: the files seem out of step: {stretch.describe(corpus.lines, name, 'reference')}")
        if stretches:
            return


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
    model = LoadedModel(engine, config.search, models.seen, direction.target)
    return System(" + ".join(map(short_path, models.paths)), replace(evaluation, target_lang=language), model)

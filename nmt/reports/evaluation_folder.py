"""A whole evaluation, from its settings to its folder. Only a checkpoint makes it import torch."""

import logging
import zipfile
from copy import deepcopy
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from nmt.config.compose import load_config
from nmt.config.parsing import assign, flatten, parse
from nmt.config.schema import READING_KEYS, Config, EvaluateConfig, ExtraConfig
from nmt.data.corpus import Corpus
from nmt.data.headers import languages_in_names
from nmt.data.reader import read_corpus
from nmt.data.splits import load_own_split, random_subset
from nmt.errors import InputError
from nmt.evaluation.output_files import evaluate_file
from nmt.evaluation.result import SCORE_NAMES
from nmt.evaluation.translating import HeldOut, evaluate
from nmt.inference.loading import Models, load_models
from nmt.metrics.overlap import overlap_metrics
from nmt.reports.page import judging_score, write_report
from nmt.reports.system import LoadedModel, System
from nmt.runs.formatting import short_path
from nmt.storage import write_json
from nmt.text.languages import closest, same_language
from nmt.text.tokenizers import Direction

log = logging.getLogger(__name__)

_FILE_DEFAULTS = {key: getattr(ExtraConfig, key) for key in READING_KEYS}


def write_evaluation(settings: EvaluateConfig, folder: Path) -> dict[str, Any]:
    """Writes the folder, and gives what is in its metrics.json."""
    baseline_file = settings.baseline if _is_output_file(settings.baseline) else None
    models, baselines = _load(settings.checkpoint), None if baseline_file else _load(settings.baseline)
    first = models or baselines
    config = _configured(first, settings)
    direction = _direction(first, settings) if first else None
    if direction and settings.data["test"]:
        config = _in_direction(config, direction, settings)
    corpus, rows, data_name = _corpus(settings, config, first)
    config = config.with_languages(None, None if first else settings.to).with_languages(
        *corpus.languages or (None, None)
    )
    if first and direction and not settings.data["test"]:
        if direction not in (main := first.tokenizers.directions[0], main.reversed()):
            raise InputError(f"The run's own corpus has no {direction.target}: name other data with data.test")
        corpus, config = corpus if direction == main else corpus.reversed(), _in_direction(config, direction, settings)
    if baselines and not _direction_into(baselines, language := config.data.target_lang):
        written = baselines.tokenizers.directions[0].codes[1]
        if language and written and direction:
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
        baseline = _run(baselines, replace(config, search=_configured(baselines, settings).search), settings, subset)
    system.evaluation.write(folder)
    figures = write_report(folder / "report.html", data_name, config, system, baseline)
    metrics: dict[str, Any] = system.evaluation.tagged(settings.split) | {f"data/{settings.split}_pairs": len(rows)}
    metrics |= {f"{settings.split}/{name}": value for name, value in figures.items()}
    write_json(folder / "metrics.json", metrics)
    log.info(f"{system.description}, on {data_name}, {len(rows):,} sentences:")
    log.info("\n".join(system.evaluation.summary()))
    if "seen_source_rate" in figures:
        log.info(f"{figures['seen_source_rate']:.1f}% of these sources also stand in its training data")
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


def _configured(models: Models | None, settings: EvaluateConfig) -> Config:
    values = deepcopy(models.settings) if models and models.split is not None else asdict(load_config())
    for key, value in flatten(models.settings if models and models.split is None else {}).items():
        assign(values, key, value)
    if settings.data["test"]:
        values["data"] |= _FILE_DEFAULTS
    values["data"] |= _given(settings.data)
    values["bleu"] |= _given(settings.bleu)
    config = parse(Config, values)
    return replace(config, search=config.search.changed(_given(settings.search)))


def _given(group: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in group.items() if value is not None}


def _direction(models: Models, settings: EvaluateConfig) -> Direction | None:
    """The one that `to`, the languages or the files' names ask for. None where there is nothing to choose."""
    if not (settings.to or models.tokenizers.directions[1:]):
        return None
    files = settings.data["test"] if isinstance(settings.data["test"], list) else []
    named = (files[1:] and languages_in_names(*map(Path, files[:2]))) or (None, None)
    source = settings.data["source_lang"] or named[0]
    wanted = models.tokenizers.direction(settings.to or settings.data["target_lang"] or named[1])
    exact = (one for one in models.tokenizers.directions if source and same_language(one.source, source))
    return next((one for one in exact if one.target == wanted.target), wanted)


def _direction_into(models: Models, language: str | None) -> Direction | None:
    found = closest(language, {one: one.target for one in models.tokenizers.directions}) if language else []
    return found[0] if found else None


def _in_direction(config: Config, direction: Direction, settings: EvaluateConfig) -> Config:
    source, target = settings.data["source_lang"] or direction.codes[0], direction.codes[1]
    return replace(config, data=replace(config.data, source_lang=source, target_lang=target))


def _corpus(settings: EvaluateConfig, config: Config, models: Models | None) -> tuple[Corpus, list[int], str]:
    """The corpus, the rows of it to score, and its name."""
    data = config.data
    if not settings.data["test"]:
        if not models or models.split is None:
            subject = "An export does not know its corpus, and" if models else "hypotheses="
            raise InputError(f"{subject} needs data.test: a pairs file, or [source_file,reference_file]")
        corpus = load_own_split(data, settings.split, models.split)
        return corpus, list(range(len(corpus))), f"its {settings.split} split"
    assert data.test
    if settings.split != "test":
        raise InputError("data.test scores other data, so it cannot go with split=val")
    if models and (columns := models.settings["data"].get("columns")) and not (data.columns or data.source_lang):
        log.warning(f"The run read its corpus with data.columns={columns}; give that here if this file is like it")
    corpus, _ = read_corpus(data.test, data, held_out=True)
    names = [data.test] if isinstance(data.test, str) else data.test
    return corpus, sorted(random_subset(len(corpus), data)), ", ".join(Path(name).name for name in names)


def _run(models: Models, config: Config, settings: EvaluateConfig, corpus: Corpus) -> System:
    trainer, language = settings.trainer, config.data.target_lang
    device = f"cuda:{trainer.devices[0]}" if isinstance(trainer.devices, list) else trainer.accelerator
    engine = models.engine(device, trainer.precision and str(trainer.precision))
    direction = _direction_into(models, language) or models.tokenizers.direction(
        settings.to if settings.to == "source" else None
    )
    evaluation = evaluate(engine, HeldOut("", corpus, direction), config.search, config.bleu)
    model = LoadedModel(engine, config.search, models.source_hashes, direction.target)
    return System(" + ".join(map(short_path, models.paths)), replace(evaluation, target_lang=language), model)

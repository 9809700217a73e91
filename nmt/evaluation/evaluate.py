"""A whole evaluation, from its settings to its folder. Only a checkpoint makes it import torch."""

import logging
import re
import zipfile
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

from nmt.config.compose import load_config
from nmt.config.parsing import Files, Name, assign, first_device, flatten, parse
from nmt.config.schema import READING_KEYS, Config, EvaluateConfig, ExtraConfig, Reading, as_list
from nmt.corpus.files import read_lines
from nmt.corpus.headers import languages_in_names
from nmt.corpus.kept import kept_split, reread_split
from nmt.corpus.out_of_step import is_reordered, stretches_out_of_step
from nmt.corpus.pairs import Corpus
from nmt.corpus.reader import read_corpus, refuse_tabs
from nmt.corpus.splits import random_subset
from nmt.evaluation.named_models import load_named_models
from nmt.evaluation.outputs import Evaluation, HeldOut, Scoring, evaluate
from nmt.evaluation.pieces import leftovers
from nmt.evaluation.report import LoadedModel, System, write_report
from nmt.evaluation.scores import Scorer, name_of_tag, own_scorers, sacrebleu_scorers
from nmt.evaluation.verdict import compare
from nmt.inference.loading import Models
from nmt.messages import InputError, counted, recorded_log, short_path
from nmt.storage import SPLITS_FILE, write_json
from nmt.text.languages import closest, same_language
from nmt.text.normalize import clean
from nmt.text.tokenizers import Direction

log = logging.getLogger(__name__)

_FEW_SENTENCES = 100
_FILE_DEFAULTS = {key: getattr(ExtraConfig, key) for key in READING_KEYS}


def write_evaluation(settings: EvaluateConfig, folder: Path) -> dict[str, Any]:
    """Writes the folder, with one inside it for each further test set, and returns what is in its metrics.json."""
    own = own_scorers(settings.metrics)
    is_file = settings.baseline and all(map(_is_output_file, as_list(settings.baseline)))
    typed = Direction.of(settings.data["source_lang"], settings.data["target_lang"])
    models = load_named_models(as_list(settings.checkpoint), typed) if settings.checkpoint else None
    direction = _direction(models, settings) if models else typed
    baselines = load_named_models(as_list(settings.baseline), direction) if settings.baseline and not is_file else None
    sets = _test_sets(settings, models or baselines)
    outputs = _file_for_each(sets, "hypotheses", settings.hypotheses)
    baseline_outputs = _file_for_each(sets, "baseline", settings.baseline if is_file else None)
    metrics: dict[str, Any] = {}
    for (name, data), output, baseline_output in zip(sets.items(), outputs, baseline_outputs, strict=True):
        of_set = replace(settings, data=data, hypotheses=output, baseline=baseline_output)
        with recorded_log() as messages:
            metrics |= _write_one(of_set, models, baselines, own, name, folder / name, messages)
    write_json(folder / "metrics.json", metrics)
    return metrics


def _test_sets(settings: EvaluateConfig, models: Models | None) -> dict[str, dict[str, Any]]:
    """Returns each test set's `data` settings, by its name. The main one has no name."""
    data, typed_sets = settings.data, parse(dict[str, Files], settings.data["tests"], "data.tests")
    for name in typed_sets:
        parse(Name, name, "The NAME in data.tests.NAME")
    stored = models.settings["data"] if models and models.split is not None and not data["test"] else {}
    stored_sets = {name: typed_sets.get(name, files) for name, files in stored.get("tests", {}).items()}
    sets = {}
    if data["test"] or settings.split == "val" or not (typed_sets or stored_sets) or _has_test_split(stored):
        sets[""] = data | {"tests": stored_sets}
    if settings.split == "test" and models and stored_sets:
        reading = {key: stored[key] for key in READING_KEYS if key != "max_examples"} | _given(data)
        if not is_steered(models, settings) or _direction(models, settings) == models.tokenizers.directions[0]:
            for name, files in stored_sets.items():
                sets[name] = data | reading | {"test": files, "tests": {}}
    for name, files in typed_sets.items():
        if name not in stored_sets:
            sets[name] = data | {"test": files, "tests": {}}
    return sets


def _has_test_split(stored: dict[str, Any]) -> bool:
    if not stored:
        return False
    return bool(stored["test"] or (not stored["train"] and (stored["ratios"][2] or stored.get("folds"))))


def _file_for_each(sets: dict[str, Any], key: str, files: str | list[str] | None) -> list[str | None]:
    if files and len(as_list(files)) != len(sets):
        names = ", ".join(f"data.tests.{name}" if name else "the main one" for name in sets)
        raise InputError(f"{key}= needs a file for each test set, in this order: {names}")
    return [*as_list(files)] or [None] * len(sets)


def _write_one(
    settings: EvaluateConfig,
    models: Models | None,
    baselines: Models | None,
    own: dict[str, Scorer],
    set_name: str,
    folder: Path,
    messages: list[tuple[int, str]],
) -> dict[str, Any]:
    """Evaluates one test set. `messages` grows with the log, whose warnings the report repeats."""
    baseline_file, prefix = settings.baseline, f"{settings.split}/{set_name}".rstrip("/")
    config, corpus, rows, data_name = evaluation_data(models or baselines, settings, set_name)
    scoring = Scoring(config.bleu, ter=True, own=own)
    if baselines and not direction_into(baselines, language := config.data.target_lang):
        written = baselines.tokenizers.directions[0].codes[1]
        if language and written and is_steered(models or baselines, settings):
            raise InputError(f"The baseline translates into {written}, not {language}")
        if language and written:
            log.warning(f"The baseline translates into {written}, not {language}")
    sacrebleu_scorers(config.bleu, config.data.target_lang)  # a tokeniser that is not installed fails before the work
    _refuse_to_overwrite([settings.hypotheses, baseline_file, settings.data["test"]], folder)

    def from_file(location: Any) -> System:
        path, encoding = Path(location), settings.data["encoding"] or "utf-8"
        return System(short_path(path), evaluate_file(path, encoding, corpus, rows, config, scoring))

    baseline = from_file(baseline_file) if baseline_file else None  # first, as it may be refused
    subset = corpus if len(rows) == len(corpus) else corpus.select(rows)
    system = _run(models, config, settings, subset, scoring) if models else from_file(settings.hypotheses)
    if baselines:  # with its own search, unless that is overridden, but scored in the same way
        own_search = replace(config, search=configured(baselines, settings).search)
        baseline = _run(baselines, own_search, settings, subset, scoring, is_baseline=True)
    verdict = None
    if baseline:
        seen = (system.seen | baseline.seen).pairs(subset.sources, subset.targets)
        verdict = compare(system.evaluation, baseline.evaluation, seen, config.select_by.removeprefix("val/"))
    if (folder / "report.html").exists():  # an earlier evaluation may have written files that this one does not
        for path in _text_files(folder):
            path.unlink()
    system.evaluation.write(folder)
    system.evaluation.write_sentences(folder)
    log.info(f"{system.description}, on {data_name}, {counted(len(rows), 'sentence')}:")
    log.info("\n".join(system.evaluation.summary()))
    if len(subset) == len(corpus):
        _warn_if_out_of_step(corpus, [system, baseline] if baseline_file else [system])
    if len(subset) < _FEW_SENTENCES:
        log.warning(f"Warning: with only {counted(len(subset), 'sentence')}, these scores owe much to chance")
    warnings = [text.removeprefix("Warning: ") for level, text in messages if level >= logging.WARNING]
    figures = write_report(folder / "report.html", data_name, config, system, baseline, verdict, warnings)
    metrics: dict[str, Any] = system.evaluation.tagged(prefix) | {f"data/{prefix}_pairs": len(rows)}
    metrics |= {f"{prefix}/{name}": value for name, value in figures.items()}
    for side, whose in (("", "its"), ("baseline_", "the baseline's")):
        if f"{side}seen_rate" in figures:
            sources, either = figures[f"{side}seen_source_rate"], figures[f"{side}seen_rate"]
            log.info(
                f"{sources:.1f}% of these sources also occur in {whose} training data; "
                f"{either:.1f}% of the pairs share a sentence with it"
            )
    if baseline and verdict:
        names = dict.fromkeys([verdict.judge, "bleu", "chrf"])
        scores = ", ".join(f"{name_of_tag(name)} {figures[f'baseline_{name}']:.2f}" for name in names)
        log.info(f"Baseline {baseline.name}: {scores}")
        log.info(" ".join([verdict.headline, *verdict.terms]))
    log.info(f"Report: {short_path(folder / 'report.html')}")
    return metrics


def _text_files(folder: Path) -> list[Path]:
    """Returns the text files that an earlier evaluation has left in the folder."""
    names = re.compile(r"(sources|references\d*|hypotheses(\.aligned)?)\.txt")
    return [path for path in folder.glob("*.txt") if names.fullmatch(path.name)]


def _refuse_to_overwrite(inputs: list[Any], folder: Path) -> None:
    written = [path.resolve() for path in _text_files(folder)]
    for given in inputs:
        for file in as_list(given):
            if Path(file).resolve() in written:
                raise InputError(f"{file} would be overwritten: choose another hydra.run.dir")


def _warn_if_out_of_step(corpus: Corpus, systems: list[System | None]) -> None:
    """Warns if the references seem shifted against the outputs or, where those are too poor to show it, the sources."""
    sides = [(f"output of {system.name}", system.evaluation.hypotheses) for system in systems if system]
    for name, sentences in [*sides, ("source", corpus.sources)]:
        stretches = stretches_out_of_step(sentences, corpus.targets)
        for stretch in stretches[:5]:
            log.warning(f"Warning: the files seem out of step: {stretch.describe(corpus.lines, name, 'reference')}")
        if stretches:
            return


def _is_output_file(location: str) -> bool:
    """Whether a baseline is a file of translations. A checkpoint is a zip file, whatever its name."""
    if location.endswith(".ckpt") or not Path(location).is_file():
        return False
    return location.endswith(".zip") or not zipfile.is_zipfile(location)


def _run(
    models: Models,
    config: Config,
    settings: EvaluateConfig,
    corpus: Corpus,
    scoring: Scoring,
    is_baseline: bool = False,
) -> System:
    trainer, language = settings.trainer, config.data.target_lang
    engine = models.engine(
        first_device(trainer.accelerator, trainer.devices), trainer.precision and str(trainer.precision)
    )
    direction = direction_into(models, language) or models.tokenizers.direction(
        settings.to if settings.to == "source" else None
    )
    evaluation = evaluate(engine, HeldOut("", corpus, direction), config.search, scoring, is_baseline)
    model = LoadedModel(engine, config.search, models.seen, direction.target)
    return System(" + ".join(map(short_path, models.paths)), replace(evaluation, target_lang=language), model)


def evaluation_data(
    models: Models | None, settings: EvaluateConfig, set_name: str
) -> tuple[Config, Corpus, list[int], str]:
    """Returns the settings with their languages, the corpus in that direction, the rows to score, and its name."""
    config = configured(models, settings)
    direction = _direction(models, settings) if models and is_steered(models, settings) else None
    if direction and settings.data["test"]:  # the languages choose the file's columns
        config = _in_direction(config, direction, settings)
    corpus, rows, name = _corpus(settings, config, models, set_name)
    data = config.data.with_languages(None, None if models else settings.to)
    config = replace(config, data=data.with_languages(*corpus.languages or (None, None)))
    if models and direction and not settings.data["test"]:
        if direction not in (main := models.tokenizers.directions[0], main.reversed()):
            raise InputError(f"The run's own corpus has no {direction.target}: name other data with data.test")
        corpus, config = corpus if direction == main else corpus.reversed(), _in_direction(config, direction, settings)
    return config, corpus, rows, name


def is_steered(models: Models | None, settings: EvaluateConfig) -> bool:
    """Whether there is a direction to choose."""
    return bool(models and (settings.to or models.tokenizers.directions[1:]))


def configured(models: Models | None, settings: EvaluateConfig) -> Config:
    """Returns the model's own settings, with the evaluation's changes."""
    values = deepcopy(models.settings) if models and models.split is not None else load_config().values()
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


def _direction(models: Models, settings: EvaluateConfig) -> Direction:
    """Returns the direction that `to`, the languages or the files' names ask for."""
    files = settings.data["test"] if isinstance(settings.data["test"], list) else []
    named = (files[1:] and languages_in_names(*map(Path, files[:2]))) or (None, None)
    source = settings.data["source_lang"] or named[0]
    wanted = models.tokenizers.direction(settings.to or settings.data["target_lang"] or named[1])
    exact = (
        direction for direction in models.tokenizers.directions if source and same_language(direction.source, source)
    )
    return next((direction for direction in exact if direction.target == wanted.target), wanted)


def direction_into(models: Models, language: str | None) -> Direction | None:
    directions = (
        closest(language, {direction: direction.target for direction in models.tokenizers.directions})
        if language
        else []
    )
    return directions[0] if directions else None


def _in_direction(config: Config, direction: Direction, settings: EvaluateConfig) -> Config:
    source, target = settings.data["source_lang"] or direction.codes[0], direction.codes[1]
    return replace(config, data=replace(config.data, source_lang=source, target_lang=target))


def _corpus(
    settings: EvaluateConfig, config: Config, models: Models | None, set_name: str
) -> tuple[Corpus, list[int], str]:
    """Returns the corpus, the rows of it to score, and its name."""
    data = config.data
    if not settings.data["test"]:
        if not models or models.split is None:
            subject = "An export does not know its corpus, and" if models else "hypotheses="
            raise InputError(f"{subject} needs data.test: a pairs file, or [source_file,reference_file]")
        is_elsewhere = settings.data["path"] or settings.data["val"]
        corpus = None if is_elsewhere else _kept(models, settings.split)
        if corpus is None:
            corpus = reread_split(data, models.split, models.inherited, settings.split)
        if not corpus:
            remedy = "use split=val, or name other data with data.test"
            raise InputError("This run has no test split", key="split", remedy=remedy)
        return corpus, list(range(len(corpus))), f"its {settings.split} split"
    assert data.test
    if settings.split != "test":
        raise InputError("data.test scores other data, so it cannot go with split=val")
    if models and (columns := models.settings["data"].get("columns")) and not (data.columns or data.source_lang):
        log.warning(f"The run read its corpus with data.columns={columns}; give that here if this file is like it")
    is_the_runs_own = models and models.settings["data"].get("tests", {}).get(set_name) == data.test
    kept = _kept(models, f"tests.{set_name}") if models and is_the_runs_own else None
    main = models and models.tokenizers.directions[0].codes
    headers = models.headers if models and main == (data.source_lang, data.target_lang) else ()
    corpus = kept or read_corpus(data.test, replace(Reading.of(data), known_headers=headers), held_out=True)[0]
    return corpus, sorted(random_subset(len(corpus), data)), ", ".join(Path(name).name for name in as_list(data.test))


def _kept(models: Models, name: str) -> Corpus | None:
    """Returns a split as the first model's run has kept it, if it has."""
    run = models.checkpoints[0].run
    return kept_split(run / SPLITS_FILE, models.split, name) if run and models.split else None


def evaluate_file(
    path: Path, encoding: str, corpus: Corpus, rows: list[int], config: Config, scoring: Scoring
) -> Evaluation:
    """Scores these `rows`. The file has a line for each pair, and may have one for each skipped line as well."""
    lines = read_lines(path, encoding)
    refuse_tabs(path, lines, "keep only the translations")
    lines = [clean(line) for line in lines]
    whole = len(corpus) + len(corpus.gaps)
    filled = max((number for number, line in enumerate(lines, start=1) if line), default=0)
    size = next((size for size in (whole, len(corpus)) if filled <= size <= len(lines)), None)
    if size is None:  # blank lines at the end shift nothing
        gaps = f" ({whole:,} with its skipped lines)" if corpus.gaps else ""
        raise InputError(f"{path} has {counted(len(lines), 'line')}, but the data has {len(corpus):,} sentences{gaps}")
    gap_lines = {row: lines[row] for row in corpus.gaps} if size == whole else {}
    hypotheses = [line for row, line in enumerate(lines[:size]) if row not in gap_lines]
    for count, description in leftovers(hypotheses, corpus.targets):
        log.warning(f"Warning: {count:,} lines of {path} {description}, which lowers the scores: undo that first")
    if is_reordered(hypotheses, corpus.targets):
        log.warning(f"Warning: the lines of {path} seem to be in another order than the references; were they sorted?")
    cased = any(line != line.lower() for line in hypotheses) or all(line == line.lower() for line in corpus.targets)
    scored, gap_lines = [hypotheses[row] for row in rows], gap_lines if len(rows) == len(corpus) else {}
    return Evaluation(
        corpus.select(rows), scored, replace(scoring, cased=cased), config.data.target_lang, None, gap_lines
    )

"""Ranking runs by their validation scores. Test scores are shown and never used."""

import re
import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nmt.config.compose import forgiving, load_values
from nmt.config.parsing import flatten
from nmt.config.resolve import idle_settings, override_key
from nmt.config.schema import CHANGED_DEFAULTS, BleuConfig
from nmt.corpus.pairs import Corpus
from nmt.evaluation.scores import SIGNIFICANCE_LEVEL, paired_p_value, ranking_key, resampled_scores, sacrebleu_scorers
from nmt.experiments.runs import OUTDATED, RunFolder
from nmt.messages import InputError
from nmt.storage import written_lines

# Where a config group's choice shows among the settings.
_GROUP_KEYS = {"model": "model.architecture", "tokenizer": "tokenizer.name", "data": "data.preset"}


@dataclass(frozen=True)
class Entry:
    folder: RunFolder
    state: str
    settings: dict[str, Any]
    status: dict[str, Any]
    metrics: dict[str, Any]  # until the run has finished, its best validation so far

    @property
    def history(self) -> list[dict[str, float]]:
        return self.status.get("history", [])

    def values(self, keys: Iterable[str]) -> str:
        """Equal for equal settings, whether a number was stored as 1 or as 1.0."""
        return re.sub(r"\.0(?=[,\]])", "", repr([self.settings.get(key) for key in keys]))


def ranked_entries(folders: Iterable[Path]) -> list[Entry]:
    run_paths = {
        path.parent.resolve(): path.parent
        for folder in folders
        for path in sorted(folder.rglob("status.json"))
        if OUTDATED not in path.relative_to(folder).parts
    }
    runs = [run for run in map(RunFolder, run_paths.values()) if run.config_file.exists()]
    if not runs:
        raise InputError(f"There are no runs under {', '.join(map(str, folders))}")
    entries = list(map(_entry, runs))
    tag = ranked_by(entries)
    return sorted(
        entries, key=lambda entry: ranking_key(entry.metrics, tag) if tag in entry.metrics else (), reverse=True
    )


def ranked_by(entries: list[Entry]) -> str:
    """The runs' `select_by`, or BLEU if they disagree or their losses do not compare."""
    tags = _select_bys(entries)
    return tags.pop() if len(tags) == 1 and not _losses_differ_in_kind(entries) else "val/bleu"


def _losses_differ_in_kind(entries: list[Entry]) -> bool:
    """A loss is per token, and a vocabulary that knows few words has an easy time of it."""
    scored = [entry for entry in entries if "val/bleu" in entry.metrics]
    keys = [f"tokenizer.{name}" for name in ("name", "lowercase", "joint", "min_freq", "vocab_size")]
    sizes = {entry.metrics["data/target_vocab"] for entry in scored if "data/target_vocab" in entry.metrics}
    return _select_bys(entries) == {"val/loss"} and (
        len({entry.values(keys) for entry in scored}) > 1 or len(sizes) > 1
    )


def _select_bys(entries: list[Entry]) -> set[str]:
    return {str(entry.settings["select_by"]) for entry in entries if "val/bleu" in entry.metrics}


def differing_keys(entries: list[Entry]) -> list[str]:
    """The settings that were typed and differ, then any other difference that those do not account for."""

    def variety(keys: list[str]) -> int:
        return len({entry.values(keys) for entry in entries})

    typed = (_key(override) for entry in entries for override in entry.status.get("overrides", []))
    keys = [key for key in dict.fromkeys(typed) if variety([key]) > 1]
    for key in dict.fromkeys(key for entry in entries for key in entry.settings):
        if variety([*keys, key]) > variety(keys):
            keys.append(key)
    return keys


def seed_groups(entries: list[Entry], keys: list[str]) -> list[list[Entry]]:
    """Finished runs that differ only in their seed, best mean first."""
    groups: dict[str, list[Entry]] = {}
    tag = ranked_by(entries)
    for entry in entries:
        if entry.state == "finished" and tag in entry.metrics:
            groups.setdefault(entry.values(key for key in keys if key != "seed"), []).append(entry)
    return sorted(
        groups.values(), key=lambda group: -statistics.mean(ranking_key(entry.metrics, tag)[0] for entry in group)
    )


def tied_with_best(entries: list[Entry]) -> list[bool]:
    """Whether a paired bootstrap on the validation output fails to tell each run from the first."""
    best, val = entries[0], Corpus.read(entries[0].folder.validation)
    tag = ranked_by(entries)
    if tag == "val/loss" or tag not in best.metrics or not val or len(entries) == 1:
        return [False] * len(entries)
    tokenize = re.search(r"tok:(\w+(-mecab)?)", best.status.get("signature", ""))  # the one that the run used
    config = BleuConfig(best.settings["bleu.lowercase"], tokenize and tokenize[1])  # type: ignore[arg-type]
    metric = sacrebleu_scorers(config, None, val.targets)[tag.removeprefix("val/")]

    def scores(entry: Entry) -> tuple[Any, float]:
        counts = metric.counts(written_lines(entry.folder.validation / "hypotheses.txt"), val.references)
        return resampled_scores(metric, counts), metric.score(counts)

    best_resampled, best_score = scores(best)

    def is_tied(entry: Entry) -> bool:
        same_references = Corpus.read(entry.folder.validation).references == val.references
        if not same_references or entry.status.get("signature") != best.status.get("signature"):
            return False
        resampled, score = scores(entry)
        return paired_p_value(resampled, best_resampled, best_score - score) >= SIGNIFICANCE_LEVEL

    return [False, *map(is_tied, entries[1:])]


def reproducing_overrides(entry: Entry) -> list[str]:
    """What was typed, and the defaults of the run's own release where today's differ."""
    typed = entry.status.get("overrides", [])
    try:
        today = load_values(list(map(forgiving, typed)))
    except InputError:  # its recipe is not on this machine
        return typed
    settings = flatten(today)
    keys = sorted(CHANGED_DEFAULTS & entry.settings.keys() - {*today.get("auto", [])})
    changed = [key for key in keys if settings.get(key) != entry.settings[key]]
    overrides = typed + [f"{key}={'null' if entry.settings[key] is None else entry.settings[key]}" for key in changed]
    idle = idle_settings(entry.folder.config(), overrides)
    return [
        override
        for override in overrides
        if (key := override_key(override)) not in idle or not (idle[key].misleads or key in changed)
    ]


def warnings(entries: list[Entry]) -> list[str]:
    messages = []
    if len(_select_bys(entries)) > 1:
        messages.append("Warning: these runs differ in select_by, so they are ranked by BLEU")
    if _losses_differ_in_kind(entries):
        messages.append("Warning: losses do not compare across tokenizers, so these runs are ranked by BLEU")
    for key, what in (("split", "splits"), ("signature", "BLEU signatures")):
        if len({repr(entry.status[key]) for entry in entries if key in entry.status}) > 1:
            messages.append(f"Warning: these runs used different {what}, so their scores do not compare")
    return messages


def _entry(folder: RunFolder) -> Entry:
    state, status, settings = folder.state(), folder.status(), flatten(folder.config())
    metrics = folder.metrics() if state == "finished" else {}
    if not metrics and status.get("history"):
        best = max(status["history"], key=lambda entry: ranking_key(entry, settings["select_by"]))
        metrics = best | {"best_epoch": best["epoch"]}
    typed = {_key(override): override.partition("=")[2] for override in status.get("overrides", [])}
    return Entry(folder, state, settings | {"experiment": typed.get("experiment")}, status, metrics)


def _key(override: str) -> str:
    key = override_key(override)
    return _GROUP_KEYS.get(key, key)

"""One run or evaluation as the leaderboard sees it, and the labels that tell several apart."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Self

import yaml

from nmt.config.compose import forgiving, load_values
from nmt.config.overrides import ignored_settings, override_key
from nmt.config.parsing import AUTO, flatten
from nmt.config.schema import NO_EFFECT_ON_RESULTS, as_list
from nmt.config.stored import ADDED, defaults_changed_since
from nmt.config.targets import TARGET_GROUPS
from nmt.evaluation.scores import Ranking
from nmt.evaluation.stored import StoredOutput
from nmt.experiments.runs import OUTDATED, RunFolder
from nmt.experiments.shared_work import SHARED_PREFIX, is_sweep_running
from nmt.messages import InputError, command

# Where a config group's choice shows among the settings.
_GROUP_KEYS = {"model": "model.architecture", "tokenizer": "tokenizer.name"}
_UNNAMED_FOLDER = re.compile(r"\d+|[\d_-]{19}_\w+")


@dataclass(frozen=True, eq=False)
class Entry:
    """A run or, with the state `evaluated`, an evaluation."""

    folder: RunFolder
    state: str
    settings: dict[str, Any]
    status: dict[str, Any]
    metrics: dict[str, Any]  # until the run has finished, its best validation so far

    @classmethod
    def read(cls, folder: RunFolder) -> Self:
        """Reads a folder, and raises if it is damaged."""
        config, status = folder.config(), folder.status()
        if "hypotheses" in config or "checkpoint" in config:
            entry = cls(folder, "evaluated", flatten(config), {}, folder.metrics())
            if not entry.outputs:
                raise InputError("its scores or its output are missing")
            return entry
        if not status:
            raise InputError("cannot read its status.json")
        state, tag = folder.state(), config["select_by"]
        if state == "waiting" and not is_sweep_running(folder.path.parent):
            state = "interrupted" if status.get("history") else "not started"
        metrics = folder.metrics() if state == "finished" else {}
        if state == "finished" and not metrics:
            raise InputError("cannot read its metrics.json")
        if not metrics and (history := [point for point in status.get("history", []) if tag in point]):
            best = max(history, key=Ranking.of(tag, status.get("lower_is_better", ())).key)
            metrics = best | {"best_epoch": best["epoch"]}
        entry = cls(folder, state, cls.planned(folder, config, status.get("overrides", [])).settings, status, metrics)
        for point in (metrics, *entry.history):  # wrong types fail here, and not in the middle of the table
            sum(x for name, x in point.items() if name.startswith(("val/", "test/")) and "signature" not in name)
        sum(point["epoch"] + point["seconds"] for point in entry.history)
        return entry

    @classmethod
    def planned(cls, folder: RunFolder, config: dict[str, Any], overrides: list[str]) -> Self:
        """Returns the entry of a job that has not started."""
        typed = {override_key(override): override.partition("=")[2] for override in overrides}
        settings = flatten(config) | dict.fromkeys(config.get("auto", []), AUTO)
        settings |= {"experiment": typed.get("experiment"), "data": typed.get("data", settings.get("data.preset"))}
        for key, value in settings.items():  # a path into a job's own folder does not set it apart from other seeds
            if isinstance(value, str) and value.startswith(own_folder := str(folder.path.absolute())):
                is_output = key.startswith(tuple(f"{group}." for group in (*TARGET_GROUPS, "trainer")))
                settings[key] = "." + value.removeprefix(own_folder) if is_output else value
        return cls(folder, "waiting", settings, {"overrides": overrides}, {})

    @property
    def history(self) -> list[dict[str, float]]:
        return self.status.get("history", [])

    @property
    def overrides(self) -> list[str]:
        return self.status.get("overrides", [])

    @property
    def release(self) -> str | None:
        """The version of nmt that it began under. Those before 0.3 did not note it."""
        return self.status.get("release")

    @property
    def rungs(self) -> dict[str, dict[str, float]]:
        """Its best scores so far, at each share of its length where it paused."""
        return self.status.get("rungs", {})

    @property
    def seconds(self) -> float | None:
        return self.history[-1]["seconds"] if self.history else self.status.get("seconds")

    @property
    def is_improving(self) -> bool:
        """Whether the last fifth of its validations beat all the earlier ones by over a hundredth."""
        tag = self.settings["select_by"]
        ranking = Ranking.of(tag, self.status.get("lower_is_better", ()))
        scores = [ranking.value(point[tag]) for point in self.history if tag in point]
        last = max(round(len(scores) / 5), 1)
        return len(scores) < 2 or max(scores[-last:]) - max(scores[:-last]) > abs(max(scores)) / 100

    def share_trained_on(self, prefix: str, sentences: int) -> float:
        """Returns the share of a test set of which the model has seen a side."""
        if self.state == "evaluated":
            return self.metrics.get(f"{prefix}/seen_rate", 0) / 100
        name = prefix.partition("/")[2]
        split = f"tests.{name}" if f"data/tests.{name}_sources_in_train" in self.metrics else "test"
        return max(self.metrics.get(f"data/{split}_{side}_in_train", 0) for side in ("sources", "targets")) / sentences

    @property
    def device(self) -> str | None:
        device, lease = self.status.get("device"), self.status.get("lease", "")
        return ": ".join(filter(None, [lease, device])) if lease.startswith("gpu") else device

    @property
    def command(self) -> str:
        """The command that reproduces the run."""
        plugins = f"NMT_PLUGINS={shlex.quote(self.status['plugins'])} " if self.status.get("plugins") else ""
        overrides = self._with_its_releases_defaults() if defaults_changed_since(self.release) else self.overrides
        return plugins + command("nmt-train", *overrides)

    def values(self, keys: Iterable[str]) -> str:
        """Returns a text that is equal for equal settings, whether a number was stored as 1 or as 1.0."""
        return re.sub(r"\.0(?=[,\]])", "", repr([self.settings.get(key) for key in keys]))

    @cached_property
    def outputs(self) -> dict[str, StoredOutput]:
        """Its output on each test set, by the prefix of that set's tags."""
        root = self.folder.path if self.state == "evaluated" else self.folder.path / "test"
        prefixes = [tag.removesuffix("/bleu_signature") for tag in self.metrics if tag.endswith("/bleu_signature")]
        outputs = {prefix: StoredOutput(root / prefix.partition("/")[2]) for prefix in prefixes}
        return {prefix: output for prefix, output in outputs.items() if output.exists()}

    def _with_its_releases_defaults(self) -> list[str]:
        """Returns its overrides, and further ones for the defaults that have changed since it ran."""
        try:
            today = _todays_values(tuple(x for x in self.overrides if override_key(x) != "seed"))
        except InputError:  # its recipe is not on this machine
            return self.overrides
        settings = flatten(today)
        chosen_by_auto = {*today.get("auto", [])} - ADDED.keys()
        keys = sorted(defaults_changed_since(self.release) & self.settings.keys() - chosen_by_auto)
        changed = [key for key in keys if settings.get(key) != self.settings[key]]
        added = [f"{key}={'null' if self.settings[key] is None else self.settings[key]}" for key in changed]
        ignored = ignored_settings(self.folder.config(), list(map(override_key, self.overrides + added)))
        return [
            override
            for override in self.overrides + added
            if (key := override_key(override)) not in ignored or not (ignored[key].misleads or key in changed)
        ]


@lru_cache
def _todays_values(overrides: tuple[str, ...]) -> dict[str, Any]:
    return load_values(list(map(forgiving, overrides)))


def setting_key(typed_key: str) -> str:
    """Returns the setting in which a typed key shows."""
    return _GROUP_KEYS.get(typed_key, typed_key)


def typed_differences(entries: list[Entry]) -> list[str]:
    """Returns the typed settings in which the entries differ."""
    typed = dict.fromkeys(setting_key(override_key(override)) for entry in entries for override in entry.overrides)
    matter = [key for key in typed if not key.startswith(NO_EFFECT_ON_RESULTS)]
    return [key for key in matter if len({entry.values([key]) for entry in entries}) > 1]


def labels_of(entries: list[Entry], keys: list[str], separator: str = ", ") -> list[str]:
    """Labels each entry as `key=value`, with a group's name where that was typed."""
    typed = {setting_key(key): key for entry in entries for key in map(override_key, entry.overrides)}
    parts = [[f"{typed.get(key, key)}={text}" for text in texts_of(entries, key)] for key in keys]
    return [separator.join(part[place] for part in parts) for place in range(len(entries))]


def texts_of(entries: list[Entry], key: str) -> list[str]:
    """Returns each entry's value, as briefly as keeps different values apart."""
    values = [entry.settings.get(key) for entry in entries]
    distinct = len({entry.values([key]) for entry in entries})
    for detail in range(1, 16):
        texts = [_brief(value, detail, key == "experiment") for value in values]
        if len(set(texts)) >= distinct:
            break
    return texts


def _brief(value: Any, detail: int, without_suffix: bool) -> str:
    if isinstance(value, list):
        return "+".join(_brief(part, detail, without_suffix) for part in value)
    if isinstance(value, float):
        return f"{value:.{detail + 2}g}"
    if isinstance(value, str):
        text = "/".join(value.split("/")[-detail:])
        return re.sub(r"\.ya?ml$", "", text) if without_suffix and detail < 15 else text
    return "null" if value is None else str(value).lower()


def has_setting(entry: Entry, text: str) -> bool:
    """Whether the entry has a setting that is given as KEY=VALUE."""
    key, _, wanted = text.partition("=")
    if (key := setting_key(key.lstrip("+"))) not in entry.settings:
        return False
    value = entry.settings[key]
    with suppress(ValueError, TypeError):
        if float(wanted) == float(value):
            return True
    with suppress(yaml.YAMLError):
        if yaml.safe_load(wanted) == value:
            return True
    return wanted in (_brief(value, detail, short) for detail in range(1, 16) for short in (True, False))


def name_of_evaluation(entry: Entry) -> str:
    """Returns the name of its folder if the user chose that, and otherwise of what it evaluated."""
    if not _UNNAMED_FOLDER.fullmatch(name := entry.folder.path.resolve().name):
        return name
    systems = as_list(entry.settings.get("hypotheses") or entry.settings["checkpoint"])
    typed = [f"{key}={x}" for key, x in entry.settings.items() if key.startswith("search.") and x is not None]
    return ", ".join(["+".join(Path(system).name for system in systems), *typed])


def result_folders(folder: Path) -> Iterator[Path]:
    """Yields the folder of each run and evaluation under this one."""
    for root, inner, files in os.walk(folder):
        holds_results = "config.yaml" in files or "status.json" in files
        if "status.json" in files or (holds_results and {"metrics.json", "train.log"} & {*files}):
            yield Path(root)
        skipped = {OUTDATED}
        if holds_results:  # below a run lie its own parts, but it may also be where other runs were put
            run = RunFolder(Path(root))
            parts = run.back_translation, run.distillation, run.members, run.best.parent, run.validation, run.code
            skipped |= {"test", *(part.name for part in parts)}
        inner[:] = sorted(name for name in inner if name not in skipped and not name.startswith(SHARED_PREFIX))

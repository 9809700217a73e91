"""The runs under some folders, ranked by their validation scores and grouped into arms. Test scores never rank."""

import os
import re
import shlex
import statistics
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Self

import yaml

from nmt.config.compose import forgiving, load_values
from nmt.config.overrides import ignored_settings, override_key
from nmt.config.parsing import AUTO, flatten
from nmt.config.schema import NO_EFFECT_ON_RESULTS, BleuConfig, as_list
from nmt.config.stored import ADDED, defaults_changed_since
from nmt.config.targets import TARGET_GROUPS
from nmt.evaluation.scores import Ranking, sacrebleu_scorers, tokenizer_in
from nmt.evaluation.significance import SIGNIFICANCE_LEVEL, Resampled, paired_p_value
from nmt.evaluation.stored import StoredOutput
from nmt.experiments.runs import OUTDATED, RunFolder
from nmt.experiments.shared_work import SHARED_PREFIX
from nmt.messages import InputError, command

# Where a config group's choice shows among the settings.
_GROUP_KEYS = {"model": "model.architecture", "tokenizer": "tokenizer.name", "data": "data.preset"}
# These may differ between the seeds of one arm, unless they were typed.
_OUTCOMES = ("search.", "auto", "resume", "data.export", "model.pretrained", *NO_EFFECT_ON_RESULTS)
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
            if not entry.outputs():
                raise InputError("its scores or its output are missing")
            return entry
        if not status:
            raise InputError("cannot read its status.json")
        state, tag = folder.state(), config["select_by"]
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
        settings = (
            flatten(config) | dict.fromkeys(config.get("auto", []), AUTO) | {"experiment": typed.get("experiment")}
        )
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

    def outputs(self) -> dict[str, StoredOutput]:
        """Returns its output on each test set, by the prefix of that set's tags."""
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


@dataclass(frozen=True, eq=False)
class Arm:
    """Runs that differ only in their seed, or one evaluation."""

    label: str
    entries: list[Entry]

    @property
    def is_trained(self) -> bool:
        return self.entries[0].state != "evaluated"


class Leaderboard:
    """The runs and evaluations under some folders."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self.entries: list[Entry] = []  # the runs, best first
        self.evaluations: list[Entry] = []
        self._damaged: list[str] = []
        for path in {path.resolve(): path for folder in folders for path in _result_folders(folder)}.values():
            try:
                entry = Entry.read(RunFolder(path))
                (self.evaluations if entry.state == "evaluated" else self.entries).append(entry)
            except InputError as error:
                self._damaged.append(f"passed over {path}, which is damaged: {error}")
            except (KeyError, TypeError, ValueError, AttributeError) as error:
                self._damaged.append(f"passed over {path}, which is damaged: {error!r}")
        self._scored = [entry for entry in self.entries if "val/bleu" in entry.metrics]
        self._select_bys = {str(entry.settings["select_by"]) for entry in self._scored}
        agree = len(self._select_bys) == 1 and not self._losses_differ_in_kind()
        self.ranked_by = min(self._select_bys) if agree else "val/bleu"
        own_lower_is_better = {name for entry in self._scored for name in entry.status.get("lower_is_better", ())}
        self.ranking = Ranking.of(self.ranked_by, own_lower_is_better)
        self.entries.sort(key=self._rank, reverse=True)

    @cached_property
    def keys(self) -> list[str]:
        """The settings that were typed and differ, then any other difference that those do not account for."""
        keys = typed_differences(self.entries)
        begun = [entry for entry in self.entries if entry.history]  # the others still have their drafts

        def variety(keys: list[str]) -> int:
            return len({entry.values(key for key in keys if key != "seed") for entry in begun})

        for key in dict.fromkeys(key for entry in begun for key in entry.settings):
            if key in keys or key.startswith(_OUTCOMES) or len({entry.values([key]) for entry in begun}) == 1:
                continue
            if key == "seed" or variety([*keys, key]) > variety(keys):
                keys.append(key)
        return keys

    def grouped(self, entries: list[Entry]) -> list[list[Entry]]:
        """Groups runs by arm.

        Those with one seed and the same settings count once, and an edited corpus makes another arm.
        """
        groups: dict[tuple[str, Any], dict[Any, Entry]] = {}
        for entry in entries:
            arm = entry.values(key for key in self.keys if key != "seed"), entry.status.get("split", {}).get("train")
            groups.setdefault(arm, {}).setdefault(entry.settings.get("seed"), entry)
        return [list(by_seed.values()) for by_seed in groups.values()]

    @cached_property
    def arms(self) -> list[Arm]:
        """The arms that have finished runs, best mean first, and then the evaluations."""
        finished = [entry for entry in self.entries if entry.state == "finished" and self.ranked_by in entry.metrics]
        return self._arms_of(finished) + [Arm(_name_of_evaluation(entry), [entry]) for entry in self.evaluations]

    @cached_property
    def started_arms(self) -> list[Arm]:
        return self._arms_of([x for x in self.entries if any(self.ranked_by in point for point in x.history)])

    def baseline(self, wanted: Sequence[str]) -> Arm | None:
        """Returns the best arm that has each KEY=VALUE, or that name. Without any, the arm that a grid began with."""
        if not wanted:
            return next((arm for arm in self.arms if any(x.status.get("order") == 0 for x in arm.entries)), None)
        for arm in self.arms:
            if all(text == arm.label or _has_setting(arm.entries[0], text) for text in wanted):
                return arm
        labels = "; ".join(arm.label for arm in self.arms[:10])
        raise InputError(f"No finished arm has {' and '.join(wanted)}. The arms include: {labels}")

    def tied_with_best(self) -> list[bool]:
        """Whether a paired bootstrap on the validation output fails to tell each run from the first."""
        best, output = self.entries[0], StoredOutput(self.entries[0].folder.validation)
        tied = [False] * len(self.entries)
        if self.ranked_by not in best.metrics or not output.exists() or not tied[1:]:
            return tied
        config = BleuConfig(best.settings["bleu.lowercase"], tokenizer_in(best.status.get("signature", "")))
        scorer = sacrebleu_scorers(config, None, output.corpus.targets).get(self.ranked_by.removeprefix("val/"))
        if not scorer:
            return tied
        with suppress(InputError):
            leader = Resampled.of(scorer, output.counts(scorer))
            for place, entry in enumerate(self.entries[1:], start=1):
                other, alike = (
                    StoredOutput(entry.folder.validation),
                    entry.status.get("signature") == best.status.get("signature"),
                )
                if alike and other.exists() and other.test_set == output.test_set:
                    p_value = paired_p_value(Resampled.of(scorer, other.counts(scorer)), leader)
                    tied[place] = p_value >= SIGNIFICANCE_LEVEL
        return tied

    def warnings(self) -> list[str]:
        messages = list(self._damaged)
        if len(self._select_bys) > 1:
            messages.append("these runs differ in select_by, so they are ranked by BLEU")
        if self._losses_differ_in_kind():
            messages.append("losses do not compare across tokenizers, so these runs are ranked by BLEU")
        if len({entry.status["split"].get("val") for entry in self.entries if "split" in entry.status}) > 1:
            messages.append("these runs used different splits, so their validation scores do not compare")
        if len({entry.status["signature"] for entry in self.entries if "signature" in entry.status}) > 1:
            messages.append("these runs used different BLEU signatures, so their validation scores do not compare")
        return messages

    def _rank(self, entry: Entry) -> tuple[float, ...]:
        return self.ranking.key(entry.metrics) if self.ranked_by in entry.metrics else ()

    def _arms_of(self, entries: list[Entry]) -> list[Arm]:
        groups = sorted(self.grouped(entries), key=lambda group: -statistics.mean(self._rank(x)[0] for x in group))
        all_labels = dict(
            zip(self.entries, labels_of(self.entries, [x for x in self.keys if x != "seed"]), strict=True)
        )
        labels = [all_labels[group[0]] or str(group[0].settings["model.architecture"]) for group in groups]
        return [
            Arm(label if labels.count(label) == 1 else f"{label} ({group[0].folder.path})", group)
            for label, group in zip(labels, groups, strict=True)
        ]

    def _losses_differ_in_kind(self) -> bool:
        """Whether runs are ranked by a loss per token although their vocabularies differ, which favours a small one."""
        keys = [f"tokenizer.{name}" for name in ("name", "lowercase", "joint", "min_freq", "vocab_size")]
        sizes = {entry.metrics["data/target_vocab"] for entry in self._scored if "data/target_vocab" in entry.metrics}
        tokenizers = {entry.values(keys) for entry in self._scored}
        return self._select_bys == {"val/loss"} and (len(tokenizers) > 1 or len(sizes) > 1)


def setting_key(typed_key: str) -> str:
    return _GROUP_KEYS.get(typed_key, typed_key)


def typed_differences(entries: list[Entry]) -> list[str]:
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


def _has_setting(entry: Entry, text: str) -> bool:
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


def _name_of_evaluation(entry: Entry) -> str:
    """Returns the name of its folder if the user chose that, and otherwise of what it evaluated."""
    if not _UNNAMED_FOLDER.fullmatch(name := entry.folder.path.resolve().name):
        return name
    systems = as_list(entry.settings.get("hypotheses") or entry.settings["checkpoint"])
    typed = [f"{key}={x}" for key, x in entry.settings.items() if key.startswith("search.") and x is not None]
    return ", ".join(["+".join(Path(system).name for system in systems), *typed])


def _result_folders(folder: Path) -> Iterator[Path]:
    for root, inner, files in os.walk(folder):
        holds_results = "config.yaml" in files or "status.json" in files
        if "status.json" in files or (holds_results and {"metrics.json", "train.log"} & {*files}):
            yield Path(root)
        skipped = {OUTDATED}
        if holds_results:  # below a run lie its own parts, but it may also be where other runs were put
            run = RunFolder(Path(root))
            parts = run.back_translation, run.distillation, run.best.parent, run.validation, run.code
            skipped |= {"test", *(part.name for part in parts)}
        inner[:] = sorted(name for name in inner if name not in skipped and not name.startswith(SHARED_PREFIX))

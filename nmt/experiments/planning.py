"""From the settings that Hydra lists to jobs: each gets the folder that it had before, or a new one."""

import re
from collections.abc import Sequence
from copy import deepcopy
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from nmt.config.choices import keys_in_files
from nmt.config.overrides import idle_settings, override_key
from nmt.config.parsing import assign
from nmt.config.schema import ADDED, CHANGED_DEFAULTS, identity
from nmt.experiments.leaderboard import Entry, labels_of, setting_key, typed_differences
from nmt.experiments.runs import OUTDATED, Job, RunFolder, changed_input, say
from nmt.messages import InputError

_LONGEST_NAME = 160


class Request(NamedTuple):
    values: dict[str, Any]
    overrides: list[str]


def plan_jobs(sweep: Path, requests: Sequence[Request], swept_keys: list[str], stored: list[Entry]) -> list[Job]:
    """A folder is named for people by all that sets its job apart, and for a later sweep by a hash of all settings."""
    drafts = [Entry.planned(RunFolder(sweep), *request) for request in requests]
    keys = list(dict.fromkeys([*map(setting_key, swept_keys), *typed_differences([*drafts, *stored])]))
    labels = labels_of([*drafts, *stored], keys, separator=",")
    by_identity = {path.name.rpartition("-")[2]: path for path in sorted(sweep.glob("*-*"), reverse=True)}
    earlier = [entry for entry in stored if "release" not in entry.status]  # which those before 0.3 did not note
    jobs = []
    for (values, overrides), label in zip(requests, labels, strict=False):
        if identity(values) not in by_identity:
            values = _as_an_earlier_release_began_it(values, overrides, earlier)
        name = re.sub(r"[^\w.,=+-]+", "_", label).encode()[:_LONGEST_NAME].decode(errors="ignore") or "job"
        path = by_identity.get(identity(values), sweep / f"{name}-{identity(values)}")
        jobs.append(Job(str(path), values, _without_misleading(values, overrides), resuming=True))
    return jobs


def refuse_idle_keys(requests: Sequence[Request], swept_keys: list[str]) -> None:
    """A typed key that has no effect in any job is refused, where that would mislead."""
    idle = [idle_settings(values, [*overrides, *keys_in_files(overrides)]) for values, overrides in requests]
    for key, (reason, misleads) in idle[0].items():
        if all(key in others for others in idle) and (misleads or key in swept_keys):
            raise InputError(f"{key} has no effect {reason}, so its jobs would all be the same run")


def set_aside_if_outdated(job: Job) -> None:
    """A job whose files have changed runs again. Nothing of it is lost."""
    folder = job.folder
    if not (changed := changed_input(folder)):
        return
    names = (folder.path.parent / OUTDATED / f"{folder.path.name}.{number}" for number in count(1))
    place = next(name for name in names if not name.exists())
    try:
        place.parent.mkdir(exist_ok=True)
        folder.path.rename(place)
    except OSError as error:
        raise InputError(f"{changed} has changed, but {folder.path} cannot be moved aside: {error.strerror}") from error
    say(folder, f"runs again, as {changed} has changed; its earlier results are in {OUTDATED}/{place.name}")


def _without_misleading(values: dict[str, Any], overrides: list[str]) -> list[str]:
    """A size that is meant for the sweep's other jobs is no part of the command that reproduces this one."""
    misleading = [key for key, idle in idle_settings(values, overrides).items() if idle.misleads]
    return [override for override in overrides if override_key(override) not in misleading]


def _as_an_earlier_release_began_it(values: dict[str, Any], overrides: list[str], earlier: list[Entry]) -> Any:
    """The same command had other defaults then, which its job keeps."""
    typed = set(map(override_key, overrides))
    for entry in earlier:
        if set(map(override_key, entry.overrides)) == typed:
            former = deepcopy(values)
            former["auto"] = [key for key in values.get("auto", []) if key not in CHANGED_DEFAULTS & ADDED.keys()]
            for key in entry.settings.keys() & CHANGED_DEFAULTS - typed - {*former["auto"]}:
                assign(former, key, entry.settings[key])
            if entry.folder.path.name.endswith(f"-{identity(former)}"):
                say(entry.folder, "began under an earlier release, and keeps that one's defaults")
                return former
    return values

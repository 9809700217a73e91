"""From the settings that Hydra lists to jobs: each gets the folder that it had before, or a new one."""

import re
from collections.abc import Sequence
from copy import deepcopy
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from nmt.config.choices import typed_keys
from nmt.config.overrides import IgnoredSetting, ignored_settings, override_key
from nmt.config.parsing import assign
from nmt.config.stored import ADDED, defaults_changed_since, identity
from nmt.experiments.entries import Entry, labels_of, setting_key, typed_differences
from nmt.experiments.inputs import changed_inputs
from nmt.experiments.runs import OUTDATED, Job, RunFolder, say
from nmt.messages import InputError

_LONGEST_NAME = 160


class Request(NamedTuple):
    """The settings of one job, as Hydra has composed them."""

    values: dict[str, Any]
    overrides: list[str]
    error: InputError | None = None  # what is wrong with the settings


def plan_jobs(sweep: Path, requests: Sequence[Request], swept_keys: list[str], stored: list[Entry]) -> list[Job]:
    """Returns a job for each request.

    Its folder is named for people by all that sets it apart, and for a later sweep by a hash of all its settings.
    """
    drafts = [Entry.planned(RunFolder(sweep), request.values, request.overrides) for request in requests]
    keys = list(dict.fromkeys([*map(setting_key, swept_keys), *typed_differences([*drafts, *stored])]))
    labels = labels_of([*drafts, *stored], keys, separator=",")
    by_identity = {path.name.rpartition("-")[2]: path for path in sorted(sweep.glob("*-*"), reverse=True)}
    earlier = [entry for entry in stored if defaults_changed_since(entry.release)]
    jobs = []
    for (values, overrides, _), label in zip(requests, labels, strict=False):
        if identity(values) not in by_identity:
            values = _as_an_earlier_release_began_it(values, overrides, earlier)
        name = re.sub(r"[^\w.,=+-]+", "_", label).encode()[:_LONGEST_NAME].decode(errors="ignore") or "job"
        path = by_identity.get(identity(values), sweep / f"{name}-{identity(values)}")
        jobs.append(Job(str(path), values, _without_misleading(values, overrides), resuming=True))
    return jobs


def refuse_ignored_keys(requests: Sequence[Request], swept_keys: list[str], has_gpus: bool) -> None:
    """Refuses a typed key that has no effect in any job, if it is swept or would mislead."""
    ignored = [ignored_settings(values, typed_keys(overrides)) for values, overrides, _ in requests]
    for request, in_job in zip(requests, ignored, strict=True):
        if not has_gpus or request.values["trainer"].get("accelerator") in ("cpu", "mps"):
            in_job["speed.cuda_graphs"] = IgnoredSetting("without a GPU")
    for key, (reason, misleads) in ignored[0].items():
        if all(key in others for others in ignored) and (misleads or key in swept_keys):
            raise InputError(f"{key} has no effect {reason}, so its jobs would all be the same run", key=key)


def set_aside_if_outdated(job: Job) -> None:
    """Moves a job whose files have changed to outdated/, so that it runs again and nothing of it is lost."""
    folder = job.folder
    if not (changed := next(iter(changed_inputs(folder)), None)):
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
    """Returns the overrides without those, such as a size, that are meant only for the sweep's other jobs."""
    ignored = ignored_settings(values, list(map(override_key, overrides)))
    misleading = [key for key, setting in ignored.items() if setting.misleads]
    return [override for override in overrides if override_key(override) not in misleading]


def _as_an_earlier_release_began_it(values: dict[str, Any], overrides: list[str], earlier: list[Entry]) -> Any:
    """Returns the settings that the same command gave under an earlier release, if the sweep has that job."""
    typed = set(map(override_key, overrides))
    for entry in earlier:
        if set(map(override_key, entry.overrides)) == typed:
            former, changed = deepcopy(values), defaults_changed_since(entry.release)
            former["auto"] = [key for key in values.get("auto", []) if key not in changed & ADDED.keys()]
            for key in entry.settings.keys() & changed - typed - {*former["auto"]}:
                assign(former, key, entry.settings[key])
            if entry.folder.path.name.endswith(f"-{identity(former)}"):
                say(entry.folder, "began under an earlier release, and keeps that one's defaults")
                return former
    return values

"""From `resume=RUN` to a job: the run's stored settings, with the few changes that resuming allows."""

import re
from pathlib import Path
from typing import Any

from nmt.config.compose import as_overrides
from nmt.config.overrides import LIMITS, limits_to_lift, override_key
from nmt.config.parsing import assign, flatten
from nmt.config.schema import DATA_FILE_KEY
from nmt.config.targets import NAMED_GROUPS, code_settings
from nmt.experiments.runs import Job, RunFolder, reproducing
from nmt.messages import InputError, command, short_path

# How long and where a run trains, and where its corpus now lies. Anything else would make it another experiment.
_MAY_CHANGE = re.compile(
    r"(trainer|speed|early_stopping)\..+|test|save_every_minutes|review_pairs"
    r"|data\.(path|train|val|test|encoding|columns)"
)
_EXCHANGEABLE_CODE = ("callbacks.", "loggers.", "trainer.")


def resumed_job(typed: dict[str, Any], overrides: list[str]) -> Job:
    """Returns the job that carries a run on. `typed` is the config that `overrides` compose."""
    if not isinstance(typed["resume"], str):
        raise InputError(f"resume must be a path or null, not {typed['resume']!r}", key="resume")
    path = Path(typed["resume"])
    folder = RunFolder(path.parents[1] if path.suffix == ".ckpt" else path)
    values, overrides = folder.config(), reproducing(overrides)
    if not all(isinstance(values.get(group), dict) for group in ("data", "trainer", *NAMED_GROUPS)):
        raise InputError(f"{folder.config_file} does not hold the settings of a training run", key="resume")

    # A run's folder may come from anyone. What imports code, or writes outside the folder, counts only when typed.
    only_if_typed = (*_exchange_code(folder, values, typed, overrides), "data.export")
    values["data"]["export"] = typed["data"]["export"]
    earlier = reproducing(folder.status().get("overrides", []))
    kept = {override_key(x): x for x in earlier if not _is_within(override_key(x), only_if_typed)}

    new, old, changes = flatten(typed), flatten(values), {}
    for override in overrides:
        key = override_key(override)
        if _is_within(key, only_if_typed):
            changes[key] = override
        elif key in new and (_MAY_CHANGE.fullmatch(key) or (old.get(key) and DATA_FILE_KEY.fullmatch(key))):
            _settle(values, key, new[key])
            changes[key] = override
        elif override not in earlier and (key not in new or new[key] != old.get(key)):
            raise _cannot_change(key)
    for key in limits_to_lift(values, changes):  # the run trains on to its new limit
        _settle(values, key, LIMITS[key])
        kept.pop(key, None)
    of_files = (key for key in changes if DATA_FILE_KEY.fullmatch(key) or key == "data.columns")
    rereads = any(new[key] != old.get(key) for key in of_files)
    return Job(str(folder.path), values, list((kept | changes).values()), resuming=True, rereads=rereads)


def resume_command(folder: RunFolder, values: dict[str, Any], *overrides: str) -> str:
    """Returns the whole command that resumes a run with these settings, including those that name code."""
    code = [override for key, settings in code_settings(values).items() for override in as_overrides(key, settings)]
    return command("nmt-train", f"resume={short_path(folder.path)}", *code, *overrides)


def _exchange_code(folder: RunFolder, values: dict[str, Any], typed: dict[str, Any], overrides: list[str]) -> list[str]:
    """Checks that the run's code was named again, and puts the typed callbacks, loggers and Trainer objects in.

    Returns the keys of those.
    """
    stored, given = code_settings(values), code_settings(typed)
    if added := [key for key in given if key not in stored and not key.startswith(_EXCHANGEABLE_CODE)]:
        raise _cannot_change(added[0])
    exchanged = [key for key in stored | given if key.startswith(_EXCHANGEABLE_CODE)]
    for key, settings in stored.items():
        if not (key in given or f"{key}=null" in overrides) if key in exchanged else given.get(key) != settings:
            others = [override for override in overrides if not _is_within(override_key(override), tuple(stored))]
            raise InputError(
                f"This run uses {key}, and stored settings never import code",
                key=key,
                remedy=f"name it again as it was, with {resume_command(folder, values, *others)}",
            )
    for key in exchanged:
        group, name = key.split(".")
        values[group].pop(name, None)
        values[group] |= {name: given[key]} if key in given else {}
    return exchanged


def _is_within(key: str, groups: tuple[str, ...]) -> bool:
    return any(key == group or key.startswith(f"{group}.") for group in groups)


def _settle(values: dict[str, Any], key: str, value: Any) -> None:
    """Sets a key, which `auto` then no longer chooses."""
    assign(values, key, value)
    values["auto"] = [open_key for open_key in values["auto"] if open_key != key]


def _cannot_change(key: str) -> InputError:
    remedy = "init_from= starts a new run from its weights"
    return InputError(f"{key} cannot change when a run is resumed", key=key, remedy=remedy)

"""Finding and checking the settings that name the user's own code by `_target_`, and describing its errors."""

import site
import sysconfig
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nmt.config.parsing import Name, parse
from nmt.messages import InputError, one_line, short_path

TARGET = "_target_"

NAMED_GROUPS = ("callbacks", "loggers", "losses", "metrics")  # each holds any number of objects, by name
KEPT_BESIDE_TARGET = {"optimizer": ("lr", "average"), "schedule": ()}  # their other keys are then arguments
TARGET_GROUPS = (*NAMED_GROUPS, "module", "datamodule", *KEPT_BESIDE_TARGET)

_LIBRARY_FOLDERS: tuple[str | Path, ...] = (
    *(sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()),
    Path(__file__).parents[1],
)


def names_code(value: Any) -> bool:
    """Whether a setting stands for an object with a `_target_`, or for a list that has one."""
    if isinstance(value, list):
        return any(map(names_code, value))
    return isinstance(value, dict) and TARGET in value


def code_settings(values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns each setting that names code, with its arguments, under a key such as `callbacks.timer` or `module`."""
    found: dict[str, Any] = {}
    for group in (*TARGET_GROUPS, "trainer"):
        settings = values.get(group) or {}
        if group in (*NAMED_GROUPS, "trainer"):
            found |= {f"{group}.{name}": value for name, value in settings.items() if names_code(value)}
        elif names_code(settings):
            kept = KEPT_BESIDE_TARGET.get(group, ())
            found[group] = {name: value for name, value in settings.items() if name not in kept}
    return found


def check_targets(groups: Mapping[str, Any]) -> None:
    """Refuses arguments that come without a `_target_`. An object that is set to null is left out."""
    objects = {group: groups.get(group) or None for group in ("module", "datamodule")}
    for group in NAMED_GROUPS:
        for name, settings in groups.get(group, {}).items():
            parse(Name, name, f"The NAME in {group}.NAME")
            objects[f"{group}.{name}"] = settings
    for key, settings in objects.items():
        if settings is not None and not (isinstance(settings, dict) and isinstance(settings.get(TARGET), str)):
            raise InputError(f"{key} needs {key}.{TARGET}=module.Class", key=key)


def describe(error: BaseException) -> str:
    """Describes an error in one line, with its place if that is in the user's code."""
    if isinstance(error, InputError):
        return str(error)
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_users_file(frame.filename)]
    place = f" ({short_path(Path(frames[-1].filename))}:{frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {one_line(error):.300}{place}"


def is_users_file(name: str) -> bool:
    """Whether a source file belongs to neither Python, nor an installed package, nor nmt."""
    path = Path(name).absolute()
    return path.suffix == ".py" and not any(map(path.is_relative_to, _LIBRARY_FOLDERS))

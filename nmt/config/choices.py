"""A user's own choices for Hydra's groups: a plug-in's name as `model=`, and a file as `experiment=`."""

import os
import re
import sys
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf

from nmt.config.parsing import assign, flatten
from nmt.messages import InputError

CONF_DIR = str(files("nmt.conf"))

_GROUPS = ("data", "model", "tokenizer")
_FILE_SUFFIXES = (".yaml", ".yml")
_ENCODED_PATH = re.compile(r"file_([0-9a-f]+)")  # Hydra would take a path's folders for groups


def with_users_choices(group: str, listed: str) -> str:
    """Tells Hydra of each choice that is the user's, and gives the list as Hydra now knows them."""
    choices = []
    for choice in listed.split(","):
        if group == "experiment" and (path := choice.strip("'\"")).endswith(_FILE_SUFFIXES):
            choice = f"file_{os.fsencode(path).hex()}"
            ConfigStore.instance().store(choice, _read_experiment(path), group, package="_global_")
        elif group == "model":
            _offer_architecture(choice)
        choices.append(choice)
    return ",".join(choices)


def as_typed(override: str) -> str:
    if override.lstrip("+").startswith("experiment="):
        return _ENCODED_PATH.sub(lambda encoded: os.fsdecode(bytes.fromhex(encoded[1])), override)
    return override


def keys_in_files(overrides: Iterable[str]) -> list[str]:
    """Those that the user's experiment file sets. They win over defaults as typed ones do."""
    typed = (as_typed(override).lstrip("+").partition("=") for override in overrides)
    paths = [value for key, _, value in typed if key == "experiment" and value.endswith(_FILE_SUFFIXES)]
    return [key for path in paths for key in flatten(_read_experiment(path))]


def _offer_architecture(name: str) -> None:
    """With bahdanau's settings. Whether a plug-in has that name shows once the plug-ins are loaded."""
    folders = [CONF_DIR, *(argument.removeprefix("--config-dir=") for argument in sys.argv)]
    has_file = any(os.path.isfile(os.path.join(folder, "model", f"{name}.yaml")) for folder in folders)
    if re.fullmatch(r"[\w-]+", name) and not has_file:
        ConfigStore.instance().store(name, {"defaults": ["bahdanau", "_self_"], "architecture": name}, "model")


def _read_experiment(path: str) -> dict[str, Any]:
    """It may be written as Hydra's files are, or as the command line is: `model: luong`, `optimizer.lr: 3e-4`."""
    try:
        written = OmegaConf.to_container(OmegaConf.create(Path(path).expanduser().read_text(encoding="utf-8-sig")))
    except Exception as error:  # the file's, YAML's or OmegaConf's
        raise InputError(f"Cannot read experiment={path}: {' '.join(str(error).split())}") from error
    if not isinstance(written, dict):
        raise InputError(f"{path} must hold settings, one a line, as in optimizer.lr: 3e-4")
    values: dict[str, Any] = {}
    defaults = list(written.pop("defaults", []))
    if recipe := written.pop("experiment", None):
        defaults.insert(0, recipe)
    chosen = {group: written.pop(group) for group in _GROUPS if isinstance(written.get(group), str)}
    if "model" in chosen:
        _offer_architecture(chosen["model"])
    for key, value in flatten({str(key): value for key, value in written.items()}).items():
        assign(values, key, value)
    if "_self_" not in defaults:
        overriding = [entry for entry in defaults if isinstance(entry, dict) and "override" in str(entry)]
        defaults = [*(entry for entry in defaults if entry not in overriding), "_self_", *overriding]
    return values | {"defaults": defaults + [{f"override /{group}": name} for group, name in chosen.items()]}

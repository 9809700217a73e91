"""A user's own choices for Hydra's groups: a plug-in's name as `model=`, and a file as `experiment=`."""

import os
import re
import sys
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml
from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf

from nmt.config.overrides import override_key
from nmt.config.parsing import AUTO, assign, flatten
from nmt.config.stored import upgrade
from nmt.messages import InputError, one_line

CONF_DIR = str(files("nmt.conf"))

_GROUPS = ("data", "model", "tokenizer")
_IN_EVERY_RUN = {"seed", "test", "resume", "data", "model", "tokenizer", "optimizer", "search", "speed", "trainer"}
_HOLDS_LANGUAGES = re.compile(r"(_lang|columns|related\.[^.]+)$")
_FILE_SUFFIXES = (".yaml", ".yml")
_ENCODED_PATH = re.compile(r"file_([0-9a-f]+)")  # Hydra would take a path's folders for groups


def with_users_choices(group: str, listed: str) -> str:
    """Tells Hydra of each choice that is the user's, and returns the list under the names that Hydra now knows."""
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
    """Returns an override with any experiment file's path as the user typed it."""
    if override.lstrip("+").startswith("experiment="):
        return _ENCODED_PATH.sub(lambda encoded: os.fsdecode(bytes.fromhex(encoded[1])), override)
    return override


def typed_keys(overrides: Iterable[str], with_runs: bool = False) -> list[str]:
    """Returns the keys that the user has set, on the command line or in an experiment file.

    A run's config.yaml has every key, whether or not it has an effect, so its keys count only `with_runs`.
    """
    keys = []
    for override in map(as_typed, overrides):
        key, path = override_key(override), override.partition("=")[2]
        keys.append(key)
        if key == "experiment" and path.endswith(_FILE_SUFFIXES):
            written = _read_experiment(path)
            keys += flatten(written) if with_runs or not _is_run(written) else []
    return keys


def _offer_architecture(name: str) -> None:
    """Makes `model=NAME` a choice, with bahdanau's settings. The name is checked once the plug-ins are loaded."""
    folders = [CONF_DIR, *(argument.removeprefix("--config-dir=") for argument in sys.argv)]
    has_file = any(os.path.isfile(os.path.join(folder, "model", f"{name}.yaml")) for folder in folders)
    if re.fullmatch(r"[\w-]+", name) and not has_file:
        ConfigStore.instance().store(name, {"defaults": ["bahdanau", "_self_"], "architecture": name}, "model")


def _read_experiment(path: str) -> dict[str, Any]:
    """Reads a file that is written as Hydra's are, or as the command line is: `model: luong`, `optimizer.lr: 3e-4`."""
    try:
        text = _with_languages_as_text(Path(path).expanduser().read_text(encoding="utf-8-sig"))
        written: Any = OmegaConf.to_container(OmegaConf.create(text))
    except Exception as error:  # the file's, YAML's or OmegaConf's
        raise InputError(f"Cannot read experiment={path}: {one_line(error)}", key="experiment") from error
    if not isinstance(written, dict):
        raise InputError(f"{path} must hold settings, one a line, as in optimizer.lr: 3e-4", key="experiment")
    if _is_run(written):
        return _for_repeating(written)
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


def _is_run(written: dict[str, Any]) -> bool:
    """Whether an experiment file is a run's config.yaml."""
    return written.keys() >= _IN_EVERY_RUN


def _for_repeating(stored: dict[str, Any]) -> dict[str, Any]:
    """Returns a run's settings as an experiment, without those that belong to its own folder or to its sweep."""
    values = upgrade(stored)
    values["resume"] = values["prune"] = None
    values["data"]["export"] = None
    for key in values.pop("auto"):
        assign(values, key, AUTO)
    return values


def _with_languages_as_text(text: str) -> str:
    """Quotes the language codes and the keys that YAML would read as true or false, such as Norwegian's `no`."""

    def visit(node: yaml.Node, key: str, is_text: bool) -> None:
        if isinstance(node, yaml.MappingNode):
            for name, value in node.value:
                visit(name, key, True)
                visit(value, f"{key}.{name.value}", bool(_HOLDS_LANGUAGES.search(f"{key}.{name.value}")))
        elif isinstance(node, yaml.SequenceNode):
            for item in node.value:
                visit(item, key, is_text)
        elif is_text and node.tag.endswith(":bool"):
            node.tag = "tag:yaml.org,2002:str"

    if (root := yaml.compose(text, yaml.SafeLoader)) is None:
        return text
    visit(root, "", False)
    return yaml.serialize(root)

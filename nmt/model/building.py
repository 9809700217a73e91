"""Building the model that the settings name, from nmt's own architectures and the user's plug-ins."""

import inspect
import sys
from pathlib import Path

import torch

import nmt.model.recurrent.seq2seq
import nmt.model.transformer  # noqa: F401  these two register themselves
from nmt.config.schema import ModelConfig
from nmt.errors import InputError
from nmt.model.attention import ATTENTIONS
from nmt.model.plugin_loading import load_plugins
from nmt.model.protocol import Model
from nmt.model.registry import ARCHITECTURES

HOW_TO_SUPPLY = "set NMT_PLUGINS to the Python file that registers it, or install the package that does"


def build_model(config: ModelConfig, source_size: int, target_size: int, seed: int = 0) -> Model:
    """The first weights follow from `seed` alone, and the caller's random numbers are left as they were."""
    check_names(config)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return ARCHITECTURES[config.architecture](config, source_size, target_size)


def check_names(config: ModelConfig) -> None:
    for key, known in unknown_names(config).items():
        raise InputError(
            f"model.{key} must be one of {', '.join(known)}, not {getattr(config, key)!r}; "
            f"for one of your own, {HOW_TO_SUPPLY}"
        )


def unknown_names(config: ModelConfig) -> dict[str, list[str]]:
    """Each key whose value nothing has registered, with the values that it could have."""
    load_plugins()
    tables = {"architecture": list(ARCHITECTURES), "attention": list(ATTENTIONS)}
    return {key: known for key, known in tables.items() if getattr(config, key) not in known}


def plugin_files(config: ModelConfig) -> list[Path]:
    """The files that define the model, if it is a user's, and then those beside them that they import from."""
    kinds = ARCHITECTURES[config.architecture], ATTENTIONS[config.attention]
    modules = [sys.modules.get(kind.__module__) for kind in kinds if not kind.__module__.startswith("nmt.")]
    files: list[Path] = []
    while modules:
        module = modules.pop(0)
        path = Path(getattr(module, "__file__", None) or "")  # a notebook has none
        if not path.is_file() or path in files:
            continue
        files.append(path)
        for imported in filter(None, map(inspect.getmodule, vars(module).values())):
            if Path(getattr(imported, "__file__", None) or "/").parent == path.parent:
                modules.append(imported)
    return files

"""Building the model that the settings name, from nmt's own architectures and the user's plug-ins."""

import inspect
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module, metadata, util
from pathlib import Path
from typing import Any, TypeVar

import torch

from nmt.config.schema import ModelConfig
from nmt.config.targets import describe
from nmt.messages import InputError
from nmt.model.attention import ATTENTIONS
from nmt.model.pretrained import Pretrained
from nmt.model.protocol import Model
from nmt.model.recurrent import Seq2Seq
from nmt.model.transformer import Transformer

T = TypeVar("T")

# Each takes the settings and the sizes of the source and target vocabularies.
ARCHITECTURES: dict[str, Callable[[ModelConfig, int, int], Model]] = {
    "bahdanau": Seq2Seq,
    "luong": Seq2Seq,
    "transformer": Transformer,
    "pretrained": Pretrained,
}

HOW_TO_SUPPLY = "set NMT_PLUGINS to the Python file that registers it, or install the package that does"


def register_architecture(name: str) -> Callable[[T], T]:
    """Decorates a `Model` class, which `model.architecture=name` then builds."""
    return _registering(ARCHITECTURES, name)


def register_attention(name: str) -> Callable[[T], T]:
    """Decorates an `Attention` class, which `model.attention=name` then puts in a recurrent decoder."""
    return _registering(ATTENTIONS, name)


def _registering(table: dict[str, Any], name: str) -> Callable[[T], T]:
    if not isinstance(name, str):
        raise TypeError('Give the name to register, as in @register_architecture("mine")')

    def register(kind: Any) -> Any:
        # Stored checkpoints rely on nmt's own names. A user's may be defined again, as a notebook does.
        if getattr(table.get(name), "__module__", "").startswith("nmt."):
            raise InputError(f"The name {name!r} is one of nmt's own: register yours under another")
        table[name] = kind
        return kind

    return register


def build_model(config: ModelConfig, source_size: int, target_size: int, seed: int = 0) -> Model:
    """Builds the model that the settings name. Its first weights follow from `seed` alone."""
    check_names(config)
    with seeded(seed):
        return ARCHITECTURES[config.architecture](config, source_size, target_size)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Draws the block's random numbers from `seed`, and leaves the caller's as they were."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def check_names(config: ModelConfig) -> None:
    for key, known in unknown_names(config).items():
        raise InputError(
            f"model.{key} must be one of {', '.join(known)}, not {getattr(config, key)!r}; "
            f"for one of your own, {HOW_TO_SUPPLY}",
            key=f"model.{key}",
        )


def unknown_names(config: ModelConfig) -> dict[str, list[str]]:
    """Returns each key whose value nothing has registered, with the values that it could have."""
    load_plugins()
    tables = {"architecture": list(ARCHITECTURES), "attention": list(ATTENTIONS)}
    return {key: known for key, known in tables.items() if getattr(config, key) not in known}


def plugin_files(config: ModelConfig) -> list[Path]:
    """Returns the files that define the model, if it is a user's, and then those beside them that they import from."""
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


def load_plugins() -> None:
    """Imports the plug-ins that the user's environment names. A stored file never causes an import."""
    with torch.random.fork_rng(devices=[]):
        _load_installed()
        for name in filter(None, map(str.strip, os.environ.get("NMT_PLUGINS", "").split(os.pathsep))):
            with _explained(name):
                if name.endswith(".py") or os.sep in name:
                    _import_file(Path(name).expanduser().resolve())
                else:
                    import_module(name)


@cache
def _load_installed() -> None:
    for entry_point in metadata.entry_points(group="nmt.plugins"):
        with _explained(entry_point.value):
            entry_point.load()


@cache
def _import_file(path: Path) -> None:
    spec = util.spec_from_file_location(f"nmt_plugin_{len(sys.modules)}", path)
    if not (spec and spec.loader and path.is_file()):
        raise InputError(f"there is no Python file at {path}")
    sys.modules[spec.name] = module = util.module_from_spec(spec)
    if str(path.parent) not in sys.path:  # it may import the files beside it, as a script can
        sys.path.append(str(path.parent))
    spec.loader.exec_module(module)


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise error.within(f"Cannot load the plug-in {name}") from error
    except Exception as error:
        raise InputError(f"Cannot load the plug-in {name}: {describe(error)}") from error

"""Building the model that the settings name, from nmt's own architectures and the user's plug-ins."""

import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module, metadata, util
from pathlib import Path

import torch

import nmt.model.recurrent.seq2seq
import nmt.model.transformer  # noqa: F401  these two register themselves
from nmt.config.schema import ModelConfig
from nmt.errors import InputError
from nmt.model.attention import ATTENTIONS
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
    _load_plugins()
    tables = {"architecture": list(ARCHITECTURES), "attention": list(ATTENTIONS)}
    return {key: known for key, known in tables.items() if getattr(config, key) not in known}


def _load_plugins() -> None:
    """Only the user's environment says what to import. A stored file never does."""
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
        raise InputError(f"Cannot load the plug-in {name}: {error}") from error
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        place = f" ({frames[0].filename}:{frames[0].lineno})" if frames else ""
        raise InputError(f"Cannot load the plug-in {name}: {type(error).__name__}: {error}{place}") from error

"""Importing the user's plug-ins, which register themselves."""

import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module, metadata, util
from pathlib import Path

import torch

from nmt.errors import InputError


def load_plugins() -> None:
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

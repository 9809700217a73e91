"""A workbench for making a small translator.

Public: the names below and those of `nmt.training` and `nmt.plugins`. Every other module is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nmt.config.compose import load_config
    from nmt.documents.resources import PairsFile
    from nmt.inference.engine import Translation
    from nmt.inference.translator import Translator
    from nmt.messages import InputError

__all__ = ["InputError", "PairsFile", "Translation", "Translator", "load_config"]

# Imported on first use, so that sweeps and --help never wait for torch.
_HOMES = {
    "InputError": "nmt.messages",
    "PairsFile": "nmt.documents.resources",
    "Translation": "nmt.inference.engine",
    "Translator": "nmt.inference.translator",
    "load_config": "nmt.config.compose",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nmt' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)

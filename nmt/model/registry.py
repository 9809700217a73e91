"""The names that `model.architecture` and `model.attention` accept."""

from collections.abc import Callable
from typing import Any, TypeVar

from nmt.config.schema import ModelConfig
from nmt.errors import InputError
from nmt.model.attention import ATTENTIONS
from nmt.model.protocol import Model

T = TypeVar("T")

# Each takes the settings and the sizes of the source and target vocabularies.
ARCHITECTURES: dict[str, Callable[[ModelConfig, int, int], Model]] = {}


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

"""Turns nested dictionaries into typed dataclasses, naming the key of whatever does not fit."""

import difflib
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, is_dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from nmt.errors import InputError

T = TypeVar("T")

_NAMES = {int: "a whole number", float: "a number", bool: "true or false", str: "text", NoneType: "null"}


@dataclass(frozen=True)
class Rule:
    wanted: str
    holds: Callable[[Any], bool]


def parse(schema: type[T], values: Any, prefix: str = "") -> T:
    if not isinstance(values, Mapping):
        raise InputError(f"{prefix.rstrip('.')} is a group of settings and cannot be {values!r}")
    hints = get_type_hints(schema, include_extras=True)
    for name in values.keys() - hints.keys():
        raise unknown_key(f"{prefix}{name}", [prefix + known for known in hints])
    for name in hints.keys() - values.keys():
        raise InputError(f"{prefix}{name} is missing")
    return schema(**{name: checked(prefix + name, values[name], hint) for name, hint in hints.items()})


def checked(key: str, value: Any, hint: Any) -> Any:
    if isinstance(hint, type) and is_dataclass(hint):
        return parse(hint, value, f"{key}.")
    if not _fits(value, hint):
        raise InputError(f"{key} must be {_describe(hint)}, not {value!r}")
    return value


def unknown_key(key: str, known: Iterable[str]) -> InputError:
    closest = difflib.get_close_matches(key, list(known), n=1, cutoff=0.7)
    return InputError(f"{key} is not a setting" + (f"; did you mean {closest[0]}?" if closest else ""))


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in values.items():
        flat |= flatten(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {prefix + name: value}
    return flat


def _fits(value: Any, hint: Any) -> bool:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return _fits(value, arguments[0]) and arguments[1].holds(value)
    if origin in (Union, UnionType):
        return any(_fits(value, option) for option in arguments)
    if origin is Literal:
        return value in arguments
    if origin is list:
        return isinstance(value, list) and all(_fits(item, arguments[0]) for item in value)
    if hint is float:
        return type(value) in (int, float) and math.isfinite(value)
    return type(value) is (origin or hint)


def _describe(hint: Any) -> str:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return arguments[1].wanted
    if origin in (Union, UnionType):
        return " or ".join(map(_describe, arguments))
    if origin is Literal:
        return "one of " + ", ".join(map(str, arguments))
    return _NAMES.get(hint) or f"a {getattr(hint, '__name__', hint)}"

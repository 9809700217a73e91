"""The kinds of value that settings take, and checking values against them with a one-line complaint."""

import difflib
import io
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints, overload

from pydantic import TypeAdapter, ValidationError, WrapValidator

from nmt.messages import InputError

T = TypeVar("T")

AUTO = "auto"  # in a draft, the value of a setting that the corpus will decide
MayBeAuto = WrapValidator(lambda value, check: value if value == AUTO else check(value))

_NAMES = {int: "a whole number", float: "a number", bool: "true or false", str: "text", NoneType: "null"}
_adapter = cache(TypeAdapter)


@dataclass(frozen=True)
class Rule:
    """Marks a type in `Annotated[int, Rule(...)]`: a value must be of exactly that type, and `holds` must be true."""

    wanted: str
    holds: Callable[[Any], bool] = lambda _: True

    def __get_pydantic_core_schema__(self, kind: Any, handler: Any) -> Any:
        strict = handler(kind) | {"strict": True} | ({"allow_inf_nan": False} if kind is float else {})
        return {"type": "function-after", "function": {"type": "no-info", "function": self._check}, "schema": strict}

    def _check(self, value: Any) -> Any:
        if not self.holds(value):
            raise ValueError(self.wanted)
        return value


@overload
def parse(schema: type[T], values: Any, key: str = "") -> T: ...
@overload
def parse(schema: Any, values: Any, key: str = "") -> Any: ...
def parse(schema: Any, values: Any, key: str = "") -> Any:
    """Checks `values` against a dataclass or any other type. `key` is the name by which users know them."""
    values = _plain(values)
    try:
        return _adapter(schema).validate_python(values, extra="forbid")
    except ValidationError as error:
        raise _explain(error.errors()[0], schema, values, key) from None


def unknown_key(key: str, known: Iterable[str]) -> InputError:
    closest = difflib.get_close_matches(key, list(known), n=1, cutoff=0.7)
    return InputError(f"{key} is not a setting" + (f"; did you mean {closest[0]}?" if closest else ""), key=key)


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Returns nested settings under their dotted keys."""
    flat: dict[str, Any] = {}
    for name, value in values.items():
        flat |= flatten(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {f"{prefix}{name}": value}
    return flat


def assign(values: dict[str, Any], key: str, value: Any) -> None:
    """Sets the value of a dotted key."""
    *groups, name = key.split(".")
    for group in groups:
        values = values.setdefault(group, {})
    values[name] = value


def _plain(value: Any) -> Any:
    """Turns NumPy's numbers into Python's, which a checkpoint can hold."""
    if isinstance(value, Mapping):
        return {name: _plain(part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(part) for part in value]
    return value.tolist() if hasattr(value, "tolist") else value


def _explain(error: Any, hint: Any, value: Any, key: str) -> InputError:
    if isinstance(cause := error.get("ctx", {}).get("error"), InputError):  # from a dataclass's own checks
        return cause
    for name in error["loc"]:  # down to the setting; anything deeper is inside its value
        if get_origin(hint) is dict and name in value:
            key, hint, value = f"{key}.{name}", get_args(hint)[1], value[name]
            continue
        hint = get_args(hint)[0] if get_origin(hint) is Annotated and is_dataclass(get_args(hint)[0]) else hint
        if not is_dataclass(hint):
            break
        hints, prefix = get_type_hints(hint, include_extras=True), f"{key}." if key else ""
        key = f"{prefix}{name}"
        if name not in hints:
            return unknown_key(key, [prefix + known for known in hints])
        if name not in value:
            return InputError(f"{key} is missing", key=key)
        hint, value = hints[name], value[name]
    kind = get_args(hint)[0] if get_origin(hint) is Annotated else hint
    if is_dataclass(kind) or get_origin(kind) is dict:
        return InputError(f"{key} is a group of settings and cannot be {value!r}", key=key)
    return InputError(f"{key} must be {_describe(hint)}, not {value!r}", key=key)


def _describe(hint: Any) -> str:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return next((rule.wanted for rule in arguments if isinstance(rule, Rule)), None) or _describe(arguments[0])
    if origin in (Union, UnionType):
        return " or ".join(map(_describe, arguments))
    if origin is list:
        return f"a list, each {_describe(arguments[0])}"
    if origin is Literal:
        return "one of " + ", ".join(map(str, arguments))
    return _NAMES.get(hint) or f"a {getattr(hint, '__name__', hint)}"


def whole(low: int, high: int) -> Rule:
    return Rule(f"a whole number from {low:,} to {high:,}", lambda n: low <= n <= high)


def _is_encoding(name: str) -> bool:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except LookupError:
        return False
    return True


def _is_language(code: str) -> bool:
    """Accepts a standard tag, or any two or three letters, for a language that has no code yet."""
    if re.fullmatch("[a-z]{2,3}", code):
        return True
    from langcodes import tag_is_valid  # only now, to keep the start quick

    return tag_is_valid(code)


Flag = Annotated[bool, Rule("true or false")]
Index = Annotated[int, Rule("a whole number, 0 or more", lambda n: n >= 0)]
Count = Annotated[int, Rule("a whole number above 0", lambda n: n > 0)]
Size = Annotated[int, whole(1, 16_384)]
Layers = Annotated[int, whole(1, 32)]
Seed = Annotated[int, whole(0, 2**32 - 1)]
Positive = Annotated[float, Rule("a number above 0", lambda x: x > 0)]
NonNegative = Annotated[float, Rule("a number, 0 or more", lambda x: x >= 0)]
AddedPairs = Annotated[float, Rule("a number from 0 to 10", lambda x: 0 <= x <= 10)]  # for each training pair
Share = Annotated[float, Rule("a number from 0 to 1", lambda x: 0 <= x <= 1)]
BelowOne = Annotated[float, Rule("a number from 0 to below 1", lambda x: 0 <= x < 1)]
Location = Annotated[str, Rule("a path", bool)]
Files = Location | Annotated[list[Location], Rule("[source_file,target_file]", bool)]
Language = Annotated[str, Rule("a language code such as it, hch, pt_BR or zho_Hans", _is_language)]
Columns = Annotated[
    list[Index | str], Rule("two columns such as [1,0] or [yor,en]", lambda c: len(c) == len({*c}) == 2)
]
Warmup = Index | Annotated[float, Rule("a share from 0 to 1", lambda x: 0 <= x <= 1 or (x > 1 and x.is_integer()))]
Ratios = Annotated[list[Share], Rule("three shares that sum to 1", lambda r: len(r) == 3 and math.isclose(sum(r), 1))]
Precision = Literal["auto", "32-true", "bf16-mixed", "16-mixed", "64-true", "32", "bf16", "16", "64", 32, 16, 64]
Devices = Count | Literal["auto", -1] | Annotated[list[Index], Rule("a list of GPU numbers", bool)]
Accelerator = Literal["auto", "cpu", "gpu", "cuda", "mps"]
Encoding = Annotated[str, Rule("a text encoding such as utf-8, utf-16 or cp1252", _is_encoding)]
Delimiter = Annotated[str, Rule("tab, ||| or one character", lambda d: d in ("tab", "|||") or len(d) == 1)]
Duration = Annotated[
    str,
    Rule(
        "days:hours:minutes:seconds, as in 00:01:30:00",
        lambda text: bool(re.fullmatch(r"\d+(:\d\d){3}", text) and text.strip("0:")),
    ),
]
Name = Annotated[str, Rule("a name of letters, digits, - and _", lambda name: bool(re.fullmatch(r"[\w-]+", name)))]


def is_hub_name(location: str) -> bool:
    """Whether it names a model on huggingface.co, such as google-t5/t5-small, and not a folder, even a mistyped one."""
    owner_and_name = re.fullmatch(r"(\w[\w.-]*)/[\w.-]+(?<!\.ckpt)", location)
    return bool(owner_and_name and not os.path.exists(owner_and_name[1]) and not folder_meant_by(location))


def folder_meant_by(location: str) -> str | None:
    """Returns the path that a missing one is a slip for, as runs/demo is for rnus/demo."""
    first, _, rest = location.partition("/")
    folders = ["runs", "sweeps", *(name for name in os.listdir() if os.path.exists(os.path.join(name, rest)))]
    closest = difflib.get_close_matches(first, folders, n=1, cutoff=0.7)
    return f"{closest[0]}/{rest}" if closest and closest[0] != first and rest else None


def first_device(accelerator: str, devices: object) -> str:
    """Returns the device to translate on, given `trainer.accelerator` and `trainer.devices`."""
    return f"cuda:{devices[0]}" if isinstance(devices, list) else accelerator

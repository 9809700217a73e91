"""The kinds of value that settings take."""

import io
import math
import re
from typing import Annotated, Literal

from nmt.config.parsing import Rule


def whole(low: int, high: int) -> Rule:
    return Rule(f"a whole number from {low:,} to {high:,}", lambda n: low <= n <= high)


def _is_encoding(name: str) -> bool:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except LookupError:
        return False
    return True


def _is_language(code: str) -> bool:
    """Any two or three letters will do, for a language that has no code yet."""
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
Score = Literal["val/bleu", "val/chrf", "val/chrfpp", "val/loss"]
Ratios = Annotated[list[Share], Rule("three shares that sum to 1", lambda r: len(r) == 3 and math.isclose(sum(r), 1))]
Precision = Literal["auto", "32-true", "bf16-mixed", "16-mixed", "64-true", "32", "bf16", "16", "64", 32, 16, 64]
Devices = Count | Literal["auto", -1] | Annotated[list[Index], Rule("a list of GPU numbers", bool)]
Accelerator = Literal["auto", "cpu", "gpu", "cuda", "mps"]
Encoding = Annotated[str, Rule("a text encoding such as utf-8, utf-16 or cp1252", _is_encoding)]
Delimiter = Annotated[str, Rule("tab, ||| or one character", lambda d: d in ("tab", "|||") or len(d) == 1)]
Name = Annotated[str, Rule("a name of letters, digits, - and _", lambda name: bool(re.fullmatch(r"[\w-]+", name)))]


def first_device(accelerator: str, devices: object) -> str:
    """Where a model translates, given `trainer.accelerator` and `trainer.devices`."""
    return f"cuda:{devices[0]}" if isinstance(devices, list) else accelerator

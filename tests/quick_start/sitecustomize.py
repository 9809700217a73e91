"""Runs at the start of each process that a test starts, and saves it three seconds.

Where the extras have brought SciPy and transformers along, torchmetrics imports them for scores that nmt never uses.
"""

import gc
import sys
from types import ModuleType


class Unused(ModuleType):
    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)


for name in ("scipy.signal", "torchmetrics.functional.text.bert", "torchmetrics.text.bert"):
    sys.modules[name] = Unused(name)

gc.set_threshold(200_000)  # importing torch makes many objects, and next to no garbage

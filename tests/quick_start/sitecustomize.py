"""Runs at the start of each process that a test starts, and saves it over a second.

Where Optuna has brought SciPy along, Lightning imports its signal processing for audio metrics, which nmt never uses.
"""

import sys
from types import ModuleType

sys.modules["scipy.signal"] = unused = ModuleType("scipy.signal")
unused.hamming = None  # all that the import looks for

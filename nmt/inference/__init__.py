"""Translating sentences and documents, with a checkpoint or an export. It needs neither Lightning nor Hydra."""

import os

_CACHED_KERNELS = 128


def limit_kernel_cache() -> None:
    """Limits the memory that oneDNN takes.

    It keeps a compiled kernel for every shape that it meets, and batches come in very many shapes.

    The commands and training call this before their first step. `Translator` leaves its host program alone.
    """
    for name in ("LRU_CACHE_CAPACITY", "ONEDNN_PRIMITIVE_CACHE_CAPACITY"):
        os.environ.setdefault(name, str(_CACHED_KERNELS))

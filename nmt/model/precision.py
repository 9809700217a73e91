"""Keeping mixed precision fast in a decoder's loop."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def weights_cast_once() -> Iterator[None]:
    """Turns autocast's cache on for one pass. Lightning turns it off, so a decoder would cast at every step."""
    was_enabled = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(True)
    try:
        yield
    finally:
        torch.clear_autocast_cache()
        torch.set_autocast_cache_enabled(was_enabled)

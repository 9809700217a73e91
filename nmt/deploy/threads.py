"""Reading and writing documents away from the event loop, so that no request holds up the others."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, TypeVar

from nmt.documents.segments import INTERRUPT

T = TypeVar("T")

_LARGE = 50_000  # characters


class Threads:
    """Large documents take turns on a thread of their own, so that small ones never queue behind them."""

    def __init__(self) -> None:
        self._for_small, self._for_large = ThreadPoolExecutor(4), ThreadPoolExecutor(1)

    async def run(self, size: int, function: Callable[..., T], *arguments: Any) -> T:
        """Calls a function that works on about `size` characters. If this is cancelled, the function soon stops too."""
        is_abandoned, context = threading.Event(), copy_context()

        def interrupt() -> None:
            if is_abandoned.is_set():
                raise CancelledError

        context.run(INTERRUPT.set, interrupt)
        threads = self._for_large if size >= _LARGE else self._for_small
        try:
            return await asyncio.get_running_loop().run_in_executor(threads, context.run, function, *arguments)
        finally:
            is_abandoned.set()

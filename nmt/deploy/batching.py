"""Translating the sentences of many requests together."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

from nmt.documents.sentences import Sentence
from nmt.inference.documents import DocumentTranslator
from nmt.inference.engine import Translation

MOST_WAITING = 2000  # sentences
_AT_ONCE = 256
_IN_ONE_TURN = 64  # of one request's sentences, so that a long text lets others pass, and stops if its client leaves


class Busy(Exception):
    """Too many sentences are waiting."""


class _Task(NamedTuple):
    """What must be the same within a batch."""

    translator: DocumentTranslator
    alternatives: int
    aligned: bool


class _Request(NamedTuple):
    task: _Task
    sentences: list[Sentence]
    answer: "asyncio.Future[list[list[Translation]]]"


class Batcher:
    """One thread translates. Whatever arrives meanwhile makes the next batch, so a lone request never waits."""

    def __init__(self) -> None:
        self._waiting: list[_Request] = []
        self._thread = ThreadPoolExecutor(1)
        self._working: asyncio.Task[None] | None = None

    async def options(
        self, translator: DocumentTranslator, sentences: list[Sentence], alternatives: int, aligned: bool = False
    ) -> list[list[Translation]]:
        options: list[list[Translation]] = []
        for first in range(0, len(sentences), _IN_ONE_TURN):
            options += await self._in_turn(
                _Task(translator, alternatives, aligned), sentences[first : first + _IN_ONE_TURN]
            )
        return options

    async def call(self, function: Any, *arguments: Any) -> Any:
        """On the thread that translates, which alone may run a model."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, function, *arguments)

    async def _in_turn(self, task: _Task, sentences: list[Sentence]) -> list[list[Translation]]:
        if self._waiting and sum(len(request.sentences) for request in self._waiting) + len(sentences) > MOST_WAITING:
            raise Busy
        answer = asyncio.get_running_loop().create_future()
        self._waiting.append(_Request(task, sentences, answer))
        if not self._working or self._working.done():
            self._working = asyncio.create_task(self._work())
        return await answer

    async def _work(self) -> None:
        while waiting := [request for request in self._waiting if not request.answer.cancelled()]:
            self._waiting = waiting
            task, batch = self._waiting[0].task, self._take()
            sentences = [sentence for request in batch for sentence in request.sentences]
            work = partial(task.translator.options, sentences, task.alternatives, task.aligned)
            done = asyncio.get_running_loop().run_in_executor(self._thread, work)
            await asyncio.wait([done])
            first = 0
            for request in batch:
                rows, first = slice(first, first + len(request.sentences)), first + len(request.sentences)
                if request.answer.cancelled():
                    continue
                if error := done.exception():
                    request.answer.set_exception(error)
                else:
                    request.answer.set_result(done.result()[rows])
        self._waiting = []

    def _take(self) -> list[_Request]:
        """The oldest request, and those like it."""
        batch: list[_Request] = []
        rest, size = [], 0
        for request in self._waiting:
            if request.task == self._waiting[0].task and (not batch or size + len(request.sentences) <= _AT_ONCE):
                batch.append(request)
                size += len(request.sentences)
            else:
                rest.append(request)
        self._waiting = rest
        return batch

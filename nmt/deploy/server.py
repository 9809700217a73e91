"""Models behind LibreTranslate's HTTP API."""

import asyncio
import json
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Annotated, Any, NamedTuple, TypeVar

from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic import BaseModel, BeforeValidator, Field, ValidationError
from starlette.exceptions import HTTPException as AnyHTTPException

from nmt.corpus.identify import likeliest_languages
from nmt.deploy.web_page import quality_note, server_page
from nmt.documents.sentences import Restored, Sentence, protected
from nmt.experiments.runs import RunFolder
from nmt.inference.translator import DocumentTranslator, assembled, load_models
from nmt.messages import InputError
from nmt.text.languages import closest, name_of, standard
from nmt.text.tokenizers import Direction

MOST_WAITING = 2000  # sentences
_AT_ONCE = 256

MOST_BYTES = 2**18
MOST_CHARACTERS = 10_000
MOST_ALTERNATIVES = 10

Text = Annotated[str, Field(pattern="")]  # a pattern makes pydantic refuse half of a surrogate pair
Alternatives = Annotated[int, BeforeValidator(lambda count: count or 0), Field(ge=0, le=MOST_ALTERNATIVES)]
T = TypeVar("T", bound=BaseModel)


class Catalog:
    def __init__(self, locations: Sequence[str], device: str) -> None:
        self.translators: dict[Direction, DocumentTranslator] = {}
        self.notes: dict[Direction, str] = {}
        mains: dict[Direction, str] = {}
        for location in locations:
            models = load_models([location])
            engine, scores = models.engine(device, None), models.scores | RunFolder(models.paths[0]).metrics()
            for stored in (directions := models.tokenizers.directions):
                direction, is_main = Direction(*map(standard, stored)), stored == directions[0]
                if is_main and mains.setdefault(direction, location) is not location:
                    raise InputError(f"{mains[direction]} and {location} both translate {' -> '.join(direction)}")
                # A model's main direction goes before another's side one.
                if is_main or direction not in self.translators:
                    self.translators[direction] = DocumentTranslator(
                        engine, models.search, stored.target, stored.source
                    )
                    self.notes[direction] = quality_note(scores, stored, directions[0])

    def languages(self) -> list[dict[str, Any]]:
        codes = dict.fromkeys(code for direction in self.translators for code in direction)
        return [
            {"code": code, "name": name_of(code), "targets": [b for a, b in self.translators if a == code]}
            for code in codes
        ]

    def detect(self, text: str, target: str | None = None) -> list[dict[str, Any]]:
        """Among the languages that it can translate into `target`, or else among all of its languages."""
        into = target and self._code(target)
        codes = [a for a, b in self.translators if b == into] or [language["code"] for language in self.languages()]
        likeliest = likeliest_languages(text, codes) if codes[1:] else [(codes[0], 1.0)]
        return [{"confidence": round(100 * share, 1), "language": code} for code, share in likeliest]

    def translator(self, source: str, target: str) -> DocumentTranslator:
        if (direction := Direction(self._code(source), self._code(target))) not in self.translators:
            offered = ", ".join(map(" -> ".join, self.translators))
            raise InputError(f"{source} -> {target} is not supported; this server translates {offered}")
        return self.translators[direction]

    def _code(self, asked: str) -> str:
        codes = {code: code for direction in self.translators for code in direction}
        return asked if asked in codes or len(asked) > 35 else next(iter(closest(asked, codes)), asked)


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
    answer: "asyncio.Future[list[list[Restored]]]"


class Batcher:
    """One thread translates. Whatever arrives meanwhile makes the next batch, so a lone request never waits."""

    def __init__(self) -> None:
        self._waiting: list[_Request] = []
        self._thread = ThreadPoolExecutor(1)
        self._working: asyncio.Task[None] | None = None

    async def options(
        self, translator: DocumentTranslator, sentences: list[Sentence], alternatives: int, aligned: bool = False
    ) -> list[list[Restored]]:
        if self._waiting and sum(len(request.sentences) for request in self._waiting) + len(sentences) > MOST_WAITING:
            raise Busy
        answer = asyncio.get_running_loop().create_future()
        self._waiting.append(_Request(_Task(translator, alternatives, aligned), sentences, answer))
        if not self._working or self._working.done():
            self._working = asyncio.create_task(self._work())
        return await answer

    async def _work(self) -> None:
        while self._waiting:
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


class Detecting(BaseModel):
    q: Text | list[Text]


class Translating(Detecting):
    source: Text
    target: Text
    format: Text | None = None
    alternatives: Alternatives = 0


class FromPage(BaseModel):
    text: Text
    source: Text
    target: Text
    alternatives: Alternatives = 0


def build_app(catalog: Catalog) -> FastAPI:
    app, batcher = FastAPI(openapi_url=None), Batcher()
    page = server_page(catalog.notes)
    for kind in (AnyHTTPException, InputError, Busy, Exception):
        app.add_exception_handler(kind, _error)

    @app.get("/")
    async def index() -> HTMLResponse:
        return HTMLResponse(page)

    @app.api_route("/languages", methods=["GET", "POST"])
    async def languages() -> JSONResponse:
        return JSONResponse(catalog.languages())

    @app.post("/detect")
    async def detect(request: Request) -> JSONResponse:
        return JSONResponse(catalog.detect(" ".join(_texts((await _read(request, Detecting)).q))))

    @app.post("/translate")
    async def translate(request: Request) -> JSONResponse:
        asked = await _read(request, Translating)
        if asked.format not in (None, "", "text"):
            raise InputError(f"format={asked.format} is not supported; this server translates plain text")
        texts, automatic = _texts(asked.q), asked.source == "auto"
        detected = catalog.detect(" ".join(texts), asked.target)[0] if automatic else {"language": asked.source}
        translator = catalog.translator(detected["language"], asked.target)
        documents = list(map(translator.split, texts))
        sentences = [piece for pieces in documents for piece in pieces if isinstance(piece, Sentence)]
        options = iter(await batcher.options(translator, sentences, asked.alternatives))
        versions = [_versions(pieces, options) for pieces in documents]
        answer: dict[str, list[Any]] = {"translatedText": [choices[0] for choices in versions]}
        answer |= {"alternatives": [choices[1:] for choices in versions]} if asked.alternatives else {}
        answer |= {"detectedLanguage": [detected] * len(texts)} if automatic else {}
        return JSONResponse(answer if isinstance(asked.q, list) else {key: value for key, (value,) in answer.items()})

    @app.post("/page/split")
    async def split(request: Request) -> JSONResponse:
        asked = await _read(request, FromPage)
        pieces = catalog.translator(asked.source, asked.target).split(*_texts(asked.text))
        return JSONResponse([piece if isinstance(piece, str) else {"text": piece.text} for piece in pieces])

    @app.post("/page/sentence")
    async def sentence(request: Request) -> JSONResponse:
        asked = await _read(request, FromPage)
        translator, sentences = catalog.translator(asked.source, asked.target), [protected(*_texts(asked.text))]
        (options,) = await batcher.options(translator, sentences, asked.alternatives, aligned=True)
        return JSONResponse([option._asdict() for option in options])

    return app


async def _read(request: Request, schema: type[T]) -> T:
    """From JSON, or else from a form and the query string."""
    too_large, body = HTTPException(413, f"A request may have at most {MOST_BYTES:,} bytes"), b""
    if int(request.headers.get("content-length", 0)) > MOST_BYTES:
        raise too_large
    async for chunk in request.stream():
        if len(body := body + chunk) > MOST_BYTES:
            raise too_large

    async def replay() -> dict[str, Any]:
        return {"type": "http.request", "body": body}

    try:
        if "json" in request.headers.get("content-type", ""):
            return schema.model_validate(json.loads(body))
        form = await Request(request.scope, replay).form(max_files=0)
        texts = form.getlist("q") or request.query_params.getlist("q")
        return schema.model_validate({**request.query_params, **form} | ({"q": texts} if texts[1:] else {}))
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(
            f"Invalid request: {first['loc'][0] if first['loc'] else 'the body'}: {first['msg']}"
        ) from error
    except (ValueError, RecursionError) as error:
        raise InputError("Invalid request: the body is not valid JSON") from error


def _texts(q: str | list[str]) -> list[str]:
    texts = [q] if isinstance(q, str) else q
    if (size := max(sum(map(len, texts)), len(texts))) > MOST_CHARACTERS:
        raise HTTPException(413, f"The request has {size:,} characters, and the limit is {MOST_CHARACTERS:,}")
    return texts


def _versions(pieces: list[str | Sentence], options: Iterator[list[Restored]]) -> list[str]:
    """The document's translation, and then one with each sentence's second choice, and so on."""
    by_sentence = [next(options) for piece in pieces if isinstance(piece, Sentence)]
    ranks = range(max(map(len, by_sentence), default=1))
    return [assembled(pieces, (choices[min(rank, len(choices) - 1)].text for choices in by_sentence)) for rank in ranks]


async def _error(_: Request, error: Exception) -> JSONResponse:
    if isinstance(error, AnyHTTPException):
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error, Busy):
        return JSONResponse(
            {"error": f"Slow down: the queue holds {MOST_WAITING:,} sentences"}, 429, {"Retry-After": "1"}
        )
    if isinstance(error, InputError):
        return JSONResponse({"error": str(error)}, 400)
    return JSONResponse({"error": "Cannot translate: see the server's log"}, 500)

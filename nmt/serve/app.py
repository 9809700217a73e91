"""The routes, and the limits on a request."""

import json
from collections.abc import Iterator
from typing import Annotated, Any, TypeVar

from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic import BaseModel, BeforeValidator, Field, ValidationError
from starlette.exceptions import HTTPException as AnyHTTPException

from nmt.errors import InputError
from nmt.export.web_page import server_page
from nmt.inference.restoring import Restored
from nmt.inference.running_text import assembled
from nmt.serve.batcher import MOST_WAITING, Batcher, Busy
from nmt.serve.catalog import Catalog
from nmt.text.documents import Sentence, protected

MOST_BYTES = 2**18
MOST_CHARACTERS = 10_000
MOST_ALTERNATIVES = 10

Text = Annotated[str, Field(pattern="")]  # a pattern makes pydantic refuse half of a surrogate pair
Alternatives = Annotated[int, BeforeValidator(lambda count: count or 0), Field(ge=0, le=MOST_ALTERNATIVES)]
T = TypeVar("T", bound=BaseModel)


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
        answer: dict[str, list[Any]] = {"translatedText": [own[0] for own in versions]}
        answer |= {"alternatives": [own[1:] for own in versions]} if asked.alternatives else {}
        answer |= {"detectedLanguage": [detected] * len(texts)} if automatic else {}
        return JSONResponse(answer if isinstance(asked.q, list) else {key: one for key, (one,) in answer.items()})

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
    own = [next(options) for piece in pieces if isinstance(piece, Sentence)]
    ranks = range(max(map(len, own), default=1))
    return [assembled(pieces, (choices[min(rank, len(choices) - 1)].text for choices in own)) for rank in ranks]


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

"""Models behind LibreTranslate's HTTP API, and the three requests of the page."""

import asyncio
import base64
import json
import logging
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import PurePath
from typing import Annotated, Any, TypeVar
from urllib.parse import parse_qs, quote

from fastapi import FastAPI, HTTPException, Request
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import HTMLResponse, JSONResponse, Response
from pydantic import Base64Bytes, BaseModel, BeforeValidator, Field, ValidationError
from starlette.exceptions import HTTPException as AnyHTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Message

from nmt.deploy.batching import MOST_WAITING, Batcher, Busy
from nmt.deploy.catalog import Catalog
from nmt.deploy.threads import Threads
from nmt.deploy.web_page import MOST_FILE_BYTES, server_page
from nmt.documents.formats import SUFFIXES, open_document
from nmt.documents.hypertext import html_document
from nmt.documents.plain_text import text_document
from nmt.documents.resources import UnreadableResource
from nmt.documents.segments import Document, plain
from nmt.documents.sentences import Sentence
from nmt.inference.documents import DocumentTranslator, Drafted, confidence_unless_cut, sentences_in
from nmt.inference.engine import Translation
from nmt.messages import InputError

log = logging.getLogger(__name__)

MOST_BYTES = 2**20
MOST_CHARACTERS = 10_000  # of each text
MOST_TEXTS = 1000
MOST_ALTERNATIVES = 10
STALL_SECONDS = 15

_KEPT_FILES, _KEPT_SECONDS = 20, 1800  # of translated files, which wait in memory to be downloaded

Text = Annotated[str, Field(pattern="")]  # a pattern makes pydantic refuse half of a surrogate pair
Alternatives = Annotated[int, BeforeValidator(lambda count: count or 0), Field(ge=0, le=MOST_ALTERNATIVES)]
M = TypeVar("M", bound=BaseModel)
T = TypeVar("T")


class Detecting(BaseModel):
    q: Text | Annotated[list[Text], Field(max_length=MOST_TEXTS)]


class Directed(BaseModel):
    source: Text
    target: Text


class Translating(Directed, Detecting):
    format: Text | None = None
    alternatives: Alternatives = 0


class Uploading(Directed):
    file: Any


class PageFile(Directed):
    name: Text
    data: Base64Bytes
    translations: list[Text] = []
    notes: list[tuple[Text | None, bool]] | None = None  # for a review sheet: each one's doubt, and if it is corrected


class PageSentence(BaseModel):
    text: Annotated[Text, Field(max_length=MOST_CHARACTERS)]
    correction: Annotated[Text, Field(max_length=MOST_CHARACTERS)] | None = None


class PageSentences(Directed):
    sentences: Annotated[list[PageSentence], Field(max_length=100)]
    alternatives: Alternatives = 0


def build_app(catalog: Catalog, origins: Sequence[str] = (), is_stopping: Callable[[], bool] = bool) -> FastAPI:
    """Builds the server. Pages from the `origins` may use it."""
    app, routes = FastAPI(title="nmt", openapi_url="/spec", docs_url=None, redoc_url=None), Routes(catalog, is_stopping)
    for kind in (AnyHTTPException, InputError, Busy, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _error)
    if origins:
        app.add_middleware(CORSMiddleware, allow_origins=origins, allow_methods=["GET", "POST"], allow_headers=["*"])
    app.get("/")(routes.page)
    app.get("/languages", response_model=None)(catalog.languages)
    app.get("/health")(lambda: {"status": "ok"})
    app.get("/frontend/settings")(routes.settings)
    app.post("/detect")(routes.detect)
    app.post("/translate")(routes.translate)
    app.post("/translate_file")(routes.translate_file)
    app.get("/download_file/{token}")(routes.download_file)
    app.post("/page/read", include_in_schema=False)(routes.page_read)
    app.post("/page/sentences", include_in_schema=False)(routes.page_sentences)
    app.post("/page/write", include_in_schema=False)(routes.page_write)
    return app


class Routes:
    def __init__(self, catalog: Catalog, is_stopping: Callable[[], bool]) -> None:
        self._catalog, self._is_stopping, self._batcher = catalog, is_stopping, Batcher()
        self._threads = Threads()
        self._page = server_page(catalog.notes)
        self._files: dict[str, tuple[float, str, bytes]] = {}  # by their tokens: when, the name, and the contents

    async def page(self) -> HTMLResponse:
        return HTMLResponse(self._page)

    async def settings(self) -> JSONResponse:
        names = {language["code"]: language["name"] for language in self._catalog.languages()}
        first = next(iter(self._catalog.translators))._asdict()
        lacking = dict.fromkeys(("apiKeys", "keyRequired", "suggestions"), False)
        files = {"filesTranslation": True, "supportedFilesFormat": SUFFIXES}
        language = {side: {"code": code, "name": names[code]} for side, code in first.items()}
        return JSONResponse(
            {"charLimit": MOST_CHARACTERS, "frontendTimeout": 500, "language": language} | lacking | files
        )

    async def detect(self, request: Request) -> JSONResponse:
        asked = await self._read(request, Detecting)
        return JSONResponse(
            await self._threads.run(0, self._catalog.detect, " ".join(_texts(asked.q))[:MOST_CHARACTERS])
        )

    async def translate(self, request: Request) -> JSONResponse:
        asked = await self._read(request, Translating)
        if asked.format not in (None, "", "text", "html"):
            raise InputError(f"{asked.format} format is not supported")
        read = partial(html_document, language=_named(asked.source)) if asked.format == "html" else text_document
        texts = [text.replace("\ufeff", "") for text in _texts(asked.q)]
        reading = self._threads.run(sum(map(len, texts)), lambda: [read(text) for text in texts])
        documents = await _while_connected(request, reading)
        results = await _while_connected(request, self._versions(documents, asked, asked.alternatives))
        answer: dict[str, list[Any]] = {"translatedText": [versions[0].decode() for versions, _ in results]}
        if asked.alternatives:
            answer["alternatives"] = [[text.decode() for text in versions[1:]] for versions, _ in results]
        if asked.source.lower() == "auto":
            answer["detectedLanguage"] = [detected for _, detected in results]
        return JSONResponse(answer if isinstance(asked.q, list) else {key: value for key, (value,) in answer.items()})

    async def translate_file(self, request: Request) -> JSONResponse:
        asked = await self._read(request, Uploading, MOST_FILE_BYTES)
        if not getattr(asked.file, "filename", None):
            raise InputError("Invalid request: missing file parameter")
        name = PurePath(asked.file.filename).name
        data = await asked.file.read()
        reading = self._threads.run(_weight(name, data), open_document, name, data, "utf-8", _named(asked.source))
        document = await _while_connected(request, reading)
        (((contents,), _),) = await _while_connected(request, self._versions([document], asked, 0))
        recent = [item for item in self._files.items() if time.monotonic() - item[1][0] < _KEPT_SECONDS]
        token = secrets.token_hex(16) + PurePath(name).suffix.lower()
        self._files = dict(recent[1 - _KEPT_FILES :]) | {token: (time.monotonic(), name, contents)}
        return JSONResponse({"translatedFileUrl": str(request.url_for("download_file", token=token))})

    async def download_file(self, token: str) -> Response:
        if token not in self._files or time.monotonic() - self._files[token][0] > _KEPT_SECONDS:
            raise HTTPException(404, "There is no such file, or it has expired")
        _, name, contents = self._files[token]
        headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name)}"}
        return Response(contents, headers=headers, media_type="application/octet-stream")

    async def page_read(self, request: Request) -> JSONResponse:
        asked = await self._read(request, PageFile, 2 * MOST_FILE_BYTES)
        translator = self._catalog.translator(asked.source, asked.target)

        def read() -> dict[str, Any]:
            document = open_document(asked.name, asked.data, language=translator.direction.codes[0])
            return {"sentences": [x.text for x in sentences_in(translator.split(document))], "note": document.note}

        return JSONResponse(await _while_connected(request, self._threads.run(_weight(asked.name, asked.data), read)))

    async def page_sentences(self, request: Request) -> JSONResponse:
        asked = await self._read(request, PageSentences)
        translator = self._catalog.translator(asked.source, asked.target)
        sentences = [Sentence(each.text) for each in asked.sentences]
        options = await _while_connected(
            request, self._batcher.options(translator, sentences, asked.alternatives, True)
        )

        def answer(each: PageSentence, choices: list[Translation]) -> dict[str, Any]:
            if each.correction:
                choices = [translator.given(Sentence(each.text), each.correction)]
            near = translator.memory.near(each.text) if asked.alternatives else []
            return {"options": list(map(_for_page, choices)), "near": [match._asdict() for match in near]}

        return JSONResponse(await self._batcher.call(lambda: list(map(answer, asked.sentences, options))))

    async def page_write(self, request: Request) -> JSONResponse:
        asked = await self._read(request, PageFile, 4 * MOST_FILE_BYTES)
        translator = self._catalog.translator(asked.source, asked.target)

        def written() -> bytes:
            document = open_document(asked.name, asked.data, language=translator.direction.codes[0])
            paragraphs = translator.split(document)
            if len(sentences_in(paragraphs)) != len(asked.translations):
                raise InputError("The memory has changed how this text is split: open it again")
            if asked.notes is None:
                return translator.written(document, paragraphs, asked.translations)
            if len(asked.notes) != len(asked.translations):
                raise InputError("Invalid request: there must be a note for each translation")
            drafts = [Drafted(text, *note) for text, note in zip(asked.translations, asked.notes, strict=True)]
            return translator.review_sheet(document, paragraphs, drafts)

        contents = await _while_connected(request, self._threads.run(_weight(asked.name, asked.data), written))
        return JSONResponse(base64.b64encode(contents).decode())

    async def _versions(
        self, documents: list[Document], asked: Directed, alternatives: int
    ) -> list[tuple[list[bytes], Any]]:
        """Returns each document's translation and alternatives, and the language that was detected."""
        sources = [asked.source] * len(documents)
        detected: list[Any] = [None] * len(documents)
        if asked.source.lower() == "auto":
            texts = [plain(" ".join(document.segments))[:MOST_CHARACTERS] for document in documents]
            detected = await self._threads.run(sum(map(len, texts)), self._catalog.detect_each, texts, asked.target)
            sources = [guess["language"] for guess in detected]
        versions: dict[int, list[bytes]] = {}
        for source in dict.fromkeys(sources):
            places = [place for place, language in enumerate(sources) if language == source]
            some = [documents[place] for place in places]
            if self._catalog.code(source) == self._catalog.code(asked.target):
                written = [[await self._threads.run(_size([x]), x.write, x.segments, None)] for x in some]
            else:
                written = await self._translated(some, self._catalog.translator(source, asked.target), alternatives)
            versions |= zip(places, written, strict=True)
        return [(versions[place], guess) for place, guess in enumerate(detected)]

    async def _translated(
        self, documents: list[Document], translator: DocumentTranslator, alternatives: int
    ) -> list[list[bytes]]:
        """Returns each document's versions. The first alternative has each sentence's second choice, and so on."""
        split = await self._threads.run(_size(documents), lambda: list(map(translator.split, documents)))
        sentences = [sentence for paragraphs in split for sentence in sentences_in(paragraphs)]
        options = iter(await self._batcher.options(translator, sentences, alternatives))
        versions: list[list[bytes]] = []
        for document, paragraphs in zip(documents, split, strict=True):
            by_sentence = [next(options) for _ in sentences_in(paragraphs)]
            versions.append([])
            for rank in range(max(map(len, by_sentence), default=1)):
                texts = [choices[min(rank, len(choices) - 1)].text for choices in by_sentence]
                versions[-1].append(
                    await self._threads.run(_size([document]), translator.written, document, paragraphs, texts)
                )
        return versions

    async def _read(self, request: Request, schema: type[M], most_bytes: int = MOST_BYTES) -> M:
        """Reads a request's fields from JSON, or else from a form and the query string."""
        body, kind = await self._body(request, most_bytes), request.headers.get("content-type", "")

        async def replay() -> dict[str, Any]:
            return {"type": "http.request", "body": body}

        try:
            if "json" in kind:
                fields = json.loads(body)
            elif "multipart" in kind:
                fields = {**request.query_params, **await Request(request.scope, replay).form(max_files=1)}
            else:  # Starlette would read what is not percent-encoded as Latin-1
                form = parse_qs(f"{request.url.query}&{body.decode()}", errors="strict")
                fields = {name: values if name == "q" and values[1:] else values[-1] for name, values in form.items()}
            given = (
                {name: x for name, x in fields.items() if x or name in ("data", "notes")}
                if isinstance(fields, dict)
                else fields
            )
            return schema.model_validate(given)
        except ValidationError as error:
            first = error.errors()[0]
            name = first["loc"][0] if first["loc"] else "the body"
            cause = f"missing {name} parameter" if first["type"] == "missing" else f"{name}: {first['msg']}"
            raise InputError(f"Invalid request: {cause}") from error
        except (ValueError, RecursionError) as error:
            raise InputError("Invalid request: the body is not valid JSON, or not UTF-8") from error

    async def _body(self, request: Request, most_bytes: int) -> bytes:
        too_large, body = HTTPException(413, f"A request may have at most {most_bytes:,} bytes"), bytearray()
        if int(request.headers.get("content-length", 0)) > most_bytes:
            raise too_large
        message: Message = {"more_body": True}
        heard_at = time.monotonic()
        while message.get("more_body"):
            if self._is_stopping() or time.monotonic() - heard_at > STALL_SECONDS:
                raise HTTPException(408, "The request did not arrive in time", {"Connection": "close"})
            with suppress(TimeoutError):
                message, heard_at = await asyncio.wait_for(request.receive(), 0.25), time.monotonic()
                if message["type"] == "http.disconnect":
                    raise ClientDisconnect
                body += message.get("body", b"")
            if len(body) > most_bytes:
                raise too_large
        return bytes(body)


async def _while_connected(request: Request, work: Awaitable[T]) -> T:
    """Awaits the work, and cancels it if the client leaves. After its body, that is all that a client can send."""
    working, leaving = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
    leaving.cancel()
    if working.cancel():
        raise ClientDisconnect
    return working.result()


def _named(source: str) -> str | None:
    return None if source.lower() == "auto" else source


def _weight(name: str, data: bytes) -> int:
    """Returns about how many characters a file holds. A Word file is compressed."""
    return len(data) * (5 if name.lower().endswith(".docx") else 1)


def _size(documents: list[Document]) -> int:
    return sum(len(segment) for document in documents for segment in document.segments)


def _texts(q: str | list[str]) -> list[str]:
    texts = [q] if isinstance(q, str) else q
    if (size := max(map(len, texts))) > MOST_CHARACTERS:
        raise HTTPException(
            413, f"Invalid request: a text has {size:,} characters, and the limit is {MOST_CHARACTERS:,}"
        )
    return texts


def _for_page(translation: Translation) -> dict[str, Any]:
    words, parts = translation.restored or ([], [(translation.text, -1)])
    notes = {"confidence": confidence_unless_cut(translation), "from_memory": translation.from_memory}
    return {"words": words, "parts": parts, "doubt": translation.doubt} | notes


async def _error(_: Request, error: Exception) -> JSONResponse:
    if isinstance(error, AnyHTTPException):
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error, Busy):
        return JSONResponse(
            {"error": f"Slow down: the queue holds {MOST_WAITING:,} sentences"}, 429, {"Retry-After": "1"}
        )
    if isinstance(error, UnreadableResource):
        log.error(f"Error: {error}")
        return JSONResponse({"error": "The server cannot read its glossary or its memory: see its log"}, 500)
    if isinstance(error, InputError | ClientDisconnect):
        return JSONResponse({"error": str(error)}, 400)
    return JSONResponse({"error": "Cannot translate: see the server's log"}, 500)

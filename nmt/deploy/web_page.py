"""translate.html: one file with the model inside it, or the same page in front of a server."""

import base64
import gzip
import re
import tarfile
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from nmt.config.schema import MAX_DOCUMENT_SENTENCE_TOKENS, MAX_SENTENCE_TOKENS, SearchConfig
from nmt.corpus.downloads import fetch
from nmt.documents import lines, markup, memory, protecting, restoring, sentences
from nmt.documents.formats import SUFFIXES
from nmt.documents.resources import Resources
from nmt.inference import confidence
from nmt.inference.confidence import quality_note
from nmt.inference.engine import Engine
from nmt.inference.exported import ENCODER, STEP
from nmt.pages import render
from nmt.search import decoding
from nmt.text import normalize, spans, words
from nmt.text.languages import name_of, writing_direction
from nmt.text.tokenizers import Direction, Tokenizer

# ONNX Runtime Web, by Microsoft, under the MIT licence.
RUNTIME_URL = "https://registry.npmjs.org/onnxruntime-web/-/onnxruntime-web-1.31.1.tgz"
RUNTIME_SHA256 = "bdccdb9fbb9ab537247c0c734e9b1d2b1b338b4f2a09faa58f0dc1cfa27c312c"
_RUNTIME_FILES = {"runtime": "ort.wasm.bundle.min.mjs", "wasm": "ort-wasm-simd-threaded.wasm"}
_SOURCES = Path(__file__).with_name("page")
_WORKER = (
    "tokenize.js",
    "search.js",
    "bytes.js",
    "sentences.js",
    "lines.js",
    "protecting.js",
    "restoring.js",
    "worker.js",
)
_WORD = r"[\p{L}\p{N}\p{M}_]"
_IN_JAVASCRIPT = {
    r"\w": _WORD,
    r"\b": rf"(?:(?<={_WORD})(?!{_WORD})|(?<!{_WORD})(?={_WORD}))",
    r"\d": r"\p{Nd}",
    r"\"": '"',
}

MOST_FILE_BYTES = 20 * 10**6


def page_search(search: SearchConfig) -> SearchConfig:
    """Sampling would be too slow for translating as one types."""
    return search.changed({"beam_size": search.beam_size})


def offline_page(
    folder: Path, engine: Engine, search: SearchConfig, scores: Mapping[str, Any], resources: Resources
) -> str:
    tokenizers = engine.tokenizers
    with tarfile.open(fetch(RUNTIME_URL, RUNTIME_URL.rpartition("/")[2], RUNTIME_SHA256)) as archive:
        files = {key: archive.extractfile(f"package/dist/{name}").read() for key, name in _RUNTIME_FILES.items()}  # type: ignore[union-attr]
    files |= {"encoder": (folder / ENCODER).read_bytes(), "step": (folder / STEP).read_bytes()}
    packed = {name: base64.b64encode(gzip.compress(data, 6, mtime=0)).decode() for name, data in files.items()}
    worker = "\n".join((_SOURCES / name).read_text(encoding="utf-8") for name in _WORKER)
    notes = {
        direction: quality_note(scores, direction, tokenizers.directions[0]) for direction in tokenizers.directions
    }
    return _render(notes, {"worker": worker, "settings": _settings(engine, search, resources)}, packed)


def server_page(notes: Mapping[Direction, str]) -> str:
    return _render(notes, None, {})


def _render(notes: Mapping[Direction, str], model: dict[str, Any] | None, packed: dict[str, str]) -> str:
    directions = [
        direction._asdict()
        | {
            "names": list(map(name_of, direction)),
            "runs": [writing_direction([], x) for x in direction.codes],
            "note": note,
        }
        for direction, note in notes.items()
    ]
    return render(
        "deploy/page/translate.html",
        directions=directions,
        model=model,
        packed=packed,
        suffixes=(".txt", ".srt", ".vtt") if model else SUFFIXES,
        most_bytes=MOST_FILE_BYTES,
        reserved=_for_javascript(markup.RESERVED),
    )


def _settings(engine: Engine, search: SearchConfig, resources: Resources) -> dict[str, Any]:
    """The page takes its patterns and constants from the Python code, so that each stands once."""
    tokenizers = engine.tokenizers

    def side(tokenizer: Tokenizer, placeholders: list[int]) -> dict[str, Any]:
        stored = {"name": tokenizer.name, "lowercase": tokenizer.lowercase, "vocabulary": tokenizer.vocabulary}
        return stored | {"habits": tokenizer.state().get("habits", {}), "placeholders": placeholders}

    def for_direction(direction: Direction) -> dict[str, Any]:
        protector = protecting.Protector(tokenizers, direction.target)
        patterns = {
            "foreign": protector.alphabet.foreign,
            "rareQuotes": protector.rare_quotes,
            "sentenceEnd": sentences.sentence_end(direction.source),
        }
        return {
            "tags": tokenizers.tag_ids(direction.target),
            "patterns": {name: _for_javascript(pattern) for name, pattern in patterns.items()},
            "apostrophes": {chr(code): usual for code, usual in protector.apostrophes.items()},
            "quote": protector.quote,
            "placeholders": protector.placeholders,
            "calibration": engine.calibration.get(direction.target),
            **{kind: resources.pairs(kind, direction) for kind in ("glossary", "memory")},
        }

    def shared(*modules_and_names: tuple[Any, str]) -> dict[str, Any]:
        """By their names in camel case."""
        return {
            re.sub("_(.)", lambda letter: letter[1].upper(), name.lower()): getattr(module, name)
            for module, names in modules_and_names
            for name in names.split()
        }

    patterns = {"spacedWord": words.WORD} | shared(
        (normalize, "INVISIBLE WORD_BREAK"),
        (words, "WORD_OR_MARK SURPLUS_SPACES SINGLE_QUOTATION QUOTATION"),
        (spans, "SPAN UNREAD UNIT OUTPUT_UNIT"),
        (markup, "MARK RESERVED"),
        (sentences, "ENDS_WITH_STOP ENDS_UNSPACED"),
        (lines, "LINE LIST_MARK FENCE LINK_DEFINITION CELL_EDGE BREAK_TAG MAY_RUN_ON INLINE BREAK"),
        (lines, "TIMING DAMAGED_TIMING CUE_LINE CUE_WITH_TAGS NEW_SPEAKER"),
        (protecting, "OPENING_EDGE CLOSING_EDGE ENCLOSING SHOUTED HEADING"),
        (restoring, "WOULD_MERGE"),
    )
    constants = shared(
        (spans, "PLACEHOLDERS"),
        (markup, "FIRST_MARK MOST_MARKS KEEP_END"),
        (sentences, "MOST_JOINED"),
        (lines, "WRAPPED LONGEST_PAUSE MOST_CUE_LINES"),
        (protecting, "STAND_INS KNOWN_TERM"),
        (restoring, "SURE LIKELY"),
        (memory, "NEAR MOST_NEAR"),
        (decoding, "SPARE_CANDIDATES MISSING_PENALTY"),
        (confidence, "DOUBTFUL"),
    )
    return {
        "source": side(tokenizers.source, tokenizers.placeholders[0]),
        "target": side(tokenizers.target, tokenizers.placeholders[1]) | {"invisible": tokenizers.target.invisible},
        "directions": {direction.target: for_direction(direction) for direction in reversed(tokenizers.directions)},
        "search": asdict(search),
        "patterns": {name: _for_javascript(pattern) for name, pattern in patterns.items()},
        "constants": constants,
        "mostTokens": MAX_SENTENCE_TOKENS,
        "longestSentence": min(MAX_DOCUMENT_SENTENCE_TOKENS, search.max_length),
    }


def _for_javascript(pattern: Any) -> str:
    r"""There \w, \b and \d know only ASCII."""
    source = re.sub(r"\\U000(\w{5})", r"\\u{\1}", re.sub(r"\(\?P=(\w+)\)", r"\\k<\1>", pattern.pattern))

    def converted(match: re.Match[str]) -> str:
        """A class in brackets, or one escape."""
        names = _IN_JAVASCRIPT | ({r"\w": _WORD[1:-1]} if match[0].startswith("[") else {})
        return re.sub(r"\\.", lambda escape: names.get(escape[0], escape[0]), match[0])

    return re.sub(r"\[(?:\\.|[^\]\\])*\]|\\.", converted, source)

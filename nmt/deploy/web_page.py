"""translate.html: one file with the model inside it, or the same page in front of a server."""

import base64
import gzip
import re
import tarfile
from collections.abc import Mapping
from dataclasses import asdict
from importlib.resources import files as package_files
from pathlib import Path
from typing import Any

from nmt.config.schema import MAX_DOCUMENT_SENTENCE_TOKENS, MAX_SENTENCE_TOKENS, SearchConfig
from nmt.corpus.downloads import fetch
from nmt.documents import checking, lines, memory, plain_text, protecting, restoring, segments, sentences, subtitles
from nmt.documents.formats import SUFFIXES
from nmt.documents.resources import Resources
from nmt.inference import confidence
from nmt.inference.confidence import quality_note
from nmt.inference.engine import Engine
from nmt.inference.exported import ENCODER, STEP
from nmt.pages import render
from nmt.search import decoding
from nmt.text import alphabet, normalize, spans, words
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
    """Returns the page's search: a beam, since sampling would be too slow for translating as one types."""
    return search.changed({"beam_size": search.beam_size})


def offline_page(
    folder: Path, engine: Engine, search: SearchConfig, scores: Mapping[str, Any], resources: Resources
) -> str:
    """Returns the page with the model and its runtime inside."""
    tokenizers = engine.tokenizers
    with tarfile.open(fetch(RUNTIME_URL, RUNTIME_URL.rpartition("/")[2], RUNTIME_SHA256)) as archive:
        files = {key: archive.extractfile(f"package/dist/{name}").read() for key, name in _RUNTIME_FILES.items()}  # type: ignore[union-attr]
    files |= {"encoder": (folder / ENCODER).read_bytes(), "step": (folder / STEP).read_bytes()}
    packed = {name: base64.b64encode(gzip.compress(data, 6, mtime=0)).decode() for name, data in files.items()}
    worker = "\n".join((_SOURCES / name).read_text(encoding="utf-8") for name in _WORKER)
    notes = {
        direction: quality_note(scores, direction, tokenizers.directions[0]) for direction in tokenizers.directions
    }
    licence = (package_files("onnxruntime") / "LICENSE").read_text(encoding="utf-8")  # the npm package has no copy
    return _render(notes, {"worker": worker, "settings": _settings(engine, search, resources)}, packed, licence)


def server_page(notes: Mapping[Direction, str]) -> str:
    return _render(notes, None, {})


def _render(
    notes: Mapping[Direction, str], model: dict[str, Any] | None, packed: dict[str, str], licence: str = ""
) -> str:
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
        licence=licence,
        suffixes=(".txt", ".srt", ".vtt") if model else SUFFIXES,
        most_bytes=MOST_FILE_BYTES,
        reserved=_for_javascript(segments.RESERVED),
    )


def _settings(engine: Engine, search: SearchConfig, resources: Resources) -> dict[str, Any]:
    """Returns what the page's worker needs. Its patterns and constants are Python's, so that each stands once."""
    tokenizers = engine.tokenizers

    def side(tokenizer: Tokenizer, placeholders: list[int]) -> dict[str, Any]:
        stored = {"name": tokenizer.name, "lowercase": tokenizer.lowercase, "vocabulary": tokenizer.vocabulary}
        return stored | {"habits": tokenizer.state().get("habits", {}), "placeholders": placeholders}

    def for_direction(direction: Direction) -> dict[str, Any]:
        protector = protecting.Protector(tokenizers, direction.target)
        patterns = {
            "foreign": protector.alphabet.foreign,
            "inWords": protector.alphabet.in_words,
            "sentenceEnd": sentences.sentence_end(direction.source),
        }
        return {
            "tags": tokenizers.tag_ids(direction.target),
            "patterns": {name: _for_javascript(pattern) for name, pattern in patterns.items()},
            "apostrophes": {chr(code): usual for code, usual in protector.apostrophes.items()},
            "alphabet": protector.alphabet._asdict(),
            "speltStandIns": protector.spelt_stand_ins,
            "placeholders": protector.placeholders,
            "calibration": engine.calibration.get(direction.target),
            **{kind: resources.pairs(kind, direction) for kind in ("glossary", "memory")},
        }

    def shared(*modules_and_names: tuple[Any, str]) -> dict[str, Any]:
        """Returns the modules' values, by their names in camel case."""
        return {
            re.sub("_(.)", lambda letter: letter[1].upper(), name.lower()): getattr(module, name)
            for module, names in modules_and_names
            for name in names.split()
        }

    patterns = {"spacedWord": words.WORD} | shared(
        (normalize, "INVISIBLE WORD_BREAK"),
        (words, "WORD_OR_MARK SURPLUS_SPACES SINGLE_QUOTATION QUOTATION"),
        (alphabet, "PUNCTUATION NUMBER_OR_SIGN"),
        (spans, "SPAN MAY_HAVE_SPAN UNREAD UNIT OUTPUT_UNIT"),
        (segments, "MARK RESERVED"),
        (sentences, "ENDS_WITH_STOP ENDS_UNSPACED LIST_MARK LEADING TRAILING"),
        (lines, "LINE BREAK"),
        (memory, "TOOL_TAG QUOTED NUMBER NOT_RAISED"),
        (plain_text, "FENCE LINK_DEFINITION MAY_RUN_ON TYPED_MARKUP"),
        (subtitles, "TIMING DAMAGED_TIMING CUE_TAG NEW_SPEAKER ENTITY"),
        (subtitles, "BEFORE_WORDS AFTER_WORDS TAGS_BEFORE_WORDS TAGS_AFTER_WORDS"),
        (protecting, "SMALL_NUMBER STOP OPENING_EDGE CLOSING_EDGE ENCLOSING SHOUTED HEADING HEADING_END"),
        (restoring, "WOULD_MERGE MAY_TRANSLATE_A_WORD"),
    )
    patterns |= {f"cut{place}": pattern for place, pattern in enumerate(sentences.CUTS)}
    constants = shared(
        (alphabet, "QUOTES"),
        (spans, "WORD_PLACEHOLDERS NUMBER_PLACEHOLDERS AS_LETTER"),
        (segments, "FIRST_MARK MOST_MARKS KEEP_END BOUNDARY"),
        (sentences, "MOST_JOINED MOST_SENTENCE_CHARACTERS MOST_SENTENCE_MARKS"),
        (lines, "BLANK NEAR_BREAKS"),
        (plain_text, "WRAPPED"),
        (subtitles, "ENTITIES LONGEST_PAUSE MOST_CUE_LINES"),
        (protecting, "STAND_INS KNOWN_WORD BRACKETS"),
        (checking, "REASONS SECOND_BEAM SECOND_MARGIN"),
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
    """Rewrites a pattern for JavaScript, whose classes for words and digits know only ASCII."""
    source = re.sub(r"\\U000(\w{5})", r"\\u{\1}", re.sub(r"\(\?P=(\w+)\)", r"\\k<\1>", pattern.pattern))

    def converted(match: re.Match[str]) -> str:
        """Converts a class in brackets, or one escape."""
        names = _IN_JAVASCRIPT | ({r"\w": _WORD[1:-1]} if match[0].startswith("[") else {})
        return re.sub(r"\\.", lambda escape: names.get(escape[0], escape[0]), match[0])

    return re.sub(r"\[(?:\\.|[^\]\\])*\]|\\.", converted, source)

"""translate.html: one file with the model inside it, or the same page in front of a server."""

import base64
import gzip
import re
import tarfile
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from nmt.config.schema import MAX_DOCUMENT_SENTENCE_TOKENS, MAX_SENTENCE_TOKENS, SearchConfig
from nmt.corpus.files import fetch
from nmt.documents import sentences
from nmt.inference.exported import ENCODER, STEP
from nmt.pages import render
from nmt.search.decoding import SPARE_CANDIDATES
from nmt.text import normalize, subwords, words
from nmt.text.languages import name_of
from nmt.text.tokenizers import Direction, Tokenizer, Tokenizers

# ONNX Runtime Web, by Microsoft, under the MIT licence.
RUNTIME_URL = "https://registry.npmjs.org/onnxruntime-web/-/onnxruntime-web-1.31.1.tgz"
RUNTIME_SHA256 = "bdccdb9fbb9ab537247c0c734e9b1d2b1b338b4f2a09faa58f0dc1cfa27c312c"
_RUNTIME_FILES = {"runtime": "ort.wasm.bundle.min.mjs", "wasm": "ort-wasm-simd-threaded.wasm"}
_SOURCES = Path(__file__).with_name("page")
_WORKER = ("tokenize.js", "search.js", "document.js", "worker.js")
_WORD = r"[\p{L}\p{N}\p{M}_]"
_IN_JAVASCRIPT = {
    r"\w": _WORD,
    r"\b": rf"(?:(?<={_WORD})(?!{_WORD})|(?<!{_WORD})(?={_WORD}))",
    r"\d": r"\p{Nd}",
    r"\"": '"',
}

# From the least chrF that earns it.
_VERDICTS = (
    (60, "On everyday text like its training text, it is often right"),
    (40, "It often gives the gist, with mistakes in most sentences"),
    (0, "It is weak: it may get some words right, but most sentences are wrong"),
)


def page_search(search: SearchConfig) -> SearchConfig:
    """Sampling would be too slow for translating as one types."""
    return search.changed({"beam_size": search.beam_size})


def offline_page(folder: Path, tokenizers: Tokenizers, search: SearchConfig, scores: Mapping[str, Any]) -> str:
    with tarfile.open(fetch(RUNTIME_URL, RUNTIME_URL.rpartition("/")[2], RUNTIME_SHA256)) as archive:
        files = {key: archive.extractfile(f"package/dist/{name}").read() for key, name in _RUNTIME_FILES.items()}  # type: ignore[union-attr]
    files |= {"encoder": (folder / ENCODER).read_bytes(), "step": (folder / STEP).read_bytes()}
    packed = {name: base64.b64encode(gzip.compress(data, 6, mtime=0)).decode() for name, data in files.items()}
    worker = "\n".join((_SOURCES / name).read_text(encoding="utf-8") for name in _WORKER)
    notes = {
        direction: quality_note(scores, direction, tokenizers.directions[0]) for direction in tokenizers.directions
    }
    return _render(notes, {"worker": worker, "settings": _settings(tokenizers, search)}, packed)


def server_page(notes: Mapping[Direction, str]) -> str:
    return _render(notes, None, {})


def _render(notes: Mapping[Direction, str], model: dict[str, Any] | None, packed: dict[str, str]) -> str:
    directions = [
        {**direction._asdict(), "names": list(map(name_of, direction)), "note": note}
        for direction, note in notes.items()
    ]
    return render(
        "deploy/page/translate.html",
        directions=directions,
        model=model,
        packed=packed,
        ends_unspaced=sentences.ENDS_UNSPACED.pattern,
    )


def _settings(tokenizers: Tokenizers, search: SearchConfig) -> dict[str, Any]:
    """The page takes its patterns and constants from the Python code, so that each stands once."""

    def side(tokenizer: Tokenizer) -> dict[str, Any]:
        stored = {"name": tokenizer.name, "lowercase": tokenizer.lowercase, "vocabulary": tokenizer.vocabulary}
        return stored | {"habits": tokenizer.state().get("habits", {})}

    patterns = {
        "invisible": normalize.INVISIBLE,
        "wordBreak": normalize.WORD_BREAK,
        "wordOrMark": words.WORD_OR_MARK,
        "spacedWord": words.WORD,
        "surplusSpaces": words.SURPLUS_SPACES,
        "singleQuotation": words.SINGLE_QUOTATION,
        "quotation": words.QUOTATION,
        "inAWord": subwords.IN_A_WORD,
        "word": sentences.WORD,
        "span": sentences.SPAN,
        "listMark": sentences.LIST_MARK,
    }
    return {
        "source": side(tokenizers.source),
        "target": side(tokenizers.target) | {"invisible": tokenizers.target.invisible},
        "tags": {direction.target: tokenizers.tag_ids(direction.target) for direction in tokenizers.directions},
        "search": asdict(search),
        "patterns": dict(_for_javascript(patterns.items())),
        "standIns": sentences.STAND_INS,
        "spareCandidates": SPARE_CANDIDATES,
        "mostTokens": MAX_SENTENCE_TOKENS,
        "longestSentence": min(MAX_DOCUMENT_SENTENCE_TOKENS, search.max_length),
        "sure": sentences.SURE,
        "likely": sentences.LIKELY,
    }


def _for_javascript(patterns: Iterable[tuple[str, Any]]) -> Iterable[tuple[str, str]]:
    r"""There \w, \b and \d know only ASCII."""
    for name, pattern in patterns:
        source = re.sub(r"\\U000(\w{5})", r"\\u{\1}", pattern.pattern.replace("(?P<", "(?<"))
        yield name, re.sub(r"\\.", lambda escape: _IN_JAVASCRIPT.get(escape[0], escape[0]), source)


def quality_note(scores: Mapping[str, Any], direction: Direction, main: Direction) -> str:
    pairs, group = scores.get("data/train_pairs"), "" if direction == main else "-".join(direction) + "/"
    origin = "This is a small machine translator" + (f", trained on {pairs:,} sentence pairs." if pairs else ".")
    chrf = scores.get(f"test/{group}chrf", scores.get(f"val/{group}chrf"))
    if chrf is None:
        return f"{origin} Its quality has not been measured."
    verdict = next(text for least, text in _VERDICTS if chrf >= least)
    return f"{origin} {verdict} (chrF {chrf:.0f} out of 100, on sentences held back from training)."

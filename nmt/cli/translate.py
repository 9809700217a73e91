"""nmt-translate"""

import argparse
import codecs
import json
import logging
import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from nmt.cli import add_resources, resource_files
from nmt.inference import limit_kernel_cache
from nmt.messages import InputError, log_to_terminal, one_line_errors, printable, stop_on_signals

log = logging.getLogger(__name__)

if TYPE_CHECKING:
    from nmt.inference.documents import Doubt
    from nmt.inference.engine import Translation
    from nmt.inference.translator import Translator

_CHUNK_BYTES = 2**16
_LISTED_DOUBTS = 30


def main() -> None:
    arguments = _parser().parse_intermixed_args()
    with one_line_errors():
        log_to_terminal(sys.stderr)
        sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
        _translate(arguments)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="nmt-translate",
        description="Translate sentences: one line out for each line in. Settings default to the checkpoint's own.",
    )
    add = parser.add_argument
    add("checkpoint", metavar="CKPT", help="a checkpoint, a run's folder or an export")
    add("text", nargs="*", default=[], metavar="TEXT", help="sentences (default: standard input)")
    add("--document", action="store_true", help="running text: split sentences; keep layout, URLs, numbers and emoji")
    add(
        "--file",
        type=Path,
        metavar="IN",
        help="a .txt, .md, .html, .docx, .srt, .vtt or .xlf file to translate",
    )
    add("--output", type=Path, metavar="OUT", help="the translated file")
    add("--review", type=Path, metavar="SHEET.xlsx", help="a sheet of its sentences to correct; --memory takes it back")
    add_resources(parser, "standard input, --file, a glossary or a memory")
    add("--to", metavar="LANG", help="the language to write, for a model that has several")
    add("--beam", type=int, metavar="N", help="beam size; 1 is greedy")
    add("--mbr", type=int, metavar="N", help="keep the most typical of N samples, which suits a weak model; 0 is off")
    add("--mbr-beta", type=float, metavar="X", help="higher gives longer output")
    add("--sample", action="store_true", default=None, help="write a random sample, as for back-translation")
    add("--seed", type=int, metavar="N", help="of the samples")
    add("--no-repeat", type=int, metavar="N", help="stop loops: write no run of N tokens twice; 0 is off")
    add("--n-best", type=int, metavar="N", help="write the N best translations, as JSON Lines")
    add("--json", action="store_true", help="write JSON Lines, with scores and alignments")
    add("--attention", type=Path, metavar="FILE.png", help="draw the attention; line 2 goes to FILE-2.png, and so on")
    add("--pieces", action="store_true", help="draw each subword, and not whole words")
    add("--ensemble", action="append", default=[], metavar="CKPT", help="a further checkpoint; may be repeated")
    add("--beam-margin", type=float, metavar="X", help="drop hypotheses this far behind the leader; 1000 drops none")
    add("--length-penalty", type=float, metavar="X")
    add("--max-length", type=int, metavar="N", help="the most tokens to write for a sentence")
    add("--keep-unknown", action="store_true", help="write <unk> and not the source word that it attends to")
    add("--device", default="auto", help="auto, cpu, cuda, cuda:1, ...")
    add("--precision", help="32-true, bf16-mixed or 16-mixed")
    return parser


def _translate(arguments: argparse.Namespace) -> None:
    from nmt.inference.translator import Translator  # after the arguments, so that --help need not wait

    limit_kernel_cache()
    _refuse_mixed_modes(arguments)
    search = {
        "beam_size": arguments.beam,
        "mbr_samples": arguments.mbr,
        "mbr_beta": arguments.mbr_beta,
        "sample": arguments.sample,
        "seed": arguments.seed,
        "no_repeat_ngram": arguments.no_repeat,
        "beam_margin": arguments.beam_margin,
        "length_penalty": arguments.length_penalty,
        "max_length": arguments.max_length,
        "replace_unknown": False if arguments.keep_unknown else None,
    }
    files = resource_files(arguments)
    translator = Translator.load(
        [arguments.checkpoint, *arguments.ensemble],
        device=arguments.device,
        precision=arguments.precision,
        glossary=files["glossary"],
        memory=files["memory"],
        **{name: value for name, value in search.items() if value is not None},
    )
    as_json = arguments.json or arguments.n_best is not None
    n_best, attention = 1 if arguments.n_best is None else arguments.n_best, as_json or bool(arguments.attention)
    translator.translate_n_best([], n_best, to=arguments.to)  # refuses bad values before any input is read
    if any("\udc80" <= character <= "\udcff" for text in arguments.text for character in text):
        raise InputError("TEXT is not in this terminal's encoding; pass it on standard input with --encoding")
    if arguments.file:
        _translate_file(translator, arguments)
        return
    if arguments.document and not arguments.text and not sys.stdin.isatty():  # a sentence may run over several lines
        lines = [line for group in _piped(arguments.encoding) for line in group]
        _translate_text(translator, "".join(f"{line}\n" for line in lines), arguments.to)
        return
    line, hinted = 1, False
    for sentences in [arguments.text] if arguments.text else input_groups(arguments.encoding):
        if arguments.document:
            _translate_text(translator, "".join(f"{sentence}\n" for sentence in sentences), arguments.to)
            continue
        if not hinted and (hinted := _is_running_text(sentences, translator.directions[0][0])):
            log.info("This looks like running text. --document splits it into sentences, and keeps its layout")
        results = translator.translate_n_best(sentences, n_best, attention=attention, first_line=line, to=arguments.to)
        for sentence, translations in zip(sentences, results, strict=True):
            _write((_json(line, sentence, translations) if as_json else translations[0].text) + "\n")
            if arguments.attention and translations[0].attention is not None:
                path = arguments.attention
                if line > 1:
                    path = path.with_stem(f"{path.stem}-{line}")
                translations[0].save_attention(path, arguments.pieces)
                log.info(f"Drew {path}")
            line += 1


def _refuse_mixed_modes(arguments: argparse.Namespace) -> None:
    if bool(arguments.file) != bool(arguments.output or arguments.review) or (arguments.file and arguments.text):
        raise InputError(
            "To translate a file, give --file IN with --output OUT or --review SHEET.xlsx, and no other text"
        )
    if (arguments.document or arguments.file) and (
        arguments.json or arguments.attention or arguments.n_best is not None
    ):
        raise InputError(
            "--document and --file write plain text, so they cannot go with --json, --n-best or --attention"
        )
    for text in arguments.text:
        if re.fullmatch(r"\S+\.(txt|md|html?|docx?|srt|vtt|xlf|xliff|pdf|odt)", text, re.IGNORECASE) or (
            "." in text and os.path.isfile(text)
        ):
            raise InputError(f"{text} names a file: to translate what it holds, give --file IN --output OUT")


def _translate_file(translator: "Translator", arguments: argparse.Namespace) -> None:
    from rich.console import Console  # only now, to keep the start quick
    from rich.progress import Progress

    stop_on_signals()  # so that the partial file is removed
    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task("Translating", total=None)
        doubts = translator.translate_file(
            arguments.file,
            arguments.output,
            review=arguments.review,
            to=arguments.to,
            encoding=arguments.encoding,
            progress=lambda done, total: bar.update(task, completed=done, total=total),
        )
    if arguments.output:
        log.info(f"Wrote {arguments.output}")
    _list_doubts(doubts, 0 if arguments.review else _LISTED_DOUBTS)


def _translate_text(translator: "Translator", text: str, to: str | None) -> None:
    doubts: list[Doubt] = []
    _write(translator.translate_document(text, to=to, on_doubts=doubts.extend))
    _list_doubts(doubts)


def _list_doubts(doubts: "list[Doubt]", most: int = _LISTED_DOUBTS) -> None:
    if doubts:
        worst = f"; these are the worst {most}" if len(doubts) > most > 0 else ""
        log.info(f"Doubtful sentences: {len(doubts):,}{worst}")
    for doubt in doubts[:most]:
        confidence = "" if doubt.confidence is None else f" (confidence {doubt.confidence:.0f} of 100)"
        log.info(f"  {doubt.source}\n  {doubt.translation}\n      {doubt.reason}{confidence}")


def _write(text: str) -> None:
    print(printable(text) if sys.stdout.isatty() else text, end="", flush=True)


def _is_running_text(lines: list[str], language: str) -> bool:
    suspects = [line for line in lines if re.search(r"[.!?।؟]\s+\S|[。！？].", line)]
    if not suspects:
        return False
    from nmt.documents.sentences import split_sentences  # only now, to keep the start quick

    return any(len(split_sentences(line.strip(), language)) > 1 for line in suspects)


def _json(line: int, sentence: str, translations: "list[Translation]") -> str:
    fields = ("text", "score", "log_probability", "tokens", "alignment", "confidence", "doubt", "from_memory")
    record = {
        "line": line,
        "source": " ".join(sentence.replace("\ufeff", "").split()),
        "source_tokens": translations[0].source_tokens,
        "translations": [{name: getattr(translation, name) for name in fields} for translation in translations],
        "near_matches": [match._asdict() for match in translations[0].near_matches],
    }
    return json.dumps(record, ensure_ascii=False)


def input_groups(encoding: str) -> Iterator[list[str]]:
    return _prompted() if sys.stdin.isatty() else _piped(encoding)


def _prompted() -> Iterator[list[str]]:
    with suppress(ImportError):
        import readline  # noqa: F401  gives input() line editing and history
    print("Type a sentence and press Enter. Ctrl-D ends.", file=sys.stderr)
    with suppress(EOFError):
        while True:
            if not sys.stdout.isatty():  # input() would write its prompt among the translations
                print("> ", end="", file=sys.stderr, flush=True)
            yield [input("> " if sys.stdout.isatty() else "")]
    print(file=sys.stderr)


def _piped(encoding: str) -> Iterator[list[str]]:
    pending, saw_newline = "", False
    try:
        for text in codecs.iterdecode(_chunks(), encoding):
            if "\0" in text:
                raise UnicodeError
            *lines, pending = (pending + text).split("\n")
            saw_newline |= bool(lines)
            yield lines
    except (UnicodeError, LookupError) as error:
        raise InputError(f"The input is not {encoding} text: set --encoding (cp1252 or utf-16, say)") from error
    if pending.strip("\ufeff"):  # as in a corpus, CR ends lines only where there is no LF
        yield [pending] if saw_newline else pending.removesuffix("\r").split("\r")


def _chunks() -> Iterator[bytes]:
    chunks = iter(lambda: os.read(sys.stdin.fileno(), _CHUNK_BYTES), b"")
    info = os.fstat(sys.stdin.fileno())
    size = info.st_size if stat.S_ISREG(info.st_mode) else None
    if not sys.stderr.isatty() or sys.stdout.isatty() or (size is not None and size < _CHUNK_BYTES // 8):
        yield from chunks
        return
    from rich.console import Console  # only now, to keep the start quick
    from rich.progress import DownloadColumn, Progress

    columns = *Progress.get_default_columns(), DownloadColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Translating", total=size)
        for chunk in chunks:
            yield chunk
            bar.advance(task, len(chunk))

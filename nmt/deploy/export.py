"""Writing an export's folder, whole or not at all: its graphs, checked against the checkpoint, and its model card."""

import hashlib
import logging
import os
import random
import shutil
import tempfile
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from nmt.config.schema import MAX_SENTENCE_TOKENS, Config, SearchConfig
from nmt.corpus.pairs import Corpus
from nmt.deploy.web_page import offline_page, page_search
from nmt.documents.resources import Resources
from nmt.evaluation.finishing import best_search, calibrated
from nmt.evaluation.outputs import Evaluation, HeldOut, Scoring, translated
from nmt.evaluation.scores import SCORE_NAMES, names_to_print
from nmt.experiments.runs import RunFolder
from nmt.inference.checkpoint import Checkpoint, Header, load_checkpoint
from nmt.inference.confidence import quality_note
from nmt.inference.engine import Engine
from nmt.inference.exported import DESCRIPTION, ENCODER, FORMAT, STEP, read_description
from nmt.inference.loading import load_models
from nmt.inference.torch_backend import build_engine
from nmt.messages import InputError, command, extra, one_line, short_path
from nmt.pages import render
from nmt.storage import checksum, write_json, write_text
from nmt.text import PAD, SYMBOLS, evenly
from nmt.text.languages import name_of
from nmt.text.subwords import BYTES
from nmt.text.tokenizers import Tokenizer

log = logging.getLogger(__name__)

CARD, PAGE = "README.md", "translate.html"
_FILES = (DESCRIPTION, PAGE, CARD, ENCODER, STEP)  # in the order in which they are swapped in
_DRAFT = ".nmt-export-"
_SEAL = b"\n<!-- sha256 "

_SENTENCES = 300
_TOLERANCE = {"fp32": 1e-3, "int8": 0.1}  # the mean gap in log-probability, per token

_SCORES = [name for name in SCORE_NAMES if not name.startswith(("rouge", "ter", "perplexity"))]


@dataclass(frozen=True)
class Check:
    sentences: int
    same: int  # translations
    scores: dict[str, Evaluation]  # by what translated; empty without the run's validation sentences
    in_page: Evaluation | None  # if the page searches in another way


def export(location: Path, folder: Path, precision: str, with_page: bool, files: dict[str, Any]) -> None:
    """Exports a checkpoint into `folder`. `files` are those of the glossary and the memory."""
    _refuse_if_more_than_an_export(folder)
    checkpoint = load_checkpoint(location)
    if checkpoint.header.config.model.pretrained:
        how = command(
            "nmt-train",
            "experiment=auto",
            f"teacher={short_path(location)}",
            "+data.extra.text.sources=FILE",
            "data.path=PAIRS",
        )
        raise InputError(
            f"A pretrained model is too large to export. Distil it into a small one, and export that: {how}"
        )
    resources = Resources(checkpoint.header.tokenizers.directions[0], {}, files, checkpoint.header.provenance.headers)
    # Renaming is atomic within one file system only, and a folder that exists may be a mount point.
    beside = folder if folder.is_dir() else folder.parent
    beside.mkdir(parents=True, exist_ok=True)
    for left_by_a_kill in folder.glob(f"{_DRAFT}*"):
        shutil.rmtree(left_by_a_kill)
    with tempfile.TemporaryDirectory(dir=beside, prefix=_DRAFT) as scratch:
        (draft := Path(scratch, "new")).mkdir()
        result = _write(checkpoint, draft, precision, with_page, resources)
        if folder.exists():
            _swap_in(draft, folder)
        else:
            draft.rename(folder)
    log.info(f"Checked on {result.sentences} sentences: {result.same} translations are the same as the checkpoint's")
    for name, evaluation in result.scores.items():
        log.info(f"  {name}: {evaluation.brief()}")
    written = [folder / name for name in sorted(_FILES) if name != CARD and (folder / name).exists()]
    sizes = (f"{path.name} {path.stat().st_size / 1e6:.1f} MB" for path in written)
    log.info(f"Wrote {short_path(folder)}: {', '.join(sizes)}")


def _swap_in(draft: Path, folder: Path) -> None:
    """Replaces an earlier export's files. The folder itself stays, as a shell may stand in it.

    From the description on, the checksums show a kill.
    """
    (folder / CARD).unlink(missing_ok=True)  # only the old description can vouch for a card of format 1
    for name in _FILES:
        if (draft / name).exists():
            os.replace(draft / name, folder / name)
        elif (folder / name).exists():
            (folder / name).unlink()
            log.warning(f"Removed the earlier export's {name}, which held the earlier model")


def _refuse_if_more_than_an_export(folder: Path) -> None:
    """Refuses a folder that holds anything of the user's own. What a file manager leaves behind does not count."""
    names = [path.name for path in folder.iterdir()] if folder.is_dir() else []
    present = {name for name in names if not name.startswith(".") and name.lower() not in ("thumbs.db", "desktop.ini")}
    try:
        description = read_description(folder)
    except InputError:
        description = {}
    was_exported = "tokenizers" in description or {ENCODER, STEP} <= present
    if folder.is_file() or (present and not (was_exported and present <= {*_FILES})):
        raise InputError(f"{folder} exists and holds more than an export: choose a new folder")
    if CARD in present:
        card = (folder / CARD).read_bytes()
        if card != _sealed(card.rpartition(_SEAL)[0]) and checksum([folder / CARD]) != description.get("card_sha256"):
            raise InputError(
                f"{folder / CARD} has been edited, and would be lost: move it away, or choose a new folder"
            )


def _sealed(card: bytes) -> bytes:
    """Ends a card with its own checksum, so that an edit shows whatever has become of the other files."""
    return card + _SEAL + hashlib.sha256(card).hexdigest().encode() + b" -->\n"


def _write(checkpoint: Checkpoint, folder: Path, precision: str, with_page: bool, resources: Resources) -> Check:
    with extra("export", "Exporting"):
        from nmt.deploy.graphs import trace
        from nmt.deploy.quantizing import quantize

    config, tokenizers = checkpoint.header.config, checkpoint.header.tokenizers
    run = RunFolder(checkpoint.run) if checkpoint.run else None
    metrics = run.metrics() if run else {}
    # Another checkpoint in a run's folder has other scores than those of the run.
    metrics = {tag: x for tag, x in metrics.items() if checkpoint.is_best_of_run or tag.startswith("data/")}
    original, description = build_engine([checkpoint], "cpu", "32-true"), _description(checkpoint, metrics, precision)
    model, val = checkpoint.build_model().float(), _validation_sample(run) if run else None
    if val and not original.calibration:  # a run from before format 3, or one that has not finished
        original.calibration = _calibration(original, val, config, config.search)
    description |= {"calibration": original.calibration} | {
        kind: resources.pairs(kind) for kind in ("glossary", "memory")
    }
    try:
        for name, graph in zip((ENCODER, STEP), trace(model, tokenizers.unwritable), strict=True):
            if precision == "int8":
                quantize(graph, products=name == STEP)
            (folder / name).write_bytes(graph.SerializeToString())
        description["sha256"] = {name: checksum([folder / name]) for name in (ENCODER, STEP)}
        write_json(folder / DESCRIPTION, description)
        exported = load_models([folder]).engine("cpu", None)
        search = _search_for_page(exported, val, config)
        result = check(original, exported, config, val, precision, search)
    except OSError:
        raise
    except Exception as error:  # a plug-in may do anything, and the tracer and the runtime raise many kinds
        cause = f"{one_line(error.__cause__ or error):.300}"
        names = f"model.architecture={config.model.architecture} with model.attention={config.model.attention}"
        raise InputError(f"Cannot export {names}. {cause}") from error
    write_card(folder / CARD, checkpoint.header, description, sum(x.numel() for x in model.parameters()), result)
    if with_page and config.tokenizer.model:
        log.warning(f"There is no {PAGE}, as the page cannot run a SentencePiece model of your own")
    elif with_page:
        scores = description["scores"]
        if val and result.in_page:  # the page's own search has been scored on validation alone
            scores = {tag: x for tag, x in scores.items() if tag != "test/chrf"}
            scores["val/chrf"] = result.in_page.main_scores["chrf"]
            exported.calibration |= _calibration(exported, val, config, search)
        try:
            write_text(folder / PAGE, offline_page(folder, exported, search, scores, resources))
        except InputError as error:
            log.warning(f"There is no {PAGE}. {error}; then run this command again")
    return result


def _calibration(engine: Engine, val: Corpus, config: Config, search: SearchConfig) -> dict[str, list[float]]:
    main = engine.tokenizers.directions[0]
    return {main.target: calibrated(engine, HeldOut("", val, main), search, config.bleu)[0]}


def _search_for_page(engine: Engine, val: Corpus | None, config: Config) -> SearchConfig:
    """Returns the page's beam search.

    A run from before format 3 that chose MBR did not keep its best length penalty.
    """
    beam = page_search(config.search)
    if val and config.search.mbr_samples and beam.length_penalty == 1:
        return best_search(engine, val, replace(config, search=beam, auto=["search.length_penalty"]))
    return beam


def _description(checkpoint: Checkpoint, metrics: dict[str, Any], precision: str) -> dict[str, Any]:
    """Returns the contents of model.json. Nothing in it names a file, or a sentence of the corpus."""
    header, config = checkpoint.header, checkpoint.header.config
    sizes = {tag: count for tag, count in metrics.items() if tag.startswith("data/") and tag.endswith("pairs")}
    return {
        "format": FORMAT,
        "precision": precision,
        "settings": {
            "data": {"source_lang": config.data.source_lang, "target_lang": config.data.target_lang},
            "search": asdict(config.search),
            "bleu": asdict(config.bleu),
            "select_by": config.select_by,
        },
        "scores": sizes | header.scores | {tag: x for tag, x in metrics.items() if tag.startswith("test/")},
        "lineage": header.provenance.lineage,
        "headers": header.provenance.headers,
        "tokenizers": header.tokenizers.state(),
    }


def check(
    original: Engine, exported: Engine, config: Config, val: Corpus | None, precision: str, in_page: SearchConfig
) -> Check:
    """Compares the export's translations and log-probabilities with the checkpoint's."""
    sources = val.sources if val else _made_up(original.tokenizers.source)
    expected, from_export = (translated(engine, sources, config.search) for engine in (original, exported))
    gap = tokens = 0.0
    for direction in dict.fromkeys(direction.target for direction in original.tokenizers.directions):
        for batch in original.batches(sources, expected, to=direction):
            gap += np.abs(np.subtract(original.log_probabilities(batch), exported.log_probabilities(batch))).sum()
            tokens += np.count_nonzero(batch.target != PAD)
    if not gap / tokens < _TOLERANCE[precision]:
        remedy = "try --precision fp32" if precision == "int8" else "does the model branch on a tensor's size or value?"
        raise InputError(
            f"The export's log-probabilities are {gap / tokens:.2g} a token off the checkpoint's: {remedy}"
        )
    outputs = {
        f"The checkpoint, {config.search.description}": expected,
        f"This export, {config.search.description}": from_export,
    }
    page_name = f"The page, {in_page.description}"
    if in_page != config.search:
        outputs[page_name] = translated(exported, sources, in_page)
    language, scoring = config.data.target_lang, Scoring(config.bleu)
    scores = {name: Evaluation(val, lines, scoring, language) for name, lines in outputs.items()} if val else {}
    return Check(len(sources), sum(map(str.__eq__, expected, from_export)), scores, scores.get(page_name))


def _validation_sample(run: RunFolder) -> Corpus:
    val = Corpus.read(run.validation)
    return val.select(evenly([row for row, source in enumerate(val.sources) if source], _SENTENCES))


def _made_up(tokenizer: Tokenizer) -> list[str]:
    """Returns strings of tokens, from short to long, to check a checkpoint that comes without its run."""
    tokens = [token for token in tokenizer.vocabulary[len(SYMBOLS) :] if token not in BYTES] or ["a"]
    choose = random.Random(0).choices
    return [tokenizer.join(choose(tokens, k=length)).strip() or "a" for length in range(1, 25)]


def write_card(path: Path, header: Header, description: dict[str, Any], parameters: int, check: Check) -> None:
    scores, main = description["scores"], header.tokenizers.directions[0]
    card = render(
        "deploy/card.md",
        config=header.config,
        tokenizers=header.tokenizers,
        distinct_sources=len(header.provenance.seen.sources),
        synthetic=[name for name, extra in header.config.data.extra.items() if extra.synthetic],
        precision=description["precision"],
        parameters=parameters,
        scores=scores,
        tests=[tag.removesuffix("/bleu") for tag in scores if tag.startswith("test/") and tag.endswith("/bleu")],
        score_names=names_to_print(_SCORES, header.config.bleu.lowercase),
        check=check,
        lineage=header.provenance.lineage,
        glossary=len(description["glossary"]),
        memory=len(description["memory"]),
        remembered_training=int(
            header.provenance.seen.sentences([source for source, _ in description["memory"]]).sum()
        ),
        note=quality_note(scores, main, main),
        name_of=name_of,
        most_tokens=MAX_SENTENCE_TOKENS,
        version=version("nmt"),
    )
    path.write_bytes(_sealed(f"{card}\n".encode()))

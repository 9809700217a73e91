"""Writing an export's folder, whole or not at all."""

import hashlib
import logging
import os
import shutil
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

from nmt.errors import InputError, extra
from nmt.export.card import write_card
from nmt.export.checking import Check, check
from nmt.export.web_page import offline_page, page_search
from nmt.inference.checkpoint import Checkpoint, load_checkpoint
from nmt.inference.exported import DESCRIPTION, ENCODER, FORMAT, STEP, read_description
from nmt.inference.loading import load_models
from nmt.inference.torch_backend import build_engine
from nmt.runs.folder import RunFolder
from nmt.runs.formatting import short_path
from nmt.storage import write_json, write_text

log = logging.getLogger(__name__)

CARD, PAGE = "README.md", "translate.html"
_FILES = {DESCRIPTION, ENCODER, STEP, CARD, PAGE}


def export(location: Path, folder: Path, precision: str, with_page: bool) -> None:
    present = _replaceable(folder)
    checkpoint = load_checkpoint(location)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=f".{folder.name}.") as scratch:
        (draft := Path(scratch, "new")).mkdir()
        result = _write(checkpoint, draft, precision, with_page)
        if folder.exists():  # the folder itself stays, as a shell may stand in it
            for name in present - {path.name for path in draft.iterdir()}:
                log.warning(f"Removed the earlier export's {name}, which held the earlier model")
                (folder / name).unlink()
            for path in draft.iterdir():
                os.replace(path, folder / path.name)
        else:
            shutil.move(draft, folder)
    log.info(f"Checked on {result.sentences} sentences: {result.same} translations are the same as the checkpoint's")
    for name, evaluation in result.scores.items():
        log.info(f"  {name}: {evaluation.brief()}")
    sizes = (
        f"{path.name} {path.stat().st_size / 1e6:.1f} MB" for path in sorted(folder.iterdir()) if path.name != CARD
    )
    log.info(f"Wrote {short_path(folder)}: {', '.join(sizes)}")


def _replaceable(folder: Path) -> set[str]:
    """The files of an earlier export. Anything of the user's own is a reason to stop."""
    present = {path.name for path in folder.iterdir()} if folder.is_dir() else set()
    if folder.is_file() or (present and not (DESCRIPTION in present and STEP in present and present <= _FILES)):
        raise InputError(f"{folder} exists and holds more than an export: choose a new folder")
    if CARD in present and read_description(folder).get("card_sha256") != _digest(folder / CARD):
        raise InputError(f"{folder / CARD} has been edited, and would be lost: move it away, or choose a new folder")
    return present


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _write(checkpoint: Checkpoint, folder: Path, precision: str, with_page: bool) -> Check:
    with extra("export", "Exporting"):
        from nmt.export.quantize import quantize
        from nmt.export.tracing import trace

    config, tokenizers = checkpoint.header.config, checkpoint.header.tokenizers
    run = RunFolder(checkpoint.run) if checkpoint.run else None
    metrics = run.metrics() if run else {}
    # Another checkpoint in a run's folder has other scores than those of the run.
    metrics = {tag: x for tag, x in metrics.items() if checkpoint.is_best_of_run or tag.startswith("data/")}
    original, description = build_engine([checkpoint], "cpu", "32-true"), _description(checkpoint, metrics, precision)
    write_json(folder / DESCRIPTION, description)
    model = checkpoint.build_model().float()
    try:
        for name, graph in zip((ENCODER, STEP), trace(model, tokenizers.unwritable), strict=True):
            if precision == "int8":
                quantize(graph, products=name == STEP)
            (folder / name).write_bytes(graph.SerializeToString())
        result = check(original, load_models([folder]).engine("cpu", None), config, run, precision)
    except OSError:
        raise
    except Exception as error:  # a plug-in may do anything, and the tracer and the runtime raise many kinds
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:300]
        names = f"model.architecture={config.model.architecture} with model.attention={config.model.attention}"
        raise InputError(f"Cannot export {names}. {cause}") from error
    write_card(folder / CARD, checkpoint.header, description, sum(x.numel() for x in model.parameters()), result)
    write_json(folder / DESCRIPTION, description | {"card_sha256": _digest(folder / CARD)})
    if with_page:
        scores, search = description["scores"], page_search(config.search)
        if result.in_page:  # the page's own search has been scored on validation alone
            scores = {tag: x for tag, x in scores.items() if tag != "test/chrf"}
            scores["val/chrf"] = result.in_page.main_scores["chrf"]
        try:
            write_text(folder / PAGE, offline_page(folder, tokenizers, search, scores))
        except InputError as error:
            log.warning(f"There is no {PAGE}. {error}; then run this command again")
    return result


def _description(checkpoint: Checkpoint, metrics: dict[str, Any], precision: str) -> dict[str, Any]:
    """Nothing in it names a file, or a sentence of the corpus."""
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
        "tokenizers": header.tokenizers.state(),
    }

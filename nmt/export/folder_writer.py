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
from nmt.storage import checksum, write_json, write_text

log = logging.getLogger(__name__)

CARD, PAGE = "README.md", "translate.html"
_FILES = (DESCRIPTION, PAGE, CARD, ENCODER, STEP)  # in the order in which they are swapped in
_DRAFT = ".nmt-export-"
_SEAL = b"\n<!-- sha256 "


def export(location: Path, folder: Path, precision: str, with_page: bool) -> None:
    _refuse_if_more_than_an_export(folder)
    checkpoint = load_checkpoint(location)
    # Renaming is atomic within one file system only, and a folder that exists may be a mount point.
    beside = folder if folder.is_dir() else folder.parent
    beside.mkdir(parents=True, exist_ok=True)
    for left_by_a_kill in folder.glob(f"{_DRAFT}*"):
        shutil.rmtree(left_by_a_kill)
    with tempfile.TemporaryDirectory(dir=beside, prefix=_DRAFT) as scratch:
        (draft := Path(scratch, "new")).mkdir()
        result = _write(checkpoint, draft, precision, with_page)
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
    """The folder itself stays, as a shell may stand in it. From the description on, the checksums show a kill."""
    (folder / CARD).unlink(missing_ok=True)  # only the old description can vouch for a card of format 1
    for name in _FILES:
        if (draft / name).exists():
            os.replace(draft / name, folder / name)
        elif (folder / name).exists():
            (folder / name).unlink()
            log.warning(f"Removed the earlier export's {name}, which held the earlier model")


def _refuse_if_more_than_an_export(folder: Path) -> None:
    """Anything of the user's own is a reason to stop. What a file manager leaves behind is not."""
    names = [path.name for path in folder.iterdir()] if folder.is_dir() else []
    present = {name for name in names if not name.startswith(".") and name.lower() not in ("thumbs.db", "desktop.ini")}
    try:
        description = read_description(folder)
    except InputError:
        description = {}
    is_export = "tokenizers" in description or {ENCODER, STEP} <= present
    if folder.is_file() or (present and not (is_export and present <= {*_FILES})):
        raise InputError(f"{folder} exists and holds more than an export: choose a new folder")
    if CARD in present:
        card = (folder / CARD).read_bytes()
        if card != _sealed(card.rpartition(_SEAL)[0]) and checksum([folder / CARD]) != description.get("card_sha256"):
            raise InputError(
                f"{folder / CARD} has been edited, and would be lost: move it away, or choose a new folder"
            )


def _sealed(card: bytes) -> bytes:
    """A card ends with its own checksum, so that an edit shows whatever has become of the other files."""
    return card + _SEAL + hashlib.sha256(card).hexdigest().encode() + b" -->\n"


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
    model = checkpoint.build_model().float()
    try:
        for name, graph in zip((ENCODER, STEP), trace(model, tokenizers.unwritable), strict=True):
            if precision == "int8":
                quantize(graph, products=name == STEP)
            (folder / name).write_bytes(graph.SerializeToString())
        description["sha256"] = {name: checksum([folder / name]) for name in (ENCODER, STEP)}
        write_json(folder / DESCRIPTION, description)
        result = check(original, load_models([folder]).engine("cpu", None), config, run, precision)
    except OSError:
        raise
    except Exception as error:  # a plug-in may do anything, and the tracer and the runtime raise many kinds
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:300]
        names = f"model.architecture={config.model.architecture} with model.attention={config.model.attention}"
        raise InputError(f"Cannot export {names}. {cause}") from error
    write_card(folder / CARD, checkpoint.header, description, sum(x.numel() for x in model.parameters()), result)
    (folder / CARD).write_bytes(_sealed((folder / CARD).read_bytes()))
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

"""From what the user names as a model to `Models`. Only a checkpoint makes this import torch."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nmt.config.parsing import parse
from nmt.config.schema import SearchConfig
from nmt.config.stored import upgrade
from nmt.corpus.pairs import Seen
from nmt.documents.resources import Pairs, PairsFile, Resources
from nmt.inference.engine import Engine
from nmt.inference.exported import OnnxBackend, check_graphs, is_export, read_description
from nmt.messages import InputError
from nmt.text.tokenizers import Direction, Tokenizers

if TYPE_CHECKING:
    from nmt.inference.checkpoint import Checkpoint

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Models:
    """A checkpoint, an ensemble or an export. An ensemble has its first model's settings."""

    paths: list[Path]
    settings: dict[str, Any]  # as in config.yaml; an export keeps only those for translating and scoring
    search: SearchConfig
    tokenizers: Tokenizers
    engine: Callable[[str, str | None], Engine]  # from a device and a precision
    scores: dict[str, Any]  # by their tags
    split: dict[str, str] | None = None  # a fingerprint of each split; an export knows nothing of its corpus
    seen: Seen = Seen()  # what any of them was trained on, as far as is known
    inherited: Seen = Seen()  # by the first one, whose split depends on it
    stored_pairs: dict[str, Pairs] = field(default_factory=dict)  # an export's glossary and memory
    checkpoints: "Sequence[Checkpoint]" = ()
    lineage: Sequence[dict[str, Any]] = ()  # the pretrained models that any of them started or learnt from
    headers: tuple[str, ...] = ()  # of its corpus's two columns

    def resources(
        self,
        glossary: Sequence[PathLike | PairsFile],
        memory: Sequence[PathLike | PairsFile],
        target_first: bool = False,
    ) -> Resources:
        files = {"glossary": glossary, "memory": memory}
        return Resources(self.tokenizers.directions[0], self.stored_pairs, files, self.headers, target_first)


def load_models(locations: Sequence[PathLike]) -> Models:
    paths = [Path(location).expanduser() for location in locations]
    if not paths:
        raise InputError("No checkpoint was given")
    if any(map(is_export, paths)):
        if len(paths) > 1:
            raise InputError("An export cannot be part of an ensemble: name the runs that it was made from")
        return _load_export(paths[0])
    from nmt.inference.checkpoint import load_checkpoint

    return models_of(list(map(load_checkpoint, paths)))


def models_of(checkpoints: "list[Checkpoint]") -> Models:
    from nmt.inference.torch_backend import build_engine

    paths = [
        checkpoint.run if checkpoint.run and checkpoint.is_best_of_run else checkpoint.path
        for checkpoint in checkpoints
    ]
    header, seen = (
        checkpoints[0].header,
        reduce(Seen.__or__, (checkpoint.header.provenance.seen for checkpoint in checkpoints)),
    )
    settings, engine = header.config.values(), partial(build_engine, checkpoints)
    return Models(
        paths,
        settings,
        header.config.search,
        header.tokenizers,
        engine,
        header.scores,
        header.provenance.split,
        seen,
        header.provenance.inherited,
        checkpoints=checkpoints,
        lineage=[model for checkpoint in checkpoints for model in checkpoint.header.provenance.lineage],
        headers=header.provenance.headers,
    )


def _load_export(folder: Path) -> Models:
    description = read_description(folder)
    try:
        settings, scores, stored = upgrade(description["settings"]), description["scores"], description["precision"]
        main = Direction.of(settings["data"]["source_lang"], settings["data"]["target_lang"])
        tokenizers = Tokenizers.from_state(description["tokenizers"], main)
        search = parse(SearchConfig, settings["search"], "search")
        check_graphs(folder, description)
    except InputError:
        raise
    except (KeyError, TypeError, AttributeError, RuntimeError, ValueError) as error:
        raise InputError(f"{folder} is a damaged export: {error!r}") from error

    def engine(device: str, precision: str | None) -> Engine:
        if device not in ("auto", "cpu") or precision:
            raise InputError(f"{folder} is an export, which runs on the CPU in {stored}: give no device or precision")
        return Engine(OnnxBackend(folder), tokenizers, description.get("calibration"))

    stored_pairs = {kind: description.get(kind, []) for kind in ("glossary", "memory")}
    origin = {"lineage": description.get("lineage", []), "headers": tuple(description.get("headers", ()))}
    return Models([folder], settings, search, tokenizers, engine, scores, stored_pairs=stored_pairs, **origin)

"""Opening whatever the user names as a model."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from nmt.config.schema import Config
from nmt.errors import InputError
from nmt.inference.engine import Engine
from nmt.text.tokenizers import Tokenizers


@dataclass(frozen=True)
class Models:
    """One model or an ensemble. The settings are the first one's."""

    paths: list[Path]
    config: Config
    tokenizers: Tokenizers
    split: dict[str, str]  # a fingerprint of each split
    source_hashes: np.ndarray  # of what they were trained on
    engine: Callable[[str, str | None], Engine]  # from a device and a precision


def load_models(locations: Sequence[str | os.PathLike[str]]) -> Models:
    if not locations:
        raise InputError("No checkpoint was given")
    from nmt.inference.checkpoint import load_checkpoint
    from nmt.inference.torch_backend import build_engine

    checkpoints = list(map(load_checkpoint, locations))
    paths = [one.path.parents[1] if one.path.match("checkpoints/best.ckpt") else one.path for one in checkpoints]
    header, hashes = checkpoints[0].header, np.concatenate([one.header.source_hashes for one in checkpoints])
    return Models(paths, header.config, header.tokenizers, header.split, hashes, partial(build_engine, checkpoints))

"""Writing checkpoints so that no accident costs a run."""

import io
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.plugins.io import TorchCheckpointIO

from nmt.errors import non_finite
from nmt.inference.checkpoint import HEADER_KEY
from nmt.storage import replacing

_FOR_TRANSLATING = ("epoch", "global_step", "pytorch-lightning_version", "state_dict", HEADER_KEY)


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own saves go through the temp folder, which is not atomic across file systems."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        keys = (storage_options or {}).get("keys", checkpoint)
        contents = io.BytesIO()  # torch would turn a full disk into an error that does not say so
        torch.save({key: checkpoint[key] for key in keys}, contents)
        with replacing(Path(path)) as file:
            file.write(contents.getbuffer())

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        return torch.load(path, map_location="cpu", weights_only=True)


def save(trainer: Trainer, path: Path, resumable: bool) -> None:
    module: Any = trainer.lightning_module
    if not all(parameter.isfinite().all() for parameter in module.parameters()):
        raise non_finite("weight", trainer.global_step)
    trainer.save_checkpoint(path, weights_only=False, storage_options=None if resumable else {"keys": _FOR_TRANSLATING})
    module.progress.lap(training=False)


def update_settings(path: Path, settings: dict[str, Any]) -> None:
    """For what is chosen only after training."""
    files = AtomicCheckpointIO()
    checkpoint = files.load_checkpoint(path)
    checkpoint[HEADER_KEY]["config"] |= settings
    files.save_checkpoint(checkpoint, path)

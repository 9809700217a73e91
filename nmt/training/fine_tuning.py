"""Starting from another run's weights or a pretrained model's, with rows for the new corpus's tokens."""

import logging
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from nmt.config.parsing import AUTO
from nmt.config.schema import Config
from nmt.corpus.dataset import Dataset
from nmt.experiments.leases import free_memory
from nmt.inference.checkpoint import Checkpoint
from nmt.inference.devices import memory_for_search, trains_on_gpu
from nmt.inference.hub import ModelSize, pretrained_checkpoint
from nmt.messages import InputError
from nmt.model.registry import build_model
from nmt.text import SYMBOLS
from nmt.text.tokenizers import Tokenizer, Tokenizers
from nmt.training.vocabulary import SIDES, PretrainedOptions

log = logging.getLogger(__name__)

_LARGEST_AUTO_BATCH = 3000  # tokens
_VALUES_IN_A_LAYER = {"cpu": 50, "cuda": 15}  # for each token, in widths of 4 bytes; a GPU keeps most in 2
_LIBRARIES = 2**30  # bytes


def fetched(draft: Config, dataset: Dataset) -> Checkpoint:
    """Returns the pretrained model that the settings name, as a parent."""
    sides = [side for part in dataset.parts for side in (part.corpus.sources, part.corpus.targets)]
    text = sides if draft.model.read_options(PretrainedOptions).trim else []
    return pretrained_checkpoint(draft, dataset.direction, text, partial(_check_memory, draft))


def _check_memory(draft: Config, size: ModelSize) -> None:
    """Refuses a model whose training would not fit in memory.

    A trained weight has a gradient and AdamW's two averages. A step keeps each layer's output for each token, and a
    validation its search. A GPU that runs out says so, and is refused only if the weights alone are too much.
    """
    settings, device = size.settings, torch.device("cuda" if trains_on_gpu(draft) else "cpu")
    trained = size.in_tables if draft.model.lora else size.parameters
    layers, width = 2 * settings.num_hidden_layers, settings.hidden_size
    batch_tokens = _LARGEST_AUTO_BATCH if draft.data.batch_tokens == AUTO else draft.data.batch_tokens
    tokens = (batch_tokens or 30 * draft.data.batch_size) * (2 if draft.loss.rdrop else 1)
    in_a_step = 4 * tokens * (layers * width * _VALUES_IN_A_LAYER[device.type] + 4 * size.in_tables / width)
    weights = 4 * (size.parameters + 3 * trained) + _LIBRARIES
    passing = max(in_a_step, memory_for_search(device))
    if device.type == "cuda":
        needed, least, present = weights + passing, weights, torch.cuda.get_device_properties(0).total_memory
    else:  # saving copies all of those
        needed = least = 2 * weights - _LIBRARIES + passing
        present = free_memory()
    message = f"Training {size.parameters / 1e6:,.0f} M parameters needs about {needed / 2**30:.1f} GiB"
    if least > present:
        remedy = "a smaller model.name" if draft.model.lora else "model.lora=16, or a smaller model.name"
        raise InputError(f"{message}, and there are {present / 2**30:.1f}", key="model.name", remedy=f"try {remedy}")
    log.info(f"{message} of {'the GPU' if device.type == 'cuda' else 'memory'}")


def grown(parent: Checkpoint, tokenizers: Tokenizers, seed: int) -> Checkpoint:
    """Returns the parent with extended `tokenizers`, and with weights for their new tokens and tags."""
    weights = _grown(parent, tokenizers, seed)
    return replace(parent, header=replace(parent.header, tokenizers=tokenizers), weights=weights)


def _grown(parent: Checkpoint, new: Tokenizers, seed: int) -> dict[str, Tensor]:
    """Adds rows to the weights of any architecture: a dimension is a vocabulary's if it changes with its size."""
    old, config = parent.header.tokenizers, parent.header.config.model
    weights = dict(parent.weights)
    if new.sizes == old.sizes:
        return weights
    for index, side in enumerate(SIDES):
        is_tied = config.tie_embeddings == "all"
        sizes = [size + 1 if place == index or is_tied else size for place, size in enumerate(old.sizes)]
        with torch.device("meta" if config.pretrained else "cpu"):  # only the shapes matter
            probes = build_model(config, *sizes).state_dict()
        for name, probe in probes.items():
            table = parent.weights[name]
            for dim in (dim for dim in range(table.dim()) if probe.size(dim) != table.size(dim)):
                rows = _rows(table.movedim(dim, 0), getattr(old, side), getattr(new, side), len(new.tags), seed)
                weights[name] = rows.movedim(0, dim).contiguous()
    return weights


def _rows(table: Tensor, old: Tokenizer, new: Tokenizer, tags: int, seed: int) -> Tensor:
    """Adds a row for each new token: the mean of the old pieces that spell it, or else of all, plus noise."""
    known, size = table[len(SYMBOLS) : len(old.vocabulary)], len(new.vocabulary) + tags
    noise = torch.randn(size, *table.shape[1:], generator=torch.Generator().manual_seed(seed), dtype=table.dtype)
    rows = table.mean(dim=0) + noise * (known if len(known) > 1 else table).std(dim=0) / 2
    rows[: len(old.vocabulary)] = table[: len(old.vocabulary)]
    rows[len(new.vocabulary) :][: len(table) - len(old.vocabulary)] = table[len(old.vocabulary) :]  # the old tags
    for index in range(len(old.vocabulary), len(new.vocabulary)):
        if pieces := old.spelling(new.vocabulary[index]):
            rows[index] = table[pieces].mean(dim=0)
    return rows

"""Starting from weights learnt elsewhere: another run's, with a vocabulary that can write the new corpus, or word
vectors in the text format of GloVe, word2vec and fastText.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from nmt.config.schema import ModelConfig
from nmt.inference.checkpoint import Checkpoint
from nmt.messages import InputError
from nmt.model.protocol import Embedding, Model
from nmt.model.registry import build_model
from nmt.text import SYMBOLS
from nmt.text.tokenizers import Tokenizer, Tokenizers
from nmt.training.datamodule import TranslationDataModule

log = logging.getLogger(__name__)

_SIDES = ("source", "target")
_EXAMPLES = 8


def extended(parent: Checkpoint, data: TranslationDataModule) -> Checkpoint:
    """The parent, with the new corpus's tokens and tags."""
    old, config = parent.header.tokenizers, data.config.tokenizer
    new = old
    if config.extend:
        learnt, everything = data.learn_tokenizers(), config.extend is True
        source, target = (getattr(old, side).extended(getattr(learnt, side), everything) for side in _SIDES)
        new = replace(old, source=source, target=target)
    new = data.tagged(new)
    for side in ("target",) if config.joint else _SIDES:
        if added := getattr(new, side).vocabulary[len(getattr(old, side).vocabulary) :]:
            name = "vocabulary" if config.joint else f"{side} vocabulary"
            log.info(
                f"Added {len(added):,} tokens to the {name} (tokenizer.extend), such as {' '.join(added[:_EXAMPLES])}"
            )
    return replace(parent, header=replace(parent.header, tokenizers=new), weights=_grown(parent, new, data.config.seed))


def _grown(parent: Checkpoint, new: Tokenizers, seed: int) -> dict[str, Tensor]:
    """Any architecture will do: a dimension runs over a vocabulary if it changes with that vocabulary's size."""
    old, config = parent.header.tokenizers, parent.header.config.model
    weights = dict(parent.weights)
    if new.sizes == old.sizes:
        return weights
    for index, side in enumerate(_SIDES):
        is_tied = config.tie_embeddings == "all"
        sizes = [size + 1 if place == index or is_tied else size for place, size in enumerate(old.sizes)]
        for name, probe in build_model(config, *sizes).state_dict().items():
            table = parent.weights[name]
            for dim in (dim for dim in range(table.dim()) if probe.size(dim) != table.size(dim)):
                rows = _rows(table.movedim(dim, 0), getattr(old, side), getattr(new, side), len(new.tags), seed)
                weights[name] = rows.movedim(0, dim).contiguous()
    return weights


def _rows(table: Tensor, old: Tokenizer, new: Tokenizer, tags: int, seed: int) -> Tensor:
    """A new token starts at the mean of the old pieces that spell it, or else as a typical row plus noise."""
    known, size = table[len(SYMBOLS) : len(old.vocabulary)], len(new.vocabulary) + tags
    noise = torch.randn(size, *table.shape[1:], generator=torch.Generator().manual_seed(seed), dtype=table.dtype)
    rows = table.mean(dim=0) + noise * (known if len(known) > 1 else table).std(dim=0) / 2
    rows[: len(old.vocabulary)] = table[: len(old.vocabulary)]
    rows[len(new.vocabulary) :][: len(table) - len(old.vocabulary)] = table[len(old.vocabulary) :]  # the old tags
    for index in range(len(old.vocabulary), len(new.vocabulary)):
        if pieces := old.spelling(new.vocabulary[index]):
            rows[index] = table[pieces].mean(dim=0)
    return rows


@torch.no_grad()
def load_word_vectors(model: Model, config: ModelConfig, tokenizers: Tokenizers) -> None:
    for side, tokenizer in (("source", tokenizers.source), ("target", tokenizers.target)):
        if not (path := getattr(config, f"{side}_vectors")):
            continue
        if not isinstance(embedding := getattr(model, f"{side}_embedding", None), Embedding):
            raise InputError(f"model.{side}_vectors needs a model whose {side}_embedding is an nmt.plugins.Embedding")
        vectors = read_vectors(path, tokenizer.vocabulary, config.embedding_size, tokenizer.lowercase)
        weight = embedding.table.weight
        weight[list(vectors)] = torch.from_numpy(np.stack(list(vectors.values()))).to(weight) / embedding.scale
        log.info(f"{path}: vectors for {len(vectors):,} of {len(tokenizer.vocabulary):,} tokens")


def read_vectors(path: str, vocabulary: Sequence[str], size: int, lowercase: bool) -> dict[int, np.ndarray]:
    """The vector of each id whose word the file has. The file is streamed, since it may run to gigabytes."""
    ids = {word.lower() if lowercase else word: index for index, word in enumerate(vocabulary)}
    vectors: dict[int, np.ndarray] = {}
    try:
        with open(path, encoding="utf-8-sig", newline="\n") as file:
            for number, line in enumerate(file, start=1):
                word, _, rest = line.replace("\t", " ").partition(" ")
                index = ids.get(word.lower() if lowercase else word)
                if index is None or (index in vectors and word not in ids):  # the exact spelling wins
                    continue
                values = rest.split()
                if len(values) == size:
                    vectors[index] = np.array(values, np.float32)
                elif (number > 1 or len(values) != 1) and (len(values) < size or not vectors):
                    # Neither word2vec's line of counts, nor one of GloVe's words with spaces in them.
                    raise InputError(f"{path}:{number} has {len(values)} numbers, but model.embedding_size is {size}")
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path} as word vectors in UTF-8 text: {error}") from error
    if not vectors:
        raise InputError(f"{path} has a vector for none of the vocabulary's words")
    return vectors

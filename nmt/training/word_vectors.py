"""Starting a model's embeddings from a file of word vectors."""

import logging

import numpy as np
import torch

from nmt.config.schema import ModelConfig
from nmt.data.vectors import read_vectors
from nmt.errors import InputError
from nmt.model.embedding import Embedding
from nmt.model.protocol import Model
from nmt.text.tokenizers import Tokenizers

log = logging.getLogger(__name__)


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

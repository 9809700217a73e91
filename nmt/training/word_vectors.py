"""Starts the embeddings from word vectors in the text format of GloVe, word2vec and fastText."""

import logging
from collections.abc import Sequence

import numpy as np
import torch

from nmt.config.schema import ModelConfig
from nmt.messages import InputError
from nmt.model.layers import Embedding
from nmt.model.protocol import Model
from nmt.text.tokenizers import Tokenizers

log = logging.getLogger(__name__)


@torch.no_grad()
def load_word_vectors(model: Model, config: ModelConfig, tokenizers: Tokenizers) -> None:
    """Copies the vectors of `model.source_vectors` and `model.target_vectors` into the embeddings."""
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
    """Returns the vector of each id whose word the file has. It streams the file, which may run to gigabytes."""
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

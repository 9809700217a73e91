"""Word vectors in the text format of GloVe, word2vec and fastText."""

from collections.abc import Sequence

import numpy as np

from nmt.errors import InputError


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

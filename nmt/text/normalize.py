"""Making equal text look equal."""

import hashlib
import unicodedata
from collections.abc import Iterable

import numpy as np


def clean(text: str) -> str:
    """What every sentence gets: composed accents and single spaces. Nothing that a reader would see changes."""
    return unicodedata.normalize("NFC", " ".join(text.replace("\ufeff", "").split()))


def fold(text: str) -> str:
    """What word models read: compatibility characters and apostrophes in one form."""
    return unicodedata.normalize("NFKC", text).replace("’", "'").replace("`", "'")


def sentence_hashes(sentences: Iterable[str]) -> np.ndarray:
    """64 bits a sentence, equal for sentences that differ only in case, spacing or what `fold` removes."""
    keys = (fold(sentence.lower()).replace(" ", "").encode() for sentence in sentences)
    return np.fromiter((hashlib.blake2b(key, digest_size=8).digest() for key in keys), "S8").view("<i8")

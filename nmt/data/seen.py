"""What counts as the same sentence, and which sentences a model has trained on."""

import hashlib
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import regex

from nmt.text.normalize import fold

# Unicode has some apostrophes among its letters, and variation selectors among its marks.
_NOT_SPELLING = regex.compile(r"[[^\p{L}\p{N}\p{M}]ʼʻꞌ\p{Variation_Selector}]+", regex.VERSION1)


def sentence_keys(sentences: Iterable[str]) -> np.ndarray:
    """64 bits a sentence, from its letters and digits. Case, spaces, punctuation and invisible marks do not count."""
    letters = (_NOT_SPELLING.sub("", sentence) or sentence for sentence in sentences)
    return _hashes(unicodedata.normalize("NFKC", text).casefold() for text in letters)


def punctuated_keys(sentences: Iterable[str]) -> np.ndarray:
    """Keys in which punctuation counts. `data.split_by=sentence` and checkpoints up to format 2 rest on these."""
    return _hashes(fold(sentence.lower()).replace(" ", "") for sentence in sentences)


def _hashes(texts: Iterable[str]) -> np.ndarray:
    return np.fromiter((hashlib.blake2b(text.encode(), digest_size=8).digest() for text in texts), "S8").view("<i8")


def _no_keys() -> np.ndarray:
    return np.empty(0, np.int64)


@dataclass(frozen=True, eq=False)
class Seen:
    """The keys of the sentences that some weights were trained on. A sentence is seen whichever side it stood on."""

    sources: np.ndarray = field(default_factory=_no_keys)
    targets: np.ndarray = field(default_factory=_no_keys)

    def __bool__(self) -> bool:
        return len(self.sources) + len(self.targets) > 0

    def __or__(self, other: "Seen") -> "Seen":
        return Seen(np.union1d(self.sources, other.sources), np.union1d(self.targets, other.targets))

    def sentences(self, sentences: Sequence[str]) -> np.ndarray:
        """Whether each has been seen."""
        if not self:
            return np.zeros(len(sentences), bool)
        known = np.concatenate([self.sources, self.targets])  # of which some may come from a checkpoint of format 2
        return np.isin(sentence_keys(sentences), known) | np.isin(punctuated_keys(sentences), known)

    def pairs(self, sources: Sequence[str], targets: Sequence[str]) -> np.ndarray:
        """One side is enough: a model that has learnt to write the reference has an easier task."""
        return self.sentences(sources) | self.sentences(targets)

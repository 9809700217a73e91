"""A system's output on one test set, as a run or an evaluation has left it in a folder."""

import hashlib
import zipfile
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from nmt.corpus.pairs import Corpus
from nmt.evaluation.scores import Scorer
from nmt.messages import InputError
from nmt.storage import checksum, replacing, written_lines


class StoredOutput:
    """Counting takes a second for a few thousand sentences, so the counts are kept beside the text, by signature."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._hypotheses, self._counts_file = folder / "hypotheses.txt", folder / "counts.npz"

    def exists(self) -> bool:
        return self._hypotheses.is_file() and (self.folder / "references.txt").is_file()

    @cached_property
    def test_set(self) -> str:
        """Equal for outputs that have the same references."""
        return checksum(self._references)

    @cached_property
    def corpus(self) -> Corpus:
        return Corpus.read(self.folder)

    def signature(self, scorer: Scorer) -> str:
        return scorer.signature(len(self._references))

    def counts(self, scorer: Scorer) -> np.ndarray:
        """[sentences, counts]"""
        with suppress(OSError, KeyError, ValueError, EOFError, zipfile.BadZipFile), np.load(self._counts_file) as kept:
            return kept[self._key(self.signature(scorer))]
        rows = zip(written_lines(self._hypotheses), *self.corpus.references, strict=True)
        try:
            return np.stack([_sentence_counts(scorer, *row) for row in rows])
        except ValueError as error:
            raise InputError(f"The files in {self.folder} differ in length") from error

    def keep_counts(self, by_signature: dict[str, np.ndarray]) -> None:
        arrays = {self._key(signature): counts for signature, counts in by_signature.items()}
        with replacing(self._counts_file) as file:
            np.savez_compressed(file, **arrays)  # type: ignore[arg-type]

    @cached_property
    def _references(self) -> list[Path]:
        return sorted(self.folder.glob("references*.txt"))

    def _key(self, signature: str) -> str:
        """Counts for a text that has been edited since are never found."""
        return hashlib.sha256(f"{signature} {self.test_set} {checksum([self._hypotheses])}".encode()).hexdigest()


@lru_cache(maxsize=200_000)  # the jobs of a sweep often agree on a sentence
def _sentence_counts(scorer: Scorer, hypothesis: str, *references: str) -> np.ndarray:
    return scorer.counts([hypothesis], [[reference] for reference in references])[0]

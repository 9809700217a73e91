"""A system's output on one test set, as a run or an evaluation has left it in a folder."""

import hashlib
import zipfile
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from nmt.corpus.pairs import Corpus
from nmt.evaluation.scores import OwnScorer, Scorer
from nmt.messages import InputError
from nmt.storage import checksum, replacing, written_lines


class StoredScorer(OwnScorer):
    """A metric of the user's, known only by the scores that their runs have stored."""

    def __init__(self, name: str, signature: str, higher_is_better: bool) -> None:
        def refuse(*_: object) -> None:
            remedy = f"name its code, with metrics.{name}._target_=module.function"
            raise InputError(f"Not every run has the score {name}", key=f"metrics.{name}", remedy=remedy)

        super().__init__(name, refuse, signature.partition("|")[2])
        self.higher_is_better = higher_is_better


class StoredOutput:
    """Reads an output's files.

    Counting takes a second for a few thousand sentences, so the counts are kept beside the text, by signature.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._hypotheses, self._counts_file = folder / "hypotheses.txt", folder / "counts.npz"

    def exists(self) -> bool:
        return self._hypotheses.is_file() and (self.folder / "references.txt").is_file()

    @cached_property
    def test_set(self) -> str:
        """A checksum that is equal for outputs that have the same references."""
        return checksum(self._references)

    @cached_property
    def corpus(self) -> Corpus:
        return Corpus.read(self.folder)

    @cached_property
    def size(self) -> int:
        """The number of sentences."""
        return self._hypotheses.read_bytes().count(b"\n")

    def signature(self, scorer: Scorer) -> str:
        return scorer.signature(len(self._references))

    def counts(self, scorer: Scorer) -> np.ndarray:
        """Returns [sentences, counts]. A metric of the user's is computed anew if they have named its code."""
        is_own = isinstance(scorer, OwnScorer)
        if not is_own or isinstance(scorer, StoredScorer):
            with (
                suppress(OSError, KeyError, ValueError, EOFError, zipfile.BadZipFile),
                np.load(self._counts_file) as kept,
            ):
                return kept[self._key(self.signature(scorer))]
        hypotheses, corpus = written_lines(self._hypotheses), self.corpus
        if any(len(side) != len(hypotheses) for side in corpus.references):
            raise InputError(f"The files in {self.folder} differ in length")
        if is_own:
            return scorer.counts(hypotheses, corpus.references, corpus.sources)
        return np.stack([_sentence_counts(scorer, *row) for row in zip(hypotheses, *corpus.references, strict=True)])

    def keep_counts(self, by_signature: dict[str, np.ndarray]) -> None:
        arrays = {self._key(signature): counts for signature, counts in by_signature.items()}
        with replacing(self._counts_file) as file:
            np.savez_compressed(file, **arrays)  # type: ignore[arg-type]

    @cached_property
    def _references(self) -> list[Path]:
        return sorted(self.folder.glob("references*.txt"))

    def _key(self, signature: str) -> str:
        """Returns the name of some counts. It changes if the text is edited."""
        return hashlib.sha256(f"{signature} {self.test_set} {checksum([self._hypotheses])}".encode()).hexdigest()


@lru_cache(maxsize=200_000)  # the jobs of a sweep often agree on a sentence
def _sentence_counts(scorer: Scorer, hypothesis: str, *references: str) -> np.ndarray:
    return scorer.counts([hypothesis], [[reference] for reference in references])[0]

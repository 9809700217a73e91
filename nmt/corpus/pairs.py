"""Aligned sentences, and telling whether two sentences, or two corpora, are the same."""

import hashlib
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import regex

from nmt.storage import write_lines, written_lines
from nmt.text.normalize import fold

# Unicode has some apostrophes among its letters, and variation selectors among its marks.
_NOT_SPELLING = regex.compile(r"[[^\p{L}\p{N}\p{M}]ʼʻꞌ\p{Variation_Selector}]+", regex.VERSION1)


@dataclass(frozen=True)
class Corpus:
    """Source sentences, each with one or more references."""

    sources: list[str]
    references: list[list[str]]  # one list for each reference, as long as `sources`
    lines: np.ndarray | None = field(default=None, compare=False)  # where each pair stands in its file
    # The file's rows that were skipped: the place of each among all rows, and its source if it has one.
    gaps: dict[int, str] = field(default_factory=dict, compare=False)
    languages: tuple[str, str] | None = field(default=None, compare=False)  # as its header or its files' names say
    headers: tuple[str, ...] = field(default=(), compare=False)  # of its two columns, if it has just been read

    @property
    def targets(self) -> list[str]:
        return self.references[0]

    def __len__(self) -> int:
        return len(self.sources)

    def select(self, rows: Sequence[int]) -> "Corpus":
        sources, *references = ([side[row] for row in rows] for side in (self.sources, *self.references))
        lines = None if self.lines is None else self.lines[np.asarray(rows, int)]
        return Corpus(sources, references, lines, languages=self.languages)

    def sentences(self) -> list[str]:
        return [text for side in (self.sources, *self.references) for text in side]

    def rows_without(self, sentences: Sequence[str]) -> list[int]:
        """Returns the rows that have none of these sentences on either side, since one side gives the answer away."""
        keys = np.stack([sentence_keys(self.sources), sentence_keys(self.targets)])
        return np.flatnonzero(~np.isin(keys, sentence_keys(sentences)).any(axis=0)).tolist()

    def reversed(self) -> "Corpus":
        return Corpus(self.targets, [self.sources], self.lines, languages=self.languages and self.languages[::-1])

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for side in (self.sources, *self.references):
            digest.update("\n".join(side).encode() + b"\0")
        return digest.hexdigest()[:16]

    def write(self, folder: Path, hypotheses: Sequence[str]) -> None:
        """Writes line-aligned files, as the sacrebleu command takes them."""
        write_lines(folder / "sources.txt", self.sources)
        write_lines(folder / "hypotheses.txt", hypotheses)
        for number, lines in enumerate(self.references, start=1):
            write_lines(folder / ("references.txt" if number == 1 else f"references{number}.txt"), lines)

    @classmethod
    def read(cls, folder: Path) -> "Corpus":
        """Reads what `write` wrote, or returns an empty corpus."""
        files = [folder / "sources.txt", *sorted(folder.glob("references*.txt"))]
        sources, *references = map(written_lines, files) if files[0].exists() and files[1:] else ([], [])
        return cls(sources, references)


def sentence_keys(sentences: Iterable[str]) -> np.ndarray:
    """Hashes each sentence's letters and digits to 64 bits.

    Case, spaces, punctuation and invisible marks do not count.
    """
    letters = (_NOT_SPELLING.sub("", sentence) or sentence for sentence in sentences)
    return _hashes(unicodedata.normalize("NFKC", text).casefold() for text in letters)


def punctuated_keys(sentences: Iterable[str]) -> np.ndarray:
    """Hashes sentences with their punctuation, for `data.split_by=sentence` and for checkpoints up to format 2."""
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
        """Returns whether each sentence has been seen."""
        if not self:
            return np.zeros(len(sentences), bool)
        known = np.concatenate([self.sources, self.targets])  # of which some may come from a checkpoint of format 2
        return np.isin(sentence_keys(sentences), known) | np.isin(punctuated_keys(sentences), known)

    def pairs(self, sources: Sequence[str], targets: Sequence[str]) -> np.ndarray:
        """Returns whether either side of each pair has been seen. Having learnt the reference is help enough."""
        return self.sentences(sources) | self.sentences(targets)

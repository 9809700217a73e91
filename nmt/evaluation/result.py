"""A system's output for a corpus, with its scores."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from nmt.config.schema import BleuConfig
from nmt.data.corpus import Corpus
from nmt.metrics.names import shown_names
from nmt.metrics.overlap import Overlap, overlap_metrics
from nmt.metrics.rouge import rouge
from nmt.storage import write_lines


class Output(NamedTuple):
    """What a model made of one pair. Batches and ranks pool these."""

    row: int  # the pair's place in its corpus
    source: str
    references: list[str]
    hypothesis: str
    loss: float  # of the first reference: unsmoothed, each token read after the true ones before it, and summed
    tokens: int
    cut_short: bool = False


@dataclass(frozen=True)
class Evaluation:
    corpus: Corpus
    hypotheses: list[str]
    config: BleuConfig
    target_lang: str | None
    cased: bool = False  # whether the cased scores are wanted too
    loss: float | None = None  # per reference token
    gap_hypotheses: dict[int, str] = field(default_factory=dict)  # for the corpus's gaps, which are not scored

    @classmethod
    def of(cls, outputs: Iterable[Output], config: BleuConfig, target_lang: str | None, cased: bool) -> Self:
        _, sources, references, hypotheses, losses, tokens, _ = zip(*sorted(outputs), strict=True)
        corpus = Corpus(list(sources), [list(lines) for lines in zip(*references, strict=True)])
        return cls(corpus, list(hypotheses), config, target_lang, cased, sum(losses) / max(sum(tokens), 1))

    @cached_property
    def metrics(self) -> dict[str, Overlap]:
        return overlap_metrics(self.config, self.target_lang, self.corpus.targets, self.cased)

    @cached_property
    def counts(self) -> dict[str, np.ndarray]:
        """Each metric's, by sentence."""
        return {name: metric.counts(self.hypotheses, self.corpus.references) for name, metric in self.metrics.items()}

    @cached_property
    def main_scores(self) -> dict[str, float]:
        """Those that training follows, which leave out ROUGE."""
        scores = {name: metric.score(self.counts[name]) for name, metric in self.metrics.items()}
        for name, metric in (("length_ratio", "bleu"), ("length_ratio_chars", "chrf")):  # padding would raise chrF
            output, reference = self.counts[metric][:, :2].sum(axis=0)
            scores[name] = float(output / max(reference, 1))
        return scores | ({} if self.loss is None else {"loss": self.loss, "perplexity": math.exp(min(self.loss, 700))})

    @cached_property
    def scores(self) -> dict[str, float]:
        return self.main_scores | rouge(self.hypotheses, self.corpus.references, self.config.lowercase)

    @property
    def signatures(self) -> dict[str, str]:
        return {name: metric.signature(len(self.corpus.references)) for name, metric in self.metrics.items()}

    def tagged(self, split: str) -> dict[str, float | str]:
        signatures = {f"{name}_signature": signature for name, signature in self.signatures.items()}
        return {f"{split}/{name}": value for name, value in (self.scores | signatures).items()}

    def brief(self) -> str:
        return "BLEU {bleu:.2f}, chrF {chrf:.2f}, length {length_ratio_chars:.2f}".format(**self.main_scores)

    def summary(self) -> list[str]:
        return [
            f"  {label:<15}{self.scores[name]:7.2f}  {self.signatures.get(name, '')}".rstrip()
            for name, label in shown_names(self.scores, self.config.lowercase).items()
        ]

    def write(self, folder: Path) -> None:
        """Where lines of the input were skipped, a scorer that reads that input needs a line for each of them too."""
        self.corpus.write(folder, self.hypotheses)
        if self.gap_hypotheses:
            scored, size = iter(self.hypotheses), len(self.hypotheses) + len(self.gap_hypotheses)
            lines = (self.gap_hypotheses[row] if row in self.gap_hypotheses else next(scored) for row in range(size))
            write_lines(folder / "hypotheses.aligned.txt", lines)

    def samples(self) -> list[str]:
        """The first five sentences, as lines for reading."""
        lines, rows = [], zip(self.corpus.sources, self.corpus.targets, self.hypotheses, strict=True)
        for source, reference, output in islice(rows, 5):
            lines += [f"  source     {source}", f"  reference  {reference}", f"  output     {output}", ""]
        return lines

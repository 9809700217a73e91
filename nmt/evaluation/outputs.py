"""Running a model over a corpus whose translations are known, and scoring its output."""

import logging
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from nmt.config.schema import BleuConfig, SearchConfig
from nmt.corpus.pairs import Corpus
from nmt.evaluation.pieces import joiner_for
from nmt.evaluation.scores import LENGTH_RATIOS, Scorer, length_ratio, names_to_print, rouge, sacrebleu_scorers
from nmt.evaluation.stored import StoredOutput
from nmt.inference.batching import TextBatch, text_batches
from nmt.inference.engine import Engine, Translation, forced
from nmt.search.decoding import Decoding
from nmt.storage import write_csv, write_lines
from nmt.text import PAD
from nmt.text.tokenizers import Direction, Tokenizers

log = logging.getLogger(__name__)


class Output(NamedTuple):
    """What a model made of one pair. Batches and ranks pool these."""

    row: int  # the pair's place in its corpus
    hypothesis: str
    loss: float  # of the first reference: unsmoothed, each token read after the true ones before it, and summed
    tokens: int
    cut_short: bool = False


class HeldOut(NamedTuple):
    """A corpus to score. Only the main one has no name."""

    name: str
    corpus: Corpus
    direction: Direction


@dataclass(frozen=True)
class Scoring:
    """Which scores to compute, and how."""

    bleu: BleuConfig
    cased: bool = False  # whether the cased scores are wanted too
    ter: bool = False  # which takes longer than all the other built-in scores together
    own: Mapping[str, Scorer] = field(default_factory=dict)  # the user's metrics


@dataclass(frozen=True)
class Evaluation:
    """A system's translations of a corpus, and their scores. Validation, tests and nmt-evaluate all score here."""

    corpus: Corpus
    hypotheses: list[str]
    scoring: Scoring
    target_lang: str | None
    loss: float | None = None  # per reference token
    gap_hypotheses: dict[int, str] = field(default_factory=dict)  # for the corpus's gaps, which are not scored
    cut_rows: list[int] = field(default_factory=list)  # whose translations reached the length limit
    losses: list[float] = field(default_factory=list)  # each sentence's, per reference token

    def __post_init__(self) -> None:
        if join := joiner_for(self.corpus.targets):  # BLEU over pieces would be far too high
            references = [list(map(join, lines)) for lines in self.corpus.references]
            object.__setattr__(self, "corpus", replace(self.corpus, references=references))
            object.__setattr__(self, "hypotheses", list(map(join, self.hypotheses)))

    @classmethod
    def of(cls, held_out: HeldOut, outputs: Iterable[Output], scoring: Scoring) -> Self:
        """Evaluates those pairs of the corpus that have an output."""
        outputs = sorted(outputs, key=lambda output: output.row)
        return cls(
            held_out.corpus.select([output.row for output in outputs]),
            [output.hypothesis for output in outputs],
            scoring,
            held_out.direction.codes[1],
            loss=sum(output.loss for output in outputs) / max(sum(output.tokens for output in outputs), 1),
            cut_rows=[row for row, output in enumerate(outputs) if output.cut_short],
            losses=[output.loss / output.tokens for output in outputs],
        )

    @cached_property
    def scorers(self) -> dict[str, Scorer]:
        built_in = sacrebleu_scorers(self.scoring.bleu, self.target_lang, self.corpus.targets, self.scoring.cased)
        return {name: x for name, x in built_in.items() if self.scoring.ter or name != "ter"} | dict(self.scoring.own)

    @cached_property
    def counts(self) -> dict[str, np.ndarray]:
        """Each scorer's counts, by sentence."""
        texts = self.hypotheses, self.corpus.references, self.corpus.sources
        return {name: scorer.counts(*texts) for name, scorer in self.scorers.items()}

    @property
    def labels(self) -> dict[str, str]:
        """The scores to print, each with its label."""
        return names_to_print(self.scores, self.scoring.bleu.lowercase, self.scoring.own)

    @cached_property
    def main_scores(self) -> dict[str, float]:
        """The scores that training follows, which leave out ROUGE."""
        scores = {name: scorer.score(self.counts[name]) for name, scorer in self.scorers.items()}
        for name, counted_by in LENGTH_RATIOS.items():
            scores[name] = length_ratio(self.counts[counted_by].sum(axis=0).tolist())
        return scores | ({} if self.loss is None else {"loss": self.loss, "perplexity": math.exp(min(self.loss, 700))})

    @cached_property
    def scores(self) -> dict[str, float]:
        return self.main_scores | {name: float(scores.mean()) for name, scores in self._rouge.items()}

    @cached_property
    def _rouge(self) -> dict[str, np.ndarray]:
        return rouge(self.hypotheses, self.corpus.references, self.scoring.bleu.lowercase)

    def lowercased(self) -> Self:
        """Returns the same output, scored without regard to case."""
        return replace(self, scoring=replace(self.scoring, bleu=replace(self.scoring.bleu, lowercase=True)))

    @property
    def signatures(self) -> dict[str, str]:
        return {name: scorer.signature(len(self.corpus.references)) for name, scorer in self.scorers.items()}

    def tagged(self, split: str) -> dict[str, float | str]:
        signatures = {f"{name}_signature": signature for name, signature in self.signatures.items()}
        return {f"{split}/{name}": value for name, value in (self.scores | signatures).items()}

    def brief(self) -> str:
        return "BLEU {bleu:.2f}, chrF {chrf:.2f}, length {length_ratio_chars:.2f}".format(**self.main_scores)

    def summary(self) -> list[str]:
        return [
            f"  {label:<15}{self.scores[name]:7.2f}  {self.signatures.get(name, '')}".rstrip()
            for name, label in self.labels.items()
        ]

    def write(self, folder: Path) -> None:
        """Writes the sources, the references, the output and its counts.

        If lines of the input were skipped, a further file has an output for each line, as a shared task's scorer needs.
        """
        self.corpus.write(folder, self.hypotheses)
        StoredOutput(folder).keep_counts({self.signatures[name]: counts for name, counts in self.counts.items()})
        if self.gap_hypotheses:
            scored, size = iter(self.hypotheses), len(self.hypotheses) + len(self.gap_hypotheses)
            lines = (self.gap_hypotheses[row] if row in self.gap_hypotheses else next(scored) for row in range(size))
            write_lines(folder / "hypotheses.aligned.txt", lines)

    def write_sentences(self, folder: Path) -> None:
        """Writes sentences.csv: each sentence with its output, and every score."""
        corpus = self.corpus
        columns: dict[str, Any] = {"line": range(1, len(corpus) + 1) if corpus.lines is None else corpus.lines.tolist()}
        columns |= {"source": corpus.sources, "reference": corpus.targets}
        columns |= {f"reference{number}": lines for number, lines in enumerate(corpus.references[1:], start=2)}
        columns |= {"output": self.hypotheses} | {
            name: x.sentence_scores(self.counts[name]) for name, x in self.scorers.items()
        }
        columns |= {name: scores.tolist() for name, scores in self._rouge.items()}
        columns |= {name: list(map(length_ratio, self.counts[by].tolist())) for name, by in LENGTH_RATIOS.items()}
        columns |= {"loss": self.losses} if self.losses else {}
        write_csv(folder / "sentences.csv", [list(columns), *map(list, zip(*columns.values(), strict=True))], mark=True)

    def samples(self, typical: bool = False) -> list[str]:
        """Returns lines to read: the first five sentences, or five around the median chrF."""
        rows = list(range(len(self.corpus)))
        if typical:
            rows.sort(key=lambda row: self.scorers["chrf"].score(self.counts["chrf"][row]))
            rows = rows[max(len(rows) // 2 - 2, 0) :]
        lines = []
        for row in rows[:5]:
            source, reference, output = self.corpus.sources[row], self.corpus.targets[row], self.hypotheses[row]
            lines += [f"  source     {source}", f"  reference  {reference}", f"  output     {output}", ""]
        return lines


class ReferencedBatch:
    """A batch of a validation or test set. It is no dataclass, which Lightning would rebuild at every step."""

    def __init__(self, held_out: HeldOut, text: TextBatch | None) -> None:
        self.held_out = held_out  # where it comes from
        self.text = text  # None for a rank that has no share, which must still take part in summing the scores
        self.for_display = False  # whether training draws an attention map from it


def held_out_batches(tokenizers: Tokenizers, held_out: HeldOut, width: int, device: str) -> list[TextBatch]:
    _, corpus, direction = held_out
    return text_batches(tokenizers, corpus.sources, corpus.targets, width, device, to=direction.target)


def searched_outputs(engine: Engine, batch: TextBatch, search: SearchConfig) -> list[Output]:
    """Translates a batch, and computes the loss of each sentence's first reference."""
    assert batch.target is not None

    def with_losses(decoding: Decoding, part: TextBatch) -> list[tuple[Translation, float]]:
        translations = engine.spell_out(decoding, part, engine.search(decoding, part, search), search)
        return [(best, -total) for (best,), (total, _) in zip(translations, forced(decoding, part), strict=True)]

    results = engine.in_parts(batch, search.width, with_losses)
    token_counts = (batch.target != PAD).sum(axis=1).tolist()
    return [
        Output(row, best.text, loss, tokens, best.cut_short)
        for row, (best, loss), tokens in zip(batch.rows, results, token_counts, strict=True)
    ]


def translated(engine: Engine, sources: list[str], search: SearchConfig, to: str | None = None) -> list[str]:
    """Returns each source's best translation, with no warning about any one line."""
    return [best.text for (best,) in engine.translate_all(sources, search, to=to)]


def evaluate(
    engine: Engine, held_out: HeldOut, search: SearchConfig, scoring: Scoring, is_baseline: bool = False
) -> Evaluation:
    """Translates a corpus, and evaluates the output."""
    batches = held_out_batches(engine.tokenizers, held_out, search.width, engine.backend.device_type)
    outputs = [output for batch in batches for output in searched_outputs(engine, batch, search)]
    evaluation = Evaluation.of(held_out, outputs, replace(scoring, cased=not engine.tokenizers.target.lowercase))
    warn_of_cut_outputs(evaluation, is_baseline)
    return with_gaps_translated(evaluation, engine, held_out, search)


def with_gaps_translated(evaluation: Evaluation, engine: Engine, held_out: HeldOut, search: SearchConfig) -> Evaluation:
    """Adds translations of the input's skipped lines, which are written but not scored."""
    if not (gaps := held_out.corpus.gaps):
        return evaluation
    unscored = translated(engine, list(gaps.values()), search, held_out.direction.target)
    return replace(evaluation, gap_hypotheses=dict(zip(gaps, unscored, strict=True)))


def warn_of_cut_outputs(evaluation: Evaluation, is_baseline: bool = False) -> None:
    if not (cut := evaluation.cut_rows):
        return
    reached = "translations reached the length limit (search.max_length, search.max_length_ratio)"
    if is_baseline:  # whose output is not written to a file
        log.warning(f"{len(cut):,} of the baseline's {reached}")
        return
    lines = ", ".join(str(row + 1) for row in cut[:5]) + (" and so on" if len(cut) > 5 else "")
    log.warning(f"{len(cut):,} {reached}; see line {lines} of hypotheses.txt")

"""A paper's table: a row for each arm, a column for each test set and score, and tests against a baseline arm."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from nmt.config.schema import BleuConfig
from nmt.evaluation.scores import OwnScorer, Scorer, name_of_tag, sacrebleu_scorers, tokenizer_in
from nmt.evaluation.significance import FEWEST_SENTENCES, SIGNIFICANCE_LEVEL, Difference, Resampled, holm
from nmt.evaluation.stored import StoredOutput, StoredScorer
from nmt.experiments.entries import Entry
from nmt.experiments.leaderboard import REPEAT_KEYS, SPLIT_KEYS, Arm, Leaderboard
from nmt.messages import InputError, counted

INCOMPLETE, UNTESTED, SEEN = "†", "‡", "§"  # the signs after a cell

_NOTABLE_SHARE = 0.01  # of a test set that was trained on


class Result(NamedTuple):
    """One run's output on one test set."""

    arm: Arm
    entry: Entry
    prefix: str  # of its tags in metrics.json
    output: StoredOutput


@dataclass
class Cell:
    mean: float
    deviation: float | None = None  # over its repeats
    results: list[Result] = field(default_factory=list)
    is_incomplete: bool = False
    lacks_sentences: bool = False  # that another cell of its column has, such as a fold
    share_seen: float = 0.0
    difference: Difference | None = None  # from the baseline
    p_value: float | None = None  # corrected for the number of arms
    is_untested: bool = False
    arrow: str = ""  # if it is significantly better or worse than the baseline

    @classmethod
    def of(cls, values: Sequence[float], splits: Sequence[str]) -> "Cell":
        """Averages repeats. Each split counts alike, even if it lacks a seed."""
        by_split = defaultdict(list)
        for value, split in zip(values, splits, strict=True):
            by_split[split].append(value)
        deviation = statistics.stdev(values) if len(values) > 1 else None
        return cls(statistics.fmean(map(statistics.fmean, by_split.values())), deviation)

    @property
    def signs(self) -> str:
        return (
            INCOMPLETE * self.is_incomplete + UNTESTED * self.is_untested + SEEN * (self.share_seen >= _NOTABLE_SHARE)
        )

    def __str__(self) -> str:
        return (
            f"{self.mean:.2f}"
            + ("" if self.deviation is None else f" ± {self.deviation:.2f}")
            + self.arrow
            + self.signs
        )


@dataclass
class Column:
    test_set: str
    score: str
    cells: dict[Arm, Cell]
    higher_is_better: bool
    scorer: Scorer | None = None  # which a column of validation scores or of means lacks
    signature: str = ""
    is_main: bool = False  # whether it is a corpus's own test split

    @property
    def score_name(self) -> str:
        return name_of_tag(self.score)

    @property
    def title(self) -> str:
        return f"{self.test_set} {self.score_name}"

    @cached_property
    def best(self) -> list[Arm]:
        """The arms with the best mean on all of the column's sentences, if there are others."""
        means = {arm: cell.mean for arm, cell in self.cells.items() if not cell.lacks_sentences}
        best = (max if self.higher_is_better else min)(means.values(), default=0)
        return [arm for arm, mean in means.items() if mean == best and len(means) > 1]


class Table:
    """Scores every arm on every test set. `own` has the user's metrics whose code they have named."""

    def __init__(
        self, board: Leaderboard, scores: Sequence[str], baseline: Arm | None, own: Mapping[str, Scorer] | None = None
    ) -> None:
        self.arms, self.baseline, self._board, self._own = board.arms, baseline, board, own or {}
        self.validation = self._validation_column()
        self.tests = [x for name, results in self._test_sets().items() for x in self._columns(name, results, scores)]
        for column in self.tests:
            for arm, cell in column.cells.items():
                cell.difference = self.difference(column, arm, baseline) if baseline and arm is not baseline else None
        main = [[column for column in self.tests if column.is_main and column.score == score] for score in scores]
        self.means = [self._mean_column(columns) for columns in main if len({x.test_set for x in columns}) > 1]
        for column in (*self.tests, *self.means) if baseline else ():
            self._mark_significance(column)
        self.columns = [*([self.validation] if self.validation else []), *self.tests, *self.means]

    def difference(self, column: Column, arm: Arm, other: Arm) -> Difference | None:
        """Compares two arms on the splits that both have. Returns None if those are none, or too small."""
        if other not in column.cells or not (scorer := column.scorer):
            return None
        by_test_set: dict[str, tuple[list[StoredOutput], ...]] = defaultdict(lambda: ([], []))
        for side, results in enumerate(column.cells[x].results for x in (arm, other)):
            for result in results:
                by_test_set[result.output.test_set][side].append(result.output)
        shared = [sides for sides in by_test_set.values() if all(sides) and sides[0][0].size >= FEWEST_SENTENCES]
        if not shared:
            return None
        parts = [
            Difference.of(
                [_resampled(x, scorer) for x in ours],
                [_resampled(x, scorer) for x in theirs],
                (arm.is_trained, other.is_trained),
            )
            for ours, theirs in shared
        ]
        return Difference.over_splits(parts, _overlap(tuple(theirs[0] for _, theirs in shared)) if parts[1:] else 1.0)

    @cached_property
    def notes(self) -> list[str]:
        """The sentences of the caption."""
        cells = [cell for column in self.columns for cell in column.cells.values()]
        notes = [f"Mean ± standard deviation over {self._repeats_text()}."] if self._repeats_text() else []
        if self.baseline and any(cell.p_value is not None for cell in cells):
            notes.append(
                f"↑ and ↓ mark arms that are better or worse than {self.baseline.label} (p below 0.05, by a bootstrap "
                "over sentences and repeats, with Holm's correction for the arms in each column)."
            )
            if any(cell.difference and cell.difference.gap and not cell.difference.degrees for cell in cells):
                notes.append("Where both have one run, that leaves out how much training itself varies.")
        elif not self.baseline and self.tests and len(self.arms) > 1:
            notes.append("No difference has been tested, as there is no baseline.")
        if any(cell.is_incomplete for cell in cells):
            notes.append(f"{INCOMPLETE} lacks some of its runs.")
        if any(cell.is_untested for cell in cells):
            notes.append(
                f"{UNTESTED} was not tested: the baseline has no result on these sentences, or they are under ten."
            )
        shares = {x.test_set: max(cell.share_seen for cell in x.cells.values()) for x in self.tests}
        if seen := [f"{share:.0%} of {name}" for name, share in shares.items() if share >= _NOTABLE_SHARE]:
            notes.append(f"{SEEN} was partly trained on, which raises the score: up to {', '.join(seen)}.")
        if any(arm.is_trained for arm in self.arms):
            notes.append(
                "Parameters and training time are those of an average run. A run was still improving if its best "
                "validation score rose by over 1% in its last fifth."
            )
        if pruned := sum(entry.state == "pruned" for entry in self._board.entries):
            notes.append(f"The table leaves out {counted(pruned, 'pruned job')}.")
        return notes + self._signature_notes()

    def _expected_runs(self, arm: Arm, corpus: str) -> int:
        """Returns the number of runs that a cell should have: those that were planned for it, or that another has."""
        planned = self._planned_runs[arm.entries[0].values(self._board.arm_keys), corpus]
        return max(len(planned), self._most_runs[corpus])

    @cached_property
    def _planned_runs(self) -> dict[tuple[str, str], set[str]]:
        planned = defaultdict(set)
        for entry in self._board.entries:
            planned[entry.values(self._board.arm_keys), self._board.corpus_of[entry]].add(entry.values(REPEAT_KEYS))
        return planned

    @cached_property
    def _most_runs(self) -> Counter[str]:
        most: Counter[str] = Counter()
        for arm in (arm for arm in self.arms if arm.is_trained):
            most |= Counter(self._board.corpus_of[entry] for entry in arm.entries)
        return most

    def _repeats_text(self) -> str:
        nouns = {"seed": "seed", "data.seed": "split", "data.fold": "fold"}
        trained, texts = [arm for arm in self.arms if arm.is_trained], []
        for key, noun in nouns.items():
            counts = sorted({len({entry.values([key]) for entry in arm.entries}) for arm in trained})
            if counts and counts[-1] > 1:
                texts.append("up to " * (len(counts) > 1) + counted(counts[-1], noun))
        return " and ".join(texts)

    def _signature_notes(self) -> list[str]:
        """Returns each score's signature and, where it has several, the test sets of each."""
        test_sets = defaultdict(list)
        for column in self.tests:
            test_sets[column.score_name, column.signature].append(column.test_set)
        variants = Counter(score for score, _ in test_sets)
        return [
            f"{score}{' on ' + ', '.join(names) if variants[score] > 1 else ''}: {signature}."
            for (score, signature), names in test_sets.items()
        ]

    def _validation_column(self) -> Column | None:
        """Returns the score by which the arms rank: with several corpora, its mean over those."""
        tag, cells = self._board.ranked_by, {}
        for arm in (arm for arm in self.arms if arm.is_trained):
            runs = arm.entries
            cells[arm] = cell = Cell.of(
                [x.metrics[tag] for x in runs], [x.values(self._board.corpus_keys) for x in runs]
            )
            cell.deviation = cell.deviation if len(self._board.corpora) == 1 else None
            cell.is_incomplete = len(runs) < sum(self._expected_runs(arm, name) for name in self._board.corpora)
        return (
            Column("validation", tag.removeprefix("val/"), cells, not self._board.ranking.lower_is_better)
            if cells
            else None
        )

    def _test_sets(self) -> dict[str, list[Result]]:
        """Sorts the outputs into named test sets. One corpus's folds go together, and so do the same references."""
        results = [Result(arm, x, *named) for arm in self.arms for x in arm.entries for named in x.outputs.items()]
        order = list(self._board.corpora)
        by_name: dict[str, list[Result]] = {}
        names: dict[str, dict[str, str]] = defaultdict(dict)  # by a test set's checksum, and by corpus
        taken: set[tuple[str, str]] = set()  # each name, with each split that has sentences under it
        for result in sorted(
            results, key=lambda x: order.index(self._board.corpus_of[x.entry]) if x.arm.is_trained else len(order)
        ):
            corpus, known = self._board.corpus_of.get(result.entry, ""), names[result.output.test_set]
            if corpus not in known and (result.arm.is_trained or not known):
                own = result.prefix.partition("/")[2]
                name = stem = " ".join(filter(None, (corpus, own))) or result.prefix
                split = result.entry.values(SPLIT_KEYS)
                while (name, split) in taken or (name in by_name and not result.arm.is_trained):
                    name = f"{stem} ({len(by_name) + 1})"  # other sentences under the same name
                taken.add((name, split))
                known[corpus] = name
            for name in [known[corpus]] if result.arm.is_trained else known.values():  # an evaluation joins each
                by_name.setdefault(name, []).append(result)
        return by_name

    def _columns(self, name: str, results: list[Result], scores: Sequence[str]) -> list[Column]:
        """Returns a test set's columns.

        All outputs are scored alike: lower-cased if any was, and split as the first.
        """
        first = results[0]
        signatures = [str(result.entry.metrics.get(f"{result.prefix}/bleu_signature")) for result in results]
        config = BleuConfig(any("case:lc" in signature for signature in signatures), tokenizer_in(signatures[0]))
        built_in = sacrebleu_scorers(config, None, first.output.corpus.targets, cased=True)
        by_arm = defaultdict(list)
        for result in results:
            by_arm[result.arm].append(result)
        columns, splits = [], len({result.output.test_set for result in results})
        for score in scores:
            if not (scorer := built_in.get(score) or self._own.get(score) or self._stored_scorer(score, results)):
                remedy = f"take from {', '.join(built_in)}, or name a metric of your own as module.function"
                raise InputError(f"--scores does not know {score}", remedy=remedy)
            cells = {arm: self._cell(some, score, scorer) for arm, some in by_arm.items()}
            for cell in cells.values():
                cell.lacks_sentences = len({result.output.test_set for result in cell.results}) < splits
                cell.is_incomplete |= cell.lacks_sentences
            is_main = first.arm.is_trained and first.prefix == "test"
            columns.append(
                Column(name, score, cells, scorer.higher_is_better, scorer, first.output.signature(scorer), is_main)
            )
        return columns

    def _stored_scorer(self, score: str, results: list[Result]) -> Scorer | None:
        for result in results:
            if signature := result.entry.metrics.get(f"{result.prefix}/{score}_signature"):
                is_lower = any(score in entry.status.get("lower_is_better", ()) for entry in self._board.entries)
                return StoredScorer(score, signature, not is_lower)
        return None

    def _cell(self, results: list[Result], score: str, scorer: Scorer) -> Cell:
        values = []
        for _, entry, prefix, output in results:
            is_stored = (
                entry.metrics.get(f"{prefix}/{score}_signature") == output.signature(scorer) and score not in self._own
            )
            values.append(entry.metrics[f"{prefix}/{score}"] if is_stored else scorer.score(_counts(output, scorer)))
        cell, (arm, entry, *_) = Cell.of(values, [result.output.test_set for result in results]), results[0]
        cell.results = results
        cell.is_incomplete = arm.is_trained and len(results) < self._expected_runs(arm, self._board.corpus_of[entry])
        cell.share_seen = max(x.entry.share_trained_on(x.prefix, max(x.output.size, 1)) for x in results)
        return cell

    def _mean_column(self, columns: list[Column]) -> Column:
        """Returns the mean over the corpora, for the arms that have them all."""
        cells = {}
        for arm in (arm for arm in self.arms if all(arm in column.cells for column in columns)):
            parts = [column.cells[arm] for column in columns]
            cells[arm] = cell = Cell(statistics.fmean(part.mean for part in parts))
            cell.is_incomplete, cell.share_seen = any(x.is_incomplete for x in parts), max(x.share_seen for x in parts)
            cell.lacks_sentences = any(part.lacks_sentences for part in parts)
            differences = [part.difference for part in parts if part.difference]
            cell.difference = Difference.mean_of(differences) if len(differences) == len(parts) else None
        return Column("mean", columns[0].score, cells, columns[0].higher_is_better)

    def _mark_significance(self, column: Column) -> None:
        tested = [(cell, cell.difference) for cell in column.cells.values() if cell.difference]
        for (cell, difference), p_value in zip(tested, holm([x.p_value for _, x in tested]), strict=True):
            cell.p_value = p_value
            if p_value < SIGNIFICANCE_LEVEL:
                cell.arrow = "↑" if (difference.gap > 0) == column.higher_is_better else "↓"
        for arm, cell in column.cells.items():
            cell.is_untested = arm is not self.baseline and not cell.difference


@lru_cache(maxsize=1024)  # counting may be slow, and is wanted for the cell and for its test
def _counts(output: StoredOutput, scorer: Scorer) -> np.ndarray:
    return output.counts(scorer)


@lru_cache(maxsize=256)  # the baseline's, which every test needs
def _resampled(output: StoredOutput, scorer: Scorer) -> Resampled:
    return Resampled.of(scorer, _counts(output, scorer) if isinstance(scorer, OwnScorer) else output.counts(scorer))


@lru_cache(maxsize=16)
def _overlap(outputs: tuple[StoredOutput, ...]) -> float:
    """Returns in how many of these test sets a tested pair is, on average. For folds that is one."""
    times = Counter(pair for x in outputs for pair in set(zip(x.corpus.sources, x.corpus.targets, strict=True)))
    return sum(count**2 for count in times.values()) / times.total()

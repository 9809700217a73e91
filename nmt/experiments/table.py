"""A paper's table: a row for each arm, a column for each test set and score, and tests against a baseline arm."""

import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import groupby
from typing import Any, NamedTuple

from nmt.config.schema import BleuConfig
from nmt.evaluation.scores import SCORE_NAMES, Ranking, Scorer, name_of_tag, sacrebleu_scorers, tokenizer_in
from nmt.evaluation.significance import SIGNIFICANCE_LEVEL, Resampled, holm, p_value_over_seeds
from nmt.evaluation.stored import StoredOutput
from nmt.experiments.leaderboard import Arm, Entry, Leaderboard
from nmt.messages import InputError, counted

_IN_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "↑": r"$^\uparrow$",
    "↓": r"$^\downarrow$",
}


@dataclass
class Cell:
    values: list[float]  # one for each seed
    outputs: list[StoredOutput] = field(default_factory=list)
    p_value: float | None = None  # corrected for the number of arms
    mark: str = ""  # an arrow, if it is significantly better or worse than the baseline

    @property
    def mean(self) -> float:
        return statistics.mean(self.values)

    @property
    def deviation(self) -> float | None:
        return statistics.stdev(self.values) if len(self.values) > 1 else None

    def __str__(self) -> str:
        return f"{self.mean:.2f}" + ("" if self.deviation is None else f" ± {self.deviation:.2f}") + self.mark


class Column(NamedTuple):
    test_set: str
    score: str
    cells: dict[Arm, Cell]
    scorer: Scorer | None = None
    signature: str = ""

    @property
    def score_name(self) -> str:
        return name_of_tag(f"test/{self.score}")

    @property
    def title(self) -> str:
        return f"{self.test_set} {self.score_name}"

    def is_best(self, arm: Arm) -> bool:
        by_arm = {other: Ranking.of(self.score).value(cell.mean) for other, cell in self.cells.items()}
        return len(by_arm) > 1 and by_arm.get(arm) == max(by_arm.values())


class _Tested(NamedTuple):
    arm: Arm
    entry: Entry
    prefix: str  # of its tags in metrics.json
    output: StoredOutput


class Table:
    """The table. A test set is known by its references, so outputs share a column whatever each run called it."""

    def __init__(self, board: Leaderboard, scores: Sequence[str], baseline: Arm | None) -> None:
        self.arms, self.baseline, self._board = board.arms, baseline, board
        tag = board.ranked_by
        validated = {arm: Cell([entry.metrics[tag] for entry in arm.entries]) for arm in self.arms if arm.is_trained}
        self.columns = [Column("validation", tag.removeprefix("val/"), validated)] if validated else []
        for name, tested in self._test_sets().items():
            self.columns += self._columns(name, tested, scores)
        for column in self.columns:
            if column.scorer and baseline in column.cells:
                self._test_against(baseline, column)

    def p_value(self, column: Column, arm: Arm, other: Arm) -> float:
        assert column.scorer
        ours, theirs = ([_resampled(x, column.scorer) for x in column.cells[side].outputs] for side in (arm, other))
        return p_value_over_seeds(ours, theirs, (arm.is_trained, other.is_trained))

    @cached_property
    def notes(self) -> list[str]:
        """The sentences of the caption."""
        notes = []
        if any(len(arm.entries) > 1 for arm in self.arms):
            notes.append("Mean ± standard deviation over seeds.")
        if self.baseline and any(cell.p_value is not None for x in self.columns for cell in x.cells.values()):
            with_seeds = all(len(arm.entries) > 1 for arm in self.arms if arm.is_trained and arm is not self.baseline)
            notes.append(
                f"↑ and ↓ mark arms that are better or worse than {self.baseline.label} (p below 0.05, by a bootstrap "
                "over sentences and seeds, with Holm's correction for the arms in each column)."
            )
            if not with_seeds and len(self.baseline.entries) == 1:
                notes.append("Where both have one seed, that leaves out how much training itself varies.")
        if pruned := sum(entry.state == "pruned" for entry in self._board.entries):
            notes.append(f"The table leaves out {counted(pruned, 'pruned job')}.")
        signatures = dict.fromkeys(f"{x.score_name}: {x.signature}" for x in self.columns if x.signature)
        return notes + [f"{signature}." for signature in signatures]

    def text_rows(self) -> list[list[str]]:
        """Returns the cells as text, with the header first."""
        rows = [["arm", "seeds", *(column.title for column in self.columns)]]
        for arm in self.arms:
            seeds = str(len(arm.entries)) if arm.is_trained else "-"
            rows.append([arm.label, seeds, *(str(column.cells.get(arm, "-")) for column in self.columns)])
        return rows

    def markdown(self) -> str:
        def escaped(text: str) -> str:
            return re.sub(r"([\\`*_\[\]<>|~&$])", r"\\\1", " ".join(text.split()))

        header, *rows = ([escaped(cell) for cell in row] for row in self.text_rows())
        lines = [header, ["---", *["---:"] * (len(header) - 1)], *self._with_best(rows, "**{}**")]
        return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n{escaped(' '.join(self.notes))}\n"

    def latex(self) -> str:
        def escaped(text: str) -> str:
            return "".join(_IN_LATEX.get(character, character) for character in " ".join(text.split()))

        groups, rules, first = ["", ""], [], 3
        for name, columns in groupby(column.test_set for column in self.columns):
            width = len(list(columns))
            groups.append(rf"\multicolumn{{{width}}}{{c}}{{{escaped(name)}}}")
            rules.append(rf"\cmidrule(lr){{{first}-{first + width - 1}}}")
            first += width
        rows = self._with_best([[escaped(cell) for cell in row] for row in self.text_rows()[1:]], r"\textbf{{{}}}")
        caption = escaped(" ".join(self.notes)).replace(r"\textbar{}", r"\textbar\allowbreak{}")
        lines = [
            r"% Needs \usepackage{booktabs}",
            r"\begin{table}",
            r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
            rf"\begin{{tabular}}{{l{'r' * (len(self.columns) + 1)}}}",
            r"\toprule",
            " & ".join(groups) + r" \\",
            " ".join(rules),
            " & ".join(["Arm", "Seeds", *(escaped(column.score_name) for column in self.columns)]) + r" \\",
            r"\midrule",
            *(" & ".join(row) + r" \\" for row in rows),
            r"\bottomrule",
            r"\end{tabular}",
            rf"\caption{{{caption}}}",
            r"\end{table}",
        ]
        return "\n".join(lines) + "\n"

    def csv_rows(self) -> list[list[Any]]:
        header = ["arm", "seeds", "is_baseline"]
        for column in self.columns:
            header += [column.title, f"{column.title} sd", f"{column.title} p"]
        rows: list[list[Any]] = [header]
        for arm in self.arms:
            rows.append([arm.label, len(arm.entries), arm is self.baseline])
            for cell in (column.cells.get(arm) for column in self.columns):
                rows[-1] += [cell.mean, cell.deviation, cell.p_value] if cell else [None] * 3
        return rows

    def _with_best(self, rows: list[list[str]], bold: str) -> list[list[str]]:
        for arm, row in zip(self.arms, rows, strict=True):
            for place, column in enumerate(self.columns, start=2):
                if column.scorer and column.is_best(arm):
                    row[place] = bold.format(row[place])
        return rows

    def _test_sets(self) -> dict[str, list[_Tested]]:
        by_references: dict[str, list[_Tested]] = {}
        for arm in self.arms:
            for entry in arm.entries:
                for prefix, output in entry.outputs().items():
                    by_references.setdefault(output.test_set, []).append(_Tested(arm, entry, prefix, output))
        by_name: dict[str, list[_Tested]] = {}
        for tested in by_references.values():
            name = stem = tested[0].prefix.rpartition("/")[2]
            while name in by_name:  # other sentences under the same name
                name = f"{stem} ({len(by_name) + 1})"
            by_name[name] = tested
        return by_name

    def _columns(self, name: str, tested: list[_Tested], scores: Sequence[str]) -> list[Column]:
        """Returns a test set's columns.

        All outputs are scored in one way: lower-cased if any was, and split as the first was.
        """
        signatures = [str(each.entry.metrics.get(f"{each.prefix}/bleu_signature")) for each in tested]
        config = BleuConfig(any("case:lc" in signature for signature in signatures), tokenizer_in(signatures[0]))
        scorers = sacrebleu_scorers(config, None, tested[0].output.corpus.targets, cased=True)
        columns = []
        for score in scores:
            if score not in scorers:
                raise InputError(f"--scores takes {', '.join(key for key in SCORE_NAMES if key in scorers)}")
            column = Column(name, score, {}, scorers[score], tested[0].output.signature(scorers[score]))
            for arm, entry, prefix, output in tested:
                if entry.metrics.get(f"{prefix}/{score}_signature") == column.signature:
                    value = entry.metrics[f"{prefix}/{score}"]
                else:
                    value = scorers[score].score(output.counts(scorers[score]))
                cell = column.cells.setdefault(arm, Cell([]))
                cell.values.append(value)
                cell.outputs.append(output)
            columns.append(column)
        return columns

    def _test_against(self, baseline: Arm, column: Column) -> None:
        others = [arm for arm in column.cells if arm is not baseline]
        for arm, p_value in zip(others, holm([self.p_value(column, arm, baseline) for arm in others]), strict=True):
            cell = column.cells[arm]
            cell.p_value = p_value
            if p_value < SIGNIFICANCE_LEVEL:
                gain = Ranking.of(column.score).value(cell.mean - column.cells[baseline].mean)
                cell.mark = "↑" if gain > 0 else "↓"


@lru_cache(maxsize=64)  # the baseline's, which every test needs
def _resampled(output: StoredOutput, scorer: Scorer) -> Resampled:
    return Resampled.of(scorer, output.counts(scorer))

"""Writing a `Table` for the terminal, and as Markdown, LaTeX and CSV."""

import re
import statistics
from itertools import groupby
from typing import Any, NamedTuple

from nmt.experiments.leaderboard import Arm
from nmt.experiments.table import INCOMPLETE, SEEN, UNTESTED, Column, Table
from nmt.messages import duration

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
    INCOMPLETE: r"$^\dagger$",
    UNTESTED: r"$^\ddagger$",
    SEEN: r"$^\S$",
}
# In points: the text of LaTeX's article class, a character of the table's small type, and the gap between columns.
_PAGE_WIDTH, _CHARACTER, _GAP = 345, 4.4, 8
_NARROWEST_LABEL = 75


class Training(NamedTuple):
    """What a reviewer asks about an arm's runs."""

    seeds: int
    parameters: float
    seconds: float
    improving: int
    runs: int

    @classmethod
    def of(cls, arm: Arm) -> "Training | None":
        if not arm.is_trained:
            return None
        runs = arm.entries
        parameters = statistics.fmean(run.metrics.get("model/parameters", 0) for run in runs)
        seconds, seeds = statistics.fmean(run.seconds or 0 for run in runs), len({run.values(["seed"]) for run in runs})
        return cls(seeds, parameters, seconds, sum(run.is_improving for run in runs), len(runs))

    def texts(self) -> list[str]:
        size = f"{self.parameters / 1e6:.2f} M" if self.parameters >= 1e5 else f"{self.parameters:,.0f}"
        return [str(self.seeds), size, duration(self.seconds), f"{self.improving} of {self.runs}"]


class _Printed(NamedTuple):
    """A column as text."""

    group: str
    heading: str
    cells: list[str]
    bold: list[bool]

    @property
    def width(self) -> float:
        return _CHARACTER * max(map(len, [self.heading, *self.cells])) + _GAP


def text_rows(table: Table) -> list[list[str]]:
    """Returns the cells as text, with the header first."""
    seeds, *training = _training_columns(table)
    columns = [seeds, *(_printed(table, x, "", x.title) for x in table.columns), *training]
    return [
        ["arm", *(x.heading for x in columns)],
        *([arm.label, *(x.cells[row] for x in columns)] for row, arm in enumerate(table.arms)),
    ]


def markdown(table: Table) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|~&$])", r"\\\1", " ".join(text.split()))

    header, *rows = ([escaped(cell) for cell in row] for row in text_rows(table))
    for arm, row in zip(table.arms, rows, strict=True):
        for place, column in enumerate(table.columns, start=2):
            if column is not table.validation and arm in column.best:
                row[place] = f"**{row[place]}**"
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n{escaped(' '.join(table.notes))}\n"


def csv_rows(table: Table) -> list[list[Any]]:
    header = ["arm", "seeds", "is_baseline"]
    for column in table.columns:
        header += [column.title, *(f"{column.title} {suffix}" for suffix in ("sd", "p", "notes"))]
    rows: list[list[Any]] = [[*header, "parameters", "seconds", "runs_still_improving", "runs"]]
    words = {INCOMPLETE: "lacks runs", UNTESTED: "not tested", SEEN: "partly trained on"}
    for arm in table.arms:
        training = Training.of(arm)
        rows.append([arm.label, training.seeds if training else 1, arm is table.baseline])
        for cell in (column.cells.get(arm) for column in table.columns):
            rows[-1] += (
                [cell.mean, cell.deviation, cell.p_value, "; ".join(map(words.__getitem__, cell.signs))]
                if cell
                else [None] * 4
            )
        rows[-1] += training[1:] if training else [None] * 4
    return rows


def latex(table: Table) -> str:
    """Returns a table that fits an article's width. Columns that do not fit go into further panels below."""
    if table.means:  # a panel for each score, with the corpora side by side
        scores = list(dict.fromkeys(column.score for column in table.tests))
        ordered = sorted([*table.tests, *table.means], key=lambda column: scores.index(column.score))
        columns = [_printed(table, x, x.score_name, x.test_set) for x in ordered]
    else:
        columns = [_printed(table, x, x.test_set, x.score_name) for x in table.tests]
    if table.validation:
        columns += [
            _printed(table, table.validation, "training", f"val. {table.validation.score_name}"),
            *_training_columns(table),
        ]
    panels = _panels(columns)
    room = _PAGE_WIDTH - _GAP - max(sum(column.width for column in panel) for panel in panels)
    label_width = min(room, _CHARACTER * max((len(arm.label) + 1 for arm in table.arms), default=4))
    lines = [
        r"% Needs \usepackage{booktabs}",
        r"\begin{table}",
        r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
        "\n\\par\\medskip\n".join(_tabular(table, panel, max(label_width, 20)) for panel in panels),
        rf"\caption{{{_in_latex(' '.join(table.notes))}}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _panels(columns: list[_Printed]) -> list[list[_Printed]]:
    """Deals the columns into panels, and keeps each group together if it fits into one."""
    panels: list[list[_Printed]] = [[]]

    def fits(added: list[_Printed]) -> bool:
        return sum(x.width for x in (*panels[-1], *added)) <= _PAGE_WIDTH - _NARROWEST_LABEL - _GAP or not panels[-1]

    for group in (list(members) for _, members in groupby(columns, key=lambda column: column.group)):
        for place, column in enumerate(group):
            if not fits([column] if place else group):
                panels.append([])
            panels[-1].append(column)
    return panels


def _tabular(table: Table, columns: list[_Printed], label_width: float) -> str:
    groups, rules, first = [""], [], 2
    for name, members in groupby(column.group for column in columns):
        width = len(list(members))
        groups.append(rf"\multicolumn{{{width}}}{{c}}{{{_in_latex(name)}}}")
        rules.append(rf"\cmidrule(lr){{{first}-{first + width - 1}}}")
        first += width
    lines = [rf"\begin{{tabular}}{{p{{{label_width:.0f}pt}}{'r' * len(columns)}}}", r"\toprule"]
    lines += [" & ".join(groups) + r" \\", " ".join(rules)]
    lines += [" & ".join(["Arm", *(_in_latex(column.heading) for column in columns)]) + r" \\", r"\midrule"]
    for row, arm in enumerate(table.arms):
        cells = [(r"\textbf{%s}" if x.bold[row] else "%s") % _in_latex(x.cells[row]) for x in columns]
        lines.append(" & ".join([rf"\raggedright {_in_latex(arm.label)}", *cells]) + r" \\")
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])


def _in_latex(text: str) -> str:
    """Escapes text, and lets a long word such as a signature or a setting break after each of its signs."""
    words = text.split()
    return " ".join(
        "".join(_IN_LATEX.get(x, x) + r"\allowbreak{}" * (len(word) > 14 and x in "|=./_") for x in word)
        for word in words
    )


def _printed(table: Table, column: Column, group: str, heading: str) -> _Printed:
    bold = [column is not table.validation and arm in column.best for arm in table.arms]
    return _Printed(group, heading, [str(column.cells.get(arm, "-")) for arm in table.arms], bold)


def _training_columns(table: Table) -> list[_Printed]:
    rows = [training.texts() if (training := Training.of(arm)) else ["-"] * 4 for arm in table.arms]
    headings = "seeds", "parameters", "time", "improving"
    return [
        _Printed("training", x, [row[place] for row in rows], [False] * len(rows)) for place, x in enumerate(headings)
    ]

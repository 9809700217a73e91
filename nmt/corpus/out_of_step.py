"""Whether two lists of lines that should run side by side have slipped out of step."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import regex

from nmt.corpus.cooccurrence import Cooccurrences, word_ids
from nmt.text import evenly
from nmt.text.languages import UNSPACED, letters_of

# The start of each word, which its other forms share. Without spaces, each character.
_STEM = regex.compile(rf"({letters_of(*UNSPACED)}|\w{{1,5}})(?:(?!{letters_of(*UNSPACED)})\w)*")
_STEMS_PER_LINE = 20
_COMMON_STEMS = 2000  # on each side; a rarer one counts only where both lines have it
_REACH = 6  # lines
_BLOCK, _BLOCKS = 20_000, 10  # lines that are checked together, and the most blocks of one corpus
_WINDOW = 9  # lines
_FOUND = 0.6  # how often a line's true partner is its best match, at the least
_FALSE_ALARMS = 1e-4  # for each block, if all matches were chance


class Stretch(NamedTuple):
    first: int  # rows of the first side
    last: int
    offset: int  # from each of them to the row of the second side that it matches

    def describe(self, lines: np.ndarray | None, first_side: str, second_side: str) -> str:
        first, last = (row + 1 if lines is None else int(lines[row]) for row in (self.first, self.last))
        distance = "one line" if abs(self.offset) == 1 else f"{abs(self.offset)} lines"
        return (
            f"from about line {first} to line {last}, each {first_side} fits the {second_side} {distance} "
            f"{'below' if self.offset > 0 else 'above'} better than its own"
        )


def stretches_out_of_step(first: Sequence[str], second: Sequence[str]) -> list[Stretch]:
    """Finds the stretches whose lines match a neighbour of their partner better than the partner itself.

    The two sides may be sources and targets, or a system's output and its references. No dictionary is needed: the
    rest of the text shows which words go together.
    """
    stretches = []
    size = math.ceil(len(first) / math.ceil(len(first) / _BLOCK))
    for start in evenly(range(0, len(first), size), _BLOCKS):
        for stretch in _in_block(_Matcher(first[start : start + size], second[start : start + size])):
            stretches.append(Stretch(start + stretch.first, start + stretch.last, stretch.offset))
    return sorted(stretches)


def is_reordered(outputs: Sequence[str], references: Sequence[str]) -> bool:
    """Whether the outputs fit references, but each a different one from its own, as after sorting."""
    rows = np.array(evenly(range(len(outputs)), 100))
    words = [set(_STEM.findall(line.lower())) for line in references]
    ranks, best_rows, best_fits = [], set(), []
    for row in rows:
        output = set(_STEM.findall(outputs[row].lower()))
        fits = np.array([len(output & other) / (len(output | other) or 1) for other in words])
        ranks.append((fits >= fits[row]).mean())
        best_rows.add(fits.argmax())
        best_fits.append(fits.max() - fits[row])
    varied = len(best_rows) > 0.7 * len(rows)  # a poor system writes the same few sentences
    return len(rows) >= 10 and varied and bool(np.median(ranks) > 0.25 and np.median(best_fits) > 0.2)


class _Matcher:
    """Scores how well a line of the first side fits one of the second."""

    def __init__(self, first: Sequence[str], second: Sequence[str]) -> None:
        self.size = len(first)
        stems = [
            [list(dict.fromkeys(_STEM.findall(line.lower())))[:_STEMS_PER_LINE] for line in side]
            for side in (first, second)
        ]
        every = Counter(stem for side in stems for line in side for stem in line)
        self._widths = np.array([max(len(a), len(b), 1) for a, b in zip(*stems, strict=True)])
        width = int(self._widths.max())
        # [lines, width], with 0 for padding: as ids of both sides' stems, and as ids of each side's common stems
        self._shared = [word_ids(side, list(every), width) for side in stems]
        self._rarity = np.log(2 * self.size / np.array([2 * self.size, *every.values()], np.float32))
        counts = Cooccurrences(stems[0], stems[1], _COMMON_STEMS)
        self._common, self._alone = counts.ids, [alone.astype(np.float32) for alone in counts.alone]
        first_ids, second_ids, together = counts.pairs()
        self._together = np.zeros((_COMMON_STEMS + 1) ** 2, np.float32)
        self._together[first_ids * (_COMMON_STEMS + 1) + second_ids] = together
        self._lengths = [np.log([len(line) + 10.0 for line in side]) for side in (first, second)]
        self._usual_ratio = self._lengths[1].mean() - self._lengths[0].mean()

    def scores(self, rows: np.ndarray, offset: int) -> np.ndarray:
        scores = np.full(len(rows), -np.inf)
        inside = np.flatnonzero((rows + offset >= 0) & (rows + offset < self.size))
        for chunk in np.array_split(inside, len(inside) // 1000 + 1):
            scores[chunk] = self._scores(rows[chunk], rows[chunk] + offset, partners=offset == 0)
        return scores

    def _scores(self, rows: np.ndarray, others: np.ndarray, partners: bool) -> np.ndarray:
        """Each stem's strongest tie to the other line, as pointwise mutual information, less a cost for unlike lengths.

        The two lines' own pairs are taken out of the counts, or any line would seem to fit the one beside it.
        """
        width = self._widths[np.r_[rows, others]].max(initial=1)
        first, second = (ids[:, :width] for ids in self._common)
        a, b = first[rows][:, :, None], second[others][:, None, :]
        together = self._together[a * (_COMMON_STEMS + 1) + b]  # [rows, width, width]
        if partners:
            together -= 1
        else:
            together -= (second[rows][:, :, None] == b).any(axis=1, keepdims=True)
            together -= (first[others][:, None, :] == a).any(axis=2, keepdims=True)
        expected = self._alone[0][a] * self._alone[1][b] / self.size
        ties = np.log((together.clip(min=0) + 1) / (expected + 1)) * (a > 0) * (b > 0)
        a, b = self._shared[0][rows, :width], self._shared[1][others, :width]
        ties = np.maximum(ties, (a[:, :, None] == b[:, None, :]) * self._rarity[a][:, :, None])
        stems = np.count_nonzero(a, axis=1) + np.count_nonzero(b, axis=1)
        fit = (ties.max(axis=1).sum(axis=1) + ties.max(axis=2).sum(axis=1)) / stems.clip(min=1)
        return fit - np.abs(self._lengths[1][others] - self._lengths[0][rows] - self._usual_ratio)


def _in_block(matcher: _Matcher) -> Iterator[Stretch]:
    rows = np.arange(matcher.size)
    if matcher.size < _WINDOW:
        return
    # Only the surroundings of lines that lose to a neighbour need a closer look.
    with_partner = matcher.scores(rows, 0)
    loses = matcher.scores(rows, 1) > with_partner
    rows = np.flatnonzero(np.convolve(loses, np.ones(_WINDOW), "same") > 1)
    offsets = range(-_REACH, _REACH + 1)
    scores = np.stack([matcher.scores(rows, offset) for offset in offsets])
    is_best = scores == scores.max(axis=0)
    chance = 1 / len(offsets)
    threshold = math.log(matcher.size * len(offsets) / _FALSE_ALARMS)
    for offset, wins in zip(offsets, is_best & (is_best.sum(axis=0) == 1), strict=True):
        if offset:  # the log-odds that a line is out by this offset, against all matches being chance
            evidence = np.full(matcher.size, math.log((1 - _FOUND) / (1 - chance)))
            evidence[rows[wins]] = math.log(_FOUND / chance)
            for first, last in _runs_above(evidence.tolist(), threshold):
                yield Stretch(first, last, offset)


def _runs_above(evidence: list[float], threshold: float) -> Iterator[tuple[int, int]]:
    """Yields the runs whose evidence adds up to the threshold, each from its start to its peak."""
    start, end, total, peak = 0, 0, 0.0, 0.0
    for row, value in enumerate([*evidence, -math.inf]):
        total += value
        if total > peak:
            end, peak = row, total
        if total <= 0 or total < peak - threshold:
            if peak >= threshold:
                yield start, end
            start, total, peak = row + 1, 0.0, 0.0

"""Finding pairs that are probably mistakes, alone or in stretches. Only `data.drop` leaves any out."""

import html
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import regex

from nmt.corpus.pairs import Corpus
from nmt.messages import InputError
from nmt.text import evenly
from nmt.text.languages import UNSPACED, letter_pattern, letters_of, main_script

KINDS = {
    "duplicates": "repeat an earlier pair",
    "copies": "have the same text on both sides",
    "lengths": "have one side far longer than is usual",
    "script": "have a side in another script",
    "swapped": "have the source and the target the wrong way round",
    "garbled": "have garbled accents, as in Ã¨ for è",
    "entities": "have HTML entities, such as &apos;",
    "fillers": "share one text that stands for many unrelated sentences",
}
_WILD_RATIO = 3
_SLACK = 10  # characters added to both sides, since the lengths of short sentences vary widely
_ENTITY = regex.compile(r"&(?:#\d+|#[xX][\da-fA-F]+|[A-Za-z]\w{1,30});")
# UTF-8 that was read as Windows-1252, Latin-1 or Mac Roman, and the mark of a byte that could not be read at all.
_LATER_BYTE = r"[\x80-\xbf€‚ƒ„…†‡ˆ‰Š‹ŒŽ‘’“”•–—˜™š›œžŸ]"
_GARBLED = regex.compile(
    rf"(?<!\p{{Lu}}\p{{Lu}})[ÂÃÄÅ]{_LATER_BYTE}|(?:[ÎÏÐÑ×ØÙ]{_LATER_BYTE}){{2}}|â€|(?:[à-í]{_LATER_BYTE}{{2}}){{2}}"
    r"|á[º»][\xa1-\xbf]|\p{Ll}Ã(?!\p{L})|√[†°¢£§©®¨™≠≤≥±¥∂π∫º]|‚Ä[ôòúù]|\ufffd"
)
_TRIGRAM_BUCKETS = 2**20
_CLEARLY_SWAPPED = 0.3  # mean log-odds for each run of three characters
_FILLER_USES = 5

# The start of each word, which its other forms share. Without spaces, each character.
_STEM = regex.compile(rf"({letters_of(*UNSPACED)}|\w{{1,5}})(?:(?!{letters_of(*UNSPACED)})\w)*")
_STEMS_PER_LINE = 20
_COMMON_STEMS = 2000  # on each side; a rarer one counts only where both lines have it
_REACH = 6  # lines
_BLOCK, _BLOCKS = 20_000, 10  # lines that are checked together, and the most blocks of one corpus
_WINDOW = 9  # lines
_FOUND = 0.6  # how often a line's true partner is its best match, at the least
_FALSE_ALARMS = 1e-4  # for each block, if all matches were chance


def find_odd_pairs(corpus: Corpus) -> dict[str, np.ndarray]:
    """The rows of each kind."""
    sides = corpus.sources, corpus.targets
    sources, targets = (np.fromiter(map(hash, side), np.int64, len(side)) for side in sides)
    repeated = np.ones(len(corpus), bool)
    repeated[np.unique(sources * 1_000_003 + targets, return_index=True)[1]] = False
    lengths = [np.fromiter(map(len, side), np.int32, len(side)) for side in sides]
    usual = np.median(lengths[1] / lengths[0]) ** 0.5  # Chinese has far fewer characters than English
    ratios = (lengths[1] / usual + _SLACK) / (lengths[0] * usual + _SLACK)
    masks = {
        "duplicates": repeated,
        "copies": sources == targets,
        "lengths": (ratios > _WILD_RATIO) | (ratios < 1 / _WILD_RATIO),
        "script": _in_another_script(sides[0]) | _in_another_script(sides[1]),
        "swapped": _swapped(*sides),
        "garbled": _is_garbled(sides[0]) | _is_garbled(sides[1]),
        "entities": _has_entities(sides[0]) | _has_entities(sides[1]),
        "fillers": _fillers(sources, sides[1], 1 / ratios) | _fillers(targets, sides[0], ratios),
    }
    return {kind: np.flatnonzero(mask) for kind, mask in masks.items()}


def drop_odd_pairs(corpus: Corpus, kinds: Sequence[str], file: Corpus | None = None) -> tuple[Corpus, dict[str, int]]:
    """If the corpus is part of a `file`, all of that shows which pairs are swapped or fillers, as in the report."""
    if not kinds:
        return corpus, {}
    rows_by_kind = {kind: rows for kind, rows in find_odd_pairs(corpus).items() if kind in kinds}
    if file and file.lines is not None and corpus.lines is not None and rows_by_kind.keys() & {"swapped", "fillers"}:
        in_file = find_odd_pairs(file)
        for kind in rows_by_kind.keys() & {"swapped", "fillers"}:
            rows_by_kind[kind] = np.flatnonzero(np.isin(corpus.lines, file.lines[in_file[kind]]))
    kept = np.setdiff1d(np.arange(len(corpus)), np.concatenate(list(rows_by_kind.values())))
    if not len(kept):
        raise InputError(f"data.drop=[{','.join(kinds)}] leaves no training pair")
    return corpus.select(kept.tolist()), {kind: len(rows) for kind, rows in rows_by_kind.items()}


def _in_another_script(sentences: list[str]) -> np.ndarray:
    """Those with letters, and none in the script of the rest."""
    if not (script := main_script(sentences)):
        return np.zeros(len(sentences), bool)
    usual_letter = letter_pattern(script).search
    usual = {first for first in {text[0] for text in sentences} if usual_letter(first)}  # which settles most at once
    odd = (text[0] not in usual and not usual_letter(text) and any(map(str.isalpha, text)) for text in sentences)
    return np.fromiter(odd, bool, len(sentences))


def _is_garbled(sentences: list[str]) -> np.ndarray:
    return np.array([not text.isascii() and bool(_GARBLED.search(text)) for text in sentences])


def _has_entities(sentences: list[str]) -> np.ndarray:
    def has_entity(text: str) -> bool:
        return any(html.unescape(entity) != entity for entity in _ENTITY.findall(text))

    return np.array(["&" in text and has_entity(text) for text in sentences])


def _swapped(sources: list[str], targets: list[str]) -> np.ndarray:
    """Each side is spelt as the other column usually is, by runs of three characters, so in any language."""
    chunks = [slice(start, start + 50_000) for start in range(0, len(sources), 50_000)]
    counts = np.zeros((2, _TRIGRAM_BUCKETS))
    for chunk in chunks:
        counts += [np.bincount(_trigrams(side[chunk])[0], minlength=_TRIGRAM_BUCKETS) for side in (sources, targets)]
    swapped = np.ones(len(sources), bool)
    for side, its_column, other_column in ((sources, counts[0], counts[1]), (targets, counts[1], counts[0])):
        # One use is left out of each count: the sentence's own, and that of a name which its partner copies.
        log_odds = np.log(
            (other_column - 0.5).clip(min=0.5)
            / (its_column - 0.5).clip(min=0.5)
            * its_column.sum()
            / other_column.sum()
        )
        for chunk in chunks:
            buckets, starts = _trigrams(side[chunk])
            totals, sizes = np.add.reduceat(log_odds[buckets], starts), np.diff(starts, append=len(buckets))
            swapped[chunk] &= totals > np.maximum(_CLEARLY_SWAPPED * sizes, 5)
    return swapped


def _trigrams(sentences: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """A bucket for the run that starts at each character, and where each sentence's begin."""
    lines = [f" {sentence.lower()}" for sentence in sentences]
    codes = np.frombuffer(f"{''.join(lines)}  ".encode("utf-32-le"), np.uint32).astype(np.int64)
    buckets = (codes[:-2] * 1_000_003 + codes[1:-1] * 10_007 + codes[2:]) % _TRIGRAM_BUCKETS
    return buckets, np.cumsum([0, *map(len, lines[:-1])])


def _fillers(texts: np.ndarray, counterparts: list[str], ratios: np.ndarray) -> np.ndarray:
    """Rows whose text, such as `<range>` or `TODO`, stands beside sentences that have nothing to do with each other.

    A true sentence may have many translations too, but those share their words, or are as short as it is.
    """
    order = texts.argsort(kind="stable")
    _, starts, uses = np.unique(texts[order], return_index=True, return_counts=True)
    filler = np.zeros(len(texts), bool)
    chance = _likeness(counterparts)
    for start, count in zip(starts[uses >= _FILLER_USES], uses[uses >= _FILLER_USES], strict=True):
        rows = order[start : start + count]
        distinct = list(dict.fromkeys(counterparts[row] for row in rows))
        is_common = len(distinct) >= max(10, len(texts) / 500) or len(distinct) >= 100
        if len(distinct) >= _FILLER_USES and (is_common or np.median(ratios[rows]) < 0.6):
            filler[rows] = _likeness(distinct) < 1.5 * chance
    return filler


def _likeness(sentences: list[str]) -> float:
    """The mean share of runs of three characters that two of them have in common."""
    runs = [{text[start : start + 3] for start in range(len(text))} for text in map(str.lower, evenly(sentences, 30))]
    return float(np.mean([len(a & b) / len(a | b) for a, b in combinations(runs, 2)] or [0]))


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
    """Where lines match a neighbour of their partner better than the partner itself.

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
        self._shared = [_ids(side, list(every), width) for side in stems]
        self._rarity = np.log(2 * self.size / np.array([2 * self.size, *every.values()], np.float32))
        self._common = []
        for side in stems:
            counts = Counter(stem for line in side for stem in line).most_common(_COMMON_STEMS)
            self._common.append(_ids(side, [stem for stem, count in counts if count > 2], width))
        self._alone = [np.bincount(ids.ravel(), minlength=_COMMON_STEMS + 1).astype(np.float32) for ids in self._common]
        cells = self._common[0][:, :, None] * (_COMMON_STEMS + 1) + self._common[1][:, None, :]
        self._together = np.bincount(cells.ravel(), minlength=(_COMMON_STEMS + 1) ** 2).astype(np.float32)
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


def _ids(lines: list[list[str]], stems: list[str], width: int) -> np.ndarray:
    numbers = {stem: number for number, stem in enumerate(stems, start=1)}
    ids = np.zeros((len(lines), width), np.int32)
    for row, line in enumerate(lines):
        ids[row, : len(line)] = [numbers.get(stem, 0) for stem in line]
    return ids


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
    """The runs whose evidence adds up to the threshold, each from its start to its peak."""
    start, end, total, peak = 0, 0, 0.0, 0.0
    for row, value in enumerate([*evidence, -math.inf]):
        total += value
        if total > peak:
            end, peak = row, total
        if total <= 0 or total < peak - threshold:
            if peak >= threshold:
                yield start, end
            start, total, peak = row + 1, 0.0, 0.0

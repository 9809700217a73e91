"""Finding pairs that are probably mistakes. Only `data.drop` leaves any out."""

import html
import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np
import regex

from nmt.corpus.pairs import Corpus
from nmt.messages import InputError
from nmt.text.languages import letter_pattern, main_script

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


def find_odd_pairs(corpus: Corpus) -> dict[str, np.ndarray]:
    """Returns the rows of each kind of odd pair."""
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
    """Returns the corpus without these kinds of pairs, and how many of each it dropped.

    If the corpus is part of a `file`, all of that shows which pairs are swapped or fillers, as in the report.
    """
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
    """Marks the sentences that have letters, but none in the script of the rest."""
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
    """Marks the pairs in which each side is spelt as the other column usually is, by runs of three characters."""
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
    """Returns a bucket for the run that starts at each character, and where each sentence's runs begin."""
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
    """Returns the mean share of runs of three characters that two of the sentences have in common."""
    sample = sentences[:: math.ceil(len(sentences) / 30)]  # a stored run's train split depends on this very sample
    runs = [{text[start : start + 3] for start in range(len(text))} for text in map(str.lower, sample)]
    return float(np.mean([len(a & b) / len(a | b) for a, b in combinations(runs, 2)] or [0]))

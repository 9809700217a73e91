"""Training pairs that are probably mistakes. They are reported, and dropped only by `data.drop`."""

from collections.abc import Sequence

import numpy as np

from nmt.data.corpus import Corpus
from nmt.errors import InputError
from nmt.text.scripts import letter_pattern, main_script

KINDS = {
    "duplicates": "repeat an earlier pair",
    "copies": "have the same text on both sides",
    "lengths": "have one side far longer than is usual",
    "script": "have a side in another script",
}
_WILD_RATIO = 3
_SLACK = 10  # characters added to both sides, since the lengths of short sentences vary widely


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
    }
    return {kind: np.flatnonzero(mask) for kind, mask in masks.items()}


def drop_odd_pairs(corpus: Corpus, kinds: Sequence[str]) -> tuple[Corpus, dict[str, int]]:
    if not kinds:
        return corpus, {}
    found = {kind: rows for kind, rows in find_odd_pairs(corpus).items() if kind in kinds}
    kept = np.setdiff1d(np.arange(len(corpus)), np.concatenate(list(found.values())))
    if not len(kept):
        raise InputError(f"data.drop=[{','.join(kinds)}] leaves no training pair")
    return corpus.select(kept.tolist()), {kind: len(rows) for kind, rows in found.items()}


def _in_another_script(sentences: list[str]) -> np.ndarray:
    """Those with letters, and none in the script of the rest."""
    if not (script := main_script(sentences)):
        return np.zeros(len(sentences), bool)
    own = letter_pattern(script).search
    usual = {first for first in {text[0] for text in sentences} if own(first)}  # which settles most at once
    odd = (text[0] not in usual and not own(text) and any(map(str.isalpha, text)) for text in sentences)
    return np.fromiter(odd, bool, len(sentences))

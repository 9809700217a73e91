"""Cutting one corpus into three at random, in each of the ways that `data.split_by` names."""

import logging
import random
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from nmt.config.schema import DataConfig
from nmt.data.corpus import Corpus
from nmt.data.seen import Seen, punctuated_keys, sentence_keys
from nmt.errors import InputError

log = logging.getLogger(__name__)

Rows = list[int]


def split_at_random(corpus: Corpus, config: DataConfig, inherited: Seen) -> dict[str, Corpus]:
    """`inherited` is what the starting weights have trained on."""
    if not all(config.ratios[:2]):
        raise InputError(f"data.ratios={config.ratios} needs a share above 0 for both training and validation")
    if config.split_by == "hash":
        parts = _split_by_hash(corpus, config, inherited)
        if inherited and not _is_complete(parts, config):
            parts = _split_by_hash(corpus, config, Seen())
            log.warning(
                "Warning: the starting weights have trained on nearly all of this corpus, so its validation and test "
                "scores will be too high. Give other sentences with data.train, data.val and data.test"
            )
        elif inherited and len(parts[1]) < config.ratios[1] * sum(map(len, parts)) / 2 - 1:
            log.warning(
                f"Warning: the starting weights have trained on most of this corpus, which leaves only "
                f"{len(parts[1]):,} validation and {len(parts[2]):,} test pairs. "
                "Give more with data.train, data.val and data.test"
            )
    else:
        parts = _split_by_shuffling(corpus, config)
    if not _is_complete(parts, config):
        size = sum(map(len, parts))
        linked = config.split_by != "pair" and size * min(filter(None, config.ratios)) >= 1
        why = ", as so many share a sentence; data.split_by=pair would part those" if linked else ""
        raise InputError(f"{size:,} pairs are too few to split by data.ratios={config.ratios}{why}")
    return dict(zip(("train", "val", "test"), map(corpus.select, parts), strict=True))


def random_subset(size: int, config: DataConfig) -> Rows:
    rows = list(range(size))
    if config.max_examples:
        random.Random(config.seed).shuffle(rows)
    return rows[: config.max_examples]


def _is_complete(parts: list[Rows], config: DataConfig) -> bool:
    return all(rows or not ratio for rows, ratio in zip(parts, config.ratios, strict=True))


def _split_by_hash(corpus: Corpus, config: DataConfig, inherited: Seen) -> list[Rows]:
    """Each group of pairs that share a sentence draws a number from its own text, so edits elsewhere leave it be.

    The lowest numbers go to test and the highest to validation, so that neither ratio moves the other's pairs.
    """
    keys, group = _linked(corpus.sources, corpus.targets, sentence_keys)
    draws = _draw(keys.view(np.uint64), config.seed)  # [pairs, 2]
    sizes = np.bincount(group)
    least = np.full(len(sizes), np.iinfo(np.uint64).max)
    np.minimum.at(least, group, draws.min(axis=1))
    place = _draw(least, config.seed) / 2**64  # drawn again, since a large group's least draw is small

    # A group that would fill half a split by itself stays in training, as does one that has been trained on.
    largest = max(len(corpus) * min(filter(None, config.ratios[1:])) / 2, 2 * np.median(sizes))
    free = sizes <= largest
    free[group[inherited.pairs(corpus.sources, corpus.targets)]] = False
    free_pairs = int(sizes[free].sum())
    part_of_group = np.zeros(len(sizes), int)
    for part, distance in ((2, place), (1, 1 - place)):
        nearest = np.flatnonzero(free)[distance[free].argsort()]
        ratio = config.ratios[part]
        # Chance or a parent could leave a split all but empty, so it gets half its share, if that many can be spared.
        least_pairs = min(ratio * len(corpus) / 2, free_pairs / 3)
        enough = np.searchsorted(np.cumsum(np.r_[0, sizes[nearest]]), least_pairs)
        taken = nearest[: max(enough, np.count_nonzero(distance[nearest] < ratio))]
        part_of_group[taken], free[taken] = part, False

    order = _draw(draws.sum(axis=1), config.seed).argsort(kind="stable")
    parts = [order[part_of_group[group[order]] == part].tolist() for part in range(3)]
    if config.max_examples and config.max_examples < len(corpus):
        # A part of each split, so that a smaller run never tests on what a larger one trains on.
        val, test = (parts[part][: int(config.max_examples * config.ratios[part])] for part in (1, 2))
        return [parts[0][: config.max_examples - len(val) - len(test)], val, test]
    return parts


def _draw(keys: np.ndarray, seed: int) -> np.ndarray:
    """A random 64-bit number for each key, by SplitMix64's mixing function."""
    mixed = keys + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return mixed ^ (mixed >> np.uint64(31))


def _split_by_shuffling(corpus: Corpus, config: DataConfig) -> list[Rows]:
    # Python's shuffle and these roundings are the additive tutorial's, so that its scores compare with ours.
    rows = random_subset(len(corpus), config)
    random.Random(config.seed).shuffle(rows)
    train_size, val_size = (int(len(rows) * ratio) for ratio in config.ratios[:2])
    if not config.ratios[2]:
        train_size = len(rows) - val_size
    if config.split_by == "pair":
        return [rows[:train_size], rows[train_size : train_size + val_size], rows[train_size + val_size :]]
    return _deal_groups(corpus, rows, val_size, len(rows) - train_size - val_size)


def _deal_groups(corpus: Corpus, rows: Rows, val_size: int, test_size: int) -> list[Rows]:
    shuffled = corpus.select(rows)
    by_group: dict[int, Rows] = {}
    for row, group in zip(rows, _linked(shuffled.sources, shuffled.targets, punctuated_keys)[1].tolist(), strict=True):
        by_group.setdefault(group, []).append(row)
    groups = list(by_group.values())
    random.Random(rows[0]).shuffle(groups)  # or large groups, whose first pair comes early, would crowd validation
    train: Rows = []
    val: Rows = []
    test: Rows = []
    for members in groups:
        if len(val) + len(members) <= val_size:
            val += members
        elif len(test) + len(members) <= test_size:
            test += members
        else:
            train += members
    return [train, val, test]


def _linked(
    sources: Sequence[str], targets: Sequence[str], keys_of: Callable[[Iterable[str]], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Each pair's two keys, and the number of its group: a union-find over sentences, which each pair joins."""
    keys = np.stack([keys_of(sources), keys_of(targets)], axis=1)
    sentences = np.unique(keys.ravel(), return_inverse=True)[1].tolist()
    parent = list(range(len(sentences)))

    def root(sentence: int) -> int:
        while parent[sentence] != sentence:
            parent[sentence] = parent[parent[sentence]]
            sentence = parent[sentence]
        return sentence

    for source, target in zip(sentences[::2], sentences[1::2], strict=True):
        parent[root(source)] = root(target)
    roots = np.fromiter(map(root, sentences[::2]), np.int64, len(keys))
    return keys, np.unique(roots, return_inverse=True)[1]

"""The train, validation and test splits: from their own files, or cut at random from one."""

import logging
import math
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nmt.config.schema import DataConfig, Reading
from nmt.corpus.checks import drop_odd_pairs
from nmt.corpus.downloads import with_preset_files
from nmt.corpus.identify import warn_if_reversed
from nmt.corpus.pairs import Corpus, Seen, punctuated_keys, sentence_keys
from nmt.corpus.reader import read_corpus
from nmt.messages import InputError, counted
from nmt.storage import write_lines
from nmt.text.normalize import clean

log = logging.getLogger(__name__)

Rows = list[int]


@dataclass(frozen=True)
class Splits:
    """The main corpus's three splits, and any further test sets."""

    train: Corpus
    val: Corpus
    test: Corpus  # may be empty
    skipped_lines: int
    languages: tuple[str | None, str | None] = field(compare=False)  # the user's, or else those that the files name
    dropped: dict[str, int] = field(compare=False)  # training pairs, by their kind in data.drop
    files: dict[str, Corpus] = field(compare=False)  # as just read: whole and in order, by their key under data
    tests: dict[str, Corpus]  # the further test sets
    headers: tuple[str, ...] = field(default=(), compare=False)  # of the training file's two columns

    def by_name(self) -> dict[str, Corpus]:
        further = {f"tests.{name}": corpus for name, corpus in self.tests.items()}
        return {"train": self.train, "val": self.val, "test": self.test} | further

    def export(self, folder: Path) -> None:
        for name, corpus in self.by_name().items():
            write_lines(folder / f"{name}.src", corpus.sources)
            for number, lines in enumerate(corpus.references, start=1):
                write_lines(folder / f"{name}.tgt{number if number > 1 else ''}", lines)


def load_splits(config: DataConfig, inherited: Seen | None = None, in_memory: Corpus | None = None) -> Splits:
    """Reads the files that the settings name, and splits them.

    `inherited` is what the starting weights have trained on. A corpus `in_memory` takes the place of data.path or,
    beside data.val, of data.train.
    """
    if in_memory is not None:
        files = {"train" if config.val else "path": in_memory}
        return _load(replace(config, path=None, train=None), inherited or Seen(), files)
    if bool(config.train) != bool(config.val):
        raise InputError("data.train and data.val go together; data.path splits one file at random", key="data.val")
    if config.preset == "demo" and not (config.path or config.train):
        log.info("Using the demo corpus, which is synthetic; data.path= names your own")
    return _load(with_preset_files(config), inherited or Seen(), {})


def corpus_of_pairs(pairs: Iterable[Sequence[str]]) -> Corpus:
    """Makes a corpus of (source, target) pairs that the user has in memory."""
    rows = list(pairs)
    for index, pair in enumerate(rows):
        if isinstance(pair, str | Mapping) or len(pair) != 2 or not all(isinstance(x, str) and clean(x) for x in pair):
            raise InputError(f"The pair at index {index} is {pair!r:.60}, which is not a source and a target sentence")
    if not rows:
        raise InputError("The list of pairs is empty")
    sources, targets = ([clean(pair[side]) for pair in rows] for side in (0, 1))
    return Corpus(sources, [targets], np.arange(1, len(rows) + 1))


def _load(config: DataConfig, inherited: Seen, files: dict[str, Corpus]) -> Splits:
    if config.folds and config.test:
        remedy = "leave it out, or make it a further test set with +data.tests.NAME"
        raise InputError("data.folds tests on the corpus's own folds, not on data.test", key="data.test", remedy=remedy)
    skipped = 0
    for key, location in files_by_key(config).items():
        is_held_out = key not in ("path", "train")
        files[key], lines = read_corpus(location, Reading.of(config), is_held_out)
        skipped += len(lines)
        if not is_held_out and (named := files[key].languages):
            config = config.with_languages(*named)
    corpora = dict(files)
    if "path" in files:
        parts = split_at_random(files["path"], config, inherited)
        if config.test and (unused := len(parts["test"])):
            log.warning(f"data.test replaces {unused:,} held-out pairs; data.ratios=[0.9,0.1,0] would train on them")
        corpora = parts | files
    elif config.max_examples:
        corpora["train"] = files["train"].select(random_subset(len(files["train"]), config))
    for key in files.keys() - {"path", "train"}:
        warn_if_reversed(corpora["train"], key, corpora[key])
    tests = {name: files[f"tests.{name}"] for name in config.tests}
    train, dropped = drop_odd_pairs(corpora["train"], config.drop, files.get("path") or files["train"])
    train = _share_of(_without_tests(train, tests), config)
    languages, test = (config.source_lang, config.target_lang), corpora.get("test", Corpus([], [[]]))
    return Splits(
        train,
        corpora["val"],
        test,
        skipped,
        languages,
        dropped,
        files,
        tests,
        (files.get("path") or files["train"]).headers,
    )


def files_by_key(config: DataConfig) -> dict[str, str | list[str]]:
    """Returns the files of each split, by their key under `data`."""
    given = {key: getattr(config, key) for key in ("path", "train", "val", "test")}
    given |= {f"tests.{name}": files for name, files in config.tests.items()}
    return {key: files for key, files in given.items() if files}


def _without_tests(train: Corpus, tests: dict[str, Corpus]) -> Corpus:
    for name, test in tests.items():
        rows = train.rows_without(test.sentences())
        if not rows:
            raise InputError(f"Every training pair shares a sentence with data.tests.{name}")
        if len(rows) < len(train):
            log.info(
                f"Left out {counted(len(train) - len(rows), 'training pair')} sharing a sentence with data.tests.{name}"
            )
            train = train.select(rows)
    return train


def _share_of(train: Corpus, config: DataConfig) -> Corpus:
    """Keeps `data.train_share` of the pairs.

    Each draws a number from its text, so a small share lies inside a larger.
    """
    if config.train_share == 1:
        return train
    keys = sentence_keys(map(" ".join, zip(train.sources, train.targets, strict=True)))
    order = _draw(keys.view(np.uint64), config.seed).argsort(kind="stable")
    return train.select(sorted(order[: math.ceil(config.train_share * len(train))].tolist()))


def split_at_random(corpus: Corpus, config: DataConfig, inherited: Seen) -> dict[str, Corpus]:
    """Cuts a corpus into the three splits. `inherited` is what the starting weights have trained on."""
    if not all(config.ratios[:2]):
        raise InputError(f"data.ratios={config.ratios} needs a share above 0 for both training and validation")
    if config.folds:
        parts = _split_into_folds(corpus, config, inherited)
        if not all(parts):
            raise InputError(
                f"{len(corpus):,} pairs are too few for data.folds={config.folds}, or share too many sentences",
                key="data.folds",
            )
    elif config.split_by == "hash":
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


class _Groups(NamedTuple):
    """The groups of pairs that share a sentence.

    Each draws a number from its own text, so edits elsewhere leave it be.
    """

    of_pair: np.ndarray  # each pair's group
    sizes: np.ndarray
    draws: np.ndarray  # each group's 64 random bits
    is_seen: np.ndarray  # whether the starting weights have trained on it
    order: np.ndarray  # the pairs, shuffled in the same steady way

    @classmethod
    def of(cls, corpus: Corpus, seed: int, inherited: Seen) -> "_Groups":
        keys, group = _linked(corpus.sources, corpus.targets, sentence_keys)
        draws, sizes = _draw(keys.view(np.uint64), seed), np.bincount(group)  # [pairs, 2] and [groups]
        least = np.full(len(sizes), np.iinfo(np.uint64).max)
        np.minimum.at(least, group, draws.min(axis=1))
        is_seen = np.bincount(group, inherited.pairs(corpus.sources, corpus.targets)) > 0
        # They are drawn again, since a large group's least draw is small.
        return cls(group, sizes, _draw(least, seed), is_seen, _draw(draws.sum(axis=1), seed).argsort(kind="stable"))

    def free(self, ratio: float) -> np.ndarray:
        """Returns which groups may be held out: none that would fill half of a split with this share, and none seen."""
        return (self.sizes <= max(len(self.of_pair) * ratio / 2, 2 * np.median(self.sizes))) & ~self.is_seen

    def nearest(self, free: np.ndarray, distance: np.ndarray, ratio: float, most_forced: float) -> np.ndarray:
        """Returns the free groups whose distance is under `ratio`.

        Chance or a parent could leave a split all but empty, so it gets half its share, up to `most_forced` pairs.
        """
        nearest = np.flatnonzero(free)[distance[free].argsort()]
        least_pairs = min(ratio * len(self.of_pair) / 2, most_forced)
        enough = np.searchsorted(np.cumsum(np.r_[0, self.sizes[nearest]]), least_pairs)
        return nearest[: max(enough, np.count_nonzero(distance[nearest] < ratio))]

    def rows(self, part_of_group: np.ndarray, most: int | None = None) -> list[Rows]:
        """Returns the rows of parts 0, 1 and 2, among the first `most` pairs."""
        order = self.order[:most]
        return [order[part_of_group[self.of_pair[order]] == part].tolist() for part in range(3)]


def _split_into_folds(corpus: Corpus, config: DataConfig, inherited: Seen) -> list[Rows]:
    """Returns each split's rows. Every group is the test of exactly one fold, and validation comes from the others."""
    assert config.folds
    groups, ratio = _Groups.of(corpus, config.seed, inherited), config.ratios[1]
    is_tested = (groups.draws % np.uint64(config.folds) == config.fold) & ~groups.is_seen
    if seen := int(groups.sizes[groups.is_seen].sum()):
        log.warning(
            f"Warning: no fold tests the {counted(seen, 'pair')} whose sentences the starting weights have seen"
        )
    if not groups.free(1 / config.folds)[groups.sizes.argmax()] and not groups.is_seen[groups.sizes.argmax()]:
        log.warning(
            f"Warning: the folds are uneven, since {groups.sizes.max():,} pairs share sentences and so are in one fold"
        )
    free, part_of_group = groups.free(ratio) & ~is_tested, 2 * is_tested.astype(int)
    distance = _draw(groups.draws, config.fold) / 2**64 * (1 - 1 / config.folds)
    part_of_group[groups.nearest(free, distance, ratio, groups.sizes[free].sum() / 3)] = 1
    return groups.rows(part_of_group, config.max_examples)


def _split_by_hash(corpus: Corpus, config: DataConfig, inherited: Seen) -> list[Rows]:
    """Returns each split's rows.

    The lowest numbers go to test and the highest to validation, so that neither ratio moves the other's pairs.
    """
    groups = _Groups.of(corpus, config.seed, inherited)
    free, place = groups.free(min(filter(None, config.ratios[1:]))), groups.draws / 2**64
    most_forced, part_of_group = int(groups.sizes[free].sum()) / 3, np.zeros(len(free), int)
    for part, distance in ((2, place), (1, 1 - place)):
        taken = groups.nearest(free, distance, config.ratios[part], most_forced)
        part_of_group[taken], free[taken] = part, False
    parts = groups.rows(part_of_group)
    if config.max_examples and config.max_examples < len(corpus):
        # A part of each split, so that a smaller run never tests on what a larger one trains on.
        val, test = (parts[part][: int(config.max_examples * config.ratios[part])] for part in (1, 2))
        return [parts[0][: config.max_examples - len(val) - len(test)], val, test]
    return parts


def _draw(keys: np.ndarray, seed: int) -> np.ndarray:
    """Returns a random 64-bit number for each key, by SplitMix64's mixing function."""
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
    """Returns each pair's two keys and the number of its group, by a union-find over the sentences."""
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

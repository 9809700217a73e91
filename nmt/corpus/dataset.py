"""A run's corpora as they were read: the splits of the main one, and any extra ones."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from nmt.config.resolve import CorpusSize
from nmt.config.schema import DataConfig, ExtraConfig, Reading
from nmt.corpus.checks import drop_odd_pairs
from nmt.corpus.downloads import local_path
from nmt.corpus.files import read_file
from nmt.corpus.formats import STRUCTURED
from nmt.corpus.headers import languages_in_names
from nmt.corpus.made_up import share_with_names
from nmt.corpus.mixture import Part, mean_length, with_derived_parts
from nmt.corpus.pairs import Corpus, Seen
from nmt.corpus.placeholders import share_with_spans
from nmt.corpus.reader import lines_in, read_corpus, refuse_tabs
from nmt.corpus.splits import Splits, load_splits, random_subset
from nmt.corpus.tables import holds_pairs
from nmt.messages import InputError, counted
from nmt.text.alphabet import Alphabet
from nmt.text.languages import same_language, standard
from nmt.text.normalize import clean
from nmt.text.tokenizers import Direction

log = logging.getLogger(__name__)

_MUCH_LONGER = 1.3


@dataclass(frozen=True, eq=False)
class Dataset:
    """All the sentence pairs that a run has read."""

    splits: Splits
    extras: tuple[Part, ...] = ()
    inherited: Seen = Seen()  # what the starting weights had trained on, which the split has kept to training

    @property
    def direction(self) -> Direction:
        return Direction.of(*self.splits.languages)

    @property
    def parts(self) -> list[Part]:
        """The corpora to train on, the main one first."""
        train = self.splits.train
        return [Part("", train, self.direction, len(train), val=self.splits.val), *self.extras]

    @cached_property
    def fingerprint(self) -> dict[str, str]:
        """A hash of each split and each extra corpus, by its name."""
        corpora = self.splits.by_name() | {f"extra.{part.name}": part.corpus for part in self.extras}
        return {name: corpus.fingerprint() for name, corpus in corpora.items()}


def read_dataset(config: DataConfig, inherited: Seen | None = None, in_memory: Corpus | None = None) -> Dataset:
    """Reads and splits all the corpora that the settings name. The arguments are those of `load_splits`."""
    return with_extras(Dataset(load_splits(config, inherited, in_memory), (), inherited or Seen()), config)


def read_in_languages_of(parent: DataConfig, config: DataConfig, inherited: Seen, in_memory: Corpus | None) -> Dataset:
    """Reads a corpus to fine-tune on. The parent's languages carry over unless the user or the corpus names others."""
    dataset = read_dataset(config, inherited, in_memory)
    languages = list(zip(dataset.splits.languages, (parent.source_lang, parent.target_lang), strict=True))
    fills_a_gap = any(parents and not named for named, parents in languages)
    if not fills_a_gap or not all(same_language(named, parents) for named, parents in languages if named and parents):
        return dataset
    try:
        return read_dataset(config.with_languages(parent.source_lang, parent.target_lang), inherited, in_memory)
    except InputError:
        log.warning(
            "The text does not seem to be in the checkpoint's languages: set data.source_lang and data.target_lang"
        )
        return dataset


def with_extras(dataset: Dataset, config: DataConfig) -> Dataset:
    """Adds those of the settings' extra corpora that it lacks, without the pairs that validation or a test has."""
    splits, known = dataset.splits, {part.name: part for part in dataset.extras}
    wanted = [name for name, extra in config.extra.items() if extra.weight]
    new = [_read_extra(name, config, dataset.direction, splits.headers) for name in wanted if name not in known]
    if not new:
        return dataset
    validated = [part.val for part in (*dataset.extras, *new) if part.val]
    held_out = [text for x in (splits.val, splits.test, *splits.tests.values(), *validated) for text in x.sentences()]
    known |= {part.name: _weighed(_without(part, held_out), config, len(splits.train)) for part in new}
    return replace(dataset, extras=tuple(known[name] for name in wanted))


def read_one_language(name: str, config: DataConfig) -> list[str]:
    """Reads the sentences of `data.extra.NAME.sources` or `.monolingual`."""
    extra, group = config.extra[name], f"data.extra.{name}"
    try:
        file = read_file(local_path(str(extra.monolingual or extra.sources)))
        lines = lines_in(file, Reading.of(extra, group))
        if file.suffix in STRUCTURED or holds_pairs(file.name, lines):
            cause = f"{file.path} has columns, but must have one sentence a line"
            raise InputError(cause, key=group, remedy=f"pairs go in {group}.path")
        refuse_tabs(file.path, lines, "it must have one sentence a line")
        if not (lines := list(filter(None, map(clean, lines)))):
            raise InputError(f"{file.path} holds no sentences", key=group)
    except InputError as error:
        raise error.within(group) from error
    return [lines[row] for row in sorted(random_subset(len(lines), replace(config, max_examples=extra.max_examples)))]


def measure(dataset: Dataset, config: DataConfig) -> CorpusSize:
    """Measures the corpora, for `experiment=auto`."""
    train, val, parts = dataset.splits.train, dataset.splits.val, dataset.parts
    alphabet = Alphabet.of(train.sources, train.targets)
    pair_lengths = [mean_length(part.corpus.sources) + mean_length(part.corpus.targets) for part in parts]
    in_an_epoch = with_derived_parts(parts, replace(config, joined=0.0, names=0.0, aligned=0.0))
    distilled = [part for part in dataset.extras if config.extra[part.name].synthetic and not part.tag]
    return CorpusSize(
        pairs=len(train) + sum(len(part.corpus) for part in distilled),
        target_length=mean_length(train.targets),
        text=round(sum(part.size * length for part, length in zip(parts, pair_lengths, strict=True))),
        epoch=round(sum(part.size * mean_length(part.corpus.targets) for part in in_an_epoch)),
        alphabet=len(set().union(*train.sources, *train.targets)),
        short_sentences=mean_length(val.targets) > _MUCH_LONGER * mean_length(train.targets),
        few_names=share_with_names(val, alphabet) > max(0.1, 2 * share_with_names(train, alphabet)),
        many_spans=share_with_spans(val, alphabet) > 0.2,
    )


def _read_extra(name: str, config: DataConfig, main: Direction, headers: tuple[str, ...]) -> Part:
    """Reads one extra corpus."""
    extra, group = config.extra[name], f"data.extra.{name}"
    if not extra.path:
        raise InputError(f"{group} must be translated first, so it needs the nmt-train command", key=group)
    source, target = _languages_of(extra, main)
    reading = replace(Reading.of(extra, group), source_lang=source, target_lang=target)
    if (source, target) == main.codes:
        reading = replace(reading, known_headers=headers)
    try:
        corpus = read_corpus(extra.path, reading)[0]
        if extra.max_examples:
            corpus = corpus.select(sorted(random_subset(len(corpus), replace(config, max_examples=extra.max_examples))))
        corpus, dropped = drop_odd_pairs(corpus, config.drop)
        val = read_corpus(extra.val, reading, held_out=True)[0] if extra.val else None
    except InputError as error:
        raise error.within(group) from error
    if corpus.languages and not (extra.source_lang or extra.target_lang or extra.synthetic):
        pairs = zip((source, target), corpus.languages, strict=True)
        source, target = (
            usual if not usual or same_language(usual, by_header) else by_header for usual, by_header in pairs
        )
    if count := sum(dropped.values()):
        log.info(f"data.drop left out {counted(count, 'pair')} of {group}")
    spellings = {standard(code): code for code in main}  # so that it and ita get one tag
    direction = Direction(*(spellings.get(standard(code), standard(code)) for code in Direction.of(source, target)))
    return Part(name, corpus, direction, extra.weight, extra.tag, val)


def _languages_of(extra: ExtraConfig, main: Direction) -> tuple[str | None, str | None]:
    """Returns the languages that the user gave, or else those that its files name, or else the main corpus's."""
    files = extra.path if isinstance(extra.path, list) and not extra.synthetic else []
    named = (len(files) > 1 and languages_in_names(*map(Path, files[:2]))) or (None, None)
    if {standard(code) for code in named if code} == set(map(standard, main)):
        named = None, None  # the reader checks that they run the right way
    choices = zip((extra.source_lang, extra.target_lang), named, main.codes, strict=True)
    source, target = (given or by_name or usual for given, by_name, usual in choices)
    return source, target


def _without(part: Part, held_out: list[str]) -> Part:
    if not (kept := part.corpus.rows_without(held_out)):
        raise InputError(f"Every pair of data.extra.{part.name} occurs in a validation or test split")
    return replace(part, corpus=part.corpus.select(kept), left_out=len(part.corpus) - len(kept))


def _weighed(part: Part, config: DataConfig, main_size: int) -> Part:
    """Sets a part's size in an epoch by temperature sampling (Arivazhagan et al., 2019). The main one keeps its own."""
    exponent = np.clip(np.log(len(part.corpus) / main_size) / config.temperature, -100, 100)
    return replace(part, size=min(part.size, 1e100) * main_size * float(np.exp(exponent)))

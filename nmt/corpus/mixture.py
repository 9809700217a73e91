"""All the text that a run trains on: its corpora, the pairs made from them, and each one's share of an epoch."""

import logging
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from nmt.config.resolve import CorpusFacts, CorpusSize, keys_left_to_the_corpus, resolve
from nmt.config.schema import READING_KEYS, Config, DataConfig, ExtraConfig
from nmt.corpus.checks import drop_odd_pairs
from nmt.corpus.columns import languages_in_names
from nmt.corpus.downloads import local_path, with_preset_files
from nmt.corpus.files import decode, read_file, split_lines
from nmt.corpus.formats import STRUCTURED
from nmt.corpus.made_up import (
    joined_pairs,
    pairs_with_names,
    pairs_with_placeholders,
    share_with_names,
    share_with_spans,
)
from nmt.corpus.pairs import Corpus, Edition, Seen, as_trained_on
from nmt.corpus.reader import read_corpus, refuse_tabs
from nmt.corpus.splits import Splits, load_splits, random_subset
from nmt.corpus.tables import holds_pairs
from nmt.messages import InputError, counted
from nmt.text.languages import same_language, standard
from nmt.text.normalize import clean
from nmt.text.spans import Alphabet
from nmt.text.tokenizers import Direction

log = logging.getLogger(__name__)

_MUCH_LONGER = 1.3

BACK_TRANSLATED = "back-translated"  # the tag of such pairs, unless the user names another
_MADE_UP_POOL = 4  # times as many as an epoch takes, so that epochs differ
_MOST_MADE_UP = 200_000


@dataclass(frozen=True)
class Part:
    name: str
    corpus: Corpus
    direction: Direction
    size: float  # its pairs in an epoch, beside the other parts'
    tag: str | None = None
    val: Corpus | None = None
    left_out: int = 0  # pairs that stood in a validation or test split
    derived: bool = False  # made from another part's text

    def reversed(self, name: str) -> "Part":
        corpus, val = self.corpus.reversed(), self.val and self.val.reversed()
        return Part(name, corpus, self.direction.reversed(), self.size, self.tag, val, derived=True)


def read_parts(config: DataConfig, splits: Splits, edition: Edition = Edition.CURRENT) -> list[Part]:
    """The main corpus, which has no name, and then the extra ones."""
    main = Part("", splits.train, Direction.of(*splits.languages), len(splits.train), val=splits.val)
    extras = [_read_extra(name, extra, config, main, edition) for name, extra in config.extra.items() if extra.weight]
    held_out = [splits.val, splits.test, *splits.tests.values(), *(part.val for part in extras if part.val)]
    sentences = [text for corpus in held_out for text in corpus.sentences()]
    return [main, *(_weighed(_without(part, sentences, edition), config, len(main.corpus)) for part in extras)]


def with_derived_parts(parts: list[Part], config: DataConfig, with_placeholders: bool = False) -> list[Part]:
    """Adds the made-up pairs and the reverse direction."""
    main, *extras = parts
    if config.joined:
        times_longer = _mean_length(main.val.targets) / _mean_length(main.corpus.targets) if main.val else 1
        join = partial(joined_pairs, times_longer=times_longer)
        extras.append(_made_up("joined", config.joined, join, main, config.seed))
    if config.names:
        extras.append(_made_up("made-up-names", config.names, pairs_with_names, main, config.seed))
    if config.placeholders and with_placeholders:
        extras.append(_made_up("placeholders", config.placeholders, pairs_with_placeholders, main, config.seed))
    if not config.both_ways:
        return [main, *extras]
    if main.direction.source == main.direction.target:
        raise InputError("data.both_ways needs two different language codes; qaa and qab are free for any use")
    by_people = [part for part in extras if part.derived or not config.extra[part.name].synthetic]
    reverse = [part.reversed(f"{part.name}-reversed") for part in by_people]
    return [main, *extras, main.reversed(reverse_name(main.direction)), *reverse]


def reverse_name(main: Direction) -> str:
    return "-".join(main.reversed())


def score_groups(parts: Sequence[Part]) -> Iterator[tuple[str, Part]]:
    """The parts that have validation pairs, each under its direction's name or, if that is taken, under its own."""
    taken = {"-".join(parts[0].direction), *(part.name for part in parts)}
    for part in (part for part in parts if part.val):
        name = part.name if (direction := "-".join(part.direction)) in taken else direction
        taken.add(name)
        yield name, part


def epoch_sizes(parts: Sequence[Part]) -> list[int]:
    """Weights move pairs between the parts. An epoch never outgrows all of them together, so neither does memory."""
    sizes = np.array([part.size for part in parts], float)
    scale = min(1.0, sum(len(part.corpus) for part in parts) / sizes.sum())
    return [max(round(size * scale), 1) for size in sizes.tolist()]


def read_one_language(name: str, config: DataConfig) -> list[str]:
    extra = config.extra[name]
    with _about(name):
        path = local_path(str(extra.monolingual or extra.sources))
        file = read_file(path)
        lines = [] if file.suffix in STRUCTURED else split_lines(path, decode(file, extra.encoding))
        if file.suffix in STRUCTURED or holds_pairs(file.name, lines):
            raise InputError(
                f"{path} has columns, but must have one sentence a line. Pairs go in data.extra.{name}.path"
            )
        refuse_tabs(path, lines, "it must have one sentence a line")
        if not (lines := list(filter(None, map(clean, lines)))):
            raise InputError(f"{path} holds no sentences")
    return [lines[row] for row in sorted(random_subset(len(lines), replace(config, max_examples=extra.max_examples)))]


@contextmanager
def _about(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:  # the reader's advice names the main corpus's keys
        advice = str(error)
        for key in (*READING_KEYS, "source_lang", "target_lang"):
            advice = advice.replace(f"data.{key}", f"data.extra.{name}.{key}")
        if f"{name}.columns" in advice:
            advice += (
                f". If it is in other languages, set data.extra.{name}.source_lang or data.extra.{name}.target_lang"
            )
        raise InputError(f"data.extra.{name}: {advice}") from error


def _read_extra(name: str, extra: ExtraConfig, config: DataConfig, main: Part, edition: Edition) -> Part:
    """Its languages are the user's, or else those that its files name, or else the main corpus's."""
    if not extra.path:
        raise InputError(f"data.extra.{name} must be translated first, so it needs the nmt-train command")
    listed = isinstance(extra.path, list) and len(extra.path) > 1 and not extra.synthetic
    named = (listed and languages_in_names(*map(Path, extra.path[:2]))) or (None, None)
    if {standard(code) for code in named if code} == set(map(standard, main.direction)):
        named = None, None  # the reader checks that they run the right way
    choices = zip((extra.source_lang, extra.target_lang), named, main.direction.codes, strict=True)
    source, target = (given or by_name or usual for given, by_name, usual in choices)
    keys = {key: asdict(extra)[key] for key in READING_KEYS}
    reading = replace(config, source_lang=source, target_lang=target, **keys)
    with _about(name):
        corpus = read_corpus(extra.path, reading, edition=edition)[0]
        corpus = corpus.select(sorted(random_subset(len(corpus), reading))) if reading.max_examples else corpus
        corpus, dropped = drop_odd_pairs(corpus, config.drop)
        val = read_corpus(extra.val, reading, held_out=True, edition=edition)[0] if extra.val else None
    if corpus.languages and not (extra.source_lang or extra.target_lang or extra.synthetic):
        pairs = zip((source, target), corpus.languages, strict=True)
        source, target = (
            usual if not usual or same_language(usual, by_header) else by_header for usual, by_header in pairs
        )
    if count := sum(dropped.values()):
        log.info(f"data.drop left out {counted(count, 'pair')} of data.extra.{name}")
    spellings = {standard(code): code for code in main.direction}  # so that it and ita get one tag
    direction = Direction(*(spellings.get(standard(code), standard(code)) for code in Direction.of(source, target)))
    return Part(name, corpus, direction, extra.weight, extra.tag, val)


def _without(part: Part, held_out: list[str], edition: Edition) -> Part:
    if not (kept := part.corpus.rows_without(held_out, punctuated=edition != Edition.CURRENT)):
        raise InputError(f"Every pair of data.extra.{part.name} occurs in a validation or test split")
    return replace(part, corpus=part.corpus.select(kept), left_out=len(part.corpus) - len(kept))


def _weighed(part: Part, config: DataConfig, main_size: int) -> Part:
    """Temperature sampling (Arivazhagan et al., 2019), scaled so that the main corpus keeps its size."""
    exponent = np.clip(np.log(len(part.corpus) / main_size) / config.temperature, -100, 100)
    return replace(part, size=min(part.size, 1e100) * main_size * float(np.exp(exponent)))


def _made_up(name: str, share: float, make: Callable[..., Corpus], main: Part, seed: int) -> Part:
    size = share * len(main.corpus)
    count = min(max(round(_MADE_UP_POOL * size), 1), max(_MOST_MADE_UP, round(size)))
    return Part(name, make(main.corpus, count, random.Random(seed)), main.direction, size, derived=True)


def load_config(*overrides: str) -> Config:
    """The checked training settings, with overrides as on the command line: `load_config("model=luong")`.

    Under `experiment=auto` it measures the corpus that they name. If they name none, the data module measures its own.
    """
    from nmt.config.compose import draft_config  # only now, as training from Python alone needs no Hydra

    draft = draft_config(*overrides)
    names_corpus = draft.data.path or draft.data.train or draft.data.preset != "demo"
    if names_corpus and keys_left_to_the_corpus(draft):
        return resolve(draft, Dataset(draft.data).facts(draft))
    return draft


@dataclass(frozen=True, eq=False)
class Dataset:
    """It reads the files when it is first asked for their text."""

    config: DataConfig
    expected: dict[str, str] | None = None  # the fingerprint of an earlier run, whose corpora these must be
    inherited: Seen = Seen()  # what the starting weights have trained on
    in_memory: Corpus | None = None  # in place of the config's files

    def download(self) -> None:
        config = self.config if self.in_memory else with_preset_files(self.config)
        for location in config.locations():
            local_path(location)

    @cached_property
    def splits(self) -> Splits:
        return load_splits(self.config, self.expected, self.inherited, self.in_memory)

    @cached_property
    def parts(self) -> list[Part]:
        """The corpora that were read, the main one first."""

        def read(edition: Edition) -> tuple[list[Part], dict[str, Corpus]]:
            parts = read_parts(self.config, self.splits, edition)
            return parts, _extras_by_name(parts)

        return as_trained_on(read, self.expected) if self.expected else read_parts(self.config, self.splits)

    @cached_property
    def fingerprint(self) -> dict[str, str]:
        corpora = self.splits.by_name() | _extras_by_name(self.parts)
        return {name: corpus.fingerprint() for name, corpus in corpora.items()}

    def facts(self, draft: Config) -> CorpusFacts:
        return CorpusFacts(self.splits.languages, self.size if keys_left_to_the_corpus(draft) else None)

    def in_languages_of(self, parent: DataConfig) -> "Dataset":
        """A parent's languages carry over, unless the user or the corpus names others, or the text is not in them."""
        languages = list(zip(self.splits.languages, (parent.source_lang, parent.target_lang), strict=True))
        fills_a_gap = any(parents and not named for named, parents in languages)
        if not fills_a_gap or not all(
            same_language(named, parents) for named, parents in languages if named and parents
        ):
            return self
        dataset = replace(self, config=self.config.with_languages(parent.source_lang, parent.target_lang))
        try:
            return dataset if dataset.splits else self
        except InputError:
            log.warning(
                "The text does not seem to be in the checkpoint's languages: set data.source_lang and data.target_lang"
            )
            return self

    @cached_property
    def size(self) -> CorpusSize:
        train, val, alphabet = self.splits.train, self.splits.val, Alphabet.of(self.splits.train.sources)
        pair_lengths = [_mean_length(part.corpus.sources) + _mean_length(part.corpus.targets) for part in self.parts]
        in_an_epoch = with_derived_parts(self.parts, replace(self.config, joined=0.0, names=0.0))
        return CorpusSize(
            pairs=len(train)
            + sum(len(x.corpus) for x in self.parts[1:] if self.config.extra[x.name].synthetic and not x.tag),
            target_length=_mean_length(train.targets),
            text=round(sum(part.size * length for part, length in zip(self.parts, pair_lengths, strict=True))),
            epoch=round(sum(part.size * _mean_length(part.corpus.targets) for part in in_an_epoch)),
            alphabet=len(set().union(*train.sources, *train.targets)),
            short_sentences=_mean_length(val.targets) > _MUCH_LONGER * _mean_length(train.targets),
            few_names=share_with_names(val, alphabet) > max(0.1, 2 * share_with_names(train, alphabet)),
            many_spans=share_with_spans(val, alphabet) > 0.2,
        )


def _extras_by_name(parts: list[Part]) -> dict[str, Corpus]:
    return {f"extra.{part.name}": part.corpus for part in parts[1:]}


def _mean_length(sentences: Sequence[str]) -> float:
    return sum(map(len, sentences)) / len(sentences)

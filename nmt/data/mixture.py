"""All the corpora that a run trains on, and each one's share of an epoch."""

import logging
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from nmt.config.schema import READING_KEYS, DataConfig, ExtraConfig
from nmt.data.augmenting import joined_pairs, pairs_with_names
from nmt.data.corpus import Corpus
from nmt.data.download import local_path
from nmt.data.editions import Edition
from nmt.data.files import decode, read_file, split_lines
from nmt.data.formats.delimited import holds_pairs
from nmt.data.formats.opening import STRUCTURED
from nmt.data.headers import languages_in_names
from nmt.data.odd_pairs import drop_odd_pairs
from nmt.data.random_split import random_subset
from nmt.data.reader import read_corpus
from nmt.data.seen import punctuated_keys, sentence_keys
from nmt.data.splits import Splits
from nmt.errors import InputError
from nmt.text.languages import same_language, standard
from nmt.text.normalize import clean
from nmt.text.tokenizers import Direction

log = logging.getLogger(__name__)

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


def load_parts(config: DataConfig, splits: Splits, edition: Edition = Edition.CURRENT) -> list[Part]:
    """The main corpus comes first, and has no name."""
    main = Part("", splits.train, Direction.of(*splits.languages), len(splits.train), val=splits.val)
    wanted = {name: extra for name, extra in config.extra.items() if extra.weight}
    extras = [_read_extra(name, extra, config, main, edition) for name, extra in wanted.items()]
    if extras:
        held_out = [splits.val, splits.test, *(part.val for part in extras if part.val)]
        sentences = [text for one in held_out for side in (one.sources, *one.references) for text in side]
        extras = [_weighed(_without(part, sentences, edition), config, len(main.corpus)) for part in extras]
    recipes = ("joined", config.joined, joined_pairs), ("made-up-names", config.names, pairs_with_names)
    extras += [_made_up(name, share, make, main, config.seed) for name, share, make in recipes if share]
    parts = [main, *extras]
    if config.both_ways:
        if main.direction.source == main.direction.target:
            raise InputError("data.both_ways needs two different language codes; qaa and qab are free for any use")
        real = [part for part in extras if part.derived or not wanted[part.name].synthetic]
        parts += [main.reversed(reverse_name(main.direction)), *(one.reversed(f"{one.name}-reversed") for one in real)]
    return parts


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


def read_monolingual(name: str, config: DataConfig) -> list[str]:
    extra = config.extra[name]
    with _about(name):
        path = local_path(str(extra.monolingual))
        file = read_file(path)
        lines = [] if file.suffix in STRUCTURED else split_lines(path, decode(file, extra.encoding))
        if file.suffix in STRUCTURED or holds_pairs(file.name, lines):
            raise InputError(
                f"{path} has columns, but monolingual takes one sentence a line. Pairs go in data.extra.{name}.path"
            )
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
        raise InputError(f"data.extra.{name}.monolingual takes several runs, so it needs the nmt-train command")
    listed = isinstance(extra.path, list) and len(extra.path) > 1 and not extra.synthetic
    named = (listed and languages_in_names(*map(Path, extra.path[:2]))) or (None, None)
    if {standard(code) for code in named if code} == set(map(standard, main.direction)):
        named = None, None  # the reader checks that they run the right way
    choices = zip((extra.source_lang, extra.target_lang), named, main.direction.codes, strict=True)
    source, target = (given or found or usual for given, found, usual in choices)
    keys = {key: asdict(extra)[key] for key in READING_KEYS}
    own = replace(config, source_lang=source, target_lang=target, **keys)
    with _about(name):
        corpus = read_corpus(extra.path, own, edition=edition)[0]
        corpus = corpus.select(sorted(random_subset(len(corpus), own))) if own.max_examples else corpus
        corpus, dropped = drop_odd_pairs(corpus, config.drop)
        val = read_corpus(extra.val, own, held_out=True, edition=edition)[0] if extra.val else None
    if corpus.languages and not (extra.source_lang or extra.target_lang or extra.synthetic):
        pairs = zip((source, target), corpus.languages, strict=True)
        source, target = (usual if not usual or same_language(usual, found) else found for usual, found in pairs)
    if count := sum(dropped.values()):
        log.info(f"data.drop left out {count:,} pairs of data.extra.{name}")
    spellings = {standard(code): code for code in main.direction}  # so that it and ita get one tag
    direction = Direction(*(spellings.get(standard(code), standard(code)) for code in Direction.of(source, target)))
    return Part(name, corpus, direction, extra.weight, extra.tag, val)


def _without(part: Part, held_out: list[str], edition: Edition) -> Part:
    """One side is enough: a test reference gives the answer away, whatever stands beside it."""
    keys_of = sentence_keys if edition == Edition.CURRENT else punctuated_keys
    keys = np.stack([keys_of(part.corpus.sources), keys_of(part.corpus.targets)])
    kept = np.flatnonzero(~np.isin(keys, keys_of(held_out)).any(axis=0))
    if not len(kept):
        raise InputError(f"Every pair of data.extra.{part.name} occurs in a validation or test split")
    return replace(part, corpus=part.corpus.select(kept.tolist()), left_out=len(part.corpus) - len(kept))


def _weighed(part: Part, config: DataConfig, main_size: int) -> Part:
    """Temperature sampling (Arivazhagan et al., 2019), scaled so that the main corpus keeps its size."""
    exponent = np.clip(np.log(len(part.corpus) / main_size) / config.temperature, -100, 100)
    return replace(part, size=min(part.size, 1e100) * main_size * float(np.exp(exponent)))


def _made_up(name: str, share: float, make: Callable[..., Corpus], main: Part, seed: int) -> Part:
    size = share * len(main.corpus)
    count = min(max(round(_MADE_UP_POOL * size), 1), max(_MOST_MADE_UP, round(size)))
    return Part(name, make(main.corpus, count, random.Random(seed)), main.direction, size, derived=True)

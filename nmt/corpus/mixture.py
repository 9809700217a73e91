"""The parts of an epoch: the corpora, the pairs that are made from them, and each one's share."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nmt.config.schema import DataConfig
from nmt.corpus.made_up import joined_pairs, pairs_with_names
from nmt.corpus.pairs import Corpus
from nmt.corpus.placeholders import pairs_with_placeholders
from nmt.corpus.recombining import dictionary_entries, recombined_pairs
from nmt.messages import InputError
from nmt.text.tokenizers import Direction

BACK_TRANSLATED = "back-translated"  # the tag of such pairs, unless the user names another
_MADE_UP_POOL = 4  # times as many as an epoch takes, so that epochs differ
_ALIGNED_POOL = 40  # the same for data.aligned, whose whole use is that the model meets new pairs in every epoch
_MOST_MADE_UP = 200_000


@dataclass(frozen=True)
class Part:
    """One corpus that training draws pairs from. The main one has no name."""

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


def with_derived_parts(parts: Sequence[Part], config: DataConfig, placeholders: str = "") -> list[Part]:
    """Adds the made-up pairs and the reverse direction. `placeholders` are those that the tokenizers have."""
    main, *extras = parts
    if config.aligned:
        alike = (
            part.corpus for part in extras if part.direction == main.direction and not config.extra[part.name].synthetic
        )
        recombine = partial(recombined_pairs, dictionary=[x for corpus in alike for x in dictionary_entries(corpus)])
        # The tag tells the model that these are not real sentences, so that it does not learn to write like them.
        extras.append(
            replace(_made_up("aligned", config.aligned, recombine, main, config.seed, _ALIGNED_POOL), tag="aligned")
        )
    if config.joined:
        times_longer = mean_length(main.val.targets) / mean_length(main.corpus.targets) if main.val else 1
        join = partial(joined_pairs, times_longer=times_longer)
        extras.append(_made_up("joined", config.joined, join, main, config.seed))
    if config.names:
        extras.append(_made_up("made-up-names", config.names, pairs_with_names, main, config.seed))
    if config.placeholders and placeholders:
        swap = partial(pairs_with_placeholders, placeholders=placeholders, languages=main.direction.codes)
        extras.append(_made_up("placeholders", config.placeholders, swap, main, config.seed))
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
    """Yields the parts that have validation pairs, each under its direction's name or, if that is taken, its own."""
    taken = {"-".join(parts[0].direction), *(part.name for part in parts)}
    for part in (part for part in parts if part.val):
        name = part.name if (direction := "-".join(part.direction)) in taken else direction
        taken.add(name)
        yield name, part


def epoch_sizes(parts: Sequence[Part]) -> list[int]:
    """Returns each part's number of pairs in an epoch. An epoch never outgrows all the parts together."""
    sizes = np.array([part.size for part in parts], float)
    scale = min(1.0, sum(len(part.corpus) for part in parts) / sizes.sum())
    return [max(round(size * scale), 1) for size in sizes.tolist()]


def _made_up(
    name: str, share: float, make: Callable[..., Corpus], main: Part, seed: int, pool: int = _MADE_UP_POOL
) -> Part:
    size = share * len(main.corpus)
    count = min(max(round(pool * size), 1), max(_MOST_MADE_UP, round(size)))
    return Part(name, make(main.corpus, count, random.Random(seed)), main.direction, size, derived=True)


def mean_length(sentences: Sequence[str]) -> float:
    return sum(map(len, sentences)) / len(sentences)

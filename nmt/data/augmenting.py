"""Training pairs made from a corpus's own, to teach what it shows too seldom."""

import random

import regex

from nmt.data.corpus import Corpus
from nmt.text.samples import evenly

_KEPT_AS_IS = regex.compile(r"\p{Lu}[\p{L}\p{M}]+|\d+")
_SMALL_WORD = regex.compile(r"\b\p{Ll}[\p{Ll}\p{M}]+\b")
_NUMBERS, _ACRONYMS = 0.2, 0.1  # shares of the made-up names
_MEASURED = 5000  # pairs


def joined_pairs(corpus: Corpus, count: int, generator: random.Random) -> Corpus:
    """A model that has seen only short sentences stops early on a long one."""
    groups = [generator.choices(range(len(corpus)), k=generator.choice((2, 3))) for _ in range(count)]
    sides = corpus.sources, corpus.targets
    sources, targets = ([" ".join(side[row] for row in rows) for rows in groups] for side in sides)
    return Corpus(sources, [targets])


def pairs_with_names(corpus: Corpus, count: int, generator: random.Random) -> Corpus:
    """Both sides get the same made-up names and numbers, equally far into the sentence.

    A model copies only if it has seen copying, which a corpus of two scripts, or one without names, never shows.
    """
    words = sorted({word for text in (*corpus.sources, *corpus.targets) for word in _SMALL_WORD.findall(text)})
    sources, targets = [], []
    for row in generator.choices(range(len(corpus)), k=count):
        source, target = corpus.sources[row].split(" "), corpus.targets[row].split(" ")
        for _ in range(generator.choice((1, 2))):
            name, place = _made_up_name(words, generator), generator.random()
            for side in (source, target):
                side.insert(int(place * len(side)), name)
        sources.append(" ".join(source))
        targets.append(" ".join(target))
    return Corpus(sources, [targets])


def share_with_names(corpus: Corpus) -> float:
    """Of the pairs whose two sides have a capitalised word or a number in common."""
    rows = evenly(range(len(corpus)), _MEASURED)
    found = ([set(_KEPT_AS_IS.findall(side[row])) for side in (corpus.sources, corpus.targets)] for row in rows)
    return sum(bool(source & target) for source, target in found) / len(rows)


def _made_up_name(words: list[str], generator: random.Random) -> str:
    """Each of the distinct `words` is as likely as any other, so most names are rare words, as real ones are."""
    kind = generator.random()
    if kind < _NUMBERS or not words:  # a script without capitals gives no words
        return str(generator.randrange(10 ** generator.randint(1, 4)))
    if kind < _NUMBERS + _ACRONYMS:
        return generator.choice(words)[: generator.randint(2, 4)].upper()
    return " ".join(word.capitalize() for word in generator.choices(words, k=generator.randint(1, 3)))

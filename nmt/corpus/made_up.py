"""Pairs made from a corpus's own, to teach what it does not show: long sentences, and copying."""

import random
from collections.abc import Iterable

import regex

from nmt.corpus.pairs import Corpus
from nmt.text import evenly
from nmt.text.alphabet import Alphabet

_FINAL_STOP = regex.compile(r"(?<=\w)\s?\p{Sentence_Terminal}$")
_JOINED_AS_ONE = 0.8
_MOST_JOINED = 8

_KEPT_AS_IS = regex.compile(r"\p{Lu}[\p{L}\p{M}]+")
_SMALL_WORD = regex.compile(r"\b\p{Ll}[\p{Ll}\p{M}]+\b")
_NUMBERS, _ACRONYMS = 0.2, 0.1  # shares of the made-up names
_MEASURED = 5000  # pairs


def joined_pairs(corpus: Corpus, count: int, rng: random.Random, times_longer: float = 1) -> Corpus:
    """Joins several pairs into one, so that the model does not stop early on a sentence that is `times_longer`.

    Most lose the stops between their parts, or the model would learn that long text is many short sentences.
    """
    most = min(max(round(1.5 * times_longer), 3), _MOST_JOINED)
    sources, targets = [], []
    for _ in range(count):
        rows = rng.choices(range(len(corpus)), k=rng.randint(2, most))
        as_one = rng.random() < _JOINED_AS_ONE
        sources.append(_joined([corpus.sources[row] for row in rows], as_one))
        targets.append(_joined([corpus.targets[row] for row in rows], as_one))
    return Corpus(sources, [targets])


def _joined(sentences: list[str], as_one: bool) -> str:
    *earlier, last = sentences
    if as_one:
        earlier = [_FINAL_STOP.sub("", sentence) for sentence in earlier]
    return " ".join([*earlier, last])


def pairs_with_names(corpus: Corpus, count: int, rng: random.Random) -> Corpus:
    """Puts the same made-up names and numbers into both sides of pairs, equally far into the sentence.

    A model copies only if it has seen copying, which a corpus of two scripts, or one without names, never shows.
    """
    words = sorted({word for text in (*corpus.sources, *corpus.targets) for word in _SMALL_WORD.findall(text)})
    pairs = [
        with_inserted(corpus, row, (_made_up_name(words, rng) for _ in range(rng.choice((1, 2)))), rng)
        for row in rng.choices(range(len(corpus)), k=count)
    ]
    return Corpus([source for source, _ in pairs], [[target for _, target in pairs]])


def share_with_names(corpus: Corpus, alphabet: Alphabet) -> float:
    """Returns the share of pairs whose sides have a capitalised word in common, other than one in another script."""
    rows = evenly(range(len(corpus)), _MEASURED)
    names = ([set(_KEPT_AS_IS.findall(side[row])) for side in (corpus.sources, corpus.targets)] for row in rows)
    return sum(any(not alphabet.foreign.match(x) for x in source & target) for source, target in names) / len(rows)


def _made_up_name(words: list[str], rng: random.Random) -> str:
    """Makes up a name or a number. All `words` are equally likely, so most names are rare words, as real ones are."""
    kind = rng.random()
    if kind < _NUMBERS or not words:  # a script without capitals gives no words
        return str(rng.randrange(10 ** rng.randint(1, 4)))
    if kind < _NUMBERS + _ACRONYMS:
        return rng.choice(words)[: rng.randint(2, 4)].upper()
    return " ".join(word.capitalize() for word in rng.choices(words, k=rng.randint(1, 3)))


def with_inserted(corpus: Corpus, row: int, texts: Iterable[str], rng: random.Random) -> tuple[str, str]:
    """Returns a pair with each text put in, equally far into both of its sides."""
    source, target = corpus.sources[row].split(" "), corpus.targets[row].split(" ")
    for text in texts:
        place = rng.random()
        for side in (source, target):
            side.insert(int(place * len(side)), text)
    return " ".join(source), " ".join(target)

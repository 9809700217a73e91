"""Pairs made from a corpus's own, to teach what it does not show: long sentences, copying, and placeholders."""

import random
from collections.abc import Iterable

import numpy as np
import regex

from nmt.corpus.cooccurrence import Cooccurrences
from nmt.corpus.pairs import Corpus
from nmt.text import evenly
from nmt.text.spans import OUTPUT_UNIT, PLACEHOLDERS, Alphabet, find_spans, with_replaced

_FINAL_STOP = regex.compile(r"(?<=\w)\s?\p{Sentence_Terminal}$")
_JOINED_AS_ONE = 0.8
_MOST_JOINED = 8

_KEPT_AS_IS = regex.compile(r"\p{Lu}[\p{L}\p{M}]+")
_SMALL_WORD = regex.compile(r"\b\p{Ll}[\p{Ll}\p{M}]+\b")
_NUMBERS, _ACRONYMS = 0.2, 0.1  # shares of the made-up names
_MEASURED = 5000  # pairs

_LEXICON_PAIRS = 20_000
_LEAST_DICE = 0.4
_LONGEST = 40  # distinct words; a longer sentence says little about which go together
_WITH_SPANS = 0.2  # the least share of the made-up pairs that comes from pairs with real spans, if there are enough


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
        _with_inserted(corpus, row, (_made_up_name(words, rng) for _ in range(rng.choice((1, 2)))), rng)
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


def pairs_with_placeholders(corpus: Corpus, count: int, rng: random.Random) -> Corpus:
    """Replaces, on both sides of pairs, a span that both have, or a word and its translation, by a placeholder."""
    alphabet, lexicon = Alphabet.of(corpus.sources), word_translations(corpus)
    rows = evenly(range(len(corpus)), 10 * _LEXICON_PAIRS)
    with_spans = [row for row in rows if _shared_spans(corpus.sources[row], corpus.targets[row], alphabet)]
    chosen = rng.choices(with_spans, k=min(round(_WITH_SPANS * count), 10 * len(with_spans)))
    sources, targets = [], []
    for row in chosen + rng.choices(range(len(corpus)), k=5 * count):
        source, target = corpus.sources[row], corpus.targets[row]
        swaps = [(span, span) for span in _shared_spans(source, target, alphabet)]
        words = [(word, lexicon[word]) for word in _words(source) if word in lexicon and lexicon[word] in target]
        swaps += rng.sample(words, min(rng.choice((0, 1) if swaps else (1, 1, 2, 3, 4)), len(words)))
        for placeholder, (read, written) in zip(rng.sample(PLACEHOLDERS, len(PLACEHOLDERS)), swaps, strict=False):
            new_source = with_replaced(source, read, placeholder)
            new_target = with_replaced(target, written, placeholder)
            if new_source and new_target:
                source, target = new_source, new_target
        if source != corpus.sources[row]:
            sources.append(source)
            targets.append(target)
        if len(sources) == count:
            break
    for row in rng.choices(range(len(corpus)), k=count - len(sources)):  # as where words have no spaces
        source, target = _with_inserted(corpus, row, rng.sample(PLACEHOLDERS, rng.choice((1, 2))), rng)
        sources.append(source)
        targets.append(target)
    return Corpus(sources, [targets])


def word_translations(corpus: Corpus) -> dict[str, str]:
    """Returns the words that are each other's best match by Dice's coefficient.

    The commonest are grammar, and are left out.
    """
    rows = evenly(range(len(corpus)), _LEXICON_PAIRS)
    sources, targets = ([_words(side[row])[:_LONGEST] for row in rows] for side in (corpus.sources, corpus.targets))
    counts = Cooccurrences(sources, targets)
    first, second, together = counts.pairs()
    dice = 2 * together / (counts.alone[0][first] + counts.alone[1][second])
    lexicon: dict[str, str] = {}
    matched: tuple[set[str], set[str]] = set(), set()
    strong = np.flatnonzero((dice >= _LEAST_DICE) & (together >= 3))
    for place in strong[np.argsort(-dice[strong], kind="stable")].tolist():
        source, target = counts.words[0][first[place]], counts.words[1][second[place]]
        is_common = counts.alone[1][second[place]] > max(len(rows) / 100, 10)
        is_grammar = is_common and (target.islower() or len(target) < 3)
        if source not in matched[0] and target not in matched[1] and not is_grammar:
            lexicon[source] = target
        matched[0].add(source)
        matched[1].add(target)
    return lexicon


def share_with_spans(corpus: Corpus, alphabet: Alphabet) -> float:
    sources = evenly(corpus.sources, _MEASURED)
    return sum(bool(find_spans(source, alphabet)) for source in sources) / len(sources)


def _shared_spans(source: str, target: str, alphabet: Alphabet) -> list[str]:
    return [source[start:end] for start, end in find_spans(source, alphabet) if source[start:end] in target]


def _words(sentence: str) -> list[str]:
    return list(dict.fromkeys(unit for unit in OUTPUT_UNIT.findall(sentence) if unit[0].isalpha() and len(unit) > 1))


def _with_inserted(corpus: Corpus, row: int, texts: Iterable[str], rng: random.Random) -> tuple[str, str]:
    source, target = corpus.sources[row].split(" "), corpus.targets[row].split(" ")
    for text in texts:
        place = rng.random()
        for side in (source, target):
            side.insert(int(place * len(side)), text)
    return " ".join(source), " ".join(target)

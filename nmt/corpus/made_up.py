"""Pairs made from a corpus's own, to teach what it does not show: long sentences, copying, and placeholders."""

import random
from collections import Counter
from collections.abc import Iterable

import numpy as np
import regex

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


def joined_pairs(corpus: Corpus, count: int, generator: random.Random, times_longer: float = 1) -> Corpus:
    """A model that has seen only short sentences stops early on one that is `times_longer`.

    Most lose the stops between their parts, or the model would learn that long text is many short sentences.
    """
    most = min(max(round(1.5 * times_longer), 3), _MOST_JOINED)
    sources, targets = [], []
    for _ in range(count):
        rows = generator.choices(range(len(corpus)), k=generator.randint(2, most))
        as_one = generator.random() < _JOINED_AS_ONE
        sources.append(_joined([corpus.sources[row] for row in rows], as_one))
        targets.append(_joined([corpus.targets[row] for row in rows], as_one))
    return Corpus(sources, [targets])


def _joined(sentences: list[str], as_one: bool) -> str:
    *earlier, last = sentences
    if as_one:
        earlier = [_FINAL_STOP.sub("", sentence) for sentence in earlier]
    return " ".join([*earlier, last])


def pairs_with_names(corpus: Corpus, count: int, generator: random.Random) -> Corpus:
    """Both sides get the same made-up names and numbers, equally far into the sentence.

    A model copies only if it has seen copying, which a corpus of two scripts, or one without names, never shows.
    """
    words = sorted({word for text in (*corpus.sources, *corpus.targets) for word in _SMALL_WORD.findall(text)})
    pairs = [
        _with_inserted(
            corpus, row, (_made_up_name(words, generator) for _ in range(generator.choice((1, 2)))), generator
        )
        for row in generator.choices(range(len(corpus)), k=count)
    ]
    return Corpus([source for source, _ in pairs], [[target for _, target in pairs]])


def share_with_names(corpus: Corpus, alphabet: Alphabet) -> float:
    """Of the pairs whose two sides have a capitalised word in common, other than a span in another script."""
    rows = evenly(range(len(corpus)), _MEASURED)
    names = ([set(_KEPT_AS_IS.findall(side[row])) for side in (corpus.sources, corpus.targets)] for row in rows)
    return sum(any(not alphabet.foreign.match(x) for x in source & target) for source, target in names) / len(rows)


def _made_up_name(words: list[str], generator: random.Random) -> str:
    """Each of the distinct `words` is as likely as any other, so most names are rare words, as real ones are."""
    kind = generator.random()
    if kind < _NUMBERS or not words:  # a script without capitals gives no words
        return str(generator.randrange(10 ** generator.randint(1, 4)))
    if kind < _NUMBERS + _ACRONYMS:
        return generator.choice(words)[: generator.randint(2, 4)].upper()
    return " ".join(word.capitalize() for word in generator.choices(words, k=generator.randint(1, 3)))


def pairs_with_placeholders(corpus: Corpus, count: int, generator: random.Random) -> Corpus:
    """A placeholder stands on both sides for a span that both have, or for a word and its translation."""
    alphabet, lexicon = Alphabet.of(corpus.sources), word_translations(corpus)
    rows = evenly(range(len(corpus)), 10 * _LEXICON_PAIRS)
    with_spans = [row for row in rows if _shared_spans(corpus.sources[row], corpus.targets[row], alphabet)]
    chosen = generator.choices(with_spans, k=min(round(_WITH_SPANS * count), 10 * len(with_spans)))
    sources, targets = [], []
    for row in chosen + generator.choices(range(len(corpus)), k=5 * count):
        source, target = corpus.sources[row], corpus.targets[row]
        swaps = [(span, span) for span in _shared_spans(source, target, alphabet)]
        words = [(word, lexicon[word]) for word in _words(source) if word in lexicon and lexicon[word] in target]
        swaps += generator.sample(words, min(generator.choice((0, 1) if swaps else (1, 1, 2, 3, 4)), len(words)))
        for placeholder, (read, written) in zip(generator.sample(PLACEHOLDERS, len(PLACEHOLDERS)), swaps, strict=False):
            new_source = with_replaced(source, read, placeholder)
            new_target = with_replaced(target, written, placeholder)
            if new_source and new_target:
                source, target = new_source, new_target
        if source != corpus.sources[row]:
            sources.append(source)
            targets.append(target)
        if len(sources) == count:
            break
    for row in generator.choices(range(len(corpus)), k=count - len(sources)):  # as where words have no spaces
        source, target = _with_inserted(
            corpus, row, generator.sample(PLACEHOLDERS, generator.choice((1, 2))), generator
        )
        sources.append(source)
        targets.append(target)
    return Corpus(sources, [targets])


def word_translations(corpus: Corpus) -> dict[str, str]:
    """The words that are each other's best match by Dice's coefficient. The commonest are grammar, and are left out."""
    rows = evenly(range(len(corpus)), _LEXICON_PAIRS)
    sides = [[_words(side[row])[:_LONGEST] for row in rows] for side in (corpus.sources, corpus.targets)]
    counts = [Counter(word for words in side for word in words) for side in sides]
    known = [[word for word, times in count.items() if times >= 3] for count in counts]
    source_ids, target_ids = ({word: index for index, word in enumerate(words)} for words in known)
    cells = [
        np.add.outer(
            np.array([source_ids[word] for word in source if word in source_ids], int) * len(target_ids),
            np.array([target_ids[word] for word in target if word in target_ids], int),
        ).ravel()
        for source, target in zip(*sides, strict=True)
    ]
    cell, together = np.unique(np.concatenate(cells), return_counts=True)
    first, second = np.divmod(cell, max(len(target_ids), 1))
    alone = [np.array([count[word] for word in words], int) for count, words in zip(counts, known, strict=True)]
    dice = 2 * together / (alone[0][first] + alone[1][second])
    lexicon: dict[str, str] = {}
    matched: tuple[set[str], set[str]] = set(), set()
    strong = np.flatnonzero((dice >= _LEAST_DICE) & (together >= 3))
    for place in strong[np.argsort(-dice[strong], kind="stable")].tolist():
        source, target = known[0][first[place]], known[1][second[place]]
        is_grammar = counts[1][target] > max(len(rows) / 100, 10) and (target.islower() or len(target) < 3)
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


def _with_inserted(corpus: Corpus, row: int, texts: Iterable[str], generator: random.Random) -> tuple[str, str]:
    source, target = corpus.sources[row].split(" "), corpus.targets[row].split(" ")
    for text in texts:
        place = generator.random()
        for side in (source, target):
            side.insert(int(place * len(side)), text)
    return " ".join(source), " ".join(target)

"""Made-up pairs that teach a model to carry placeholders over: one kind for numbers, and one for any other span."""

import random
from collections.abc import Iterator
from itertools import islice

import numpy as np

from nmt.corpus.cooccurrence import Cooccurrences
from nmt.corpus.identify import guessed_language
from nmt.corpus.made_up import with_inserted
from nmt.corpus.pairs import Corpus
from nmt.text import evenly
from nmt.text.alphabet import Alphabet
from nmt.text.numerals import numerals
from nmt.text.spans import NUMBER_PLACEHOLDERS, OUTPUT_UNIT, WORD_PLACEHOLDERS, find_spans, with_replaced

_MEASURED = 5000  # pairs
_LEXICON_PAIRS = 20_000
_LEAST_DICE = 0.4
_LONGEST = 40  # distinct words; a longer sentence says little about which go together
_WITH_SPANS = 0.4  # the least share of the made-up pairs that comes from pairs with real spans, if there are enough
_MOST_USES = 10  # of one such pair
_ENOUGH_NUMBERS = 50  # pairs; with fewer, the placeholders for numbers must also practise on words

Swap = tuple[str, str, bool]  # a stretch of the source, its translation, and whether it is a number


def pairs_with_placeholders(
    corpus: Corpus, count: int, rng: random.Random, placeholders: str, languages: tuple[str | None, str | None]
) -> Corpus:
    """Replaces, on both sides of pairs, a span, a number or a word and its translation by one of the `placeholders`."""
    lexicon, finder = word_translations(corpus), _SpanFinder(corpus, languages)
    found = {row: swaps for row in evenly(range(len(corpus)), 10 * _LEXICON_PAIRS) if (swaps := finder.swaps(row))}
    for_numbers = [x for x in placeholders if x in NUMBER_PLACEHOLDERS]
    has_numbers = sum(any(is_number for *_, is_number in swaps) for swaps in found.values()) >= _ENOUGH_NUMBERS
    for_words = [x for x in placeholders if x in WORD_PLACEHOLDERS or not has_numbers]

    def made_up() -> Iterator[tuple[str, str]]:
        with_spans = rng.choices(list(found), k=min(round(_WITH_SPANS * count), _MOST_USES * len(found)))
        for row in with_spans + rng.choices(range(len(corpus)), k=5 * count):
            source, target, swaps = corpus.sources[row], corpus.targets[row], found.get(row, [])
            words = [(x, lexicon[x], False) for x in _words(source) if x in lexicon and lexicon[x] in target]
            words = rng.sample(words, min(rng.choice((0, 0, 1) if swaps else (1, 1, 2, 3, 4)), len(words)))
            for read, written, is_number in swaps + words:
                free = [x for x in (is_number and for_numbers or for_words) if x not in source]
                placeholder = rng.choice(free) if free else read
                replaced = with_replaced(source, read, placeholder), with_replaced(target, written, placeholder)
                if free and replaced[0] and replaced[1]:
                    source, target = replaced[0], replaced[1]
            if source != corpus.sources[row]:
                yield source, target
        while True:  # as where words have no spaces
            yield with_inserted(corpus, rng.randrange(len(corpus)), rng.sample(for_words, rng.choice((1, 2))), rng)

    sources, targets = zip(*islice(made_up(), count), strict=True)
    return Corpus(list(sources), [list(targets)])


class _SpanFinder:
    """Finds the spans that both sides of a pair have, and the numbers that they spell out."""

    def __init__(self, corpus: Corpus, languages: tuple[str | None, str | None]) -> None:
        self._corpus, self._alphabet = corpus, Alphabet.of(corpus.sources, corpus.targets)
        sides = zip(languages, (corpus.sources, corpus.targets), strict=True)
        source, target = (numerals(language or guessed_language(text)) for language, text in sides)
        # Where the CLDR has only one of the two languages, the corpus shows the other's words.
        lexicon = {} if source and target else word_translations(corpus, with_grammar=True)
        self._source_values = source or {
            x.lower(): target[y.lower()] for x, y in lexicon.items() if y.lower() in target
        }
        self._target_values = target or {
            y.lower(): source[x.lower()] for x, y in lexicon.items() if x.lower() in source
        }

    def swaps(self, row: int) -> list[Swap]:
        source, target = self._corpus.sources[row], self._corpus.targets[row]
        spans = ((source[start:end], is_number) for start, end, is_number in find_spans(source, self._alphabet))
        swaps = [(span, span, is_number) for span, is_number in spans if span in target]
        for word in OUTPUT_UNIT.findall(source):
            if value := self._source_values.get(word.lower()):
                alike = (x for x in OUTPUT_UNIT.findall(target) if self._target_values.get(x.lower()) == value)
                swaps += [(word, written, True) for written in islice(alike, 1)]
        return swaps


def word_translations(corpus: Corpus, with_grammar: bool = False) -> dict[str, str]:
    """Returns the words that are each other's best match by Dice's coefficient.

    The commonest are grammar, and are left out unless `with_grammar`.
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
        if source not in matched[0] and target not in matched[1] and (with_grammar or not is_grammar):
            lexicon[source] = target
        matched[0].add(source)
        matched[1].add(target)
    return lexicon


def share_with_spans(corpus: Corpus, alphabet: Alphabet) -> float:
    """Returns the share of the sources that have a span."""
    sources = evenly(corpus.sources, _MEASURED)
    return sum(bool(find_spans(source, alphabet)) for source in sources) / len(sources)


def _words(sentence: str) -> list[str]:
    return list(dict.fromkeys(unit for unit in OUTPUT_UNIT.findall(sentence) if unit[0].isalpha() and len(unit) > 1))

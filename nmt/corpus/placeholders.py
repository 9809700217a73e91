"""Made-up pairs that teach a model to carry placeholders over: one kind for numbers, and one for any other span."""

import random
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from nmt.corpus.aligner import aligned_pairs
from nmt.corpus.identify import guessed_language
from nmt.corpus.made_up import with_inserted
from nmt.corpus.pairs import Corpus
from nmt.text import evenly
from nmt.text.alphabet import Alphabet
from nmt.text.numerals import numerals
from nmt.text.spans import NUMBER_PLACEHOLDERS, OUTPUT_UNIT, WORD_PLACEHOLDERS, find_spans, with_replaced

_MEASURED = 5000  # pairs
_SEARCHED = 200_000  # pairs, for spans
_LEXICON_CELLS = 3_000_000  # for the aligner
_FEWEST_LINKS, _LEAST_DICE = 3, 0.4
_WITH_SPANS = 0.4  # the least share of the made-up pairs that comes from pairs with real spans, if there are enough
_MOST_USES = 10  # of one such pair
_ENOUGH_NUMBERS = 50  # pairs; with fewer, the placeholders for numbers must also practise on words

Swap = tuple[str, str, bool]  # a stretch of the source, its translation, and whether it is a number


def pairs_with_placeholders(
    corpus: Corpus, count: int, rng: random.Random, placeholders: str, languages: tuple[str | None, str | None]
) -> Corpus:
    """Replaces, on both sides of pairs, a span, a number or a word and its translation by one of the `placeholders`."""
    lexicon, grammar = word_translations(corpus)
    finder = _SpanFinder(corpus, languages, lexicon | grammar)
    found = {row: swaps for row in evenly(range(len(corpus)), _SEARCHED) if (swaps := finder.swaps(row))}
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

    def __init__(self, corpus: Corpus, languages: tuple[str | None, str | None], lexicon: dict[str, str]) -> None:
        self._corpus, self._alphabet = corpus, Alphabet.of(corpus.sources, corpus.targets)
        sides = zip(languages, (corpus.sources, corpus.targets), strict=True)
        source, target = (numerals(language or guessed_language(text)) for language, text in sides)
        # Where the CLDR has only one of the two languages, the corpus shows the other's words.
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


def word_translations(corpus: Corpus) -> tuple[dict[str, str], dict[str, str]]:
    """Returns the words that are mostly aligned with each other: first the rarer ones, and then function words."""
    links: Counter[tuple[str, str]] = Counter()
    in_sources: Counter[str] = Counter()
    in_targets: Counter[str] = Counter()
    pairs = list(aligned_pairs(corpus, _LEXICON_CELLS))
    for source, target, linked in pairs:
        in_sources.update(source.words)
        in_targets.update(target.words)
        links.update((source.words[i], target.words[j]) for i, j in zip(*linked.nonzero(), strict=True))
    dice = {(x, y): 2 * n / (in_sources[x] + in_targets[y]) for (x, y), n in links.items() if n >= _FEWEST_LINKS}
    lexicon: dict[str, str] = {}
    grammar: dict[str, str] = {}
    taken: set[str] = set()
    for x, y in sorted(dice, key=dice.__getitem__, reverse=True):
        if (
            dice[x, y] >= _LEAST_DICE
            and _is_word(x)
            and _is_word(y)
            and not (x in lexicon or x in grammar or y in taken)
        ):
            is_grammar = in_targets[y] > max(len(pairs) / 100, 10) and (y.islower() or len(y) < 3)
            (grammar if is_grammar else lexicon)[x] = y
            taken.add(y)
    return lexicon, grammar


def share_with_spans(corpus: Corpus, alphabet: Alphabet) -> float:
    """Returns the share of the sources that have a span."""
    sources = evenly(corpus.sources, _MEASURED)
    return sum(bool(find_spans(source, alphabet)) for source in sources) / len(sources)


def _words(sentence: str) -> list[str]:
    return list(dict.fromkeys(filter(_is_word, OUTPUT_UNIT.findall(sentence))))


def _is_word(unit: str) -> bool:
    return unit[0].isalpha() and len(unit) > 1

"""Tokenizers with one id for each word of the training text, and putting such tokens back together as text."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, pairwise
from typing import Any, Self

import regex

from nmt.config.schema import TokenizerConfig
from nmt.text import BOS, PAD, SYMBOLS, UNK, evenly
from nmt.text.normalize import fold, invisible_in, visible

WORD = regex.compile(r"[\p{L}\p{N}\p{M}_\u200c\u200d]+")  # Hindi and Persian need the marks and the joiners
# Each pattern matches spaces that ordinary writing does not have.
SURPLUS_SPACES = regex.compile(
    "|".join(
        [
            r" (?=[%…\p{Terminal_Punctuation}\p{Pe}])",  # full stops, commas and their kin, in every script
            r" (?=་)|(?<=་) ",  # Tibetan's mark between syllables
            r"(?<=[¿¡#\p{Ps}]) ",
            r"(?<=\p{Sc}) (?=\d)",  # $3
            r"(?<=\d [.:]) (?=\d)",  # 3.50, 2:30
            r"(?<=\d ,) (?=\d{1,3}\b)",  # 1,000 and 3,50, but not "may 5, 1990"
            r"(?<=\b\p{L} \.) (?=\p{L} \.)",  # p.m.
            r"(?<=\w) (?=[-/] \w)|(?<=\w [-/]) (?=\w)",  # well-known
            r"(?<=\w) (?='(?: |$))",
            r"(?<=\w ') (?=(?:s|t|d|m|re|ve|ll)\b)",  # don't, james's
            r"(?<=\w ')(?<!\ws '|\bpo ') (?=\w)",  # l'amico, but "the boys' room" and "un po' di"
            r" (?=[。、」』])|(?<=[。、「『]) ",
        ]
    )
)
# Two marks that cannot be apostrophes: no English ending follows, and no word that elision cuts short comes before.
_LONE = r"(?<!\b(?:[cdjlmnst]|qu|un|po|dov|com|anch|senz|quest|\w*[a-u]ll) )'(?! (?:s|t|d|m|re|ve|ll|clock)\b)"
SINGLE_QUOTATION = regex.compile(rf"(^|(?<!s) ){_LONE} ([^']+?) {_LONE}")
QUOTATION = regex.compile(r'(["“„«]) (.*?) ?(["”“»]|$)')

WORD_OR_MARK = regex.compile(rf"{WORD.pattern}|[^\s\x1c-\x1f]")  # spaces are str.split's
_NOT_CHEROKEE = regex.compile(r"\P{Cherokee}+")  # Unicode has its everyday letters as capitals
_SENTENCES_FOR_SPACING = 10_000
# No token spans a space, so each distinct chunk between spaces needs splitting only once.
_REMEMBERED_CHUNKS = 200_000


def spaces_by_rule(tokens: Sequence[str]) -> list[bool]:
    """Whether ordinary writing has a space between each token and the next."""
    text = SURPLUS_SPACES.sub("", SINGLE_QUOTATION.sub(r"\1'\2'", " ".join(tokens)))
    return spaces_in(QUOTATION.sub(r"\1\2\3", text), tokens)


def spaces_in(text: str, tokens: Sequence[str]) -> list[bool]:
    """Whether `text`, which consists of these tokens, has a space between each and the next."""
    spaces, position = [], 0
    for token in tokens:
        start = text.index(token, position)
        spaces.append(start > position)
        position = start + len(token)
    return spaces[1:]


def spaces_between(tokens: Sequence[str], habits: Mapping[str, bool]) -> list[bool]:
    """By the corpus's habits where it has any, and else by rule."""
    spaces = spaces_by_rule(tokens)
    for place, (left, right) in enumerate(pairwise(tokens)):
        for context in _contexts(left, right):
            spaces[place] = habits.get(context, spaces[place])
    return spaces


def learn_habits(sentences: Iterable[tuple[str, list[str]]]) -> dict[str, bool]:
    """From texts and their tokens: the contexts in which always or never having a space is right more often than the
    rules are, such as `+` inside a Wixarika word, or `?` after a space in French.
    """
    gaps: Counter[tuple[str, str, bool, bool]] = Counter()
    for text, tokens in sentences:
        for (left, right), true, ruled in zip(
            pairwise(tokens), spaces_in(text, tokens), spaces_by_rule(tokens), strict=True
        ):
            if not (WORD.match(left) and WORD.match(right)):
                gaps[left, right, true, ruled] += 1
    habits: dict[str, bool] = {}
    for level in range(2):
        gains: Counter[tuple[str, bool]] = Counter()  # how many more gaps each habit would get right
        for (left, right, true, ruled), count in gaps.items():
            contexts = _contexts(left, right)
            so_far = habits.get(contexts[0], ruled)
            gains[contexts[level], not so_far] += count if so_far != true else -count
        habits |= {context: space for (context, space), gain in reversed(gains.most_common()) if gain > 1}
    return habits


def _contexts(left: str, right: str) -> tuple[str, str]:
    """The wider one first, in which `a` stands for any word."""
    return f"{'a' if WORD.match(left) else left}|{'a' if WORD.match(right) else right}", f"{left} {right}"


class WhitespaceTokenizer:
    name = "whitespace"
    unwritable: tuple[int, ...] = (PAD, BOS)
    invisible: tuple[int, ...] = ()

    def __init__(self, words: Sequence[str], lowercase: bool) -> None:
        self.lowercase = lowercase
        self.vocabulary = [*SYMBOLS, *words]
        self._ids = {word: index for index, word in enumerate(words, start=len(SYMBOLS))}
        self._kept = invisible_in(words)
        self._chunks: dict[str, list[int]] = {}

    @classmethod
    def train(cls, sentences: Sequence[str], config: TokenizerConfig) -> Self:
        split = cls([], config.lowercase).split
        counts: Counter[str] = Counter()
        for chunk, count in _chunk_counts(sentences).items():
            for token in split(chunk):
                counts[token] += count
        room = config.vocab_size and config.vocab_size - len(SYMBOLS)
        return cls([word for word, count in counts.most_common(room) if count >= config.min_freq], config.lowercase)

    def split(self, text: str) -> list[str]:
        text = visible(text, " ", self._kept)
        return (text.lower() if self.lowercase else text).split()

    def join(self, tokens: Sequence[str]) -> str:
        return " ".join(tokens)

    def encode(self, text: str) -> list[int]:
        ids: list[int] = []
        for chunk in visible(text, " ", self._kept).split():
            ids += self._chunks.get(chunk) or self._encode_chunk(chunk)
        return ids

    def _encode_chunk(self, chunk: str) -> list[int]:
        ids = [self._ids.get(token, UNK) for token in self.split(chunk)]
        if len(self._chunks) < _REMEMBERED_CHUNKS:
            self._chunks[chunk] = ids
        return ids

    def extended(self, learnt: Self, everything: bool) -> Self:
        """With the words that it lacks, after its own. It can write none of them, so `everything` changes nothing."""
        words = dict.fromkeys([*self.vocabulary[len(SYMBOLS) :], *learnt.vocabulary[len(SYMBOLS) :]])
        return type(self)(list(words), self.lowercase)

    def spelling(self, token: str) -> list[int]:
        """A word has no parts."""
        return []

    def state(self) -> dict[str, Any]:
        return {"name": self.name, "lowercase": self.lowercase, "words": self.vocabulary[len(SYMBOLS) :]}


class WordTokenizer(WhitespaceTokenizer):
    """It reads `’` and `'` as one token, and writes each token as the corpus mostly spells and spaces it."""

    name = "word"

    def __init__(self, words: Sequence[str], lowercase: bool, habits: Mapping[str, bool] | None = None) -> None:
        super().__init__(words, lowercase)
        self.habits = dict(habits or {})
        self._ids = {self.folded(word): index for word, index in self._ids.items()} | self._ids

    @classmethod
    def train(cls, sentences: Sequence[str], config: TokenizerConfig) -> Self:
        plain = super().train(sentences, config)
        spellings: Counter[str] = Counter()
        for chunk, count in _chunk_counts(sentences).items():
            if config.lowercase:
                chunk = _NOT_CHEROKEE.sub(lambda letters: letters[0].lower(), chunk)
            for spelling in WORD_OR_MARK.findall(chunk):
                spellings[spelling] += count
        usual = {plain.folded(spelling): spelling for spelling, _ in reversed(spellings.most_common())}
        words = [usual.get(word, word) for word in plain.vocabulary[len(SYMBOLS) :]]
        sample = (plain.folded(visible(text, " ")) for text in evenly(sentences, _SENTENCES_FOR_SPACING))
        return cls(words, config.lowercase, learn_habits((text, WORD_OR_MARK.findall(text)) for text in sample))

    def split(self, text: str) -> list[str]:
        return WORD_OR_MARK.findall(self.folded(visible(text, " ", self._kept)))

    def join(self, tokens: Sequence[str]) -> str:
        spaces = spaces_between([self.folded(token) for token in tokens], self.habits)
        return "".join(f" {token}" if space else token for space, token in zip([False, *spaces], tokens, strict=False))

    def extended(self, learnt: Self, everything: bool) -> Self:
        fresh = [word for word in learnt.vocabulary[len(SYMBOLS) :] if self.folded(word) not in self._ids]
        return type(self)([*self.vocabulary[len(SYMBOLS) :], *fresh], self.lowercase, self.habits | learnt.habits)

    def state(self) -> dict[str, Any]:
        return super().state() | ({"habits": self.habits} if self.habits else {})

    def folded(self, text: str) -> str:
        return fold(text).lower() if self.lowercase else fold(text)  # in this order, as folding ™ gives capitals


def _chunk_counts(sentences: Sequence[str]) -> Counter[str]:
    return Counter(chain.from_iterable(visible(text, " ").split() for text in sentences))

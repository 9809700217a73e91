"""Sentences that a person has translated already."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import regex

from nmt.documents.checking import REASONS
from nmt.documents.segments import plain
from nmt.text.normalize import clean, fold, visible

NEAR = 70  # the least likeness, out of 100
MOST_NEAR = 3
_COMPARED_AT_ONCE = 2**24  # pairs of sentences

TOOL_TAG = regex.compile(r"</?[a-z]\d+/?>")  # how OmegaT and Okapi write an inline code
QUOTED = regex.compile(r"^([\"“„«‹]\s?)([^\"“”„«»‹›]+?)(\s?[\"”“»›])$")
NUMBER = regex.compile(r"\d+(?:[.,:]\d+)*")
NOT_RAISED = regex.compile(r"\P{No}+")  # folding would make 10² the same as 102


class NearMatch(NamedTuple):
    source: str
    translation: str
    similarity: float  # out of 100


class Memory:
    """Finds the translations of a sentence, and of those like it. Of two rows with one source, the later wins."""

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        self._rows = {_key(source): (source, plain(target)) for source, target in pairs}
        self._keys = list(self._rows)
        self._by_form = {_form(key): key for key in self._keys}

    def get(self, sentence: str) -> str | None:
        """Returns the translation of a row that differs at most in its numbers, quotation marks, tags or capitals."""
        if not self._rows:
            return None
        if (key := _key(sentence)) in self._rows:
            return self._rows[key][1]
        known = self._by_form.get(_form(key))
        return _adapted(known, self._rows[known][1], key) if known else None

    def doubt(self, sentence: str) -> str | None:
        """Returns the reason to check what `get` gives, if that is no person's own wording."""
        return None if _key(sentence) in self._rows else REASONS["adapted"]

    def near(self, sentence: str) -> list[NearMatch]:
        if not self._rows or not (key := _key(sentence)):
            return []
        from rapidfuzz import fuzz, process  # only now, to keep the start quick

        found = process.extract(key, self._keys, scorer=fuzz.ratio, limit=MOST_NEAR + 1, score_cutoff=NEAR)
        return [NearMatch(*self._rows[other], likeness) for other, likeness, _ in found if other != key][:MOST_NEAR]

    def nearest(self, sentences: Sequence[str]) -> list[NearMatch | None]:
        """Returns the first of `near` for each of many sentences, and is several times as fast."""
        if not self._rows:
            return [None] * len(sentences)
        from rapidfuzz import fuzz, process

        keys, matches = list(map(_key, sentences)), []
        size = max(_COMPARED_AT_ONCE // len(self._keys), 1)
        for first in range(0, len(keys), size):
            some = keys[first : first + size]
            table = process.cdist(some, self._keys, scorer=fuzz.ratio, score_cutoff=NEAR, dtype=np.float32, workers=-1)
            table[table == 100] = 0  # a sentence's own row
            for place, likeness in zip(table.argmax(axis=1).tolist(), table.max(axis=1).tolist(), strict=True):
                matches.append(NearMatch(*self._rows[self._keys[place]], likeness) if likeness else None)
        return matches


def _key(sentence: str) -> str:
    return NOT_RAISED.sub(lambda text: fold(text[0]), visible(clean(plain(sentence)), ""))


def _form(key: str) -> str:
    """Returns what is left of a sentence without all that `_adapted` can change."""
    return NUMBER.sub("0", _unquoted(_untagged(key))).upper()


def _untagged(text: str) -> str:
    return clean(TOOL_TAG.sub("", text)) if "<" in text else text


def _unquoted(text: str) -> str:
    return quoted[2] if (quoted := QUOTED.match(text)) else text


def _adapted(source: str, target: str, sentence: str) -> str | None:
    """Turns the translation of `source` into that of a `sentence` with the same form, if that is safe."""
    if TOOL_TAG.search(sentence):  # whose tags would be lost
        return None
    source, target, quoted = _untagged(source), _untagged(target), QUOTED.match(sentence)
    if QUOTED.match(source) or quoted:
        source, target, sentence = map(_unquoted, (source, target, sentence))
    if NUMBER.sub("0", source) != NUMBER.sub("0", sentence) and not (source.isupper() or sentence.isupper()):
        return None
    old, new = NUMBER.findall(source), NUMBER.findall(sentence)
    changes = {a: b for a, b in zip(old, new, strict=True) if a != b}
    written = NUMBER.findall(target)
    # After 1, the words around a number change too.
    if any("1" in change or old.count(change[0]) != 1 or written.count(change[0]) != 1 for change in changes.items()):
        return None
    if changes and not {*written} <= {*old}:  # as where the translator has added a conversion into miles
        return None
    target = NUMBER.sub(lambda number: changes.get(number[0], number[0]), target)
    target = target.upper() if sentence.isupper() and not source.isupper() else target
    return f"{quoted[1]}{target}{quoted[3]}" if quoted else target

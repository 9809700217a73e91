"""Differences in how two texts are tokenised or spelt, which a model cannot bridge."""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence

import regex

from nmt.text.samples import evenly

_SAMPLE = 5000
_APOSTROPHES = "'’‘ʼ`´ꞌ"
_MARKS = ".,?!:;" + _APOSTROPHES
_ENOUGH = 15  # cases, for a difference not to be chance


def spelling_differences(train: Sequence[str], val: Sequence[str]) -> Iterator[str]:
    samples = [evenly(side, _SAMPLE) for side in (train, val)]
    texts = ["\n".join(sample) for sample in samples]
    totals = [Counter(text) for text in texts]
    for mark in _MARKS:
        if min(counts := [total[mark] for total in totals]) >= _ENOUGH:
            spaced = [text.count(f" {mark}") / count for text, count in zip(texts, counts, strict=True)]
            if max(spaced) > 0.3 and max(spaced) > 4 * min(spaced):
                example = regex.search(rf"\S* {regex.escape(mark)}\S*", texts[spaced[1] > spaced[0]])
                yield f"a space stands before {mark} {_compared(spaced)}, as in {example and example[0]}"
    sizes = [len(sample) for sample in samples]
    lines = [Counter(letter for line in sample for letter in set(line.lower())) for sample in samples]
    for letter, _ in (lines[0] + lines[1]).most_common():
        if letter in _APOSTROPHES or unicodedata.category(letter)[0] in "LM":
            shares = [count[letter] / size for count, size in zip(lines, sizes, strict=True)]
            if max(shares) > max(0.02, 20 * min(shares), _ENOUGH / min(sizes)):
                yield f"{letter} (U+{ord(letter):04X}) is in a sentence {_compared(shares)}"
    capitals = [sum(line != line.lower() for line in sample) / len(sample) for sample in samples]
    if max(capitals) > max(0.5, 10 * min(capitals), _ENOUGH / min(sizes)):
        yield f"a sentence has capitals {_compared(capitals)}"


def _compared(shares: list[float]) -> str:
    return f"{shares[0]:.0%} of the time in training and {shares[1]:.0%} in validation"

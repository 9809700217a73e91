"""Putting a sentence's protected spans into its translation."""

from typing import NamedTuple

import numpy as np

from nmt.inference.translation import Translation
from nmt.text.documents import Sentence

SURE = 0.5  # the attention from which a word counts as the translation of a stand-in
LIKELY = 0.2  # and from which it at least shows the place


class Restored(NamedTuple):
    words: list[str]  # of the source
    parts: list[tuple[str, int]]  # of the output, each with the source word that it attended to most, or -1

    @property
    def text(self) -> str:
        return "".join(text for text, _ in self.parts)


def restored(sentence: Sentence, translation: Translation) -> Restored:
    """A span goes where its stand-in was copied or translated, or else where it was attended to, or else at the end."""
    if translation.attention is None:
        return Restored([], [(" ".join([translation.text, *sentence.spans.values(), *sentence.unread]), -1)])
    source, output, weights = translation.by_word()
    source, output, weights = source[:-1], output[:-1], weights[:-1, :-1]
    written, appended = list(output), []
    free = [row for row, word in enumerate(output) if any(map(str.isalnum, word))]
    for number, span in sorted(sentence.spans.items(), key=lambda one: one[0] not in output):  # the copied ones first
        attention = weights[:, source.index(number)] if number in source else np.zeros(len(output))
        row = max(free, key=lambda row: (output[row] == number, attention[row]), default=None)
        if row is None or (output[row] != number and attention[row] < LIKELY):
            appended.append(span)
            continue
        replaced = output[row] == number or output[row].isdigit() or attention[row] >= SURE
        written[row] = span if replaced else f"{span} {output[row]}"
        free.remove(row)
    parts, rest = [], translation.text
    for row, word in enumerate(output):
        gap, _, rest = rest.partition(word) if word and word in rest else ("", "", rest)
        parts += [(gap, -1), (written[row], int(weights[row].argmax()) if weights[row].any() else -1)]
    parts += [(rest, -1), *((f" {span}", -1) for span in (*appended, *sentence.unread))]
    return Restored([sentence.spans.get(word, word) for word in source], [part for part in parts if part[0]])

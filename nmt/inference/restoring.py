"""Putting a sentence's protected spans into its translation."""

from typing import NamedTuple

import regex

from nmt.inference.translation import Translation
from nmt.text.documents import Sentence

DIGITS, WORD = regex.compile("[0-9]+"), regex.compile(r"[\p{L}\p{N}][\p{L}\p{N}\p{M}]*")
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
    written, appended = [_with_spans(word, sentence) for word in output], []
    free = [row for row, word in enumerate(output) if WORD.search(word) and not _stand_ins(word, sentence)]
    copied = {number for word in output for number in _stand_ins(word, sentence)}
    for number, span in ((number, span) for number, span in sentence.spans.items() if number not in copied):
        attention = weights[:, [number in _stand_ins(word, sentence) for word in source]].sum(axis=1)
        row = max(free, key=attention.__getitem__, default=-1)
        if row < 0 or attention[row] < LIKELY:
            appended.append(span)
            continue
        old = DIGITS.search(output[row]) or (WORD.search(output[row]) if attention[row] >= SURE else None)
        written[row] = output[row].replace(old[0], span, 1) if old else f"{span} {output[row]}"
        free.remove(row)
    parts, rest = [], translation.text
    for row, word in enumerate(output):
        gap, _, rest = rest.partition(word) if word and word in rest else ("", "", rest)
        parts += [(gap, -1), (written[row], int(weights[row].argmax()) if weights[row].any() else -1)]
    parts += [(rest, -1), *((f" {span}", -1) for span in (*appended, *sentence.unread))]
    return Restored([_with_spans(word, sentence) for word in source], [part for part in parts if part[0]])


def _stand_ins(word: str, sentence: Sentence) -> list[str]:
    """A subword may hold more than the number, as `0.` does."""
    return [number for number in DIGITS.findall(word) if number in sentence.spans]


def _with_spans(word: str, sentence: Sentence) -> str:
    return DIGITS.sub(lambda number: sentence.spans.get(number[0], number[0]), word)

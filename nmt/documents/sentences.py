"""Running text as sentences, with stand-ins for the spans that a model would garble, and putting those back."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, count, pairwise
from typing import TYPE_CHECKING, NamedTuple

import regex
import sentencex

from nmt.text.languages import UNSPACED, letters_of

if TYPE_CHECKING:
    from nmt.inference.engine import Translation

_EMOJI = (
    r"(?:[0-9#*]\ufe0f?\u20e3|(?![©®™])[\p{Extended_Pictographic}\p{Regional_Indicator}]"
    r"[\p{Emoji_Modifier}\ufe0f\u200d\U000e0020-\U000e007f]*)+"
)
_URL_START = r"[A-Za-z]{2,10}://|www\.|(?<![A-Za-z0-9.@\-])[A-Za-z0-9\-]+(?:\.[A-Za-z0-9\-]+)*\.(?:[a-z]{2,6}(?=/)|co(?=m\b)|or(?=g\b))"
SPAN = regex.compile(
    "|".join(
        [
            r"(?<![A-Za-z0-9._%+\-])[A-Za-z0-9._%+\-]+@[A-Za-z0-9\-]+(?:\.[A-Za-z0-9\-]+)+",
            rf"(?:{_URL_START})" r"(?:[^\s<>\"()。、，]|\([^\s()]*\))*(?:[^\s<>\"().,;:!?'»”’\]。、，]|\([^\s()]*\))",
            r"\$?\{\{[^{}]{0,80}\}\}|\$?\{[^{}]{0,80}\}",
            r"(?<!\d)%(?:(?:\([A-Za-z_]+\)|\d\$)?\d*(?:\.\d+)?[sdf](?![a-z])|\d(?!\d))",  # %s, %.2f, %1
            rf"(?P<unread>{_EMOJI}|</?[A-Za-z]+[0-9]?(?: [^<>]{{0,200}})?/?>)",
            r"\+\d[\d \-]{6,20}\d",  # a telephone number
            # 18:30, $12.450, A320, 100%
            r"(?<![A-Za-z0-9])\p{Sc}?[A-Za-z]*(?:\d+(?:[.,:/\-\xa0\u202f]\d+| \d{3}(?!\d))+|\d{3,})[A-Za-z]*[%\p{Sc}]?",
        ]
    )
)
LIST_MARK = regex.compile(r"\s*(?:(?:[\-*•–>]|#{1,6}|\d{1,3}[.)])\s+)*")
ENDS_UNSPACED = regex.compile(rf"(?:{letters_of(*UNSPACED)}|[。！？，、」』])$")
# Numbers, since nearly every corpus has some, and its translations copy them.
STAND_INS = ("10", "20", "30", "50", "40", "15", "12")

DIGITS, WORD = regex.compile("[0-9]+"), regex.compile(r"[\p{L}\p{N}][\p{L}\p{N}\p{M}]*")
SURE = 0.5  # the attention from which a word counts as the translation of a stand-in
LIKELY = 0.2  # and from which it at least shows the place


@dataclass(frozen=True)
class Sentence:
    text: str
    read: str  # what the model gets
    spans: dict[str, str]  # by their stand-ins
    unread: list[str]  # emoji and tags from inside the sentence, which follow its translation


def split_document(text: str, language: str, too_long: Callable[[str], bool]) -> list[str | Sentence]:
    """The sentences, and as plain strings all that stays as it is. Together they are the whole text."""
    pieces: list[str | Sentence] = []
    for line in (cell for row in text.splitlines(keepends=True) for cell in regex.split(r"(?<=\t)", row)):
        mark = LIST_MARK.match(line)[0]  # type: ignore[index]
        pieces.append(mark)
        for sentence in split_sentences(line[len(mark) :], language):
            pieces += chain(*map(_with_edges, _short_enough(sentence, too_long)))
    return [piece for piece in pieces if piece]


def split_sentences(line: str, language: str) -> list[str]:
    """Each with the spaces after it. The dots inside a span end no sentence."""
    masked = SPAN.sub(lambda span: span[0] if span["unread"] else "X" * len(span[0]), line)
    starts = [boundary["start_index"] for boundary in sentencex.get_sentence_boundaries(language, masked)]
    cuts = sorted({0, *starts, len(line)})
    return [line[start:end] for start, end in pairwise(cuts)]


def _short_enough(text: str, too_long: Callable[[str], bool]) -> Iterator[str]:
    """Halves a text that the model would cut off, at the comma or else the space that is nearest to its middle."""
    if len(text) < 2 or not too_long(SPAN.sub(STAND_INS[0], text)):
        yield text
        return
    masked, middle = SPAN.sub(lambda span: "\0" * len(span[0]), text), len(text) // 2
    for pattern, reach in ((r"[,;:，、]\s*", middle / 2), (r"\s+", middle), (r"[^\0](?!\p{M})|\0(?!\0)", len(text))):
        ends = (match.end() for match in regex.finditer(pattern, masked))
        if cuts := [end for end in ends if abs(end - middle) < reach and end < len(text)]:
            cut = min(cuts, key=lambda end: abs(end - middle))
            yield from chain(_short_enough(text[:cut], too_long), _short_enough(text[cut:], too_long))
            return
    yield text


def _with_edges(text: str) -> list[str | Sentence]:
    """Spaces, emoji and tags at either end stay where they are."""
    blanked = SPAN.sub(lambda span: " " * len(span[0]) if span["unread"] else span[0], text)
    start, end = len(blanked) - len(blanked.lstrip()), len(blanked.rstrip())
    if not any(map(str.isalpha, SPAN.sub("", text))):
        return [text]
    return [text[:start], protected(text[start:end]), text[end:]]


def protected(text: str) -> Sentence:
    spans: dict[str, str] = {}
    unread: list[str] = []
    own_numbers = regex.findall(r"\d+", SPAN.sub(" ", text))
    free = (number for number in chain(STAND_INS, map(str, count(61))) if number not in own_numbers)

    def stand_in(span: "regex.Match[str]") -> str:
        if span["unread"]:
            unread.append(span[0])
            return " "
        spans[number := next(free)] = span[0]
        before, after = text[span.start() - 1 : span.start()], text[span.end() : span.end() + 1]
        left = " " if before.isalnum() or before == "}" else ""
        right = " " if after.isalnum() else ""
        return f"{left}{number}{right}"

    return Sentence(text, SPAN.sub(stand_in, text), spans, unread)


class Restored(NamedTuple):
    words: list[str]  # of the source
    parts: list[tuple[str, int]]  # of the output, each with the source word that it attended to most, or -1

    @property
    def text(self) -> str:
        return "".join(text for text, _ in self.parts)


def restored(sentence: Sentence, translation: "Translation") -> Restored:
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

"""Putting a sentence's spans, terms and marks into its translation, each exactly once, whatever the model wrote."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import regex

from nmt.documents.protecting import Mark, Protected, Unit
from nmt.documents.segments import CLOSE, MARK, OPEN, kind_and_number, plain
from nmt.text import SYMBOLS, UNK
from nmt.text.alphabet import NUMBER_OR_SIGN
from nmt.text.spans import LETTER, NUMBER_PLACEHOLDERS, OUTPUT_UNIT, PLACEHOLDERS, UNIT
from nmt.text.subwords import BYTES, LATER_BYTE

SURE = 0.5  # the attention from which a word counts as the translation of a stand-in
LIKELY = 0.2  # and from which it at least shows the place

# Two characters that would read as one word or number. Letters may follow a number, as in 12th.
WOULD_MERGE = regex.compile(rf"^(?:\d\d|[A-Za-z]\d|{LETTER}{LETTER})$")
MAY_TRANSLATE_A_WORD = regex.compile(r"^(?:\d+|[\p{Sc}%])$")  # as 2 does "due", and $ "dollari"


class Restored(NamedTuple):
    words: list[str]  # of the source
    parts: list[tuple[str, int]]  # of the output, each with the source word that it comes from, or -1

    @property
    def text(self) -> str:
        return "".join(text for text, _ in self.parts)


@dataclass
class _Written:
    """A unit of the output."""

    gap: str
    text: str
    weights: np.ndarray  # over the source's units
    is_kept: bool = False

    @property
    def is_word(self) -> bool:
        return _is_word(self.text)


def restored(
    sentence: Protected,
    text: str,
    read: Sequence[str],
    written: Sequence[str],
    attention: np.ndarray | None,
    is_known: Callable[[str], bool] = bool,
) -> Restored:
    """Returns the model's `text` with all that the sentence must keep, and without what the model has made up.

    `attention` is between the tokens `written` and the tokens `read`. `is_known` tells the source's familiar words.
    """
    units = sentence.units or [Unit("", word, word) for word in UNIT.findall(sentence.read)]
    read = read[:-1] if sentence.is_heading and read and read[-1] == "." else read  # which is no unit
    matches = list(OUTPUT_UNIT.finditer(text))
    weights = np.zeros((len(matches), len(units)))
    if attention is not None and matches and read:
        to_output, to_source = _overlaps([x[0] for x in matches], written), _overlaps([x.read for x in units], read)
        weights = to_output @ attention[: len(written), : len(read)] @ to_source.T
        weights /= weights.sum(axis=1, keepdims=True).clip(min=1e-9)
    ends = [0, *(match.end() for match in matches)]
    output = [_Written(text[ends[row] : x.start()], x[0], weights[row]) for row, x in enumerate(matches)]
    if sentence.is_heading and len(output) > 1 and output[-1].text == ".":
        output.pop()
    missing = _put_in_place_of_stand_ins(units, output)
    for column in missing:
        _put_missing(units, column, output)
    if sentence.free is not None:
        free = sentence.free + ("<>" if SYMBOLS[UNK] in text else "")
        output = _without_strays(units, output, free, is_known)
    for unit in output:
        unit.text = unit.text.upper() if sentence.in_capitals and not unit.is_kept else unit.text
    _capitalise_first_term(units, output)
    for unit in output:  # a name, or a punctuation mark, most likely comes from its like
        unit.weights = unit.weights + 0.5 * np.array([unit.text == other.text for other in units])
    parts = [x for x in _with_marks(sentence.marks, (0, len(units)), (0, len(output)), units, output) if x[0]]
    for column, span in enumerate(units):
        if sentence.marks and span.kept and MARK.fullmatch(span.kept):
            _keep_nesting(span.kept, _pairs_around(column, sentence.marks), parts)
    return Restored([unit.text for unit in units], parts)


def _is_word(text: str) -> bool:
    return any(map(str.isalnum, text))


def _overlaps(units: Sequence[str], tokens: Sequence[str]) -> np.ndarray:
    """Returns [units, tokens]: the share of each token that lies in each unit. Both spell one text, or nearly."""
    lengths = [int(not LATER_BYTE.fullmatch(x)) if x in BYTES else len(x.replace("▁", "")) for x in tokens]
    unit_ends = np.cumsum([0, *(len(unit.replace(" ", "")) for unit in units)])
    scale = unit_ends[-1] / max(sum(lengths), 1)
    starts = np.cumsum([0, *lengths])[:-1] - [bool(LATER_BYTE.fullmatch(token)) for token in tokens]
    sizes = np.maximum(lengths, 1)  # a lone space goes with what follows
    inside = np.minimum(unit_ends[1:, None], (starts + sizes) * scale) - np.maximum(
        unit_ends[:-1, None], starts * scale
    )
    return inside.clip(min=0) / (sizes * max(scale, 1e-9))


def _claim(unit: _Written, units: list[Unit], column: int) -> _Written:
    unit.text, unit.is_kept, unit.weights = str(units[column].kept), True, np.eye(1, len(units), column)[0]
    return unit


def _put_in_place_of_stand_ins(units: list[Unit], output: list[_Written]) -> list[int]:
    """Replaces each stand-in by its span, and returns the spans whose stand-ins the model did not write."""
    missing = []
    for column, span in enumerate(units):
        if span.kept is None:
            continue
        reads_itself = span.reads_its_term
        copies = [x for x in output if not x.is_kept and (x.text == span.read or x.text.lower() in span.spellings)]
        copies = [] if reads_itself else copies
        alike = sum(other.kept is not None and other.read == span.read for other in units[column:])
        if copies:  # as many as the source has come in its order
            _claim(copies[0] if len(copies) == alike else max(copies, key=lambda x: x.weights[column]), units, column)
        elif stretch := (reads_itself or not span.read) and _find(plain(span.kept), output):
            _replace(stretch, units, column, output)
        else:
            missing.append(column)
    return missing


def _find(text: str, output: list[_Written]) -> tuple[int, int] | None:
    wanted = [unit.lower() for unit in OUTPUT_UNIT.findall(text)]
    free = ["" if unit.is_kept else unit.text.lower() for unit in output]
    places = (first for first in range(len(free)) if free[first : first + len(wanted)] == wanted)
    return next(((first, first + len(wanted)) for first in places), None) if wanted else None


def _replace(stretch: tuple[int, int], units: list[Unit], column: int, output: list[_Written]) -> None:
    output[stretch[0] : stretch[1]] = [_claim(output[stretch[0]], units, column)]


def _put_missing(units: list[Unit], column: int, output: list[_Written]) -> None:
    """Puts a span in place of what the model made of it, or where it attended to it, or beside its neighbour."""
    span = units[column]
    free = [row for row, unit in enumerate(output) if unit.is_word and not unit.is_kept]
    numbers = [row for row in free if output[row].text.isdigit() and output[row].weights[column] >= LIKELY]
    best = max(numbers or free, key=lambda row: output[row].weights[column], default=None)
    weight = 0.0 if best is None else output[best].weights[column]
    is_word = _is_word(span.read + str(span.kept)) or span.read in tuple(PLACEHOLDERS)
    if best is not None and weight >= LIKELY and span.reads_its_term:
        scores = [unit.weights[column] - weight / 2 if row in free else -np.inf for row, unit in enumerate(output)]
        _replace(_best_stretch(scores), units, column, output)
    elif (
        best is not None
        and (span.read.isdigit() or span.spellings or span.read in tuple(NUMBER_PLACEHOLDERS))
        and (numbers or weight >= SURE)
    ):
        _claim(output[best], units, column)
    else:
        glued_left = column > 0 and not span.gap
        glued_right = column + 1 < len(units) and not units[column + 1].gap
        opens = glued_right and not glued_left and not is_word
        if best is not None and weight >= LIKELY and is_word:
            place = best
        else:
            place = _place_between(column, column + 1, opens, (0, len(units)), (0, len(output)), units, output)
        new = _claim(_Written("" if glued_left and not is_word else " ", "", np.empty(0)), units, column)
        if place < len(output) and (opens or place == 0):
            new.gap, output[place].gap = output[place].gap, "" if opens else " "
        elif place < len(output) and is_word and output[place].is_word:
            output[place].gap = " "
        output.insert(place, new)


def _place_between(
    before: int,
    after: int,
    opens: bool,
    within: tuple[int, int],
    room: tuple[int, int],
    units: list[Unit],
    output: list[_Written],
) -> int:
    """Returns the place in the output's `room` for what stands between `units[:before]` and `units[after:]`."""
    earlier, later = range(within[0], before), range(after, within[1])
    rows = range(*room)
    if not earlier or not rows:
        return room[0]
    if not any(units[column].read for column in later):
        return room[1]
    if not any(_is_word(units[column].text) for column in later):  # before the final stop
        return max((row + 1 for row in rows if output[row].is_word), default=room[1])
    neighbour = later[0] if opens else earlier[-1]
    row = max(rows, key=lambda row: output[row].weights[neighbour])
    if not output[row].weights[neighbour]:  # a model without attention
        return room[0] + len(rows) * len(earlier) // (len(earlier) + len(later))
    while (
        not opens and row + 1 < room[1] and output[row + 1].weights.argmax() in earlier[-3:]
    ):  # the rest of its phrase
        row += 1
    return row if opens else row + 1


def _without_strays(
    units: list[Unit], output: list[_Written], free: str, is_known: Callable[[str], bool]
) -> list[_Written]:
    """Removes the numbers, signs and placeholders that come from nowhere. One that translates a familiar word stays."""
    left_to_the_model = Counter(unit.read for unit in units if unit.kept is None)
    has_stand_ins = any(unit.kept is not None and unit.read.isdigit() and unit.read != unit.text for unit in units)

    def is_made_up(unit: _Written) -> bool:
        if not (found := NUMBER_OR_SIGN.match(unit.text)) or not found[0].strip(free):
            return False
        left_to_the_model[unit.text] -= 1
        source = units[column := int(unit.weights.argmax())]
        is_from_a_word = source.kept is None and source.read.isalpha() and unit.weights[column] >= SURE
        is_translation = is_from_a_word and MAY_TRANSLATE_A_WORD.match(unit.text) and is_known(source.read)
        return left_to_the_model[unit.text] < 0 and not is_translation

    kept: list[_Written] = []
    gap = ""
    for unit in output:
        is_decade = has_stand_ins and unit.text == "s" and not unit.gap and bool(kept) and kept[-1].is_kept  # "the 20s"
        if not unit.is_kept and (is_decade or is_made_up(unit)):
            gap = gap or unit.gap
            continue
        glued = kept and not unit.gap and (unit.is_kept or kept[-1].is_kept)
        if glued and WOULD_MERGE.match(plain(kept[-1].text)[-1:] + plain(unit.text)[:1]):
            gap = " "
        if not kept:
            unit.gap = ""
        elif unit.is_word and not unit.gap:
            unit.gap = gap
        kept.append(unit)
        gap = ""
    return kept


def _capitalise_first_term(units: list[Unit], output: list[_Written]) -> None:
    first, source_first = (next((x for x in side if _is_word(x.text)), None) for side in (output, units))
    if not (first and source_first and source_first.text[0].isupper()):
        return
    if first.text.islower() and any(unit.is_term and unit.kept == first.text for unit in units):
        first.text = first.text[0].upper() + first.text[1:]


def _best_stretch(scores: Sequence[float]) -> tuple[int, int]:
    """Returns the stretch with the highest sum. It is empty only if no place is free."""
    best, best_sum, first, total = (0, 0), -np.inf, 0, 0.0
    for place, score in enumerate(scores):
        if total <= 0:
            first, total = place, 0.0
        total += score
        if total > best_sum:
            best, best_sum = (first, place + 1), total
    return best


def _with_marks(
    marks: list[Mark], within: tuple[int, int], room: tuple[int, int], units: list[Unit], output: list[_Written]
) -> list[tuple[str, int]]:
    """Returns the parts for the output's `room`, which translates the units `within`. Marks nest as they did."""
    stretches: dict[int, tuple[int, int]] = {}
    pairs = [index for index, mark in enumerate(marks) if not mark.is_point]
    for index in sorted(pairs, key=lambda index: bool(marks[index].opening and marks[index].closing)):
        stretches[index] = _stretch_for(marks[index], within, room, list(stretches.values()), units, output)
    last_point = room[0]
    for index, mark in enumerate(marks):
        if mark.is_point:  # these keep their order
            place = max(_place_between(mark.first, mark.first, False, within, room, units, output), last_point)
            last_point = next((end for start, end in stretches.values() if start < place < end), place)
            stretches[index] = last_point, last_point

    def plain_parts(start: int, end: int) -> list[tuple[str, int]]:
        parts = []
        for unit in output[start:end]:
            parts += [(unit.gap, -1), (unit.text, int(unit.weights.argmax()) if unit.weights.any() else -1)]
        return parts

    def order(index: int) -> tuple[int, ...]:
        mark = marks[index]  # a half whose other half is elsewhere encloses all that follows it, or precedes it
        return int(not mark.closing and not mark.is_point) - int(not mark.opening), *stretches[index], index

    parts, position = [], room[0]
    for index in sorted(stretches, key=order):
        mark, (start, end) = marks[index], (max(place, position) for place in stretches[index])
        parts += plain_parts(position, start)
        if start < end or (mark.spaces == (True, False) and start < room[1]):  # the space stays outside
            parts.append((output[start].gap, -1))
            output[start].gap = ""
        elif mark.spaces[0] and start > room[0]:
            parts.append((" ", -1))
        inner = _with_marks(mark.inner, (mark.first, mark.last), (start, end), units, output)
        parts += [(mark.opening, -1), *inner, (mark.closing, -1)]
        position = end
    return parts + plain_parts(position, room[1])


def _stretch_for(
    mark: Mark,
    within: tuple[int, int],
    room: tuple[int, int],
    taken: list[tuple[int, int]],
    units: list[Unit],
    output: list[_Written],
) -> tuple[int, int]:
    free = [row for row in range(*room) if not any(start <= row < end for start, end in taken)]
    if mark.first >= mark.last or not free:
        place = _place_between(mark.first, mark.first, False, within, room, units, output)
        place = next((end for start, end in taken if start < place < end), place)
        return place, place
    outside = [*units[within[0] : mark.first], *units[mark.last : within[1]]]
    shares = {
        row: output[row].weights[mark.first : mark.last].sum() / max(output[row].weights.sum(), 1e-9) for row in free
    }
    if not any(_is_word(unit.text) for unit in outside):
        shares = dict.fromkeys(free, 1.0)
    elif not any(shares.values()):  # a model without attention
        scale = (within[1] - within[0]) / (room[1] - room[0])
        shares = {row: float(mark.first <= within[0] + (row - room[0] + 0.5) * scale < mark.last) for row in free}
    least = max(shares.values()) / 2
    start, end = _best_stretch([shares[row] - least if row in shares else -np.inf for row in range(room[1])])
    while (
        end - start > 1
        and mark.last < within[1]
        and _is_word(units[mark.last - 1].text)
        and not output[end - 1].is_word
    ):
        end -= 1
    while end - start > 1 and mark.first > within[0] and _is_word(units[mark.first].text) and not output[start].is_word:
        start += 1
    return start if mark.opening else room[0], end if mark.closing else room[1]


def _pairs_around(column: int, marks: list[Mark]) -> list[int]:
    """Returns the numbers of the pairs that enclose a unit of the source, outermost first."""
    for mark in marks:
        if mark.first <= column < mark.last:
            either = mark.opening or mark.closing  # the other may be in another sentence
            return [*([kind_and_number(either)[1]] if MARK.match(either) else []), *_pairs_around(column, mark.inner)]
    return []


def _keep_nesting(kept: str, pairs: list[int], parts: list[tuple[str, int]]) -> None:
    """Moves a kept element, such as code or a field, to the nearest place that lies in just its source's `pairs`."""
    texts = [text for text, _ in parts]
    numbers = [kind_and_number(text) if MARK.fullmatch(text) else (-1, -1) for text in texts]
    opened = [number for kind, number in reversed(numbers) if kind == CLOSE and (OPEN, number) not in numbers]
    places = []
    for place, (kind, number) in enumerate([*numbers, (-1, -1)]):
        places += [place] if opened == pairs else []
        if kind == OPEN:
            opened.append(number)
        elif kind == CLOSE:
            opened.remove(number)
    if (now := texts.index(kept)) not in places:
        new = min(places, key=lambda place: abs(place - now))
        is_after_a_word = new > 0 and numbers[new - 1][0] != OPEN and not texts[new - 1].isspace()
        parts[new:new] = [(" ", -1), parts[now]] if is_after_a_word else [parts[now], (" ", -1)]
        del parts[now + 2 * (new < now)]

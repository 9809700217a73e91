"""What plain text and subtitles share: a sentence that runs over several lines is joined, and spread again."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate

import regex

from nmt.documents.segments import CLOSE, MARK, MOST_MARKS, OPEN, Document, Segment, kind_and_number, masked_kept
from nmt.documents.sentences import ENDS_UNSPACED, LIST_MARK
from nmt.text.languages import UNSPACED, letters_of

LINE = regex.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
BREAK = regex.compile(rf" +|(?<={letters_of(*UNSPACED)}|[，、。])(?={letters_of(*UNSPACED)})")
BLANK = "\u200b"  # for a cue's line that is left without words: it shows nothing, and keeps the cue whole
NEAR_BREAKS = 4  # on each side of the ideal place, among which a line ends


@dataclass
class Slot:
    """The place of some text in a line."""

    before: str
    text: str
    after: str
    continues: bool = False  # whether the sentence from the slot before runs on here


def lines_document(
    slots: list[Slot], segment_of: Callable[[str], Segment], escaped: Callable[[str], str] = str, are_cues: bool = False
) -> Document:
    """Makes a segment of each slot and those that continue it. `escaped` writes text in the format's syntax."""
    groups: list[list[Slot]] = []
    places, line = [], 1
    for slot in slots:
        if slot.continues:
            groups[-1].append(slot)
        elif slot.text:
            groups.append([slot])
            places.append(f"Line {line}")
        line += (slot.before + slot.after).endswith(("\n", "\r"))
    segments = [segment_of(_joined(group)) for group in groups]

    def write(translations: list[str], _: str | None) -> bytes:
        lines: dict[int, str] = {}
        for group, segment, translation in zip(groups, segments, translations, strict=True):
            if translation == segment.text:
                continue
            parts = _spread(translation, group)
            for slot, part in zip(group, _balanced(parts) if are_cues else parts, strict=True):
                text = "".join(escaped(x) if kind is None else x for kind, x in segment.unpacked(part))
                lines[id(slot)] = slot.before + (text or BLANK) + slot.after if text or are_cues else ""
            if not lines[id(group[-1])] and not group[-1].after.endswith(("\n", "\r")):  # the text's last line
                last = next((id(slot) for slot in reversed(group) if lines[id(slot)]), id(group[0]))
                lines[last] = lines[last].rstrip("\r\n")
        return "".join(lines.get(id(slot), slot.before + slot.text + slot.after) for slot in slots).encode()

    return Document([segment.text for segment in segments], write, places=places)


def _joined(group: list[Slot]) -> str:
    return "".join(x.text + ("" if x is group[-1] or ENDS_UNSPACED.search(x.text[-1]) else " ") for x in group)


def _spread(translation: str, group: list[Slot]) -> list[str]:
    """Gives each slot about its share of the text, cut at a punctuation mark if one is near. Some may get none."""
    if len(group) == 1:
        return [translation]
    breaks = [match.span() for match in BREAK.finditer(masked_kept(translation)) if match.start()]
    # A wrapped line must not come to begin like an item of a list.
    breaks = [(start, end) for start, end in breaks if not LIST_MARK.match(translation[end : end + 12])[0]]  # type: ignore[index]
    starts, lengths = [start for start, _ in breaks], list(accumulate(len(slot.text) for slot in group))
    parts, position, first = [], 0, 0
    for index, length in enumerate(lengths[:-1]):
        wanted, later_slots = len(translation) * length / lengths[-1], len(group) - index - 2
        last = min(max(len(breaks) - later_slots - 1, first), len(breaks) - 1)  # which leaves those a word each
        nearest = min(max(bisect_left(starts, wanted), first), last)
        choices = range(max(nearest - NEAR_BREAKS, first), min(nearest + NEAR_BREAKS, last) + 1)
        costs = [abs(starts[x] - wanted) - 6 * (translation[starts[x] - 1] in ",;:.!?") for x in choices]
        first = choices[costs.index(min(costs))] + 1 if choices else first
        start, end = breaks[first - 1] if choices else (len(translation), len(translation))
        parts.append(translation[position:start])
        position = end
    return [*parts, translation[position:]]


def _balanced(parts: list[str]) -> list[str]:
    """Closes each style at the end of a part and opens it again, since none runs on into the next cue."""
    balanced = []
    opened: list[str] = []
    for part in parts:
        start = "".join(opened)
        for mark in MARK.findall(part):
            if kind_and_number(mark)[0] == OPEN:
                opened.append(mark)
            elif kind_and_number(mark)[0] == CLOSE and opened:
                opened.pop()
        balanced.append(start + part + "".join(chr(ord(mark) + MOST_MARKS) for mark in reversed(opened)))
    return balanced

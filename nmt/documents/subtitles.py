"""SRT and WebVTT subtitles. Only the words of the cues change.

They are read line by line here, since the libraries for them drop a cue's position or its tags, and the offline page
must read them too.
"""

from dataclasses import dataclass, field
from functools import partial
from html import escape
from html.entities import name2codepoint

import regex

from nmt.documents.lines import LINE, Slot, lines_document
from nmt.documents.segments import Document, Segment
from nmt.documents.sentences import ends_with_stop
from nmt.messages import InputError

TIMING = regex.compile(r"^\s*((?:\d{1,4}:)?\d{1,4}:\d\d?[.,]\d{1,9})\s*-->\s*((?:\d{1,4}:)?\d{1,4}:\d\d?[.,]\d{1,9})")
DAMAGED_TIMING = regex.compile(r"\d:\d.{0,20}-->|-->.{0,20}\d:\d")
CUE_TAG = regex.compile(r"</(?<closed>[A-Za-z]+)>|<(?<opened>[A-Za-z]+)(?:[ .][^<>]*)?>|<\d[\d:.]+>|\{\\[^{}]*\}")
_SPEAKER = (
    r"[\-–—♪]|>>|&gt;&gt;|\p{Lu}[\p{Lu} ]{1,20}:(?=\s)|\[(?:\p{Lu}[^\[\]\s]* ){0,2}\p{Lu}[^\[\]\s]*\](?=\s*\p{L})"
)
NEW_SPEAKER = regex.compile(rf"^(?:\s|<[^<>]*>|\{{[^{{}}]*\}})*(?:{_SPEAKER}|\[|<v[ .])")
# What stands before a line's words and after them: without any tags, and with those that enclose the whole line.
BEFORE_WORDS = regex.compile(rf"^(?:\s|{_SPEAKER})*")
TAGS_BEFORE_WORDS = regex.compile(rf"^(?:\s|{_SPEAKER}|<[^<>/][^<>]*>|\{{\\[^{{}}]*\}})*")
AFTER_WORDS, TAGS_AFTER_WORDS = (regex.compile(rf"$(?<=((?:[\s♪]{tags})*))") for tags in ("", "|</[^<>]*>"))
ENTITY = regex.compile(r"&(?:#([0-9]{1,7})|#[xX]([0-9A-Fa-f]{1,6})|([A-Za-z0-9]{2,8}));")
ENTITIES = name2codepoint | {"apos": ord("'")}

LONGEST_PAUSE = 2.0  # seconds, within a sentence
MOST_CUE_LINES = 8  # for one sentence


@dataclass
class _Cue:
    pause: float  # since the one before, in seconds
    lines: list[Slot] = field(default_factory=list)


def subtitle_document(text: str, is_vtt: bool) -> Document:
    slots: list[Slot] = []
    cues: list[_Cue] = []
    lines = LINE.findall(text)
    timings = list(map(TIMING.match, [*lines, ""]))
    in_cue, ended = False, 0.0
    for number, line in enumerate(lines):
        bare = line.rstrip("\r\n")
        if timing := timings[number]:
            cues.append(_Cue(_seconds(timing[1]) - ended))
            in_cue, ended = True, _seconds(timing[2])
        elif DAMAGED_TIMING.search(line):
            raise InputError(f"line {number + 1} has a damaged timing")
        in_cue = in_cue and bool(bare or not is_vtt)  # after a blank line, SRT has only text and the next cue
        is_label = timings[number + 1] and (bare.strip().isdigit() or not lines[number - 1].strip())
        if timing or is_label or not in_cue or not bare.strip():
            slots.append(Slot(line, "", ""))
            continue
        *earlier, last = bare.split("\\N")  # which some players show as a line break
        shown = [*(_slot(part, "\\N") for part in earlier), _slot(last, line[len(bare) :])]
        slots += shown
        cues[-1].lines += shown
    if text.strip() and not cues and not (is_vtt and text.startswith("WEBVTT")):
        raise InputError("it has no timings, such as 00:00:01,000 --> 00:00:02,000")
    _join_sentences(cues)
    escaped = partial(escape, quote=False) if is_vtt else str
    return lines_document(slots, partial(_with_tags, is_vtt=is_vtt), escaped, are_cues=True)


def _slot(line: str, ending: str) -> Slot:
    for before, after in ((TAGS_BEFORE_WORDS, TAGS_AFTER_WORDS), (BEFORE_WORDS, AFTER_WORDS)):
        start = before.match(line).end()  # type: ignore[union-attr]
        end = len(line) - len(after.search(line[start:])[1])  # type: ignore[index]
        if "<" not in line[start:end]:
            break
    return Slot(line[:start], line[start:end], line[end:] + ending)


def _join_sentences(cues: list[_Cue]) -> None:
    """Joins the lines of a cue unless something parts them, and joins cues only where a stop ends their sentence."""
    words = [[CUE_TAG.sub("", slot.text).strip() for slot in cue.lines] for cue in cues]
    is_punctuated = 4 * sum(any(map(ends_with_stop, lines)) for lines in words) >= len(cues)
    run: list[Slot] = []  # the lines of the present sentence
    for index, cue in enumerate(cues):
        neighbours = {line for other in (index - 1, index + 1) if 0 <= other < len(cues) for line in words[other]}
        for place, (slot, line) in enumerate(zip(cue.lines, words[index], strict=True)):
            is_rolling = line in neighbours  # such captions show each line in several cues
            begins = not place and (cue.pause > LONGEST_PAUSE or (not is_punctuated and line[:1].isupper()))
            if begins or is_rolling or not line or NEW_SPEAKER.match(slot.before + slot.text):
                run = []
            slot.continues = bool(run and place)
            run.append(slot)
            if (has_stop := ends_with_stop(line)) and (is_punctuated or not run[0].text[:1].islower()):
                for later in run[1:]:
                    later.continues = True
            if has_stop or is_rolling or not line or line.endswith(("]", ")")) or len(run) == MOST_CUE_LINES:
                run = []


def _with_tags(text: str, is_vtt: bool) -> Segment:
    segment, position = Segment(), 0
    for tag in [*CUE_TAG.finditer(text), None]:
        between = text[position : tag.start() if tag else None]
        segment.add(ENTITY.sub(_character, between) if is_vtt else between)
        if not tag:
            break
        if tag["opened"]:
            segment.open(tag["opened"], tag[0])
        elif tag["closed"]:
            segment.close(tag["closed"], tag[0])
        else:
            segment.point(tag[0])
        position = tag.end()
    return segment


def _character(entity: "regex.Match[str]") -> str:
    code = int(entity[1]) if entity[1] else int(entity[2], 16) if entity[2] else ENTITIES.get(entity[3], 0)
    return chr(code) if 0x20 <= code < 0xD800 or 0xE000 <= code < 0xF0000 else entity[0]


def _seconds(time: str) -> float:
    return sum(float(part) * 60**power for power, part in enumerate(reversed(time.replace(",", ".").split(":"))))

"""The formats that consist of lines: plain text, Markdown, and SRT and WebVTT subtitles.

Plain text keeps Markdown's marks too, since people type them anywhere. A sentence that runs over several lines is
translated whole, and then spread over as many.
"""

from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import partial
from html import escape, unescape
from typing import NamedTuple

import regex

from nmt.documents.markup import CLOSE, MARK, MOST_MARKS, OPEN, Document, Paragraph, kind_and_number, masked_kept, plain
from nmt.documents.sentences import ENDS_UNSPACED, ENDS_WITH_STOP
from nmt.messages import InputError
from nmt.text.languages import UNSPACED, letters_of
from nmt.text.spans import SPAN

LINE = regex.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
LIST_MARK = regex.compile(
    r"^\s*(?:>\s*)*(?:(?:[\-*+•–—]|#{1,6}|\[[ xX]\]|\[\^[^\]\s]+\]:|\(?(?:\d{1,3}|[a-zA-Z]|[ivx]{2,5}|[IVX]{2,5})[.)]"
    r"|\d{1,2}(?:\.\d{1,2})+\.?(?=\s+\P{Ll}))\s+)*"
)
FENCE = regex.compile(r"^[\s>]*(?:[\-*+]\s+|\d+[.)]\s+)?(`{3,})(?=[^`]*$)")
LINK_DEFINITION = regex.compile(r"^\s*\[[^\]^][^\]]*\]:\s*(?=\S*[/.#]\w)\S+(?:\s+[\"'(].*)?\s*$")
CELL_EDGE = regex.compile(r"((?<!\\)\|(?=(?:[^`]*`[^`]*`)*[^`]*$))")
BREAK_TAG = regex.compile(r"(<[Bb][Rr] ?/?>(?=(?:[^`]*`[^`]*`)*[^`]*$))")
# A short line that a sentence may run on from. It is neither an item of a list nor a letter's greeting.
MAY_RUN_ON = regex.compile(rf"^\S+\s+\S+\s.*[^,]$|{letters_of(*UNSPACED)}$")
INLINE = regex.compile(
    "|".join(
        [
            r"(?<code>(?<!`)(?<ticks>`{1,3})[^`](?:.{0,500}?[^`])??(?P=ticks)(?!`)|<[a-z]+:[^\s<>]+>|<code>.{0,500}?</code>"
            r"|\$[^\s$\d](?:[^$]{0,200}[^\s$])?\$(?!\d))",  # the last is a formula
            r"(?<point>\[\^[^\]\s]{1,40}\]|\{\\[^{}]{1,80}\}|<[A-Za-z][^<>]{0,500}/>|<\d[\d:.]+>|<!--.{0,500}?-->)",
            r"</(?<closed>[A-Za-z][A-Za-z0-9]*)>|<(?<opened>[A-Za-z][A-Za-z0-9]*)(?:[ .][^<>]{0,500})?>",
            r"(?<link>!?\[(?=(?:[^\[\]]|\[[^\[\]]{0,300}\]){0,300}\][(\[]))",
            r"(?<target>\](?:\((?:[^()]|\([^()]*\)){0,2000}\)|\[[^\[\]]{0,100}\]))",
            r"(?<stress>(?<!\\)(?:\*{1,3}|~~|(?<![\p{L}\p{N}_])_{1,3}|_{1,3}(?![\p{L}\p{N}_])))",
        ]
    )
)
TIMING = regex.compile(r"^\s*((?:\d+:)?\d+:\d+[.,]\d+)\s*-->\s*((?:\d+:)?\d+:\d+[.,]\d+)")
DAMAGED_TIMING = regex.compile(r"\d:\d.{0,20}-->|-->.{0,20}\d:\d")
NEW_SPEAKER = regex.compile(r"^(?:\s|<[^<>]*>|\{[^{}]*\})*(?:[\-–—♪\[]|<v[ .]|\p{Lu}[\p{Lu} ]{1,20}:\s)")
CUE_WITH_TAGS = regex.compile(r"^([\s\-–—]*)(.*?)(\s*)$")
CUE_LINE = regex.compile(
    r"^((?:\s|[\-–—♪]|\p{Lu}[\p{Lu} ]{1,20}:\s|<[^<>/][^<>]*>|\{\\[^{}]*\})*)(.*?)((?:\s|♪|</[^<>]*>)*)$"
)
BREAK = regex.compile(rf" +|(?<={letters_of(*UNSPACED)}|[，、。])(?={letters_of(*UNSPACED)})")

WRAPPED = 50  # characters; a line this long, or up to twice that, may have been wrapped, whatever follows it
LONGEST_PAUSE = 2.0  # seconds, within a sentence
MOST_CUE_LINES = 8  # for one sentence, as some subtitles have no stops

_FRONT_MATTER = regex.compile(r"(?:---|\+\+\+)\r?\n(?=[\w\-\"']+\s*[:=]).*?\n(?:---|\.\.\.|\+\+\+)\r?\n", regex.DOTALL)
_RULE_OR_ALERT = regex.compile(r"\s*(?:(?:[=\-*_] *){2,}|>\s*\[![A-Za-z]+\])\s*")
_MOVES_MARKDOWN = regex.compile(r"[*_`|\[\]<]")


@dataclass
class Slot:
    """The place of some text in a line."""

    before: str
    text: str
    after: str
    continues: bool = False  # whether the sentence from the slot before runs on here
    must_have_text: bool = False


class Markdown(NamedTuple):
    """What only a parser can tell. The lines are counted from 0."""

    kept_lines: set[int]
    table_lines: set[int]
    labels: Container[str]  # of the links' definitions


def text_document(text: str, markdown: Markdown | None = None) -> Document:
    """In Markdown, every line break within a paragraph may be a wrap."""
    slots: list[Slot] = []
    fence = ""
    run: list[Slot] = []  # of lines without a stop, which are one sentence if a stop ends them
    for number, line in enumerate(LINE.findall(text)):
        body, opening = line.rstrip(), None if markdown else FENCE.match(line)
        is_code = number in markdown.kept_lines if markdown else bool(fence or opening)
        if opening and (not fence or (opening[1].startswith(fence) and not line[opening.end() :].strip())):
            fence = "" if fence else opening[1]
        mark = LIST_MARK.match(body)[0]  # type: ignore[index]
        is_row = body.lstrip("> ").startswith("|") or bool(markdown and number in markdown.table_lines)
        if is_code or LINK_DEFINITION.match(line) or not body[len(mark) :]:
            slots.append(Slot(line, "", ""))
            run = []
        elif is_row or BREAK_TAG.search(line):
            slots += [Slot(mark, "", ""), *_cells(line[len(mark) :], is_row)]
            run = []
        else:
            body = regex.sub(r"\s#+$", "", body) if "#" in mark else body
            slot = Slot(mark, body[len(mark) :], line[len(body) :])
            may_continue = bool(run) and not mark.strip("> \t") and "\t" not in slot.text + run[-1].text
            is_full = may_continue and WRAPPED <= len(run[-1].text) <= 2 * WRAPPED
            runs_on = may_continue and slot.text[0].islower() and (is_full or bool(MAY_RUN_ON.search(run[-1].text)))
            slot.continues = may_continue and bool(markdown or (is_full and runs_on))
            run = [*run, slot] if slot.continues or is_full or runs_on else [slot]
            slots.append(slot)
            has_stop = ENDS_WITH_STOP.search(slot.text.rstrip("*_")[-20:]) or slot.text.endswith((":", ";"))
            if has_stop:
                for later in run[1:]:
                    later.continues = True
            if has_stop or "#" in mark or (markdown and (slot.after.startswith("  ") or body.endswith("\\"))):
                run = []
    if markdown:
        return _document(slots, _inert_in_markdown, _with_letters_unescaped, markdown.labels)
    return _document(slots)


def markdown_document(text: str) -> Document:
    from markdown_it import MarkdownIt  # only now, to keep the start quick

    definitions: dict[str, dict[str, str]] = {}
    kept = {number for number, line in enumerate(LINE.findall(text)) if _RULE_OR_ALERT.fullmatch(line)}
    in_tables: set[int] = set()
    for token in MarkdownIt().enable("table").parse(text, definitions):
        is_code = token.type == "html_block" and regex.match(r"\s*<(?:pre|script|style|!--)", token.content)
        is_formula = token.type == "inline" and token.content.startswith("$$") and token.content.endswith("$$")
        if token.map and (is_code or is_formula or token.type in ("code_block", "fence")):
            kept.update(range(*token.map))
        elif token.map and token.type == "table_open":
            in_tables.update(range(*token.map))
    if front_matter := _FRONT_MATTER.match(text):
        kept.update(range(front_matter[0].count("\n")))
    return text_document(text, Markdown(kept, in_tables, definitions.get("references", {})))


def subtitle_document(text: str, is_vtt: bool) -> Document:
    """Where few cues end with a stop, a capital at the start of one begins a sentence."""
    slots: list[Slot] = []
    lines = LINE.findall(text)
    timings = list(map(TIMING.match, [*lines, ""]))
    is_punctuated = 4 * sum(map(_ends_utterance, lines)) >= sum(map(bool, timings))
    in_cue, is_first, pause, ended = False, False, 0.0, 0.0
    run: list[Slot] = []
    for number, line in enumerate(lines):
        bare = line.rstrip("\r\n")
        if timing := timings[number]:
            in_cue, is_first, pause, ended = True, True, _seconds(timing[1]) - ended, _seconds(timing[2])
        elif DAMAGED_TIMING.search(line):
            raise InputError(f"line {number + 1} has a damaged timing")
        in_cue = in_cue and bool(bare or not is_vtt)  # after a blank line, SRT has only text and the next cue
        is_label = timings[number + 1] and (bare.strip().isdigit() or not lines[number - 1].strip())
        if timing or is_label or not in_cue or not bare.strip():
            slots.append(Slot(line, "", ""))
            continue
        before, body, after = CUE_LINE.match(bare).groups()  # type: ignore[union-attr]
        if "<" in body:  # the tags at its edges do not enclose the whole line
            before, body, after = CUE_WITH_TAGS.match(bare).groups()  # type: ignore[union-attr]
        slot = Slot(before, body, after + line[len(bare) :], must_have_text=is_first)
        begins = is_first and (pause > LONGEST_PAUSE or (not is_punctuated and body[:1].isupper()))
        slot.continues = bool(run and body) and not begins and not NEW_SPEAKER.match(bare)
        run = [*run, slot] if slot.continues else [slot]
        if not body or _ends_utterance(body) or body.endswith(("]", ")")) or len(run) == MOST_CUE_LINES:
            run = []
        slots.append(slot)
        is_first = False
    if text.strip() and not ended and not (is_vtt and text.startswith("WEBVTT")):
        raise InputError("it has no timings, such as 00:00:01,000 --> 00:00:02,000")
    if is_vtt:
        return _document(slots, lambda text, source: escape(text, quote=False), unescape)
    return _document(slots)


def _ends_utterance(line: str) -> bool:
    return bool(ENDS_WITH_STOP.search(regex.sub("<[^<>]*>", "", line)))


def _seconds(time: str) -> float:
    return sum(float(part) * 60**power for power, part in enumerate(reversed(time.replace(",", ".").split(":"))))


def _cells(line: str, is_row: bool) -> list[Slot]:
    """What stands between a table's bars, and between <br> tags."""
    slots = []
    for cell in CELL_EDGE.split(line) if is_row else [line]:
        for index, part in enumerate(BREAK_TAG.split(cell)):
            text = "" if index % 2 or part == "|" else part.strip()
            start = part.index(text)
            slots.append(Slot(part[:start], text, part[start + len(text) :]))
    return slots


def _with_letters_unescaped(text: str) -> str:
    return regex.sub(r"&#?\w+;", lambda name: letter if (letter := unescape(name[0])).isalpha() else name[0], text)


def _inert_in_markdown(text: str, source: str) -> str:
    """A sign that the model has added must not become markup."""
    return _MOVES_MARKDOWN.sub(lambda sign: sign[0] if sign[0] in source else f"\\{sign[0]}", text)


def _document(
    slots: list[Slot],
    escaped: Callable[..., str] = lambda text, source: text,
    decoded: Callable[[str], str] = lambda text: text,
    labels: Container[str] = (),
) -> Document:
    """`escaped` and `decoded` turn text into the form's syntax and back. `labels` are the names of its links."""
    groups: list[list[Slot]] = []
    for slot in slots:
        if slot.continues:
            groups[-1].append(slot)
        elif slot.text:
            groups.append([slot])
    paragraphs = [_with_marks(_joined(group), labels, decoded) for group in groups]

    def write(translations: list[str], _: str | None) -> bytes:
        lines: dict[int, str] = {}
        for group, paragraph, translation in zip(groups, paragraphs, translations, strict=True):
            if translation != paragraph.text:
                in_syntax, previous = partial(escaped, source=plain(paragraph.text)), ""
                for slot, part in zip(group, _spread(translation, group), strict=True):
                    previous = paragraph.written(part, in_syntax) or (previous if slot.must_have_text else "")
                    lines[id(slot)] = slot.before + previous + slot.after if previous else ""
                if not lines[id(group[-1])] and not group[-1].after.endswith(("\n", "\r")):  # the text's last line
                    last = next(id(slot) for slot in reversed(group) if lines[id(slot)])
                    lines[last] = lines[last].rstrip("\r\n")
        return "".join(lines.get(id(slot), slot.before + slot.text + slot.after) for slot in slots).encode()

    return Document([paragraph.text for paragraph in paragraphs], write)


def _joined(group: list[Slot]) -> str:
    return "".join(x.text + ("" if x is group[-1] or ENDS_UNSPACED.search(x.text[-1]) else " ") for x in group)


def _with_marks(text: str, labels: Container[str], decoded: Callable[[str], str]) -> Paragraph:
    paragraph, position = Paragraph(), 0
    in_spans = {place for span in SPAN.finditer(text) for place in range(span.start() + 1, span.end() - 1)}
    signs = [match for match in INLINE.finditer(text) if not (match["stress"] and match.start() in in_spans)]
    last_of = {match["stress"]: match.start() for match in signs}

    def add(between: str) -> None:
        for index, part in enumerate(regex.split(r"(\[[^\[\]]+\])", between) if labels else [between]):
            if index % 2 and part[1:-1].upper() in labels:  # a link by its own name
                paragraph.keep(part, part)
            else:
                paragraph.add(decoded(part))

    for match in signs[: MOST_MARKS // 4]:
        add(text[position : match.start()])
        position, sign = match.end(), match[0]
        if match["code"]:
            paragraph.keep(sign, sign)
        elif match["point"]:
            paragraph.point(sign)
        elif match["opened"] or match["link"]:
            paragraph.open(match["opened"] or "[", sign)
        elif match["closed"] or match["target"]:
            paragraph.close(match["closed"] or "[", sign)
        elif paragraph.is_open(sign) and text[match.start() - 1].strip():
            paragraph.close(sign, sign)
        elif text[position : position + 1].strip() and last_of[sign] > match.start():
            paragraph.open(sign, sign)
        else:
            paragraph.add(sign)
    add(text[position:])
    return paragraph


def _spread(translation: str, group: list[Slot]) -> list[str]:
    """Each slot gets about its share of the text, cut at a punctuation mark if one is near."""
    breaks = [match.span() for match in BREAK.finditer(masked_kept(translation))]
    # A wrapped line must not come to begin like an item of a list.
    breaks = [(start, end) for start, end in breaks if not LIST_MARK.match(translation[end : end + 12])[0]]  # type: ignore[index]
    total, parts, position, length = sum(len(slot.text) for slot in group), [], 0, 0
    for index, slot in enumerate(group[:-1]):
        length += len(slot.text)
        wanted, spare = len(translation) * length / total, len(group) - index - 2
        later = [place for place in breaks if place[0] > position]
        choices = later[: max(len(later) - spare, 1)] or [(len(translation), len(translation))]
        start, end = min(choices, key=lambda x: abs(x[0] - wanted) - 6 * (translation[x[0] - 1] in ",;:.!?"))
        parts.append(translation[position:start])
        position = end
    return (
        _balanced([*parts, translation[position:]])
        if any(slot.must_have_text for slot in group)
        else [*parts, translation[position:]]
    )


def _balanced(parts: list[str]) -> list[str]:
    """A style does not run on into the next cue, so it is closed and opened again."""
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

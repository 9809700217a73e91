"""The formats that consist of lines: plain text, Markdown, and SRT and WebVTT subtitles.

Plain text keeps Markdown's marks too, since people type them anywhere. A sentence that runs over several lines is
translated whole, and then spread over as many.
"""

from collections.abc import Callable, Container
from dataclasses import dataclass
from html import escape, unescape

import regex

from nmt.documents.markup import CLOSE, MARK, MOST_MARKS, OPEN, Document, Paragraph, kind_and_number, plain
from nmt.documents.sentences import ENDS_UNSPACED, ENDS_WITH_STOP
from nmt.messages import InputError
from nmt.text.languages import UNSPACED, letters_of
from nmt.text.spans import SPAN

LINE = regex.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
LIST_MARK = regex.compile(
    r"^\s*(?:>\s*)*(?:(?:[\-*+•–—]|#{1,6}|\[[ xX]\]|\[\^[^\]\s]+\]:|\(?(?:\d{1,3}|[a-zA-Z]|[ivx]{2,5}|[IVX]{2,5})[.)]"
    r"|\d{1,2}(?:\.\d{1,2})+\.?(?=\s+\P{Ll}))\s+)*"
)
FENCE = regex.compile(r"^[\s>]*(?:[\-*+]\s+|\d+[.)]\s+)?(`{3,}(?=[^`]*$)|~{3,})")
LINK_DEFINITION = regex.compile(r"^\s*\[[^\]^][^\]]*\]:\s*\S+(?:\s+[\"'(].*)?\s*$")
CELL_EDGE = regex.compile(r"((?<!\\)\|(?=(?:[^`]*`[^`]*`)*[^`]*$))")
INLINE = regex.compile(
    "|".join(
        [
            r"(?<code>(?<!`)(?<ticks>`{1,3})[^`](?:.{0,500}?[^`])??(?P=ticks)(?!`)|<[a-z]+:[^\s<>]+>|<code>.{0,500}?</code>)",
            r"(?<point>\[\^[^\]\s]{1,40}\]|\{\\[^{}]{1,80}\}|<[A-Za-z][^<>]{0,500}/>|<\d[\d:.]+>|<!--.{0,500}?-->)",
            r"</(?<closed>[A-Za-z][A-Za-z0-9]*)>|<(?<opened>[A-Za-z][A-Za-z0-9]*)(?:[ .][^<>]{0,500})?>",
            r"(?<link>!?\[(?=(?:[^\[\]]|\[[^\[\]]{0,300}\]){0,300}\][(\[]))",
            r"(?<target>\](?:\((?:[^()]|\([^()]*\)){0,2000}\)|\[[^\[\]]{0,100}\]))",
            r"(?<stress>(?<!\\)(?:\*{1,3}|~~|(?<![\p{L}\p{N}_])_{1,3}|_{1,3}(?![\p{L}\p{N}_])))",
        ]
    )
)
TIMING = regex.compile(r"^\s*((?:\d+:)?\d+:\d+[.,]\d+)\s*-->\s*((?:\d+:)?\d+:\d+[.,]\d+)")
CUE_LINE = regex.compile(r"^((?:\s|[\-–♪]|<[^<>/][^<>]*>|\{\\[^{}]*\})*)(.*?)((?:\s|♪|</[^<>]*>)*)$")
BREAK = regex.compile(rf" +|(?<={letters_of(*UNSPACED)}|[，、。])(?={letters_of(*UNSPACED)})")

WRAPPED = 50  # characters; a line this long, or up to twice that, may have been wrapped, whatever follows it
LONGEST_PAUSE = 2.0  # seconds, within a sentence
MOST_CUE_LINES = 8  # for one sentence, as some subtitles have no stops

_MOVES_MARKDOWN = regex.compile(r"[*_`|\[\]<]")


@dataclass
class Slot:
    """The place of some text in a line."""

    before: str
    text: str
    after: str
    continues: bool = False  # whether the sentence from the slot before runs on here
    must_have_text: bool = False


def text_document(
    text: str, kept_lines: Container[int] = (), labels: Container[str] = (), markdown: bool = False
) -> Document:
    """In `markdown`, every line break within a paragraph may be a wrap. `labels` are those of its link definitions."""
    slots: list[Slot] = []
    fence = ""
    run: list[Slot] = []  # of lines without a stop, which are one sentence if a stop ends them
    for number, line in enumerate(LINE.findall(text)):
        body, opening = line.rstrip(), FENCE.match(line)
        is_code = bool(fence or opening)
        if opening and (not fence or (opening[1].startswith(fence) and not line[opening.end() :].strip())):
            fence = "" if fence else opening[1]
        mark = LIST_MARK.match(body)[0]  # type: ignore[index]
        if is_code or number in kept_lines or LINK_DEFINITION.match(line) or not body[len(mark) :]:
            slots.append(Slot(line, "", ""))
            run = []
        elif body.lstrip("> ").startswith("|") or (markdown and " | " in body):
            slots += [Slot(cell, "", "") if cell == "|" else _trimmed(cell) for cell in CELL_EDGE.split(line)]
            run = []
        else:
            slot = Slot(mark, body[len(mark) :], line[len(body) :])
            may_continue = run and not mark.strip("> \t") and "\t" not in slot.text + run[-1].text
            if not (
                may_continue and (markdown or slot.text[0].islower() or WRAPPED <= len(run[-1].text) <= 2 * WRAPPED)
            ):
                run = []
            slots.append(slot)
            run.append(slot)
            has_stop = ENDS_WITH_STOP.search(slot.text.rstrip("*_")[-20:]) or slot.text.endswith(":")
            for later in run[1:] if has_stop else run[1:][-1:] if markdown else ():
                later.continues = True
            if has_stop or "#" in mark or (markdown and (slot.after.startswith("  ") or body.endswith("\\"))):
                run = []
    return _document(slots, labels, _inert_in_markdown if markdown else lambda _: str)


def markdown_document(text: str) -> Document:
    from markdown_it import MarkdownIt  # only now, to keep the start quick

    definitions: dict[str, dict[str, str]] = {}
    kept: set[int] = set()
    for token in MarkdownIt().parse(text, definitions):
        is_code = token.type == "html_block" and regex.match(r"\s*<(?:pre|script|style|!--)", token.content)
        if token.map and (is_code or token.type in ("code_block", "fence")):
            kept.update(range(*token.map))
    if front_matter := regex.match(r"---\r?\n.*?\n(?:---|\.\.\.)\r?\n", text, regex.DOTALL):
        kept.update(range(front_matter[0].count("\n")))
    lines = LINE.findall(text)
    kept.update(number for number, line in enumerate(lines) if regex.fullmatch(r"\s*(?:[=\-*_] *){2,}\s*", line))
    return text_document(text, kept, definitions.get("references", {}), markdown=True)


def subtitle_document(text: str, is_vtt: bool) -> Document:
    slots: list[Slot] = []
    in_cue, is_first, pause, ended = False, False, 0.0, 0.0
    run: list[Slot] = []
    for number, line in enumerate(LINE.findall(text), start=1):
        if timing := TIMING.match(line):
            in_cue, is_first, pause, ended = True, True, _seconds(timing[1]) - ended, _seconds(timing[2])
        elif "-->" in line and not in_cue:
            raise InputError(f"line {number} has a damaged timing")
        in_cue = in_cue and bool(line.strip())
        if timing or not in_cue:
            slots.append(Slot(line, "", ""))
            continue
        before, body, after = CUE_LINE.match(line.rstrip("\r\n")).groups()  # type: ignore[union-attr]
        if "<" in body:  # the tags at its edges do not enclose the whole line
            before, body, after = regex.match(r"([\s\-–]*)(.*?)(\s*)$", before + body + after).groups()  # type: ignore[union-attr]
        slot = Slot(before, body, after + line[len(line.rstrip("\r\n")) :], must_have_text=is_first)
        new_speaker = bool(regex.search(r"[\-–]|<v[ .]", before))
        slot.continues = bool(run and body) and not new_speaker and not (is_first and pause > LONGEST_PAUSE)
        run = [*run, slot] if slot.continues else [slot]
        if not body or ENDS_WITH_STOP.search(regex.sub("<[^<>]*>", "", body)) or len(run) == MOST_CUE_LINES:
            run = []
        slots.append(slot)
        is_first = False
    if text.strip() and not ended and not (is_vtt and text.startswith("WEBVTT")):
        raise InputError("it has no timings, such as 00:00:01,000 --> 00:00:02,000")
    return _document(slots, (), lambda _: (lambda text: escape(text, quote=False)) if is_vtt else str, is_vtt)


def _seconds(time: str) -> float:
    return sum(float(part) * 60**power for power, part in enumerate(reversed(time.replace(",", ".").split(":"))))


def _trimmed(cell: str) -> Slot:
    text = cell.strip()
    start = cell.index(text)
    return Slot(cell[:start], text, cell[start + len(text) :])


def _inert_in_markdown(source: str) -> Callable[[str], str]:
    """A sign that the model has added must not become markup."""
    return lambda text: _MOVES_MARKDOWN.sub(lambda sign: sign[0] if sign[0] in source else f"\\{sign[0]}", text)


def _document(
    slots: list[Slot],
    labels: Container[str],
    escaping: Callable[[str], Callable[[str], str]],
    has_entities: bool = False,
) -> Document:
    groups: list[list[Slot]] = []
    for slot in slots:
        if slot.continues:
            groups[-1].append(slot)
        elif slot.text:
            groups.append([slot])
    paragraphs = [_with_marks(_joined(group), labels, unescape if has_entities else str) for group in groups]

    def write(translations: list[str], _: str | None) -> bytes:
        lines: dict[int, str] = {}
        for group, paragraph, translation in zip(groups, paragraphs, translations, strict=True):
            if translation != paragraph.text:
                escaped, previous = escaping(plain(paragraph.text)), ""
                for slot, part in zip(group, _spread(translation, group), strict=True):
                    previous = paragraph.written(part, escaped) or (previous if slot.must_have_text else "")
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
    stresses = [match for match in INLINE.finditer(text) if not (match["stress"] and match.start() in in_spans)]
    last_of = {match["stress"]: match.start() for match in stresses}

    def add(between: str) -> None:
        for index, part in enumerate(regex.split(r"(\[[^\[\]]+\])", between) if labels else [between]):
            if index % 2 and part[1:-1].upper() in labels:  # a link by its own name
                paragraph.keep(part, part)
            else:
                paragraph.add(decoded(part))

    for match in stresses[: MOST_MARKS // 4]:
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
    masked = MARK.sub(lambda mark: mark[0] if len(mark[0]) == 1 else "\0" * len(mark[0]), translation)
    breaks = [match.span() for match in BREAK.finditer(masked)]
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

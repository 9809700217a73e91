"""Plain text.

It has no syntax to parse, but people type lists, tables, links and **emphasis** into it, and wrap lines.
"""

from collections import Counter

import regex

from nmt.documents.lines import LINE, Slot, lines_document
from nmt.documents.segments import MOST_MARKS, Document, Segment, plain
from nmt.documents.sentences import LIST_MARK, ends_with_stop
from nmt.text.languages import UNSPACED, letters_of
from nmt.text.spans import SPAN

FENCE = regex.compile(r"^[\s>]*(?:[\-*+]\s+|\d+[.)]\s+)?(`{3,})(?=[^`]*$)")
LINK_DEFINITION = regex.compile(r"^\s*\[[^\]^][^\]]*\]:\s*(?=\S*[/.#]\w)\S+(?:\s+[\"'(].*)?\s*$")
# A short line that a sentence may run on from. It is neither an item of a list nor a letter's greeting.
MAY_RUN_ON = regex.compile(rf"^\S+\s+\S+\s.*[^,]$|{letters_of(*UNSPACED)}$")
# Each of these stops at the next sign of its own kind, so that none takes more than linear time.
TYPED_MARKUP = regex.compile(
    "|".join(
        [
            r"(?<code>(?<!`)(?<ticks>`+)[^`]+(?P=ticks)(?!`)|<[a-z]+:[^\s<>]+>|<code>[^<]*</code>"
            r"|\$[^\s$\d](?:[^$]*[^\s$])?\$(?!\d))",  # the last is a formula
            r"(?<edge><[Bb][Rr] ?/?>|(?<!\\)\|)",
            r"(?<point>\[\^[^\[\]\s]+\]|<[A-Za-z][^<>]*/>|<!--[^<>]*-->)",
            r"</(?<closed>[A-Za-z][A-Za-z0-9]*)>|<(?<opened>[A-Za-z][A-Za-z0-9]*)(?: [^<>]*)?>",
            r"(?<link>!?\[(?=(?:[^\[\]]|\[[^\[\]]*\])*\][(\[]))",
            r"(?<target>\](?:\((?:[^()]|\([^()]*\))*\)|\[[^\[\]]*\]))",
            r"(?<stress>(?<![\\*])\*{1,3}(?!\*)|(?<![\\~])~~(?!~)|(?<![\p{L}\p{N}_\\])_{1,3}(?!_)|(?<![_\\])_{1,3}(?![\p{L}\p{N}_]))",
        ]
    )
)

WRAPPED = 50  # characters; a line this long, or up to twice that, may have been wrapped, whatever follows it


def text_document(text: str) -> Document:
    slots: list[Slot] = []
    fence = ""
    run: list[Slot] = []  # of lines without a stop, which are one sentence if a stop ends them
    for line in LINE.findall(text):
        body, opening = line.rstrip(), FENCE.match(line)
        is_code = bool(fence or opening)
        if opening and (not fence or (opening[1].startswith(fence) and not line[opening.end() :].strip())):
            fence = "" if fence else opening[1]
        mark = LIST_MARK.match(body)[0]  # type: ignore[index]
        if is_code or LINK_DEFINITION.match(line) or not body[len(mark) :]:
            slots.append(Slot(line, "", ""))
            run = []
            continue
        slot = Slot(mark, body[len(mark) :], line[len(body) :])
        slots.append(slot)
        is_row = slot.text.startswith("|")
        may_continue = bool(run) and not is_row and not mark.strip("> \t") and "\t" not in slot.text + run[-1].text
        is_full = may_continue and WRAPPED <= len(run[-1].text) <= 2 * WRAPPED
        runs_on = may_continue and slot.text[0].islower() and (is_full or bool(MAY_RUN_ON.search(run[-1].text)))
        slot.continues = is_full and runs_on
        run = run if is_full or runs_on else []
        run.append(slot)
        has_stop = ends_with_stop(slot.text.rstrip("*_")) or slot.text.endswith((":", ";"))
        if has_stop:
            for later in run[1:]:
                later.continues = True
        if has_stop or is_row or "#" in mark:
            run = []
    return lines_document(slots, _with_typed_markup)


def without_repeated_markup(correction: str, sentence: str) -> str:
    """Removes the tags and emphasis that a person has typed after the source, as those are put in for them."""
    signs, has_marks = list(TYPED_MARKUP.finditer(correction)), plain(sentence) != sentence
    paired_tags = {sign["opened"] for sign in signs} & {sign["closed"] for sign in signs}
    beside_words = Counter(x[0] for x in signs if correction[max(x.start() - 1, 0) : x.end() + 1] != f" {x[0]} ")

    def is_markup(sign: "regex.Match[str]") -> bool:
        """Whether a sign is markup. A tag or a star without a partner is text, as in `Press <Enter>`."""
        if name := sign["opened"] or sign["closed"]:
            return name in paired_tags
        if has_marks and sign["stress"]:
            return beside_words[sign[0]] > 1
        return has_marks and not (sign["code"] or sign["edge"])

    return TYPED_MARKUP.sub(lambda sign: "" if is_markup(sign) and sign[0] not in sentence else sign[0], correction)


def _with_typed_markup(text: str) -> Segment:
    segment, position = Segment(), 0
    found = list(TYPED_MARKUP.finditer(text))
    if any(match["stress"] for match in found):
        in_spans = {place for span in SPAN.finditer(text) for place in range(span.start() + 1, span.end() - 1)}
        found = [match for match in found if not (match["stress"] and match.start() in in_spans)]
    last_of = {match["stress"]: match.start() for match in found}
    for match in found[: MOST_MARKS // 4]:
        segment.add(text[position : match.start()])
        position, sign = match.end(), match[0]
        before, after = text[match.start() - 1 : match.start()].strip(), text[position : position + 1].strip()
        if match["code"]:
            segment.keep(sign, sign)
        elif match["edge"]:  # some languages spell with a bar
            segment.add(sign) if sign == "|" and (before or after) and text[0] != "|" else segment.boundary(sign)
        elif match["point"]:
            segment.point(sign)
        elif match["opened"] or match["link"]:
            segment.open(match["opened"] or "[", sign)
        elif match["closed"] or match["target"]:
            segment.close(match["closed"] or "[", sign)
        elif segment.is_open(sign) and before:
            segment.close(sign, sign)
        elif after and last_of[sign] > match.start():
            segment.open(sign, sign)
        else:
            segment.add(sign)
    segment.add(text[position:])
    return segment

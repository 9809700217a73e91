"""XLIFF 1.2 and 2 as documents. Empty targets are filled and marked as a machine's, and all else stays."""

from copy import deepcopy

import regex
from lxml import etree

from nmt.corpus.xliff import (
    CODES,
    Element,
    Unit,
    inherited,
    is_line_break,
    name_of,
    parse,
    sentence_marks,
    text_of,
    units,
)
from nmt.documents.segments import Document, Segment

_XML_SPACE = "{http://www.w3.org/XML/1998/namespace}space"
_SPACES = regex.compile(r"[ \t\r\n]+")
_OPENING, _CLOSING = ("bx", "bpt", "sc", "sm"), ("ex", "ept", "ec", "em")
_WHOLE, _START, _END = range(3)  # what a mark stands for: an element, or one of its two tags


def xliff_document(data: bytes) -> Document:
    empty = _empty_units(parse(data))

    def write(translations: list[str], to: str | None) -> bytes:
        root = parse(data)  # a fresh tree, since a document may be written several times
        for unit, translation in zip(_empty_units(root), translations, strict=True):
            _fill(_marked_target(unit, to), _segment_of(unit.source), translation)
        return etree.tostring(root.getroottree(), encoding="UTF-8", xml_declaration=True) + b"\n"

    segments, places = [_segment_of(unit.source).text for unit in empty], [f"Unit {unit.id}" for unit in empty]
    return Document(segments, write, places=places, languages={unit.languages for unit in empty})


def _empty_units(root: Element) -> list[Unit]:
    return [unit for unit in units(root) if unit.needs_target and (len(unit.source) or text_of(unit.source).strip())]


def _segment_of(source: Element) -> Segment:
    segment, keeps_spaces = Segment(), inherited(source, _XML_SPACE) == "preserve"

    def add_text(text: str | None) -> None:
        segment.add((text or "") if keeps_spaces else _SPACES.sub(" ", text or ""))

    def add_contents(element: Element) -> None:
        add_text(element.text)
        for child in element:
            name = name_of(child)
            if name in _OPENING or name in _CLOSING:
                pair = child.get("startRef") or child.get("rid") or child.get("id")
                (segment.open if name in _OPENING else segment.close)(pair, (_WHOLE, child))
            elif name and is_line_break(child):
                segment.boundary((_WHOLE, child))
            elif not name or name in CODES or not (len(child) or child.text):
                segment.point((_WHOLE, child))
            elif child.get("mtype") == "protected" or child.get("translate") == "no":
                segment.keep(_SPACES.sub(" ", text_of(child)), (_WHOLE, child))
            else:
                segment.open(child, (_START, child))
                add_contents(child)
                segment.close(child, (_END, child))
            add_text(child.tail)

    add_contents(source)
    return segment


def _marked_target(unit: Unit, language: str | None) -> Element:
    """Returns the element to write the translation into, in a target that is marked as a machine's."""
    parent, is_version_2 = unit.parent, name_of(unit.parent) == "segment"
    if (target := parent.find("{*}target")) is None:
        before = [child for child in parent if name_of(child) in ("source", "seg-source")][-1]
        target = parent.makeelement(etree.QName(etree.QName(before).namespace, "target"))
        if _XML_SPACE in before.attrib:
            target.set(_XML_SPACE, before.get(_XML_SPACE))
        before.addnext(target)
        target.tail, before.tail = before.tail, parent.text  # indented as the source is
    if is_version_2:
        parent.attrib.update({"state": "initial", "subState": "nmt:machine-translated"})
        root = parent.getroottree().getroot()
        root.set("trgLang", root.get("trgLang") or language or "und")
    else:
        target.attrib.update({"state": "needs-review-translation", "state-qualifier": "mt-suggestion"})
        parent.attrib.pop("approved", None)
        if language and not unit.languages[1]:
            next(parent.iterancestors("{*}file")).set("target-language", language)
    return _place_of_sentence(unit.source, target) if name_of(unit.source) == "mrk" else target


def _place_of_sentence(sentence: Element, target: Element) -> Element:
    """Returns the target's mark for one sentence of a cut source. A target without any gets the source's layout."""
    if not sentence_marks(target):
        layout = deepcopy(next(sentence.iterancestors("{*}seg-source")))
        target.text, target[:] = layout.text, list(layout)
        for mark in sentence_marks(target):
            mark.text, mark[:] = None, []
    for mark in sentence_marks(target):
        if mark.get("mid") == sentence.get("mid"):
            return mark
    return etree.SubElement(target, sentence.tag, sentence.attrib)


def _fill(target: Element, segment: Segment, translation: str) -> None:
    target.text, target[:] = None, []
    inside = [target]
    for _, meaning in segment.unpacked(translation):
        if isinstance(meaning, str) and len(inside[-1]):
            inside[-1][-1].tail = (inside[-1][-1].tail or "") + meaning
        elif isinstance(meaning, str):
            inside[-1].text = (inside[-1].text or "") + meaning
        elif meaning[0] == _START:
            inside.append(etree.SubElement(inside[-1], meaning[1].tag, meaning[1].attrib))
        elif meaning[0] == _END:
            inside.pop()
        else:
            inside[-1].append(deepcopy(meaning[1]))
            inside[-1][-1].tail = None

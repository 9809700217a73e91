"""One paragraph of a Word file, as a segment and back.

Word cuts a sentence into *runs* wherever it likes. Here the commonest style is plain, and any other has marks.
"""

from collections import Counter
from collections.abc import Container, Iterable, Iterator
from copy import deepcopy
from typing import Any, NamedTuple

import regex
from lxml import etree

from nmt.documents.segments import CLOSE, OPEN, Segment
from nmt.text.languages import RIGHT_TO_LEFT, letters_of

NOT_XML = regex.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")

_CONTAINERS = {"hyperlink", "smartTag", "fldSimple", "customXml", "dir", "bdo", "sdt", "sdtContent"}
_INSERTED = {"ins", "moveTo"}  # tracked changes are accepted, as no word of the old text fits the translation
_DROPPED = {"del", "moveFrom", "proofErr", "lastRenderedPageBreak", "softHyphen"}  # Word works the last three out again
_AS_TEXT = {"tab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "\u2011"}
_UNREAD = {"vanish": "hidden passage", "strike": "struck-out passage", "dstrike": "struck-out passage"}
_RIGHT_TO_LEFT = regex.compile(letters_of(*RIGHT_TO_LEFT))
_NOTE_NUMBER = regex.compile(r"[\d,\-–\[\]()]+")
_SHOWS_ON_SPACES = regex.compile(rb":(?:u|highlight|shd) ")
# The schema fixes the order of properties. These come after each flag that is set here.
_FOLLOWERS = {
    "rtl": "cs em lang eastAsianLayout specVanish oMath rPrChange",
    "bidi": "adjustRightInd snapToGrid spacing ind contextualSpacing mirrorIndents suppressOverlap jc textDirection "
    "textAlignment textboxTightWrap outlineLvl divId cnfStyle rPr sectPr pPrChange",
    "bidiVisual": "tblStyleRowBandSize tblStyleColBandSize tblW jc tblCellSpacing tblInd tblBorders shd tblLayout "
    "tblCellMar tblLook tblCaption tblDescription tblPrChange",
}


class _Style(NamedTuple):
    properties: Any  # a w:rPr, or None


class _Container(NamedTuple):
    element: Any  # such as a link


class _Item(NamedTuple):
    """A child of a run, with the run's properties; or any other child of the paragraph."""

    element: Any
    properties: Any = None
    is_in_run: bool = False

    @property
    def text(self) -> str | None:
        name = local_name(self.element)
        if name == "t":
            return (self.element.text or "").replace("\n", " ")
        return _AS_TEXT.get(name) if self.is_in_run and not self.element.attrib else None

    @property
    def field_stage(self) -> str | None:
        """`begin`, `separate` or `end`, for the characters that enclose a field's instruction and its value."""
        return (
            self.element.get(self.element.tag[:-7] + "fldCharType") if local_name(self.element) == "fldChar" else None
        )


# What a paragraph consists of: text | open | close | point | keep | boundary, its meaning, and a text's style.
_Event = tuple[str, Any, bytes]


class WordParagraph:
    """What a reader sees of a paragraph. `left` counts the passages that stay untranslated."""

    def __init__(self, element: Any, code_styles: Container[str], left: Counter[str]) -> None:
        self._element, self._w = element, element.tag.removesuffix("p")
        self._code_styles, self._left = code_styles, left
        self._styles: dict[bytes, _Style] = {b"": _Style(None)}
        self.segment = Segment()
        is_code = self._value(element.find(f"{self._w}pPr"), "pStyle") in code_styles
        events = [] if is_code else list(self._events(element))
        letters: Counter[bytes] = Counter()
        for kind, content, style in events:
            letters[style] += len(content) if kind == "text" else 0
        self._plain = max(letters, key=letters.__getitem__, default=b"")
        self._add(events)

    def rewrite(self, translation: str, is_right_to_left: bool) -> None:
        _empty(self._element)
        parents, styles = [self._element], [self._styles[self._plain]]
        for kind, meaning in self.segment.unpacked(translation):
            if isinstance(meaning, str):
                parents[-1].append(run := self._run(styles[-1].properties, self._text_elements(meaning)))
                if is_right_to_left and (_RIGHT_TO_LEFT.search(meaning) or not any(map(str.isalnum, meaning))):
                    self._turn(run)
            elif isinstance(meaning, list):
                parents[-1].extend(self._run(x.properties, [x.element]) if x.is_in_run else x.element for x in meaning)
            elif kind == OPEN and isinstance(meaning, _Style):
                styles.append(meaning)
            elif kind == OPEN:
                parents[-1].append(_empty(meaning.element))
                parents.append(meaning.element)
            elif kind == CLOSE:
                (styles if isinstance(meaning, _Style) else parents).pop()
        if is_right_to_left:
            set_flag(self._properties(self._element, "pPr"), "bidi")

    def _add(self, events: list[_Event]) -> None:
        current = self._plain
        end: _Event = "end", None, b""
        for kind, content, style in [*events, end]:
            wanted = {"text": style, "point": current, "keep": current}.get(kind, self._plain)
            is_blank_to_fill = kind == "text" and content != " " and _SHOWS_ON_SPACES.search(style + current)
            if wanted != current and (kind != "text" or content.strip() or is_blank_to_fill):
                if current != self._plain:
                    self.segment.close("style", self._styles[current])
                if wanted != self._plain:
                    self.segment.open("style", self._styles[wanted])
                current = wanted
            if kind == "text":
                self.segment.add(content)
            elif kind == "keep":
                self.segment.keep("".join(t.text or "" for x in content for t in x.element.iter("{*}t")), content)
            elif kind in ("open", "close"):
                getattr(self.segment, kind)(type(content), content)
            elif kind != "end":
                getattr(self.segment, kind)(content)

    def _events(self, parent: Any) -> Iterator[_Event]:
        items = list(self._items(parent))
        ends, place = _field_ends(items), 0
        while place < len(items):
            if place in ends:
                yield from self._field_events(items[place : ends[place] + 1])
                place = ends[place] + 1
                continue
            end, kind = place + 1, self._kind(items[place])
            while kind in ("keep", "point") and end < len(items) and end not in ends and self._kind(items[end]) == kind:
                end += 1  # one mark will do for them all, and keeps them in order
            yield from self._item_events(kind, items[place:end])
            place = end

    def _field_events(self, field: list[_Item]) -> Iterator[_Event]:
        """A field keeps its value, which Word will work out again. Only a link's words are translated."""
        middle = next((place for place, item in enumerate(field) if item.field_stage == "separate"), 0)
        if "".join(item.element.text or "" for item in field[:middle]).split()[:1] != ["HYPERLINK"]:
            yield "keep", field, b""
            return
        yield "open", field[: middle + 1], b""
        for item in field[middle + 1 : -1]:
            yield from self._item_events(self._kind(item), [item])
        yield "close", field[-1:], b""

    def _item_events(self, kind: str, items: list[_Item]) -> Iterator[_Event]:
        first = items[0]
        if kind == "text":
            yield kind, first.text, self._style_key(first.properties)
        elif kind == "container":
            yield "open", _Container(first.element), b""
            yield from self._events(first.element)
            yield "close", _Container(first.element), b""
        else:
            self._left.update({noun for item in items if item.text and (noun := self._unread_as(item))})
            yield kind, items, b""

    def _kind(self, item: _Item) -> str:
        name = local_name(item.element)
        if name == "fldSimple" and not item.element.get(f"{self._w}instr", "").lstrip().startswith("HYPERLINK"):
            return "keep"
        if name in _CONTAINERS:
            return "container"
        if item.text is None or self._unread_as(item):
            return "boundary" if name in ("br", "ptab") else "point"  # such as a page break, or a picture
        if self._value(item.properties, "vertAlign") == "superscript" and _NOTE_NUMBER.fullmatch(item.text):
            return "point"
        return "keep" if self._value(item.properties, "rStyle") in self._code_styles else "text"

    def _unread_as(self, item: _Item) -> str | None:
        """Says why a reader passes over this text, if one does."""
        for flag in () if item.properties is None else item.properties:
            if local_name(flag) in _UNREAD and flag.get(f"{self._w}val") not in ("0", "false", "off"):
                return _UNREAD[local_name(flag)]
        return None

    def _items(self, parent: Any) -> Iterator[_Item]:
        for child in parent:
            name = local_name(child)
            if name in _INSERTED:
                yield from self._items(child)
            elif name == "r":
                properties = child.find(f"{self._w}rPr")
                yield from (_Item(x, properties, True) for x in child if local_name(x) not in ("rPr", *_DROPPED))
            elif not name.endswith("Pr") and name not in _DROPPED:
                yield _Item(child)

    def _value(self, properties: Any, name: str) -> Any:
        found = None if properties is None else properties.find(self._w + name)
        return "" if found is None else found.get(f"{self._w}val")

    def _style_key(self, properties: Any) -> bytes:
        """Returns a style's key. Its language is left out, which is no longer right, and so is its history."""
        if properties is not None:
            properties = deepcopy(properties)
            etree.strip_elements(properties, *(self._w + name for name in ("lang", "noProof", "rtl", "rPrChange")))
        key = etree.tostring(properties) if properties is not None and len(properties) else b""
        self._styles.setdefault(key, _Style(properties))
        return key

    def _run(self, properties: Any, contents: Iterable[Any]) -> Any:
        run = etree.Element(f"{self._w}r")
        run.extend([*([] if properties is None else [deepcopy(properties)]), *contents])
        return run

    def _turn(self, run: Any) -> None:
        """Marks a run as right to left. Word then takes its weight, slant and size from properties of their own."""
        set_flag(properties := self._properties(run, "rPr"), "rtl")
        for name in ("b", "i", "sz"):
            usual = properties.find(self._w + name)
            if usual is not None and properties.find(f"{self._w}{name}Cs") is None:
                usual.addnext(etree.Element(f"{self._w}{name}Cs", usual.attrib))

    def _properties(self, element: Any, name: str) -> Any:
        if element.find(self._w + name) is None:
            element.insert(0, etree.Element(self._w + name))
        return element.find(self._w + name)

    def _text_elements(self, text: str) -> Iterator[Any]:
        for part in filter(None, regex.split("([\t\n])", NOT_XML.sub("", text))):
            element = etree.Element(self._w + {"\t": "tab", "\n": "br"}.get(part, "t"))
            if part not in ("\t", "\n"):
                element.text = part
                element.set("{http://www.w3.org/XML/1998/namespace}space", "preserve")
            yield element


def local_name(element: Any) -> str:
    return element.tag.rpartition("}")[2] if isinstance(element.tag, str) else ""


def set_flag(properties: Any, name: str) -> None:
    """Turns a property on, in the place that the schema gives it."""
    tag = f"{{{etree.QName(properties).namespace}}}{name}"
    for old in properties.findall(tag):
        properties.remove(old)
    later = (place for place, child in enumerate(properties) if local_name(child) in _FOLLOWERS[name].split())
    properties.insert(next(later, len(properties)), etree.Element(tag))


def _field_ends(items: list[_Item]) -> dict[int, int]:
    """Returns where each field ends, by where it begins.

    One that ends in another paragraph or in a link is left out.
    """
    ends, begun = {}, []
    for place, item in enumerate(items):
        if item.field_stage == "begin":
            begun.append(place)
        elif item.field_stage == "end" and begun:
            ends[begun.pop()] = place
    return ends


def _empty(element: Any) -> Any:
    """Removes all but an element's properties."""
    for child in [child for child in element if not local_name(child).endswith("Pr")]:
        element.remove(child)
    return element

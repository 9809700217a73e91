"""XLIFF 1.2 and 2, as CAT tools write them: finding the units, and telling a person's targets from a machine's."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from lxml import etree

from nmt.messages import InputError

XLIFF_SUFFIXES = (".xlf", ".xliff")
CODES = ("x", "bx", "ex", "ph", "bpt", "ept", "it", "sc", "ec", "sm", "em", "cp")  # these hold no text of the sentence

_UNDONE = ("new", "initial", "needs-translation")
_DONE = ("translated", "reviewed", "final", "signed-off")
_SUGGESTED = ("mt-suggestion", "leveraged-mt", "fuzzy-match")

Element = Any  # lxml's


class Unit(NamedTuple):
    """A source and its target. Where XLIFF 1.2 has cut a unit into sentences, each is one of these."""

    id: str
    parent: Element  # the trans-unit, or in XLIFF 2 the segment
    source: Element
    target: Element | None
    languages: tuple[str | None, str | None]

    @property
    def state(self) -> str:
        holder = self.parent if name_of(self.parent) == "segment" else self.parent.find("{*}target")
        return "" if holder is None else holder.get("state", "")

    @property
    def needs_target(self) -> bool:
        """Whether its target is empty, or is a copy of the source that is marked as not yet translated."""
        if self.target is None or not (len(self.target) or text_of(self.target).strip()):
            return True
        return self.state in _UNDONE and text_of(self.target) in ("", text_of(self.source))

    @property
    def is_a_persons(self) -> bool:
        """Whether it has a target that is not marked as a draft."""
        if self.needs_target:
            return False
        if self.parent.get("approved") == "yes" or self.state in _DONE:
            return True
        qualifiers = (target.get("state-qualifier") for target in self.parent.iterfind("{*}target"))
        return not (
            self.state in _UNDONE or self.state.startswith("needs-") or any(x in _SUGGESTED for x in qualifiers)
        )


def parse(data: bytes) -> Element:
    """Returns the root element. Entities are never expanded or fetched."""
    try:
        root = etree.fromstring(data, etree.XMLParser(resolve_entities=False, no_network=True, strip_cdata=False))
    except etree.XMLSyntaxError as error:
        raise InputError(f"it is not valid XML ({error.msg})") from error
    if name_of(root) != "xliff":
        raise InputError(f"it is not XLIFF, as it begins with <{name_of(root)}>")
    return root


def units(root: Element) -> Iterator[Unit]:
    """Yields what is to be translated, in order."""
    for file in root.iterfind("{*}file"):
        languages = file.get("source-language", root.get("srcLang")), file.get("target-language", root.get("trgLang"))
        for parent in file.iter("{*}trans-unit", "{*}segment"):
            source, target, cut = (parent.find(f"{{*}}{name}") for name in ("source", "target", "seg-source"))
            if source is None or inherited(parent, "translate") == "no":
                continue
            name = (parent.getparent() if name_of(parent) == "segment" else parent).get("id", "")
            written = {mark.get("mid"): mark for mark in sentence_marks(target)}
            is_whole = not written and target is not None and text_of(target).strip()
            for mark in (marks := [] if is_whole else sentence_marks(cut)):
                yield Unit(name, parent, mark, written.get(mark.get("mid")), languages)
            if not marks:
                yield Unit(name, parent, source, target, languages)


def sentence_marks(element: Element | None) -> list[Element]:
    return [] if element is None else element.findall(".//{*}mrk[@mtype='seg']")


def inherited(element: Element, attribute: str) -> str | None:
    return next((x.get(attribute) for x in (element, *element.iterancestors()) if attribute in x.attrib), None)


def name_of(element: Element) -> str:
    """Returns a tag without its namespace, and nothing for a comment or an entity."""
    return etree.QName(element).localname if isinstance(element.tag, str) else ""


def is_line_break(code: Element) -> bool:
    return code.get("ctype") == "lb" or code.get("subType") == "xlf:lb"


def text_of(element: Element) -> str:
    """Returns the text without its inline codes."""
    parts = [element.text or ""]
    for child in element:
        if name_of(child) and name_of(child) not in CODES:
            parts.append(text_of(child))
        elif name_of(child) and is_line_break(child):
            parts.append(" ")
        parts.append(child.tail or "")
    return "".join(parts)

"""Word's .docx: a zip of XML parts. Only the runs of the paragraphs that are translated change."""

import io
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from copy import deepcopy
from typing import Any, NamedTuple

import regex
from lxml import etree

from nmt.documents.markup import CLOSE, OPEN, Document, Paragraph
from nmt.messages import InputError

MAX_UNPACKED_BYTES = 500 * 10**6

_PARTS_WITH_TEXT = regex.compile(r"word/(document|header|footer|footnotes|endnotes|comments)\d*\.xml")
_CONTAINERS = {"hyperlink", "smartTag", "ins", "moveTo", "fldSimple", "customXml", "dir", "bdo", "sdt", "sdtContent"}
_DROPPED = {"proofErr", "lastRenderedPageBreak", "softHyphen"}  # Word works these out again
_AS_TEXT = {"tab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "\u2011"}
_EDGE = "\f"  # XML cannot hold it, so no text of the user's does
_SHOWS_ON_SPACES = regex.compile(rb":(?:u|highlight|shd) ")


class _Style(NamedTuple):
    properties: Any  # a w:rPr, or None


class _Container(NamedTuple):
    element: Any  # such as a link


def word_document(data: bytes) -> Document:
    parser = etree.XMLParser(resolve_entities=False, no_network=True)
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise InputError(f"it unpacks to over {MAX_UNPACKED_BYTES // 10**6} MB, which is the limit")
            members = {member.filename: archive.read(member) for member in archive.infolist()}
        parts = {name: etree.fromstring(x, parser) for name, x in members.items() if _PARTS_WITH_TEXT.fullmatch(name)}
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, NotImplementedError, etree.XMLSyntaxError) as error:
        raise InputError(f"it is damaged, has a password, or is not a Word file ({error})") from error
    if not any("document" in name for name in parts):
        raise InputError("it is not a Word file")
    paragraphs = [
        _WordParagraph(x) for root in parts.values() for x in root.iter(f"{{{etree.QName(root).namespace}}}p")
    ]

    def write(translations: list[str], language: str | None) -> bytes:
        for paragraph, translation in zip(paragraphs, translations, strict=True):
            if translation != paragraph.marked.text:
                paragraph.rewrite(translation)
        for name, root in parts.items():
            members[name] = etree.tostring(root, xml_declaration=True, encoding="UTF-8", standalone=True)
        if language and (styles := members.get("word/styles.xml")):  # for the spelling checker
            code = language.replace("_", "-").encode()
            members["word/styles.xml"] = regex.sub(rb'(<w:lang [^>]*?w:val=")[^"]*', lambda x: x[1] + code, styles)
        contents = io.BytesIO()
        with zipfile.ZipFile(contents, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, member in members.items():
                archive.writestr(name, member)
        return contents.getvalue()

    return Document([paragraph.marked.text for paragraph in paragraphs], write)


def _name(element: Any) -> str:
    return element.tag.rpartition("}")[2] if isinstance(element.tag, str) else ""


class _WordParagraph:
    """Word cuts a sentence into runs wherever it likes. Here the commonest style is plain, and each other is a mark."""

    def __init__(self, element: Any) -> None:
        self._element, self._w = element, element.tag.removesuffix("p")
        self._styles: dict[bytes, _Style] = {}
        items = list(self._items(element))
        letters: Counter[bytes] = Counter()
        for kind, content, style in items:
            letters[style] += len(content) if kind == "text" else 0
        self._plain = max(letters, key=letters.__getitem__, default=b"")
        self.marked, current = Paragraph(), self._plain
        for kind, content, style in items:
            wanted = {"text": style, "point": current}.get(kind, self._plain)
            is_blank_to_fill = kind == "text" and content != " " and _SHOWS_ON_SPACES.search(style + current)
            if wanted != current and (kind != "text" or content.strip() or is_blank_to_fill):
                if current != self._plain:
                    self.marked.close("style", self._styles[current])
                if wanted != self._plain:
                    self.marked.open("style", self._styles[wanted])
                current = wanted
            if kind == "text":
                self.marked.add(content)
            elif kind == "point":
                self.marked.point(content)
            else:
                name = "container" if isinstance(content, _Container) else "field"
                (self.marked.open if kind == "open" else self.marked.close)(name, content)
        if current != self._plain:
            self.marked.close("style", self._styles[current])

    def rewrite(self, translation: str) -> None:
        _empty(self._element)
        parents, styles = [self._element], [self._styles[self._plain]]
        for kind, meaning in self.marked.unpacked(translation):
            if isinstance(meaning, str):
                parents[-1].append(self._run(styles[-1].properties, self._text_elements(meaning)))
            elif isinstance(meaning, list):
                parents[-1].extend(self._run(*item) if isinstance(item, tuple) else item for item in meaning)
            elif kind == OPEN and isinstance(meaning, _Style):
                styles.append(meaning)
            elif kind == OPEN:
                parents[-1].append(_empty(meaning.element))
                parents.append(meaning.element)
            elif kind == CLOSE:
                (styles if isinstance(meaning, _Style) else parents).pop()

    def _items(self, parent: Any) -> Iterator[tuple[str, Any, bytes]]:
        """Text with its style, or a mark. A mark's list holds elements, and the properties and contents of runs."""
        field: list[Any] = []  # its instruction, until its result begins
        for child in parent:
            if _name(child) in _CONTAINERS:
                if field:
                    yield "point", field, b""
                field = []
                yield "open", _Container(child), b""
                yield from self._items(child)
                yield "close", _Container(child), b""
            elif _name(child) != "r" and not _name(child).endswith("Pr") and _name(child) not in _DROPPED:
                yield "point", [child], b""
            if _name(child) != "r":
                continue
            for inner in child:
                name, properties = _name(inner), child.find(f"{self._w}rPr")
                stage = inner.get(f"{self._w}fldCharType")
                if name == "rPr" or name in _DROPPED:
                    continue
                if field or stage == "begin":
                    field.append((properties, [inner]))
                    if stage in ("separate", "end"):
                        yield "open" if stage == "separate" else "point", field, b""
                        field = []
                elif name == "t" or (name in _AS_TEXT and not inner.attrib):
                    yield (
                        "text",
                        _AS_TEXT.get(name) or (inner.text or "").replace("\n", " "),
                        self._style_key(properties),
                    )
                elif name == "br":  # such as a page break, which ends a sentence
                    edge = "text", _EDGE, self._style_key(properties)
                    yield from (edge, ("point", [(properties, [inner])], b""), edge)
                else:
                    yield "close" if stage == "end" else "point", [(properties, [inner])], b""
        if field:
            yield "point", field, b""

    def _style_key(self, properties: Any) -> bytes:
        """Its language is left out, which is no longer right."""
        if properties is not None:
            properties = deepcopy(properties)
            etree.strip_elements(properties, f"{self._w}lang", f"{self._w}noProof")
        key = etree.tostring(properties) if properties is not None and len(properties) else b""
        self._styles.setdefault(key, _Style(properties if key else None))
        return key

    def _run(self, properties: Any, contents: Iterable[Any]) -> Any:
        run = etree.Element(f"{self._w}r")
        run.extend([*([] if properties is None else [deepcopy(properties)]), *contents])
        return run

    def _text_elements(self, text: str) -> Iterator[Any]:
        for part in filter(None, regex.split("([\t\n])", text.replace(_EDGE, ""))):
            element = etree.Element(self._w + {"\t": "tab", "\n": "br"}.get(part, "t"))
            if part not in ("\t", "\n"):
                element.text = part
                element.set("{http://www.w3.org/XML/1998/namespace}space", "preserve")
            yield element


def _empty(element: Any) -> Any:
    """All but its properties."""
    for child in [child for child in element if not _name(child).endswith("Pr")]:
        element.remove(child)
    return element

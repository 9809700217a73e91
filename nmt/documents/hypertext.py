"""HTML, read into the tree that a browser builds. Its text changes, and the attributes that people read."""

from collections.abc import Iterator
from typing import Any

import regex
from selectolax.lexbor import LexborDocumentOptions, LexborHTMLParser

from nmt.documents.segments import CLOSE, OPEN, Document, Segment, plain
from nmt.documents.sites import MaskedProgram, without_front_matter
from nmt.messages import InputError, counted
from nmt.text.languages import same_language, writing_direction

INLINE = {
    *("a", "abbr", "acronym", "b", "bdi", "bdo", "big", "cite", "data", "del", "dfn", "em", "font", "i", "img", "ins"),
    *("label", "mark", "nobr", "output", "q", "rb", "rp", "rt", "ruby", "s", "small", "span", "strike", "strong"),
    *("sub", "sup", "time", "u", "wbr", "code", "kbd", "math", "samp", "svg", "tt", "var"),
}
NOT_PROSE = {
    *("code", "kbd", "math", "pre", "samp", "svg", "tt", "var", "rp", "rt"),
    *("script", "style", "textarea", "iframe", "noembed", "noframes", "plaintext", "xmp"),  # these hold raw text
}
SPACES = regex.compile(r"[ \t\r\n\f]+")

_NOT_IN_THE_SENTENCE = {"img", "rp", "rt", "svg", "wbr"}
_READ_ATTRIBUTES = ("alt", "title", "placeholder", "aria-label", "label")
_WHOLE_PAGE = regex.compile(r"<(?:!doctype|html|head|body)[\s>]", regex.I)
_DOCTYPE = regex.compile(r"<!doctype[^<>]*>", regex.I)
_FIRST_TAG = regex.compile(r"<([A-Za-z]+)")
# Browsers drop the parts of a table unless they stand in one.
_PARENTS = {
    **dict.fromkeys(("caption", "colgroup", "thead", "tbody", "tfoot"), ("table",)),
    **dict.fromkeys(("td", "th"), ("table", "tbody", "tr")),
    "tr": ("table", "tbody"),
}
_HAS_TEXT = regex.compile(r">[^<>\p{L}]*\p{L}")
_AS_BROWSERS_READ_LATIN_1 = {code: bytes([code]).decode("cp1252", "ignore") for code in range(0x80, 0xA0)}
_DEEPEST = 20  # inline elements within each other; deeper ones end the sentence
_FOREIGN, _SENT = "foreign-language passage", "named submit button"  # a form sends the text of such a button
_DRAWING, _TEMPLATE = "labelled drawing", "template element"

Node = Any  # selectolax's


def in_utf8(page: bytes) -> bytes:
    """Recodes a page from the encoding that it declares. Bytes that do not fit it are left for the caller to refuse."""
    recoded = LexborHTMLParser(page, encoding=True).raw_html
    if recoded == page or "\ufffd".encode() in recoded:
        return page
    return recoded.decode().translate(_AS_BROWSERS_READ_LATIN_1).encode()


def html_document(text: str, language: str | None = None) -> Document:
    """Reads a page, or a part of one. What it marks as another `language` stays as it is."""
    front_matter, text = without_front_matter(text)
    program = MaskedProgram(text)
    first = _Page(program.page, language)
    segments = [place.segment.text for place in first.places]

    def write(translations: list[str], to: str | None) -> bytes:
        page = _Page(program.page, language)  # a fresh tree, since a document may be written several times
        changed = [(place, x) for place, x in zip(page.places, translations, strict=True) if x != place.segment.text]
        for place, translation in changed:
            place.write(translation)
        if changed:
            page.set_language(to, writing_direction([plain(x) for _, x in changed], to))
        return (front_matter + (program.restored(page.html()) if page.declare_utf8() or changed else text)).encode()

    return Document(segments, write, [counted(count, noun) for noun, count in first.left.items() if count])


class _Attribute:
    """An attribute's text."""

    def __init__(self, node: Node, name: str) -> None:
        self._node, self._name, self.segment = node, name, Segment()
        self.segment.add(SPACES.sub(" ", node.attrs[name]))

    def write(self, translation: str) -> None:
        self._node.attrs[self._name] = "".join(part for _, part in self.segment.unpacked(translation))


class _Run:
    """Text and inline elements that stand side by side."""

    def __init__(self, page: "_Page", nodes: list[Node]) -> None:
        self._page, self._first, self.segment = page, nodes[0], Segment()
        self._moved: list[Node] = []
        for node in nodes:
            self._add(node)

    def _add(self, node: Node) -> None:
        self._moved.append(node)
        if node.is_text_node:
            self.segment.add(SPACES.sub(" ", node.text_content))
        elif (
            not node.is_element_node
            or node.tag in _NOT_IN_THE_SENTENCE
            or node.first_child is None
            or node.tag == "sup"
            and not any(map(str.isalpha, node.text()))
        ):
            self.segment.point(node)
        elif not self._page.is_translated(node, True):
            self.segment.keep(SPACES.sub(" ", node.text()), node)
        else:
            if _begins_next_label(node):
                self.segment.boundary()
            self.segment.open(node.mem_id, node)
            for child in _children(node):
                self._add(child)
            self.segment.close(node.mem_id, node)

    def write(self, translation: str) -> None:
        holder, old = (self._page.tree.create_node("span") for _ in range(2))
        if (parent := self._first.parent).tag == "option" and "value" not in parent.attrs:
            parent.attrs["value"] = SPACES.sub(" ", parent.text()).strip(" ")  # or the form would send the translation
        self._first.insert_before(holder, move=True)
        for node in self._moved:
            old.insert_child(node, move=True)
        parents = [holder]
        for kind, part in self.segment.unpacked(translation):
            if kind == CLOSE:
                parents.pop()
            elif isinstance(part, str):
                parents[-1].insert_child(part)
            else:
                parents[-1].insert_child(part, move=True)
                parents += [part] if kind == OPEN else []
        holder.unwrap(delete_empty=True)


class _Page:
    """The tree, and the places in it that have text to translate."""

    def __init__(self, text: str, language: str | None) -> None:
        self._is_whole = bool(_WHOLE_PAGE.search(text))
        self._doctype = found[0] if (found := _DOCTYPE.search(text)) else ""
        parents = ("body", *_PARENTS.get(first[1].lower() if (first := _FIRST_TAG.search(text)) else "", ()))
        whole = text if self._is_whole else f"<!doctype html><{'><'.join(parents)}>{text}"
        self.tree: Any = LexborHTMLParser(whole, options=LexborDocumentOptions.WO_EVENTS)
        wrappers: list[Node] = [self.tree.css_first(name) for name in parents]
        if not self._is_whole and any(wrapper.prev or wrapper.next for wrapper in wrappers[1:]):
            raise InputError("it has parts of a table beside other things", remedy="put those parts in a <table>")
        self._holder = wrappers[-1]  # of a part of a page
        self._roots = [node for node in (self.tree.root, self.tree.body) if node is not None]
        self._languages = [x for x in (language, *(node.attrs.get("lang") for node in self._roots)) if x]
        self.places: list[_Run | _Attribute] = []
        self.left = dict.fromkeys((_FOREIGN, _SENT, _DRAWING, _TEMPLATE), 0)
        # Each element, whether it is to be translated, and whether its text is part of a run already.
        pending = [(self.tree.root, self.is_translated(self.tree.root, True), False)]
        while pending:
            pending += reversed(self._visit(*pending.pop()))

    def is_translated(self, node: Node, inherited: bool) -> bool:
        """Whether an element's text is to be translated, given its parent's."""
        attributes = node.attributes
        choice = (attributes.get("translate") or "").lower()
        if node.tag in NOT_PROSE or choice == "no" or "notranslate" in (attributes.get("class") or "").split():
            return False
        return choice == "yes" or (inherited and not self._is_foreign(node))

    def html(self) -> str:
        """Returns the page's source, with what the library does not write back: the doctype, and a first blank line."""
        for node in self.tree.css("pre, textarea"):
            if (first := node.first_child) is not None and first.is_text_node and first.text_content.startswith("\n"):
                first.insert_before("\n")
        if not self._is_whole:
            return self._holder.inner_html
        return _DOCTYPE.sub(lambda _: self._doctype, self.tree.html, count=1)

    def declare_utf8(self) -> bool:
        """Corrects the encoding that the page declares, and says whether it had to."""
        wrong = False
        for meta in self.tree.css("meta[charset], meta[http-equiv=content-type i][content]"):
            name, value = ("charset", "utf-8") if "charset" in meta.attrs else ("content", "text/html; charset=utf-8")
            if "utf-8" not in (meta.attrs[name] or "").lower():
                meta.attrs[name], wrong = value, True
        return wrong

    def set_language(self, code: str | None, direction: str) -> None:
        """Gives the translated page its new language and direction."""
        tops = [self.tree.root] if self._is_whole else [x for x in _children(self._holder) if x.is_element_node]
        for node in tops:
            if direction == "rtl" and "dir" not in node.attrs and self.is_translated(node, True):
                node.attrs["dir"] = direction
        for node in self.tree.css("[lang], [dir]"):
            if self.is_translated(node, True):
                for name in ("lang", "xml:lang"):
                    if code and node.attrs.get(name):
                        node.attrs[name] = code.replace("_", "-")
                if (node.attrs.get("dir") or "").lower() in ("ltr", "rtl") and node.tag != "bdo":
                    node.attrs["dir"] = direction

    def _is_foreign(self, node: Node) -> bool:
        code = node.attrs.get("lang")
        return bool(code and self._languages) and not any(same_language(code, x) for x in self._languages)

    def _visit(self, node: Node, is_translated: bool, in_run: bool) -> list[tuple[Node, bool, bool]]:
        """Notes an element's text, and returns the elements in it."""
        self.left[_FOREIGN] += self._is_foreign(node)
        if is_translated or (node.tag == "textarea" and node.attrs.get("translate") != "no"):
            self.places += [_Attribute(node, name) for name in self._read_attributes(node) if node.attrs.get(name)]
        self.left[_DRAWING] += node.tag == "svg" and any(any(map(str.isalpha, x.text())) for x in node.css("text"))
        self.left[_TEMPLATE] += node.tag == "template" and bool(_HAS_TEXT.search(node.html))
        if node.tag in NOT_PROSE:
            return []
        inner = []
        for nodes, is_run in self._groups(node) if is_translated and not in_run else [(list(_children(node)), False)]:
            if is_run and any(x.is_element_node or (x.is_text_node and x.text_content.strip()) for x in nodes):
                self.places.append(_Run(self, nodes))
            for child in (x for x in nodes if x.is_element_node):
                inner.append((child, self.is_translated(child, is_translated), is_translated and (is_run or in_run)))
        return inner

    def _read_attributes(self, node: Node) -> Iterator[str]:
        yield from _READ_ATTRIBUTES
        if node.tag == "meta" and node.attrs.get("name") == "description":
            yield "content"
        kind = (node.attrs.get("type") or "").lower() if node.tag == "input" else ""
        if kind == "submit" and node.attrs.get("name") and node.attrs.get("value"):
            self.left[_SENT] += 1
        elif kind in ("submit", "button", "reset"):
            yield "value"

    def _groups(self, parent: Node) -> Iterator[tuple[list[Node], bool]]:
        """Yields the children in order: each run of inline ones together, and each other one alone."""
        run: list[Node] = []
        for node in [*_children(parent), None]:
            if node is not None and _is_inline(node):
                run.append(node)
                continue
            if run:
                yield run, not _is_menu(run)
            if node is not None:
                yield [node], False
            run = []


def _children(parent: Node) -> Iterator[Node]:
    node = parent.first_child
    while node is not None:
        yield node
        node = node.next


def _is_inline(node: Node, depth: int = 0) -> bool:
    if not node.is_element_node or node.tag in INLINE & NOT_PROSE:
        return True
    return node.tag in INLINE and depth < _DEEPEST and all(_is_inline(child, depth + 1) for child in _children(node))


def _begins_next_label(node: Node) -> bool:
    """Whether a capital follows another element's small letter. Only a style sheet keeps such words apart."""
    before = node.prev
    return bool(before and before.is_element_node and before.text()[-1:].islower() and node.text()[:1].isupper())


def _is_menu(run: list[Node]) -> bool:
    """Whether the run is links or labels with no words between them, and so no sentence."""
    between = (x.text_content for x in run if x.is_text_node)
    return sum(x.tag in ("a", "label") for x in run) > 1 and not any(map(str.isalpha, "".join(between)))

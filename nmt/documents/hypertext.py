"""HTML. Only its text, and a few attributes that people read, change; all else stays byte for byte."""

from html import escape, unescape
from html.parser import HTMLParser
from itertools import accumulate
from typing import NamedTuple

import regex

from nmt.documents.markup import Document, Paragraph

_INLINE = {
    *("a", "abbr", "b", "bdi", "bdo", "big", "cite", "data", "del", "dfn", "em", "font", "i", "img", "ins", "mark"),
    *("nobr", "q", "s", "small", "span", "strike", "strong", "sub", "sup", "time", "u", "wbr"),
    *("code", "kbd", "math", "samp", "svg", "tt", "var"),
}
_KEPT = {"code", "kbd", "math", "pre", "samp", "script", "style", "svg", "textarea", "tt", "var"}
_EMPTY = {"area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "track", "wbr"}
_READ_ATTRIBUTE = regex.compile(r"""(\s(?:alt|title|placeholder|aria-label)\s*=\s*)(?:"([^"]*)"|'([^']*)')""", regex.I)
_LANGUAGE = regex.compile(r"""(?<=^<html\s(?:[^>]*\s)?(?:xml:)?lang\s*=\s*["']?)[\w-]+""", regex.I)
_SPACES = regex.compile(r"[ \t\r\n\f]+")


class _Token(NamedTuple):
    kind: str  # start | end | text | other
    tag: str
    source: str
    is_kept: bool = False  # with all that it holds


class _Tokenizer(HTMLParser):
    def __init__(self, text: str) -> None:
        super().__init__()
        self._line_starts = [0, *accumulate(len(line) + 1 for line in text.split("\n"))]
        self._starts: list[tuple[int, _Token]] = [(0, _Token("other", "", ""))]
        self.feed(text)
        self.close()
        ends = [start for start, _ in self._starts[1:]] + [len(text)]
        self.tokens = [
            token._replace(source=text[start:end]) for (start, token), end in zip(self._starts, ends, strict=True)
        ]

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = dict(attrs)
        refuses = given.get("translate") == "no" or "notranslate" in (given.get("class") or "").split()
        self._note("other" if tag in _EMPTY else "start", tag, tag in _KEPT or refuses)

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._note("other", tag)

    def handle_endtag(self, tag: str) -> None:
        self._note("end", tag)

    def handle_data(self, data: str) -> None:
        self._note("text", "")

    def handle_comment(self, data: str) -> None:
        self._note("other", "")

    handle_decl = handle_pi = unknown_decl = handle_comment  # type: ignore[assignment]

    def _note(self, kind: str, tag: str, is_kept: bool = False) -> None:
        line, column = self.getpos()
        self._starts.append((self._line_starts[line - 1] + column, _Token(kind, tag, "", is_kept)))


def html_document(text: str, encoding: str = "utf-8") -> Document:
    tokens = _with_kept_elements_whole(_Tokenizer(text).tokens)
    blocks: list[list[_Token]] = [[]]  # each is a run of inline tokens, or one token that ends such a run
    for token in tokens:
        if token.tag in _INLINE or not token.tag:
            blocks[-1].append(token)
        else:
            blocks += [[token], []]
    blocks = [part for block in blocks for part in _menu_items(block)]
    paragraphs = list(map(_paragraph, blocks))
    tags = [token.source for token in tokens if token.tag and not token.is_kept]
    attributes = list(dict.fromkeys(_value(match) for tag in tags for match in _READ_ATTRIBUTE.finditer(tag)))

    def write(translations: list[str], language: str | None) -> bytes:
        translated = dict(zip(attributes, translations[len(paragraphs) :], strict=True))

        def with_attributes(token: _Token) -> str:
            if not token.tag or token.is_kept:
                return token.source
            tag = _READ_ATTRIBUTE.sub(lambda match: f'{match[1]}"{escape(translated[_value(match)])}"', token.source)
            return _LANGUAGE.sub(language.replace("_", "-"), tag) if language and token.tag == "html" else tag

        parts: list[str] = []
        for block, paragraph, translation in zip(blocks, paragraphs, translations, strict=False):
            if translation == paragraph.text:
                parts += map(with_attributes, block)
                continue
            for _, part in paragraph.unpacked(translation):
                parts.append(escape(part, quote=False) if isinstance(part, str) else with_attributes(part))
        return "".join(parts).encode(encoding, "xmlcharrefreplace")

    return Document([paragraph.text for paragraph in paragraphs] + attributes, write)


def _value(attribute: "regex.Match[str]") -> str:
    return _SPACES.sub(" ", unescape(attribute[2] or attribute[3] or ""))


def _with_kept_elements_whole(tokens: list[_Token]) -> list[_Token]:
    """Code and the like become one token. An element that is never closed keeps only its tag."""
    ends, opened = {}, {}  # type: dict[int, int], dict[str, list[int]]
    for place, token in enumerate(tokens):
        if token.kind == "start":
            opened.setdefault(token.tag, []).append(place)
        elif token.kind == "end" and opened.get(token.tag):
            ends[opened[token.tag].pop()] = place
    whole, place = [], 0
    while place < len(tokens):
        end = ends.get(place, place) if tokens[place].is_kept else place
        whole.append(tokens[place]._replace(source="".join(token.source for token in tokens[place : end + 1])))
        place = end + 1
    return whole


def _menu_items(block: list[_Token]) -> list[list[_Token]]:
    """Links with no words between them are no sentence."""
    items: list[list[_Token]] = [[]]
    in_link = False
    for token in block:
        if token.kind == "text" and not in_link and any(map(str.isalpha, unescape(token.source))):
            return [block]
        items[-1].append(token)
        if token.tag == "a":
            in_link = token.kind == "start" and not token.is_kept
            if not in_link:
                items.append([])
    return items if len(items) > 2 else [block]


def _paragraph(block: list[_Token]) -> Paragraph:
    paragraph = Paragraph()
    for token in block:
        if token.kind == "text":
            paragraph.add(_SPACES.sub(" ", unescape(token.source)))
        elif token.is_kept and token.tag in _INLINE:
            paragraph.keep(_SPACES.sub(" ", unescape(regex.sub("<[^<>]*>", "", token.source))), token)
        elif token.kind == "start":
            paragraph.open(token.tag, token)
        elif token.kind == "end":
            paragraph.close(token.tag, token)
        else:
            paragraph.point(token)
    return paragraph

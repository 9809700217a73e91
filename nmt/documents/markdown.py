"""Markdown. The text of each block is replaced where it stands, so all else keeps its very bytes."""

import html
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import accumulate
from urllib.parse import unquote

import regex
from markdown_it.token import Token
from mdit_py_plugins.anchors.index import slugify

from nmt.documents.hypertext import NOT_PROSE
from nmt.documents.lines import LINE
from nmt.documents.markdown_syntax import Part, as_html, as_markdown, html_parts, inline_parts, parser
from nmt.documents.segments import Document, Segment
from nmt.documents.sites import without_front_matter
from nmt.messages import counted

_ANCHOR = regex.compile(r"""(?<=[(<"' \t:]#)[^\s()<>"']+""")  # in a link's destination
_REFUSES = regex.compile(r"""\stranslate\s*=\s*["']?no\b|\bnotranslate\b""", regex.I)
_DESCRIBED = regex.compile(r"""<img\s[^<>]*\balt\s*=\s*["']?\p{L}""", regex.I)
_WRAP = regex.compile(r"(?<=\S)[ \t]*\n[ \t]*(?=\S)")


def markdown_document(text: str) -> Document:
    front_matter, text = without_front_matter(text)
    source, definitions = _Source(text), {}  # type: _Source, dict[str, dict[str, dict[str, str]]]
    tokens = parser().parse(text, definitions)
    blocks = list(_blocks(tokens, source))
    link_definitions = [source.span_of_lines(*x.map) for x in tokens if x.type == "definition" and x.map]
    pictures = sum(bool(_DESCRIBED.match(x.source)) for block in blocks for x in block.parts_of(block.segment.text))
    left = [counted(pictures, "<img> description")] if pictures else []
    notes = list(left)

    def write(translations: list[str], _: str | None) -> bytes:
        translated = [block.parts_of(x) for block, x in zip(blocks, translations, strict=True)]
        anchors = _moved_anchors(blocks, translated)

        def relinked(markup: str) -> str:
            return _ANCHOR.sub(lambda anchor: anchors.get(unquote(anchor[0]), anchor[0]), markup)

        changes, failed = {span: relinked(text[slice(*span)]) for span in link_definitions}, 0
        for block, translation, parts in zip(blocks, translations, translated, strict=True):
            linked = [x._replace(source=relinked(x.source)) if x.name in ("#a", "a") else x for x in parts]
            if translation == block.segment.text and linked == parts:
                continue
            if block.span and (written := block.written(linked, definitions.get("references", {}))) is not None:
                changes[block.span] = written
            else:
                failed += 1
        notes[:] = left + ([f"{counted(failed, 'paragraph')} whose markup would have broken"] if failed else [])
        return (front_matter + _with_changes(text, changes)).encode()

    return Document([block.segment.text for block in blocks], write, notes)


class _Source:
    """Finds where the content that the parser gives stands in the file."""

    def __init__(self, text: str) -> None:
        self.lines = LINE.findall(text)
        self._starts = [0, *accumulate(map(len, self.lines))]
        self._after_cell = 0, 0  # the line and the column at which the latest cell ended

    def span_of_lines(self, first: int, end: int) -> tuple[int, int]:
        return self._starts[first], self._starts[end]

    def span_of(self, content: str, first: int) -> tuple[int, int] | None:
        """Finds a block's content, which lacks what stands before each line, such as a quotation's mark."""
        lines = content.split("\n")
        last = first + len(lines) - 1
        start, end = self.lines[first].rfind(lines[0].strip()), self.lines[last].rfind(lines[-1].strip())
        if min(start, end) < 0:
            return None
        return self._starts[first] + start, self._starts[last] + end + len(lines[-1].strip())

    def span_of_cell(self, content: str, line: int) -> tuple[int, int] | None:
        written = content.replace("|", "\\|")
        start = self.lines[line].find(written, self._after_cell[1] if self._after_cell[0] == line else 0)
        self._after_cell = line, start + len(written)
        return None if start < 0 else (self._starts[line] + start, self._starts[line] + start + len(written))

    def line_break(self, content: str, first: int) -> str:
        """Returns what stands between the content's first two lines."""
        if not (later := content.split("\n", 2)[1:]):
            return "\n"
        line, previous = self.lines[first + 1].rstrip(), self.lines[first]
        return previous[len(previous.rstrip("\r\n")) :] + line[: max(len(line) - len(later[0].rstrip()), 0)]


class _Block:
    """The text of a paragraph, a heading, a cell, a title or a block of HTML."""

    def __init__(self, opening: Token, token: Token, source: _Source) -> None:
        assert token.map
        self.kind, self._is_atx, self._content = opening.type, opening.markup.startswith("#"), token.content.strip()
        self._is_cell, self._is_html = self.kind in ("th_open", "td_open"), self.kind == "html_block"
        self.span = (source.span_of_cell if self._is_cell else source.span_of)(self._content, token.map[0])
        self._line_break = source.line_break(self._content, token.map[0])
        self.segment = Segment()
        self._add(html_parts(self._content) if self._is_html else inline_parts(token.children or []))

    def parts_of(self, translation: str) -> list[Part]:
        parts: list[Part] = []
        for _, meaning in self.segment.unpacked(translation):
            parts += [Part("text", meaning)] if isinstance(meaning, str) else meaning
        return parts

    def written(self, parts: list[Part], references: dict[str, dict[str, str]]) -> str | None:
        """Returns what takes the block's place in the file."""
        text = as_html(parts) if self._is_html else as_markdown(parts, references, "# " if self._is_atx else "")
        if text is None:
            return None
        if not self._is_html and "\\\n" not in self._content:  # its hard breaks were written with spaces
            text = text.replace("\\\n", "  \n")
        return (text.replace("|", "\\|") if self._is_cell else text).replace("\n", self._line_break)

    def _add(self, parts: Iterator[Part]) -> None:
        for part in parts:
            role, source, name = part
            is_opening_tag = source.startswith("<") and source[1:2].isalpha() and not source.endswith("/>")
            if role == "text":
                self.segment.add(html.unescape(_WRAP.sub(" ", source)) if self._is_html else source)
            elif is_opening_tag and name and name != "img" and (name in NOT_PROSE or _REFUSES.search(source)):
                self._add_kept([part, *_until_closed(name, parts)])
            elif role == "keep":
                self.segment.keep(source, [part])
            elif role in ("open", "close"):
                if name == "#img" and role == "open":  # a picture's description is no part of the sentence
                    self.segment.boundary()
                getattr(self.segment, role)(name, [part])
                if name == "#img" and role == "close":
                    self.segment.boundary()
            else:
                getattr(self.segment, role)([part])

    def _add_kept(self, element: list[Part]) -> None:
        text = "".join(part.source for part in element if part.role == "text")
        if self._is_html:  # where text is as it was written
            element = [part._replace(role="keep") for part in element]
        self.segment.keep(text, element) if element[0].role != "boundary" else self.segment.boundary(element)


def _blocks(tokens: list[Token], source: _Source) -> Iterator[_Block]:
    kept_divs = 0  # that are open, from one that refuses translation
    for previous, token in zip([*tokens[-1:], *tokens], tokens, strict=False):
        if token.type == "html_block":
            parts = list(html_parts(token.content.strip()))
            if not kept_divs and (parts[0].role != "text" or parts[0].source[1:2] not in "!?"):
                yield _Block(token, token, source)
            for div in (part.source for part in parts if part.name == "div"):
                if kept_divs or _REFUSES.search(div):
                    kept_divs += -1 if div.startswith("</") else 1
        elif token.type == "inline" and token.map and token.content.strip() and not kept_divs:
            has_title = f'"{token.content}"' in source.lines[token.map[0]]  # or an admonition's keyword is its title
            if previous.type != "admonition_title_open" or has_title:
                yield _Block(previous, token, source)


def _until_closed(name: str, parts: Iterator[Part]) -> Iterator[Part]:
    """Takes the parts up to the end of an HTML element, and of any emphasis or link that begins in it."""
    depth, in_markdown = 1, 0
    for part in parts:
        yield part
        depth += (part.name == name) * (-1 if part.source.startswith("</") else 1)
        in_markdown += part.name.startswith("#") * (1 if part.role == "open" else -1)
        if depth <= 0 and in_markdown <= 0:
            return


def _moved_anchors(blocks: list[_Block], translated: list[list[Part]]) -> dict[str, str]:
    """Returns each heading's new anchor by its old one, as GitHub derives them from the words."""
    headings = [
        (x.parts_of(x.segment.text), new) for x, new in zip(blocks, translated, strict=True) if x.kind == "heading_open"
    ]
    headings = [(old, new) for old, new in headings if not any(x.role == "point" and "#" in x.source for x in old)]
    return dict(zip(_anchors(old for old, _ in headings), _anchors(new for _, new in headings), strict=True))


def _anchors(headings: Iterable[list[Part]]) -> Iterator[str]:
    uses: Counter[str] = Counter()
    for parts in headings:
        anchor = slugify("".join(part.source for part in parts if part.role in ("text", "keep")))
        yield f"{anchor}-{uses[anchor]}" if uses[anchor] else anchor
        uses[anchor] += 1


def _with_changes(text: str, changes: dict[tuple[int, int], str]) -> str:
    pieces, position = [], 0
    for (start, end), new in sorted(changes.items()):
        pieces += [text[position:start], new]
        position = end
    return "".join(pieces) + text[position:]

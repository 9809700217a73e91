"""Between Markdown and a flat list of parts, each of them text or markup. markdown-it reads, and mdformat escapes."""

import html
import string
from collections import ChainMap
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import regex
from markdown_it import MarkdownIt, rules_inline
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from mdformat.renderer import MDRenderer
from mdit_py_plugins.admon import admon_plugin
from mdit_py_plugins.dollarmath import dollarmath_plugin
from mdit_py_plugins.footnote import footnote_plugin

from nmt.documents import sites
from nmt.documents.hypertext import INLINE, SPACES
from nmt.documents.segments import INTERRUPT

_TAG = regex.compile(r"<(/?)([A-Za-z][A-Za-z0-9\-]*)")
_ADDRESS = regex.compile(r"((?:https?://|www\.)[^\s<]+)", regex.I)
_TAB_INDENT = 4
_EMPHASIS = ("em", "strong", "s")
_HARD_BREAK = "\\\n"


class Part(NamedTuple):
    """A piece of a block's inline content."""

    role: str  # text | open | close | point | keep | boundary
    source: str  # the text itself, or else the markup as it is written
    name: str = ""  # which pairs an opening with its closing: an HTML tag's name, or markdown-it's with a # before it


@cache
def parser() -> MarkdownIt:
    """Returns a parser of CommonMark and its common extensions, whose tokens also tell how they were written."""
    markdown = MarkdownIt("commonmark", {"inline_definitions": True}).enable(["table", "strikethrough"])
    # Nothing is shown here, so a link may have any address.
    markdown.validateLink = lambda url: True  # type: ignore[method-assign]
    markdown.use(admon_plugin).use(dollarmath_plugin, allow_space=False, allow_digits=False, double_inline=True)
    markdown.use(footnote_plugin, inline=False, move_to_end=False).disable("footnote_ref")  # which takes quadratic time
    markdown.block.ruler.after("code", "site_block", _site_block, {"alt": ["paragraph", "blockquote", "list"]})
    markdown.inline.ruler.after("text", "site_tag", _site_tag)
    rules = {"backticks": rules_inline.backtick} | {x: getattr(rules_inline, x) for x in ("autolink", "link", "image")}
    for name, rule in rules.items():
        markdown.inline.ruler.at(name, _noting_source(rule))
    return markdown


def inline_parts(tokens: list[Token]) -> Iterator[Part]:
    """Yields the parts of a paragraph, a heading or a cell."""
    in_autolink = False
    for token in tokens:
        name = f"#{token.tag}"
        if token.markup == "autolink":
            if not (in_autolink := token.nesting > 0):
                yield Part("keep", token.meta["source"])
        elif token.type in ("text", "text_special", "softbreak"):
            if not in_autolink:
                yield Part("text", " " if token.type == "softbreak" else token.content)
        elif token.type == "hardbreak":
            yield Part("boundary", _HARD_BREAK)
        elif token.type == "image":
            yield Part("open", "![", name)
            yield from inline_parts(token.children or [])
            yield Part("close", token.meta["tail"], name)
        elif token.nesting:
            source = token.meta.get("tail") or token.markup or "["
            yield Part("open" if token.nesting > 0 else "close", source, name)
        elif token.type == "html_inline":
            yield _tag_part(token.content)
        else:  # code, a formula or a template's tag
            source = token.meta.get("source") or token.markup + token.content + token.markup
            yield Part(token.meta.get("role", "keep"), source)


def html_parts(block: str) -> Iterator[Part]:
    """Yields the parts of a block of HTML, whose tags need not pair up. Its text is as written, with any entities."""
    for token in _tag_parser().parseInline(block)[0].children or []:
        if token.type == "html_inline":
            yield _tag_part(token.content)
        elif token.type == "text" and _TAG.search(token.content):  # a tag that is not well formed
            yield Part("boundary", token.content)
        else:
            yield Part("text" if token.type == "text" else token.meta["role"], token.content)


def as_html(parts: list[Part]) -> str:
    return "".join(html.escape(part.source, quote=False) if part.role == "text" else part.source for part in parts)


def as_markdown(parts: list[Part], references: dict[str, Any], before: str = "") -> str | None:
    """Writes the parts so that they parse back to themselves, after `before`.

    Returns None if no way of writing does.
    """
    for attempt, write in ((parts, _escaped_as_needed), (parts, _all_escaped), (_with_tags(parts), _all_escaped)):
        text = write(attempt, references)
        tokens = parser().parse(before + text, {"references": ChainMap({}, references)})
        is_one_block = len(tokens) == 3 and tokens[0].type == ("heading_open" if before else "paragraph_open")
        if is_one_block and _outline(inline_parts(tokens[1].children or [])) == _outline(attempt):
            return text
    return None


def _escaped_as_needed(parts: list[Part], references: dict[str, Any]) -> str:
    children: list[Token] = []
    for part in parts:
        if part.role == "text" and children and children[-1].type == "text":
            children[-1].content += part.source
        else:
            children.append(Token("text" if part.role == "text" else "html_inline", "", 0, content=part.source))
    inline = Token("inline", "", 0, children=[piece for token in children for piece in _with_bare_addresses(token)])
    tokens = [Token("paragraph_open", "p", 1), inline, Token("paragraph_close", "p", -1)]
    return MDRenderer().render(tokens, {"mdformat": {}}, {"references": references}, finalize=False)


def _with_bare_addresses(token: Token) -> list[Token]:
    """Keeps backslashes out of the addresses in a text, since GitHub would take them into the link."""
    if token.type != "text":
        return [token]
    pieces = enumerate(_ADDRESS.split(token.content))
    return [Token("html_inline" if place % 2 else "text", "", 0, content=piece) for place, piece in pieces if piece]


def _all_escaped(parts: list[Part], _: Any) -> str:
    escapes = {ord(sign): f"\\{sign}" for sign in string.punctuation if sign not in ",;?'\"/("}
    return "".join(part.source.translate(escapes) if part.role == "text" else part.source for part in parts).strip(" ")


def _with_tags(parts: list[Part]) -> list[Part]:
    """Writes emphasis as HTML, since asterisks do not work beside some punctuation."""
    tags = {"open": "<{}>", "close": "</{}>"}
    return [
        _tag_part(tags[x.role].format(x.name[1:])) if x.name[1:] in _EMPHASIS and x.name[0] == "#" else x for x in parts
    ]


def _outline(parts: Any) -> list[tuple[str, str]]:
    """Returns what two lists of parts must share to count as the same: all but their spaces."""
    outline: list[tuple[str, str]] = []
    for role, source, _ in parts:
        shown = "".join(source.split())
        outline += [(role, character) for character in shown] if role == "text" else [(role, shown)]
    return outline


def _tag_part(source: str) -> Part:
    if not (tag := _TAG.match(source)):
        return Part("point", source)  # such as a comment
    name = tag[2].lower()
    if name not in INLINE:
        return Part("boundary", source, name)
    return Part("close" if tag[1] else "open", source, name)


@cache
def _tag_parser() -> MarkdownIt:
    markdown = MarkdownIt("zero", {"html": True}).enable("html_inline")
    markdown.inline.ruler.after("text", "site_tag", _site_tag)
    return markdown


def _noting_source(rule: Callable[[StateInline, bool], bool]) -> Callable[[StateInline, bool], bool]:
    """Wraps one of markdown-it's rules, so that its last token has its source, and a link's what follows its words."""

    def noting(state: StateInline, silent: bool) -> bool:
        start, count = state.pos, len(state.tokens)
        if not rule(state, silent):
            return False
        if not silent and len(state.tokens) > count:
            token, end = state.tokens[-1], state.pos
            token.meta["source"] = state.src[start:end]
            if state.src[start] in "![":
                opening = state.src.index("[", start)
                closing = state.md.helpers.parseLinkLabel(state, opening)
                tail = state.src[closing:end]
                # A link whose words are its label needs that label spelt out, once the words change.
                token.meta["tail"] = (
                    f"][{SPACES.sub(' ', state.src[opening + 1 : closing])}]" if tail in ("]", "][]") else tail
                )
        return True

    return noting


def _site_tag(state: StateInline, silent: bool) -> bool:
    INTERRUPT.get()()
    for role, pattern in (("keep", sites.VALUE_TAG), ("point", sites.OTHER_TAG), ("boundary", sites.KEPT_BREAK)):
        if state.src[state.pos] in "{[<:\\\n" and (tag := pattern.match(state.src, state.pos, state.posMax)):
            if tag[0].startswith("[[") and state.src[tag.end() : tag.end() + 1] == "(":  # a link with words in brackets
                return False
            if not silent:
                token = state.push("site_tag", "", 0)
                token.content, token.meta["role"] = tag[0], role
            state.pos = tag.end()
            return True
    return False


def _site_block(state: StateBlock, first: int, end: int, silent: bool) -> bool:
    """Passes over a line that is a template's tag, and over a block of code that such a tag opens."""
    INTERRUPT.get()()

    def line(number: int) -> str:
        return state.src[state.bMarks[number] + state.tShift[number] : state.eMarks[number]].rstrip()

    if state.is_code_block(first) or not sites.TAG_LINE.fullmatch(line(first)):
        return False
    if not silent:
        last = first
        if sites.RAW_OPENING.match(line(first)) and first >= state.env.get("unclosed_until", 0):
            last = next((x for x in range(first, end) if sites.RAW_CLOSING.search(line(x))), first)
            if last == first:
                state.env["unclosed_until"] = end  # so that no later tag searches these lines again
        if sites.TAB_LINE.fullmatch(line(first)):
            state.blkIndent += _TAB_INDENT
            outside = (x for x in range(first + 1, end) if line(x) and state.sCount[x] < state.blkIndent)
            last = next(outside, end) - 1
            state.md.block.tokenize(state, first + 1, last + 1)
            state.blkIndent -= _TAB_INDENT
        state.line = last + 1
    return True

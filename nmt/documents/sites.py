"""What site generators, such as Jekyll, Hugo, MkDocs and Docusaurus, add to a page. All of it stays as it is."""

import regex

from nmt.documents.segments import FIRST_MARK, RESERVED
from nmt.messages import InputError

# A blank line after the opening makes it a rule, as in pandoc.
_FRONT_MATTER = regex.compile(r"(?:---|\+\+\+)[ \t]*\r?\n(?=[ \t]*\S)(?:.*\n)*?(?:---|\.\.\.|\+\+\+)[ \t]*(?:\r?\n|$)")

# What stands for words within a sentence, such as {{ title }}, a [[wiki link]] or a :smile:.
# A formula in \[ and \] differs from escaped brackets by its spaces, or by having a command or a power.
VALUE_TAG = regex.compile(
    r"\{\{(?:(?!\{\{).)*?\}\}\}?|\[\[[^\[\]]+\]\]|(?<!\w):[a-z][\w+\-]*:(?!\w)|\\\((?:(?!\\\().)*?\\\)"
    r"|\\\[(?=\s|(?:(?!\\[\[\]]).)*?(?:\\[a-z]|\w\^))(?:(?!\\\[).)*?\\\]",
    regex.DOTALL,
)
_TEMPLATE_STATEMENT = r"\{%(?:(?!\{%).)*?%\}|<%(?:(?!<%).)*?%>"
# What stands for none: {% if %}, <% code %>, {#id}, {: .class} or [^note]; at the start [!NOTE], [TOC] or a task's box.
OTHER_TAG = regex.compile(
    _TEMPLATE_STATEMENT + r"|\{ ?[#:.][^{}]*\}|\[\^[^\[\]\s]+\](?!\()"
    r"|\A\[(?:[ xX]|![A-Za-z]+|TOC)\](?![(\[])(?: *\n)?|<sup>[\d,\-–\[\]() ]{1,20}</sup>",
    regex.DOTALL,
)
# A line break that those need: before a definition or a lettered item, and around a formula.
KEPT_BREAK = regex.compile(r"\n *(?::|[a-z][.)]) +|\n(?= *\$\$)|(?<=\$\$)\n")
# The line above a tab's indented contents. Tabs of one title open together, so it stays.
TAB_LINE = regex.compile(r'===[!+]* +".*"')
# A line that opens or closes a box, is one tag, loads a component, or defines an abbreviation.
TAG_LINE = regex.compile(
    rf":{{3,}}.*|{TAB_LINE.pattern}|"
    r"\{%(?:(?!%\}).)*%\}|\{\{[<%](?:(?!\}\}).)*\}\}"
    r"""|import (?:.* from )?["'][^"']+["'];?|export (?:const|default|function) .*|\*\[[^\[\]]+\]:.*"""
)
# The tags that open and close a block of code or of comments.
_RAW = "(highlight|raw|comment|verbatim|codeblock|capture|mermaid|katex)"
RAW_OPENING = regex.compile(rf"\{{[{{%][<%\-]? *{_RAW}\b")
RAW_CLOSING = regex.compile(rf"\{{[{{%][<%\-]? *(?:end|/ *){_RAW}\b")

# The statements of a template, side by side, and whether only tags stand around them.
_STATEMENT = r"<\?(?:(?!<\?).)*?\?>|" + _TEMPLATE_STATEMENT
_STATEMENTS = regex.compile(
    rf"(?={_STATEMENT})(?<after_tag>(?<=(?:\A|>)\s*))?(?:{_STATEMENT})(?:\s*(?:{_STATEMENT}))*"
    r"(?<before_tag>(?=\s*(?:\Z|<(?!/title|/textarea))))?",
    regex.DOTALL | regex.I,
)
_MASK = regex.compile(rf'<!--({RESERVED.pattern})-->|({RESERVED.pattern})(?:="")?')
_MOST_STATEMENTS = 0xFFFE


class MaskedProgram:
    """A page in which one reserved character stands for each statement of PHP or of a template.

    An HTML parser would take them for text or tags. Between tags a mask is a comment, which even a table may hold.
    """

    def __init__(self, text: str) -> None:
        taken = set(RESERVED.findall(text))
        self._free = (x for x in map(chr, range(FIRST_MARK, FIRST_MARK + _MOST_STATEMENTS)) if x not in taken)
        self._statements: dict[str, str] = {}
        self.page = _STATEMENTS.sub(self._mask, text)

    def restored(self, page: str) -> str:
        return _MASK.sub(lambda mask: self._statements.get(mask[1] or mask[2], mask[0]), page)

    def _mask(self, statements: "regex.Match[str]") -> str:
        if not (mask := next(self._free, "")):
            raise InputError(f"it has over {_MOST_STATEMENTS:,} statements of a template")
        self._statements[mask] = statements[0]
        return mask if None in statements.group("after_tag", "before_tag") else f"<!--{mask}-->"


def without_front_matter(text: str) -> tuple[str, str]:
    """Returns the settings at the top of a page, and the rest."""
    end = found.end() if (found := _FRONT_MATTER.match(text)) else 0
    return text[:end], text[end:]

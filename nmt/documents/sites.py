"""What site generators, such as Jekyll, Hugo, MkDocs and Docusaurus, add to a page. All of it stays as it is."""

import regex

# A blank line after the opening makes it a rule, as in pandoc.
_FRONT_MATTER = regex.compile(r"(?:---|\+\+\+)[ \t]*\r?\n(?=[ \t]*\S)(?:.*\n)*?(?:---|\.\.\.|\+\+\+)[ \t]*(?:\r?\n|$)")

# What stands for words within a sentence, such as {{ title }}, a [[wiki link]] or a :smile:.
VALUE_TAG = regex.compile(r"\{\{(?:(?!\{\{).)*?\}\}\}?|\[\[[^\[\]]+\]\]|(?<!\w):[a-z][\w+\-]*:(?!\w)", regex.DOTALL)
# What stands for none: {% if %}, <% code %>, {#id}, {: .class} or [^note]; at the start [!NOTE], [TOC] or a task's box.
OTHER_TAG = regex.compile(
    r"\{%(?:(?!\{%).)*?%\}|<%(?:(?!<%).)*?%>|\{ ?[#:.][^{}]*\}|\[\^[^\[\]\s]+\](?!\()"
    r"|\A\[(?:[ xX]|![A-Za-z]+|TOC)\](?![(\[])(?: *\n)?",
    regex.DOTALL,
)
# A line that opens or closes a box, or is one tag.
TAG_LINE = regex.compile(r":{3,}.*|\{%(?:(?!%\}).)*%\}|\{\{[<%](?:(?!\}\}).)*\}\}")
# The tags that open and close a block of code or of comments.
_RAW = "(highlight|raw|comment|verbatim|codeblock|capture|mermaid|katex)"
RAW_OPENING = regex.compile(rf"\{{[{{%][<%\-]? *{_RAW}\b")
RAW_CLOSING = regex.compile(rf"\{{[{{%][<%\-]? *(?:end|/ *){_RAW}\b")


def without_front_matter(text: str) -> tuple[str, str]:
    """Returns the settings at the top of a page, and the rest."""
    end = found.end() if (found := _FRONT_MATTER.match(text)) else 0
    return text[:end], text[end:]

"""In every format, whatever the model writes: the structure is kept, each number and sign arrives once, text stays
text.
"""

import html
import re
from collections import Counter

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from nmt import InputError
from tests.documents.stand_ins import scrambling, translated, view
from tests.documents.test_word import field, run, word_file

WORDS = ["il", "gatto", "Nero", "vede", "l'amico", "qui.", "sì,"]
TO_KEEP = [
    "3",
    "18:30",
    "< 18",
    "≥",
    "☐",
    "A320",
    "XXIII",
    "a_b@c.org",
    "<b>",
    "*",
    "[x](y)",
    "#",
    "&amp;",
    "😀",
    "(no)",
]
TEXT = st.lists(st.sampled_from(WORDS * 3 + TO_KEEP), min_size=1, max_size=5).map(" ".join)
# A paragraph is a list of stretches, each with a style.
PARAGRAPH = st.lists(st.tuples(st.sampled_from(["", "", "b", "i", "link", "code"]), TEXT), min_size=1, max_size=4)
SYNTAX = {
    "a.md": {"b": "**x {} x**", "i": "_x {} x_", "link": "[{}](a.md)", "code": "`a < 3`"},
    "a.html": {"b": "<b>{}</b>", "i": "<i><u>{}</u></i>", "link": '<a href="a">{}</a>', "code": "<code>{}</code>"},
    "a.vtt": {"b": "<b>{}</b>", "i": "<i>{}</i>"},
    "a.srt": {"i": "<i>{}</i>"},
    "a.txt": {"b": "**{}**", "link": "[{}](a.md)", "code": "`{}`"},
    "a.docx": {"": run("{}"), "b": run("{}", "<w:b/>"), "i": run("{}", "<w:i/>"), "code": field("A", run("{}"))},
}
SYNTAX["a.docx"]["link"] = f'<w:hyperlink w:anchor="a">{run("{}")}</w:hyperlink>'


def file_of(name, paragraphs):
    def escaped(text):
        if name == "a.md":
            return re.sub(r"[^\w\s]|_", lambda x: f"\\{x[0]}" if x[0].isascii() else x[0], text)
        return text.replace("<b>", "b") if name in ("a.txt", "a.srt") else html.escape(text, quote=False)

    styles, space = {"": "{}"} | SYNTAX[name], run(" ") if name == "a.docx" else " "
    written = [space.join(styles.get(style, styles[""]).format(escaped(x)) for style, x in one) for one in paragraphs]
    if name == "a.docx":
        return word_file(*written)
    if name in ("a.srt", "a.vtt"):
        cues = "".join(f"{x + 1}\n00:00:0{x},000 --> 00:00:0{x},900\na {text}\n\n" for x, text in enumerate(written))
        return (cues if name == "a.srt" else "WEBVTT\n\n" + re.sub(r",(?=\d00)", ".", cues)).encode()
    blocks = {"a.md": ["{}\n\n", "> - {}\n\n", "# {}\n"], "a.html": ["<p>{}", "<li>{}"], "a.txt": ["{}\n\n", "- {}\n"]}[
        name
    ]
    return "".join(blocks[x % len(blocks)].format(text) for x, text in enumerate(written)).encode()


def kept_in(text):
    return Counter(re.findall(r"\d|XXIII|a_b@c|[^\w\s.,'\-\u200b]", text))


@pytest.mark.parametrize("name", SYNTAX)
@settings(max_examples=40)
@given(paragraphs=st.lists(PARAGRAPH, min_size=1, max_size=3), seed=st.integers(0, 999))
@example(paragraphs=[[("b", "≥"), ("b", "3 il")]], seed=0)
@example(paragraphs=[[("code", "il"), ("b", "qui. il")]], seed=1)
@example(paragraphs=[[("", "il"), ("b", "il qui. il"), ("code", "il")]], seed=0)
def test_nothing_is_lost_or_made_up(name, paragraphs, seed):
    structure, text = view(name, data := file_of(name, paragraphs))
    for translate in (lambda x: f"{x} zork", scrambling(seed, placeholders=bool(seed % 2))):
        output, _, note = translated(name, data, translate)
        assert not note and view(name, output)[0] == structure and kept_in(view(name, output)[1]) == kept_in(text)


SCRAPS = [
    *"<>*_`[]()|\\&#!{}$~ \n\t\r\f.,:-1a",
    "**",
    "](",
    "<b>",
    "</b>",
    "<br>",
    "-->",
    "\\N",
    "{%",
    "%}",
    "Il gatto",
]
SCRAPS += [
    "\U000f0000",
    "\U000fc001",
    "\ufdef",
    "\ufdd0",
    "\n\n",
    "```",
    "00:01.000 --> 00:02.000\n",
    "<!--",
    "> ",
    "字",
]


@pytest.mark.parametrize("name", ["a.txt", "a.srt", "a.vtt", "a.md", "a.html"])
@settings(max_examples=100)
@given(st.lists(st.sampled_from(SCRAPS), max_size=25).map("".join))
def test_any_scraps_come_back_unchanged_from_a_copy_and_break_nothing(name, text):
    data = ("WEBVTT\n\n00:00.000 --> 00:01.000\n" * (name in ("a.srt", "a.vtt")) + text).encode()
    try:
        assert translated(name, data, lambda sentence: sentence)[0] == data
    except InputError as error:
        assert "damaged timing" in str(error)
        return
    output = translated(name, data, scrambling(len(text)))[0]
    assert name != "a.txt" or kept_in(output.decode()) == kept_in(text)

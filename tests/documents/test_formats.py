"""Files in and out, read back by other libraries. In place of a model, each sentence is put into capitals."""

import zipfile
from pathlib import Path

import docx
import lxml.html
import pysubs2
import pytest
from markdown_it import MarkdownIt

from nmt import Translator
from nmt.documents import word
from tests.documents.stand_ins import scrambling, translated, view
from tests.documents.test_word import letter
from tests.support import call

MARKDOWN = """---
title: resta
---
# Il mio libro

Questo è **molto
importante** per [il libro](docs/a_b.md "titolo").
Apri `config.yaml` e [nome] ora.

    resta così

```bash
pip install requests
```

| Nome | Colore |
| --- | --- |
| Il gatto | nero |

- [ ] Compra il pane.
> a) Citato

[nome]: https://example.org
"""
HTML = """<!doctype html><html lang="it"><title>Il titolo</title><style>p { a: b }</style>
<p class=x>Il <a href="?a=1&amp;b">gatto
 <b>nero</b></a> &egrave; qui &amp; <code>ls -l</code>.<br>Ecco <img src=a.png alt="Un &quot;cane&quot;"><!-- nota -->
<pre>resta</pre><p translate=no>Resta <i>così</i></p><script>if (a < b) resta()</script><ul><li>Uno<li>Due</ul>"""
SUBTITLES = {
    "a.srt": "\ufeff1\r\n00:00:01,000 --> 00:00:02,000\r\n<i>La ragazza vede</i>\r\n\r\n"
    "2\r\n00:00:02,100 --> 00:00:04,000\r\n"
    "un gatto <b>molto\r\nnero</b> qui.\r\n\r\n3\r\n00:00:09,000 --> 00:00:10,000\r\n- Dove\r\n- Ho 3 libri.\r\n",
    "a.vtt": "WEBVTT\n\nNOTE resta\n\nuno\n00:01.000 --> 00:02.000 align:start\n<v Anna>Il cane &amp; il\n\n"
    "00:02.000 --> 00:03.000\ngatto sono qui.\n",
}


def shouted(name, data):
    return translated(name, data)[:2]


def skeleton(html):
    tree = lxml.html.fromstring(html)
    return [
        (node.tag, node.get("href"), node.text if node.tag in ("code", "pre", "script") else None)
        for node in tree.iter()
    ]


def test_markdown_keeps_its_structure_and_a_wrapped_sentence_is_one():
    output, sentences = shouted("a.md", MARKDOWN)
    assert sentences[:3] == [
        "Il mio libro",
        "Questo è molto importante per il libro.",
        "Apri `config.yaml` e nome ora.",
    ]
    assert sentences[3:] == ["Nome", "Colore", "Il gatto", "nero", "Compra il pane.", "Citato"]
    before, after = (MarkdownIt().enable("table").render(text) for text in (MARKDOWN, output.decode()))
    assert (
        skeleton(before) == skeleton(after)
        and b"- [ ] COMPRA" in output
        and MARKDOWN[MARKDOWN.index("    resta") : MARKDOWN.index("| Nome")] in output.decode()
    )


def test_plain_text_joins_wrapped_lines_but_not_a_list():
    output, sentences = shouted(
        "a.txt", "Il gatto è\r\nmolto nero.\r\npane\r\nlatte\r\n\r\niv. Uno\r\n(1) Due\r\n1.1 Tre\r\n+ Sei"
    )
    assert sentences == ["Il gatto è molto nero.", "pane", "latte", "Uno", "Due", "Tre", "Sei"]
    assert output.decode() == "IL GATTO È\r\nMOLTO NERO.\r\nPANE\r\nLATTE\r\n\r\niv. UNO\r\n(1) DUE\r\n1.1 TRE\r\n+ SEI"


def test_html_changes_only_what_people_read():
    output, sentences = shouted("a.html", HTML)
    assert sentences == ["Il titolo", "Il gatto nero è qui & ls -l.", "Ecco", 'Un "cane"', "Uno", "Due"]
    tree = lxml.html.fromstring(output.decode())
    assert skeleton(output.decode()) == skeleton(HTML) and tree.findtext(".//b") == "NERO" and tree.get("lang") == "en"
    assert tree.find(".//img").get("alt") == 'UN "CANE"' and b'<p translate="no">Resta' in output
    old = shouted("a.html", '<meta charset="windows-1252"><p>però €'.encode("cp1252"))[0]
    assert old.decode() == '<meta charset="utf-8"><p>PERÒ €</p>'


@pytest.mark.parametrize(
    "name, first", [("a.srt", "La ragazza vede un gatto molto nero qui."), ("a.vtt", "Il cane & il gatto sono qui.")]
)
def test_subtitles_keep_their_timings_and_a_sentence_over_cues_is_one(name, first):
    output, sentences = shouted(name, SUBTITLES[name])
    before, after = (pysubs2.SSAFile.from_string(text.lstrip("\ufeff")) for text in (SUBTITLES[name], output.decode()))
    assert sentences[0] == first and [(x.start, x.end) for x in before] == [(x.start, x.end) for x in after]
    assert [x.plaintext.upper().split() for x in before] == [x.plaintext.upper().split() for x in after]
    assert all(
        output.decode().count(kept) == SUBTITLES[name].count(kept) for kept in ("\r", "<v Anna>", "&amp;", "resta")
    )


def test_the_command_writes_the_file_and_lists_what_to_check(barely_trained, capsys):
    Path("in.docx").write_bytes(letter())
    assert call("translate", barely_trained, "--file", "in.docx", "--output", "out.docx").code == 0
    assert docx.Document("out.docx").paragraphs[0].text == Translator.load(barely_trained).translate(["ba ca da"])[0]
    assert "Doubtful sentences" in capsys.readouterr().err


@pytest.mark.parametrize(
    "name, contents, output, cause",
    [
        ("a.pdf", b"%PDF", "b.pdf", "save it as one of"),
        ("a.txt", b"ba", "./a.txt", "is the input"),
        ("a.txt", b"ba", "b.docx", "must end in .txt"),
        ("a.txt", "però".encode("cp1252"), "b.txt", "not utf-8"),
        ("a.srt", b"1\n00:00:01 --> soon\nba\n", "b.srt", "line 2 has a damaged timing"),
        ("a.html", b"<td>ba</td></tr></table>ca", "b.html", "parts of a table beside"),
        ("a.docx", b"PK\x03\x04 cut", "b.docx", "damaged"),
        ("a.docx", None, "b.docx", "unpacks to over"),
    ],
)
def test_a_file_that_cannot_be_translated_gets_one_line_and_nothing_is_written(
    trained, name, contents, output, cause, monkeypatch
):
    monkeypatch.setattr(word, "MAX_UNPACKED_BYTES", 1000)
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("word/document.xml", " " * 2000)
    Path(name).write_bytes(contents := contents or Path(name).read_bytes())
    assert cause in call("translate", trained, "--file", name, "--output", output).error
    assert [path.name for path in Path().iterdir()] == [name] and Path(name).read_bytes() == contents


def cues(*texts):
    return "".join(f"{x + 1}\n00:00:0{x},000 --> 00:00:0{x},900\n{text}\n\n" for x, text in enumerate(texts))


LONG = "Ogni mattina mia madre va al mercato con suo fratello e con sua"
AS_PEOPLE_TYPE = [
    (
        "a.txt",
        "Ho fame.Il Dr.Rossi è qui.😀 Dove sei?[1] Ecco",
        ["Ho fame.", "Il Dr.Rossi è qui.😀", "Dove sei?[1]", "Ecco"],
    ),
    ("a.txt", "Prendo la vitamina C. Lo dice A. Rossi.", ["Prendo la vitamina C.", "Lo dice A. Rossi."]),
    ("a.txt", "Titolo\n~~~~~~\n\nHo fame.\n[Anna]: Grazie", ["Titolo", "Ho fame.", "[Anna]: Grazie"]),
    ("a.txt", "Caro Marco,\nti scrivo.\npane\nvino rosso.", ["Caro Marco,", "ti scrivo.", "pane", "vino rosso."]),
    ("a.txt", f"{LONG}\nsorella 🙂\n- Ho fame<br>Il cane", [f"{LONG} sorella 🙂", "Ho fame", "Il cane"]),
    ("a.md", "---\n\nHo fame.\n\n---\n# Il cane ##\n> [!NOTE]\n> Il caff&egrave;", ["Ho fame.", "Il cane", "Il caffè"]),
    (
        "a.md",
        '+++\ntitle = "resta"\n+++\n\n$$\nE = mc\n$$\n\nNome|Colore\n---|---\nuno<br>due|nero',
        ["Nome", "Colore", "uno", "due", "nero"],
    ),
    ("a.html", "<span>Ho fame.</span><span>Dove sei?<sup>1</sup> Qui.</span>", ["Ho fame.", "Dove sei?", "Qui."]),
    ("a.html", "<span>Casa</span><span>Il cane<sup><a>1</a></sup> <b>n</b><i>ero</i></span>", ["Casa", "Il cane nero"]),
    ("a.md", "Il cane<sup>1</sup> dorme.\n: Qui.\n\na. Uno\nb. Due", ["Il cane dorme.", "Qui.", "Uno", "Due"]),
    ("a.md", 'import A from "b";\n\n=== "a"\n\n    Uno\n\n*[A]: resta\n\n<!-- a --> Due', ["Uno", "Due"]),
    ("a.md", '<div translate="no">\n\n<div>a</div>\n\nresta\n\n</div>\n\nUno', ["Uno"]),
    ("a.srt", cues("- Sei qui? - Sì.", "[Tom ride] Ecco."), ["Sei qui?", "Sì.", "[Tom ride] Ecco."]),
    ("a.html", "<nav><a>Casa</a><a>Libri</a> | <a>Chi siamo</a></nav>", ["Casa", "Libri", "Chi siamo"]),
    (
        "a.srt",
        cues("[musica]", "dove sei?", "♪ uno ♪", "♪ due ♪", "— Ho fame\n— Anch'io", "MARCO: Sì."),
        ["[musica]", "dove sei?", "uno", "due", "Ho fame", "Anch'io", "Sì."],
    ),
    (
        "a.srt",
        cues("Ho fame", "Il cane", "è nero", "Dove sei").replace("\n\n", "\n"),
        ["Ho fame", "Il cane", "è nero", "Dove sei"],
    ),
    ("a.srt", cues("Ho visto", "Tom.\n\nDove sei?"), ["Ho visto Tom.", "Dove sei?"]),
    ("a.vtt", "WEBVTT\n\n00:01.000 --> 00:02.000\n \nho fame\n\nNOTE resta", ["ho fame"]),
    (
        "a.srt",
        cues("lui dorme", "lei mangia", "noi no", "voi sì", "io rido."),
        ["lui dorme", "lei mangia", "noi no", "voi sì", "io rido."],
    ),
    (
        "a.srt",
        cues("Ho sete.\\NLei no.", ">> Vieni\n>> Resta", "[Tom] Ecco."),
        ["Ho sete.", "Lei no.", "Vieni", "Resta", "Ecco."],
    ),
    (
        "a.vtt",
        "WEBVTT\n\n00:01.000 --> 00:02.000\nlui<00:01.500><c> ride</c>\n\n"
        "00:02.000 --> 00:03.000\nlui ride\nl&#39;ho visto",
        ["lui ride", "lui ride", "l'ho visto"],
    ),
    ("a.txt", "|Uno|Due|\nCasa | Libri\nNome: ______", ["Uno", "Due", "Casa", "Libri", "Nome: ______"]),
    (
        "a.md",
        '!!! note "Il cane"\n\n    Dorme.\n\n:::tip\nChiudi.\n:::\n\n!!! warning\n\n    Apri.',
        ["Il cane", "Dorme.", "Chiudi.", "Apri."],
    ),
    ("a.md", '{{< foto titolo="a b" >}}\n\n{% highlight c %}\nuno\n\ndue\n{% endhighlight %}\n# Tre {#a}', ["Tre"]),
    (
        "a.md",
        f"---\n# nota\na: b\n---\nEcco ![La casa](data:{'x' * 9000}) qui[^1].\n\n[^1]: Nota",
        ["Ecco", "La casa", "qui.", "Nota"],
    ),
    (
        "a.md",
        "<div align=center>\n<b>Uno</b> &amp; due\n<pre>resta</pre></div>\n\nTre <kbd>a</kbd>",
        ["Uno & due", "Tre a"],
    ),
    ("a.html", "<p>Il <ruby>gatto<rp>(</rp><rt>gat</rt></ruby> e il <label>cane</label>.", ["Il gatto e il cane."]),
    ("a.html", "<li translate=no>Uno<li>Due<img translate=no alt=Tre><a data-a=\"<i alt='Sei'>\"></a>", ["Due"]),
]


@pytest.mark.parametrize("name, text, expected", AS_PEOPLE_TYPE)
def test_each_sentence_of_a_file_as_people_type_it_is_translated_on_its_own(name, text, expected):
    output, sentences = shouted(name, text)
    assert sentences == expected and output.count(b"\n") == text.count("\n")


def test_a_page_is_read_as_browsers_read_it_and_written_in_utf8():
    assert shouted("a.html", '<meta charset="iso-8859-1">l’euro €'.encode("cp1252"))[1] == ["l’euro €"]
    assert translated("a.html", '<meta charset="utf-8">però'.encode("cp1252"), encoding="cp1252")[0].endswith(
        "Ò".encode()
    )
    assert shouted("a.srt", cues("Però.").encode("utf-16"))[0] == cues("PERÒ.").encode("utf-8-sig")


@pytest.mark.parametrize(
    "name, text, expected",
    [
        (
            "a.md",
            "Non \\<b>qui\\</b>, \\*mai\\* &lt;i&gt;.\n\n1986\\. Un anno",
            "NON \\<B>QUI\\</B>, \\*MAI\\* \\<I>.\n\n1986\\. UN ANNO",
        ),
        (
            "a.md",
            "Leggi [il libro][] e [me].\n\n[il libro]: a\n[me]: b",
            "LEGGI [IL LIBRO][il libro] E [ME][me].\n\n[il libro]: a\n[me]: b",
        ),
        ("a.md", "> Uno.\\\n> **Due *tre***\n\n* a  \r\n  b\n*\n", "> UNO.\\\n> **DUE *TRE***\n\n* A  \r\n  B\n*\n"),
        ("a.md", "| a \\| b `c\\|d` | e |\n|-|-|", "| A \\| B `c\\|d` | E |\n|-|-|"),
        ("a.html", "<p>Dì <i lang=shp>jakon</i>.", '<p>DÌ <i lang="shp">jakon</i>.</p>'),
        (
            "a.html",
            "<select><option>rosso</select><input type=submit value=Vai>",
            '<select><option value="rosso">ROSSO</option></select><input type="submit" value="VAI">',
        ),
        ("a.md", "Ecco \\(a + b\\), \\[x^2\\] e https://a.it/_", "ECCO \\(a + b\\), \\[x^2\\] E HTTPS://A.IT/_"),
        ("a.md", "Ecco:\n$$\nx\n$$\nqui", "ECCO:\n$$\nx\n$$\nQUI"),
        ("a.html", "<tr><td>uno</td><td>due</td></tr>", "<tr><td>UNO</td><td>DUE</td></tr>"),
        ("a.html", "<p>a</p><pre>\n\nx</pre>", "<p>A</p><pre>\n\nx</pre>"),
        (
            "a.html",
            '<tr {% if a %}id="b" {% endif %}>{% for x in y %}<td>uno <?= $a->b ?> due</td>{% endfor %}</tr>',
            '<tr {% if a %}id="b" {% endif %}>{% for x in y %}<td>UNO <?= $a->b ?> DUE</td>{% endfor %}</tr>',
        ),
        (
            "a.html",
            '<!DOCTYPE html PUBLIC "-//W3C//DTD HTML 4.01//EN"><html><head>{% a %}<title>uno</title></head>',
            '<!DOCTYPE html PUBLIC "-//W3C//DTD HTML 4.01//EN"><html><head>{% a %}<title>UNO</title></head>'
            "<body></body></html>",
        ),
        ("a.html", "<p  class=a>12 <code>ls</code>", "<p  class=a>12 <code>ls</code>"),
    ],
)
def test_markup_stays_markup_and_text_stays_text(name, text, expected):
    assert shouted(name, text)[0].decode() == expected


def test_links_follow_the_headings_that_they_lead_to():
    text = "[Qui](#la-casa), [lì][a]\n\n# La casa\n\n# La casa\n\n[a]: #la-casa-1"
    output = translated("a.md", text, lambda x: x.replace("La casa", "The house"))[0].decode()
    assert output == "[Qui](#the-house), [lì][a]\n\n# The house\n\n# The house\n\n[a]: #the-house-1"


def test_emphasis_that_asterisks_cannot_write_becomes_a_tag():
    assert translated("a.md", "a *b* c", lambda x: x.replace(" ", "").replace("b", '"b"'))[0] == b'a<em>"b"</em>c'


def test_a_page_gets_the_direction_of_its_new_language_and_names_what_stays():
    page = '<html lang="it"><p>Casa <i lang="de">Haus</i><input type="submit" name="a" value="Vai">'
    there, _, note = translated("a.html", page, lambda x: x.replace("Casa", "البيت الكبير"), "ar")
    assert b'<html lang="ar" dir="rtl">' in there and b'value="Vai"' in there
    assert note == "Left untranslated: 1 foreign-language passage, 1 named submit button"
    assert b'<html lang="en" dir="ltr">' in translated("a.html", there, lambda x: x.replace("البيت الكبير", "House"))[0]


def test_text_that_no_sentence_holds_is_named():
    page = "<p>Uno</p><svg><text>Due</text></svg><template><p>Tre</p></template>"
    assert translated("a.html", page)[2] == "Left untranslated: 1 labelled drawing, 1 template element"
    assert translated("a.md", 'Uno <img alt="Due">')[2] == "Left untranslated: 1 <img> description"


def test_no_word_is_said_twice_to_fill_the_cues():
    output = translated("a.srt", cues("Io", "ne", "ho", "42."), lambda _: "Got 42.")[0]
    assert view("a.srt", output)[1].replace("\u200b", "").split() == ["Got", "42."] and output.count(b"-->") == 4


@pytest.mark.parametrize("text", ["<![foo]>a", "<b>" * 1100 + "a", "a &#" + "1" * 5000, '<meta charset="idna">a'])
@pytest.mark.parametrize("name", ["a.html", "a.md", "a.txt", "a.vtt"])
def test_odd_markup_gives_a_result(name, text):
    cue = "WEBVTT\n\n00:01.000 --> 00:02.000\n" * (name == "a.vtt")
    assert translated(name, cue + text, scrambling(0))[0]


def test_a_private_output_stays_private(trained):
    Path("in.txt").write_text("ba ca")
    Path("out.txt").touch(0o600)
    Translator.load(trained).translate_file("in.txt", "out.txt")
    assert Path("out.txt").stat().st_mode & 0o777 == 0o600 and Path("out.txt").read_text()

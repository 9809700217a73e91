"""Files in and out, read back by other libraries. In place of a model, each sentence is put into capitals."""

import io
import subprocess
import zipfile
from pathlib import Path

import docx
import lxml.html
import pysubs2
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from markdown_it import MarkdownIt

from nmt import Translator
from nmt.documents import word
from nmt.documents.formats import open_document
from nmt.documents.markup import plain
from nmt.documents.sentences import assembled, split_paragraph
from nmt.inference.documents import sentences_in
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
    """The file, and the sentences that were translated."""
    document = open_document(name, data if isinstance(data, bytes) else data.encode())
    paragraphs = [split_paragraph(text, "it", lambda _: False, lambda _: False) for text in document.paragraphs]
    sentences = [sentence.text for sentence in sentences_in(paragraphs)]
    translations = map(str.upper, sentences)
    return document.write([assembled(pieces, translations) for pieces in paragraphs], "en"), list(map(plain, sentences))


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
        "Apri `config.yaml` e [nome] ora.",
    ]
    assert sentences[3:] == ["Nome", "Colore", "Il gatto", "nero", "Compra il pane.", "Citato"]
    before, after = (MarkdownIt().enable("table").render(text) for text in (MARKDOWN, output.decode()))
    assert (
        skeleton(before) == skeleton(after)
        and b"- [ ] COMPRA" in output
        and output.count(b"\n") == MARKDOWN.count("\n")
    )


def test_plain_text_joins_wrapped_lines_but_not_a_list():
    output, sentences = shouted(
        "a.txt", "Il gatto è\r\nmolto nero.\r\npane\r\nlatte\r\n\r\niv. Uno\r\n(1) Due\r\n1.1 Tre\r\n+ Sei"
    )
    assert sentences == ["Il gatto è molto nero.", "pane", "latte", "Uno", "Due", "Tre", "Sei"]
    assert output.decode() == "IL GATTO È\r\nMOLTO NERO.\r\nPANE\r\nLATTE\r\n\r\niv. UNO\r\n(1) DUE\r\n1.1 TRE\r\n+ SEI"


def test_html_changes_only_what_people_read():
    output, sentences = shouted("a.html", HTML)
    assert sentences == ["Il titolo", "Il gatto nero è qui & ls -l.", "Ecco ", "Uno", "Due", 'Un "cane"']
    tree = lxml.html.fromstring(output.decode())
    assert skeleton(output.decode()) == skeleton(HTML) and tree.findtext(".//b") == "NERO" and tree.get("lang") == "en"
    assert tree.find(".//img").get("alt") == 'UN "CANE"' and b"<p translate=no>Resta" in output
    old = shouted("a.html", '<meta charset="windows-1252"><p>però €'.encode("cp1252"))[0]
    assert old.decode("cp1252").endswith("PERÒ €")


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


def letter():
    document = docx.Document()
    document.add_heading("ba ca da")
    paragraph = document.add_paragraph("ba c")
    paragraph.add_run("a ")
    paragraph.add_run("da fa. Ga").bold = True
    paragraph.add_run(" ha la ba ca\tla ma ")
    underlined = '<w:r><w:rPr><w:u w:val="single"/></w:rPr><w:t>ha</w:t></w:r>'
    link = f'<w:hyperlink {nsdecls("w")} w:anchor="a">{underlined}</w:hyperlink>'
    paragraph._p.append(parse_xml(link))
    stages = [f'<w:fldChar w:fldCharType="{stage}"/>' for stage in ("begin", "separate", "end")]
    footer = document.sections[0].footer.paragraphs[0]
    footer.add_run("ga ")
    for inner in (stages[0], "<w:instrText>PAGE</w:instrText>", stages[1], "<w:t>1</w:t>", stages[2]):
        footer._p.append(parse_xml(f"<w:r {nsdecls('w')}>{inner}</w:r>"))
    document.add_table(1, 1).cell(0, 0).text = "fa ga ha"
    document.save(contents := io.BytesIO())
    return contents.getvalue()


def test_word_keeps_styles_links_fields_and_tables():
    output, sentences = shouted("a.docx", letter())
    assert sentences == ["ba ca da", "ba ca da fa.", "Ga ha la ba ca", "la ma ha", "fa ga ha", "ga 1"]
    document = docx.Document(io.BytesIO(output))
    heading, paragraph = document.paragraphs
    assert (heading.style.name, paragraph.text) == ("Heading 1", "BA CA DA FA. GA HA LA BA CA\tLA MA HA")
    assert [run.text for run in paragraph.runs if run.bold] == ["DA FA. GA"] and paragraph.hyperlinks[0].runs[
        0
    ].underline
    footer = document.sections[0].footer.paragraphs[0]._p
    assert [x.tag.split("}")[1] for x in footer.xpath("w:r/*")] == [
        "t",
        "fldChar",
        "instrText",
        "fldChar",
        "t",
        "fldChar",
    ]
    assert document.tables[0].cell(0, 0).text == "FA GA HA"


@pytest.mark.heavy
def test_libreoffice_reads_a_translated_word_file(both_ways):
    Path("in.docx").write_bytes(letter())
    translator = Translator.load(both_ways)
    translator.translate_file("in.docx", "out.docx")
    subprocess.run(["soffice", "--headless", "--convert-to", "txt:Text", "out.docx"], check=True, capture_output=True)
    assert translator.translate(["fa ga ha"])[0] in Path("out.txt").read_text()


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
    ("a.html", "<span>Ho fame.</span><span>Dove sei?<sup>1</sup> Qui.</span>", ["Ho fame.", "Dove sei?1", "Qui."]),
    ("a.html", "<nav><a>Casa</a><a>Libri</a> | <a>Chi siamo</a></nav>", ["Casa", "Libri", "| Chi siamo"]),
    (
        "a.srt",
        cues("[musica]", "dove sei?", "♪ uno ♪", "♪ due ♪", "— Ho fame\n— Anch'io", "MARCO: Sì."),
        ["[musica]", "dove sei?", "uno", "due", "Ho fame", "Anch'io", "Sì."],
    ),
    (
        "a.srt",
        cues("Ho fame", "Il cane", "è nero", "Dove sei").replace("\n\n", "\n"),
        ["Ho fame", "Il cane è nero", "Dove sei"],
    ),
    ("a.srt", cues("Ho visto", "Tom.\n\nDove sei?"), ["Ho visto Tom.", "Dove sei?"]),
    ("a.vtt", "WEBVTT\n\n00:01.000 --> 00:02.000\n \nho fame\n\nNOTE resta", ["ho fame"]),
]


@pytest.mark.parametrize("name, text, expected", AS_PEOPLE_TYPE)
def test_each_sentence_of_a_file_as_people_type_it_is_translated_on_its_own(name, text, expected):
    output, sentences = shouted(name, text)
    assert sentences == expected and output.count(b"\n") == text.count("\n")


def test_a_page_break_ends_a_sentence_and_a_blank_to_fill_in_stays_underlined():
    document = docx.Document()
    paragraph = document.add_paragraph("Ho fame")
    paragraph.add_run().add_break(docx.enum.text.WD_BREAK.PAGE)
    paragraph.add_run("Firma del padre: ")
    paragraph.add_run("\t\t").underline = True
    document.save(contents := io.BytesIO())
    output, sentences = shouted("a.docx", contents.getvalue())
    (paragraph,) = docx.Document(io.BytesIO(output)).paragraphs
    assert sentences == ["Ho fame", "Firma del padre: "] and len(paragraph._p.xpath("w:r/w:br[@w:type='page']")) == 1
    assert "".join(run.text for run in paragraph.runs if run.underline) == "\t\t"


def test_a_page_is_read_as_browsers_read_it_and_written_as_it_declares():
    assert shouted("a.html", '<meta charset="iso-8859-1">l’euro €'.encode("cp1252"))[1] == ["l’euro €"]
    document = open_document("a.html", '<meta charset="utf-8">però'.encode("cp1252"), "cp1252")
    assert document.write(document.paragraphs, None).decode().endswith("però")

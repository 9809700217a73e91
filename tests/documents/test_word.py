"""Word files, read back by python-docx and by LibreOffice."""

import io
import subprocess
import zipfile
from pathlib import Path

import docx
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls

from nmt import InputError, Translator
from nmt.documents import word
from tests.documents.stand_ins import scrambling, translated, view
from tests.support import write_pairs


def run(text, properties=""):
    return f'<w:r><w:rPr>{properties}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def stage(name):
    return f'<w:r><w:fldChar w:fldCharType="{name}"/></w:r>'


def field(instruction, value):
    return (
        f"{stage('begin')}<w:r><w:instrText>{instruction}</w:instrText></w:r>{stage('separate')}{value}{stage('end')}"
    )


def word_file(*paragraphs):
    document = docx.Document()
    for paragraph in paragraphs:
        document.element.body.insert(-1, parse_xml(f"<w:p {nsdecls('w')}>{paragraph}</w:p>"))
    document.save(contents := io.BytesIO())
    return contents.getvalue()


def xml_of(data):
    return zipfile.ZipFile(io.BytesIO(data)).read("word/document.xml").decode()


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
    output, sentences, _ = translated("a.docx", letter())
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


def test_a_page_break_ends_a_sentence_and_a_blank_to_fill_in_stays_underlined():
    document = docx.Document()
    paragraph = document.add_paragraph("Ho fame")
    paragraph.add_run().add_break(docx.enum.text.WD_BREAK.PAGE)
    paragraph.add_run("Firma del padre: ")
    paragraph.add_run("\t\t").underline = True
    document.save(contents := io.BytesIO())
    output, sentences, _ = translated("a.docx", contents.getvalue())
    (paragraph,) = docx.Document(io.BytesIO(output)).paragraphs
    assert sentences == ["Ho fame", "Firma del padre: "] and len(paragraph._p.xpath("w:r/w:br[@w:type='page']")) == 1
    assert "".join(run.text for run in paragraph.runs if run.underline) == "\t\t"


def test_what_a_reader_sees_is_translated_and_one_line_tells_of_the_rest():
    changes = f"<w:ins>{run('ora ')}</w:ins><w:del><w:r><w:delText>mai </w:delText></w:r></w:del>"
    data = word_file(
        *(run("Tom ") + run("non ", flag) + run("viene.") for flag in ("<w:vanish/>", "<w:strike/>")),
        run("Lei ") + changes + run("dorme."),
        '<w:pPr><w:pStyle w:val="SourceCode"/></w:pPr>' + run("make foto"),
    )
    with zipfile.ZipFile(contents := io.BytesIO(data), "a") as archive:
        archive.writestr("word/charts/chart1.xml", "<a/>")
    output, sentences, note = translated("a.docx", contents.getvalue())
    assert sentences == ["Tom viene.", "Tom viene.", "Lei ora dorme."] and xml_of(output).count("non ") == 2
    assert "<w:ins>" not in xml_of(output) and "mai " not in xml_of(output) and "make foto" in xml_of(output)
    assert all(part in note for part in ("1 hidden passage", "1 struck-out passage", "1 chart", "tracked changes"))


def test_a_field_holds_its_own_value_in_a_persons_translation(both_ways):
    Path("in.docx").write_bytes(word_file(run("ba ") + field("A", run("12")) + run(" ca ") + field("B", run("3"))))
    write_pairs(Path("memory.tsv"), [("hch", "tar"), ("ba 12 ca 3", "co 3 bo 12")])
    Translator.load(both_ways, memory="memory.tsv").translate_file("in.docx", "out.docx")
    texts = [x.text.strip() for x in docx.Document("out.docx").element.xpath("//w:t | //w:instrText")]
    assert texts == ["co", "B", "3", "bo", "A", "12"]


@pytest.mark.parametrize("seed", range(5))
def test_a_link_that_holds_a_fields_end_stays(seed):
    opening = field("REF a", "").removesuffix(stage("end"))
    data = word_file(f'{opening}<w:hyperlink w:anchor="a">{run("Il gatto dorme.")}{stage("end")}</w:hyperlink>')
    output = translated("a.docx", data, scrambling(seed))[0]
    stages = docx.Document(io.BytesIO(output)).element.xpath("//w:fldChar/@w:fldCharType")
    assert view("a.docx", output)[0] == view("a.docx", data)[0] and stages == ["begin", "separate", "end"]


def test_paragraphs_and_runs_take_the_direction_of_the_new_language():
    data = word_file('<w:pPr><w:keepNext/><w:jc w:val="both"/></w:pPr>' + run("Casa", "<w:b/>"))
    there = translated("a.docx", data, lambda _: "البيت\x01", "ar")[0]
    assert "<w:keepNext/><w:bidi/><w:jc" in xml_of(there) and "<w:b/><w:bCs/><w:rtl/>" in xml_of(there)
    back = xml_of(translated("a.docx", there, lambda _: "House")[0])
    assert "House" in back and "<w:bidi" not in back and "<w:rtl" not in back


def test_a_file_whose_tree_would_not_fit_in_memory_is_refused(monkeypatch):
    monkeypatch.setattr(word, "MAX_TAGS", 1000)
    with pytest.raises(InputError, match="past the limit"):
        translated("a.docx", word_file(*[""] * 1000))


def test_a_footnotes_number_and_a_tab_to_the_margin_are_no_part_of_a_word():
    note = run("1", '<w:vertAlign w:val="superscript"/>')
    data = word_file(
        run("Il cane") + note + run(" dorme"), run("Nome") + '<w:r><w:ptab w:leader="none"/></w:r>' + run("Data")
    )
    output, sentences, _ = translated("a.docx", data)
    assert sentences == ["Il cane dorme", "Nome", "Data"] and "superscript" in xml_of(output)

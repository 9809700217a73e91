"""A draft goes to a reviewer in a sheet, and comes back. openpyxl and LibreOffice stand in for the reviewer."""

import random
import shutil
import subprocess
from pathlib import Path

import docx
import openpyxl
import pytest

from nmt import InputError, Translator
from nmt.config.schema import Reading
from nmt.corpus.reader import read_corpus
from nmt.documents.memory import Memory
from tests.support import call, read_json, train, write_pairs

TEXT = "Ba ca da! Fa **ga** ha?\n\n- =la ma ba\n\nBa ca da!\n\n@da fa\n"


def rows_of(path):
    header, *rows = openpyxl.load_workbook(path).active.iter_rows()
    return [{name.value.split(" (")[0]: cell for name, cell in zip(header, row, strict=True)} for row in rows]


def reviewed(path, *changes):
    """Types each row's changes into the sheet."""
    rows = rows_of(path)
    for row, changed in zip(rows, changes, strict=False):
        for name, value in changed.items():
            row[name].value = value
    rows[0]["Source"].parent.parent.save(path)
    return rows


@pytest.fixture
def command(exported):
    Path("in.txt").write_text(TEXT)
    return "translate", exported, "--file", "in.txt", "--review", "sheet.xlsx"


def test_the_sheet_has_each_sentence_once_as_text_with_its_place_doubt_and_near_match(command, exported):
    write_pairs(Path("memory.tsv"), [("hch", "tar"), ("Ba ca fa!", "Near enough!")])
    Path("in.txt").write_text(f"{TEXT}\nДом.\n")
    assert call(*command, "--memory", "memory.tsv").code == 0
    rows, sheet = rows_of("sheet.xlsx"), openpyxl.load_workbook("sheet.xlsx").active
    assert [row["Source"].value for row in rows] == ["Ba ca da!", "Fa ga ha?", "=la ma ba", "@da fa", "Дом."]
    assert [row["Place"].value for row in rows] == ["Line 1 and later", "Line 1", "Line 3", "Line 7", "Line 9"]
    assert rows[2]["Draft"].value == Translator.load(exported).translate_document("=la ma ba")
    assert rows[0]["Near match"].value.startswith("Near enough!") and not rows[1]["Near match"].value
    assert not any(row["Correction"].value or row["Accept"].value for row in rows)
    assert all(cell.data_type == "s" for row in rows for cell in row.values() if cell.value)
    assert sheet.freeze_panes == "A2" and all(row["Source"].alignment.wrap_text for row in rows)
    assert sheet.row_dimensions[6].height >= 30  # the doubt takes several lines
    assert "script" in rows[-1]["Doubt"].value
    assert all(bool(row["Doubt"].value) == bool(row["Draft"].fill.patternType) for row in rows)


def test_the_same_command_finishes_the_document_and_leaves_the_sheet_alone(command, exported):
    call(*command)
    assert "never replaced" in call(*command, "--memory", "sheet.xlsx").error
    rows = reviewed(
        "sheet.xlsx", {"Correction": "One,\ntwo!"}, {"Correction": "Three **four** five?"}, {"Accept": "Yes"}
    )
    saved = Path("sheet.xlsx").read_bytes()
    older = [("hch", "tar"), *((row["Source"].value, "An older one!") for row in rows)]
    assert "--memory sheet.xlsx" in call(*command, "--memory", write_pairs(Path("older.tsv"), older)).error
    assert call(*command, "--memory", "sheet.xlsx", "--output", "out.txt").code == 0
    first, second, *_ = lines = Path("out.txt").read_text().split("\n\n")
    assert first.replace("**", "") == "One, two! Three four five?" and first.count("**") == 2
    assert second == f"- {rows[2]['Draft'].value}" and lines[2] == "One, two!"
    assert Path("sheet.xlsx").read_bytes() == saved
    translator = Translator.load(exported, memory="sheet.xlsx")
    found = translator.translate_n_best([row["Source"].value for row in rows])
    assert [best.from_memory for (best,) in found] == [True, True, True, False]


def test_what_is_unclear_is_left_out_and_named(command, caplog):
    call(*command)
    reviewed(
        "sheet.xlsx", {"Draft": "Typed over"}, {"Accept": "ask Ana"}, {"Correction": "yes"}, {"Correction": "Mine"}
    )
    assert read_corpus("sheet.xlsx", Reading())[0].targets == ["Mine"]
    assert all(x in caplog.text for x in ("row 2 ", "Draft has been edited", "ask Ana", "put yes under Accept"))


def test_a_sheet_that_has_lost_a_column_still_gives_no_draft_as_a_persons():
    rows = [("Source (it)", "Draft (en)", "Accept"), ("Non lo so.", "I know.", ""), ("Piove.", "It rains.", "yes")]
    Path("sheet.tsv").write_text("\n".join(map("\t".join, rows)))
    assert read_corpus("sheet.tsv", Reading())[0].targets == ["It rains."]


def test_another_file_is_never_replaced_by_a_sheet(command):
    openpyxl.Workbook().save("sheet.xlsx")
    assert "not a review sheet" in call(*command).error


def test_a_sorted_sheet_trains_with_its_persons_rows_alone(command, corpus):
    call(*command)
    rows = reviewed("sheet.xlsx", {"Correction": "One two!"}, {"Accept": "no"}, {}, {"Accept": "x"})
    header, *values = openpyxl.load_workbook("sheet.xlsx").active.values
    book = openpyxl.Workbook()
    for row in (header, *reversed(values)):
        book.active.append([f" {cell}" if cell else None for cell in reversed(row)])
    book.active.row_dimensions[2].hidden = True
    book.save("sorted.xlsx")
    turned = read_corpus("sorted.xlsx", Reading("tar", "hch"))[0]
    assert turned.sources == [rows[3]["Draft"].value, "One two!"]
    train("run", corpus, "trainer.max_steps=1", "test=false", "+data.extra.sheet.path=sorted.xlsx")
    assert read_json("run/metrics.json")["data/extra/sheet/pairs"] == 2


def test_a_word_file_gets_its_marks_back(exported):
    letter = docx.Document()
    letter.add_paragraph("ba ca ").add_run("da").bold = True
    letter.save("in.docx")
    Translator.load(exported).translate_file("in.docx", review="sheet.xlsx")
    reviewed("sheet.xlsx", {"Correction": "do co bo mine"})
    Translator.load(exported, memory="sheet.xlsx").translate_file("in.docx", "out.docx")
    (paragraph,) = docx.Document("out.docx").paragraphs
    assert paragraph.text == "do co bo mine" and sum(bool(run.bold) for run in paragraph.runs) == 1
    with pytest.raises(InputError, match="must end in .xlsx"):
        Translator.load(exported).translate_file("in.docx", review="sheet.csv")


@pytest.mark.heavy
@pytest.mark.skipif(not shutil.which("soffice"), reason="needs LibreOffice")
@pytest.mark.parametrize(
    "form", ["xlsx", "ods", "csv:Text - txt - csv (StarCalc):59,34,76", "csv:Text - txt - csv (StarCalc):44,34,76"]
)
def test_libreoffice_may_save_the_sheet_in_any_form(command, form, tmp_path):
    write_pairs(Path("memory.tsv"), [("hch", "tar"), ("Ba ca fa!", "Near, enough!")])
    call(*command, "--memory", "memory.tsv")
    rows = reviewed("sheet.xlsx", {"Correction": 'Perché, "sì"; no'}, {}, {"Accept": "yes"}, {"Correction": "- 1/2"})
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    subprocess.run(
        ["soffice", profile, "--headless", "--convert-to", form, "--outdir", "saved", "sheet.xlsx"], check=True
    )
    corpus = read_corpus(str(*Path("saved").iterdir()), Reading("hch", "tar"))[0]
    assert corpus.sources == [rows[n]["Source"].value for n in (0, 2, 3)]
    assert corpus.targets == ['Perché, "sì"; no', rows[2]["Draft"].value, "- 1/2"]


ROWS = [
    ("Prendi 2 pastiglie alle 8:30.", "At 8:30, take 2 tablets."),
    ("Il <f0>gatto</f0> dorme.", "The <f0>cat</f0> sleeps."),
    ("«Vieni qui.»", "“Come here.”"),
    ("Sono 102 metri.", "It is a hundred and two metres."),
    ("Vale 10².", "It is 10²."),
    ("Tra 3 e 3.", "From 3 to 3."),
    ("Dista 10 km.", "It is 10 km (6 miles) away."),
]
LOOKED_UP = {
    "Prendi 5 pastiglie alle 2.": "At 2, take 5 tablets.",
    "PRENDI 2 PASTIGLIE ALLE 8:30.": "AT 8:30, TAKE 2 TABLETS.",
    "«Prendi 2 pastiglie alle 8:30.»": "«At 8:30, take 2 tablets.»",
    "Il gatto dorme.": "The cat sleeps.",
    "Vieni qui.": "Come here.",
    "Prendi 1 pastiglie alle 8:30.": None,
    "Sono 103 metri.": None,
    "Sono 10² metri.": None,
    "Vale 102.": None,
    "Tra 3 e 4.": None,
    "Dista 80 km.": None,
    "Il Gatto dorme.": None,
    "Il <f1>gatto</f1> dorme.": None,
}


def test_a_memory_adapts_a_row_only_where_that_is_safe():
    assert {sentence: Memory(ROWS).get(sentence) for sentence in LOOKED_UP} == LOOKED_UP


def test_an_adapted_row_is_doubted_and_a_persons_signs_stay(exported):
    rows = [("hch", "tar"), ("ba 21 ca", "May 21st"), ("da fa", "Press <Enter> for 2 * 3 * 4")]
    translator = Translator.load(exported, memory=write_pairs(Path("memory.tsv"), rows))
    (exact,), (adapted,) = translator.translate_n_best(["ba 21 ca", "ba 22 ca"])
    assert not exact.doubt and "adapted" in adapted.doubt and adapted.confidence is None
    doubts = []
    written = translator.translate_document("da fa\n\n<i>da</i> fa\n\nba 22 ca", on_doubts=doubts.extend)
    assert written.replace("<i>", "").replace("</i>", "").count(rows[2][1]) == 2
    assert [doubt.source for doubt in doubts] == ["ba 22 ca"]


def test_a_corpus_that_resembles_a_sheet_is_read_by_the_columns_that_are_named():
    Path("pairs.tsv").write_text("Source\tDraft\tFinal\tCheck\nPiove.\tIt rain.\tIt rains.\tdone\n")
    assert read_corpus("pairs.tsv", Reading(columns=["Source", "Final"]))[0].targets == ["It rains."]


def test_the_nearest_matches_of_many_sentences_are_those_of_each():
    rng = random.Random(0)
    sentences = [" ".join(rng.choices(["uno", "due", "tre", "quattro"], k=6)) for _ in range(60)]
    memory = Memory((sentence, sentence.upper()) for sentence in sentences[:30])
    expected = [near[0].similarity if (near := memory.near(sentence)) else 0 for sentence in sentences]
    assert [x.similarity if x else 0 for x in memory.nearest(sentences)] == pytest.approx(expected)

"""Where columns could be read in two ways, the reader asks, and the words that it offers work."""

import re
import shlex
from pathlib import Path

import pytest

from nmt import InputError, PairsFile, Translator, load_config
from nmt.config.schema import Reading
from nmt.corpus.reader import read_corpus
from nmt.documents.resources import Resources
from nmt.text.tokenizers import Direction
from tests.corpus.test_reader import PAIRS, plain, read, written
from tests.support import call, read_json, reversal_pairs, train

REVISED = [(a, b, b.replace("e", "a", 1) + "!") for a, b in PAIRS]
LEXICON = [("Lexeme Form", "Grammatical Info", "Gloss"), ("scuola", "Noun", "school"), ("bere", "Verb", "drink")]
IT_EN = {"source_lang": "it", "target_lang": "en"}


@pytest.mark.parametrize("languages", [{}, IT_EN], ids=["plain", "languages"])
@pytest.mark.parametrize(
    "rows",
    [
        [("Italian", "English (draft)", "English (corrected)"), *REVISED],
        [("Italian", "English", "Correction"), *((a, b, "") for a, b in PAIRS)],
        [("Italian", "English", "Ana's"), *REVISED],
        [("Italian", "English", "English"), *REVISED],
        REVISED,
    ],
)
def test_two_translations_get_a_question_whose_answers_work(rows, languages):
    with pytest.raises(InputError, match=r"column B.*column C") as refusal:
        read(written(rows), "pairs.csv", **languages)
    offered = shlex.split(re.search(r"as in (.*?)( or |$)", str(refusal.value))[1])
    assert read(written(rows), "pairs.csv", columns=load_config(*offered).data.columns, **languages)[0] == PAIRS


def test_a_header_that_nothing_knows_is_shown_and_offered():
    rows = [
        ("Hablante", "Shipibo-Konibo", "Castellano"),
        ("Hablante A", "Jakon.", "Bueno."),
        ("Hablante B", "Irake.", "Gracias."),
    ]
    with pytest.raises(
        InputError, match=r"column A \(Hablante\), “Hablante A”; column B \(Shipibo-Konibo\)"
    ) as refusal:
        read(written(rows), "pairs.csv")
    columns = load_config(shlex.split(str(refusal.value).rpartition(" or ")[2])[0]).data.columns
    assert read(written(rows), "pairs.csv", columns=columns)[0] == [row[1:] for row in rows[1:]]


@pytest.mark.parametrize(
    "header, third",
    [
        (("Italian", "English", "Notes"), lambda n, b: f"Asked speaker {n} about this twice"),
        (("src", "ref", "mt"), lambda n, b: b + "!"),
        (("Italian", "English", "Corrected?"), lambda n, b: "yes"),
    ],
)
def test_a_column_that_cannot_be_the_translation_raises_no_question(header, third):
    rows = [header, *((a, b, third(n, b)) for n, (a, b) in enumerate(PAIRS))]
    assert read(written(rows), "pairs.csv")[0] == read(written(rows), "pairs.csv", **IT_EN)[0] == PAIRS


def glossary(contents, name="terms.txt", **options):
    Path(name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return Resources(Direction("it", "en"), {}, {"glossary": [PairsFile(name, **options)]})


def test_a_glossary_is_read_as_a_cat_tool_reads_it():
    text = "# Glossary\ncane\thound\ngatto\tfeline\tsolo in casa\nmedico; dottore\tdoctor; physician\nperché\twhy\n"
    for contents in (text, text.encode("cp1252")):
        resources = glossary(contents, encoding="cp1252")
        found = resources.glossary(Direction("it", "en")).find("cane gatto dottore medico perché")
        assert [term for *_, term in found] == ["hound", "feline", "doctor", "doctor", "why"]
    with pytest.raises(InputError, match="--encoding"):
        glossary(text.encode("cp1252"))
    rows = [("cane", "hound"), ("EN", "IT"), ("porta", "gate")]
    assert glossary(written([("it", "en"), *rows]), "terms.csv").pairs("glossary") == rows


def test_an_unfinished_row_does_not_cost_a_glossary_its_third_column():
    text = "Italian\tPart of speech\tEnglish\ngatto\tnoun m.\tcat\ncane\tnoun m.\nre\tnoun\tking\n"
    assert (
        glossary(text).pairs("glossary")
        == glossary(text, columns=["A", "C"]).pairs("glossary")
        == [("gatto", "cat"), ("re", "king")]
    )


def test_remembered_headers_that_name_no_language_leave_the_order_to_the_text():
    rows = [("source", "target"), *((b, a) for a, b in PAIRS)]
    assert read(written(rows), "pairs.csv", known_headers=("source", "target"), **IT_EN)[0] == PAIRS


def test_each_file_of_a_command_has_its_own_columns(exported):
    Path("terms.csv").write_text(written([*LEXICON, ("ba", "Noun", "TERM")]))
    Path("memory.csv").write_text(written([("Mine!", "a note here", "ca da"), ("Yours!", "another one", "da da")]))
    command = "translate", exported, "--memory", "memory.csv", "--columns", "C,A", "--glossary", "terms.csv"
    assert "--columns 'Lexeme Form,Gloss'" in call(*command, "ba").error
    first, second = call(*command, "--columns", "Lexeme Form,Gloss", "fa ba ga", "ca da").out.splitlines()
    assert "TERM" in first and second == "Mine!"


def test_a_model_remembers_its_corpuss_headers():
    header = "Speaker", "Theirs", "Ours"
    Path("pairs.tsv").write_text(
        plain([header, *((f"Voice {n}", b, a) for n, (a, b) in enumerate(reversal_pairs(100)))])
    )
    Path("more.tsv").write_text(plain([header[::-1], ("ma ma", "Mine!", "Voice 1"), ("la la", "Yours!", "Voice 2")]))
    with pytest.raises(InputError, match="Which columns"):
        read_corpus("more.tsv", Reading())
    train("run", "pairs.tsv", "data.columns=[Ours,Theirs]", "trainer.max_steps=1", "+data.extra.more.path=more.tsv")
    assert call("export", "run", "export", "--no-page").code == 0
    for model in ("run", "export"):
        assert Translator.load(model, memory="more.tsv").translate(["ma ma"]) == ["Mine!"]
    assert call("evaluate", "checkpoint=run", "data.test=more.tsv", "hydra.run.dir=scores").code == 0
    assert read_json("scores/metrics.json") and "Mine!" in next(Path("scores").rglob("references.txt")).read_text()

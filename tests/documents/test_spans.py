"""Spans, terms and the memory: what a model reads, and what is guaranteed of its output."""

import json
import random
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nmt import Translator
from nmt.corpus.pairs import Corpus
from nmt.corpus.placeholders import pairs_with_placeholders, word_translations
from nmt.documents.checking import fault_in
from nmt.documents.glossary import Glossary
from nmt.documents.plain_text import text_document
from nmt.documents.protecting import Protector
from nmt.documents.restoring import restored
from nmt.documents.segments import CLOSE, MARK, OPEN, kind_and_number
from nmt.inference import engine
from nmt.text.alphabet import Alphabet
from nmt.text.spans import NUMBER_PLACEHOLDERS, PLACEHOLDERS
from tests.support import call, finish, lines_of, read_json, reversal_pairs, start, write_pairs

SPANS = ["https://example.org/a_(b)?x=1.&y=2", "a.b@example.org", "{name}", "{{ n }}", "%(count)d", "18:30", "12.450"]
SPANS += ["A320", "HTTPS://A.IT/B", "example.com/a", "esempio.it", "%.2f", "$1200", "+39 055 123 4567", "100%", "77"]
SPANS += ["120 €", "-64", "/usr/local/bin", "docs/libro.md", r"C:\Dati\a.txt", "[X22X]", "@anna", "H₂O"]
SPANS += ["josé@posta.it", "perché.docx", "Foto.JPG", "1½", r"C:\Program Files\Mio Programma\a.txt", "Где ключи"]


def protector(placeholders=False, terms=(), marks="'\"", spelling="", written="", languages=(None, None)):
    tokenizers = SimpleNamespace(
        alphabet=lambda _: Alphabet(("Latn",), marks, True, "", spelling, written),
        direction=lambda _: SimpleNamespace(codes=languages),
        placeholder_characters=PLACEHOLDERS * placeholders,
        source=SimpleNamespace(name="subword", encode=lambda word: [0] if word == "Tom" else [0, 0, 0]),
        source_characters=set(".,?!:-"),
        knows=lambda word, _: word in ("casa", "due", "Dieci", "2", "cinque", "sette"),
    )
    return Protector(tokenizers, None, Glossary(terms))


def through(text, output, sources=None, **settings):
    """`sources` has, for each word of the `output`, the word of the model's input that it attends to."""
    document = text_document(text)
    sentence = protector(**settings).in_document(document.segments[0])
    read, written = sentence.read.split(), output.split()
    attention = np.eye(len(read))[sources or np.minimum(range(len(written)), len(read) - 1)]
    return document.write([restored(sentence, output, read, written, attention, "Dieci due".count).text], None).decode()


@pytest.mark.parametrize("span", SPANS)
def test_a_span_is_protected_whole(span):
    assert protector().in_document(f"Vedi {span}, ora!").read == "Vedi 10, ora!"
    assert protector(placeholders=True).sentence(f"Vedi {span}.").read in (
        f"Vedi {x[0]}." for x in (PLACEHOLDERS, NUMBER_PLACEHOLDERS)
    )


@pytest.mark.parametrize(
    "text, output, sources, expected",
    [
        ("Ho 35 euro", "I have 10 euros", [0, 0, 1, 2], "I have 35 euros"),
        ("Ho 35 euro", "I have 100 10 euros", [0, 0, 1, 1, 2], "I have 35 euros"),
        ("Ho 35 euro", "I have ten euros", [0, 0, 1, 2], "I have 35 euros"),
        ("Ho 35 euro", "I have euros", [0, 0, 2], "I have 35 euros"),
        ("Dieci libri costano 1200 euro", "10 books cost 10 euros", None, "10 books cost 1200 euros"),
        ("Il **gatto** nero dorme", "The black cat sleeps", [0, 2, 1, 3], "The black **cat** sleeps"),
        (
            "Vedo [il *gatto* nero](a.md) 😀 qui",
            "I see the black cat here",
            [0, 0, 1, 3, 2, 4],
            "I see [the black *cat*](a.md) 😀 here",
        ),
        ("Ieri <t1/> e <t2/>oggi", "Yesterday and today", None, "Yesterday <t1/> and <t2/>today"),
        ("«Ho fame.»", "I'm hungry.", None, "«I'm hungry.»"),
        ("Disse “ciao” a Tom", 'He said "hi" to Tom', [0, 0, 1, 2, 3], "He said “hi” to Tom"),
        ("NON APRIRE esempio.it", "Don't open 10", None, "DON'T OPEN esempio.it"),
        ("Prendi due pillole ogni 2 ore", "Take 2 pills every 2 hours", None, "Take 2 pills every 2 hours"),
        ("Tom ha < 18 anni", "Tom is 10 years old", None, "Tom is < 18 years old"),
        ("Il pane costa 5‑10 euro", "Bread costs 10 3 euros", [1, 2, 3, 3, 4], "Bread costs 5‑10 euros"),
        ("Il gatto dorme", "The <cat \ufffd 3 sleeps", [0, 1, 1, 1, 2], "The cat sleeps"),
        ("Papa Giovanni XXIII", "Pope John 10", None, "Pope John XXIII"),
        ("Nome: ________", "Name.", None, "Name ________"),
        ("☐ Sì → no", "Yes no", None, "☐ Yes → no"),
        ("\\v 1 Tom dorme.", "Tom sleeps.", None, "\\v 1 Tom sleeps."),
        (
            "Il gatto (nero) dorme; io no",
            "The black cat sleeps , I don't",
            [0, 2, 1, 3, 3, 4, 5],
            "The (black) cat sleeps ; I don't",
        ),
    ],
)
def test_spans_and_marks_go_where_the_model_put_their_words(text, output, sources, expected):
    assert through(text, output, sources) == expected


def test_a_model_without_placeholders_for_numbers_reads_a_small_number_in_words():
    assert protector(languages=("it", "en")).sentence("Cinque o 35 nel 1990.").read == "Cinque o sette nel 10."
    assert (
        through("Ho 35 cani e 3 gatti.", "I have seven cats and five dogs.", languages=("it", "en"))
        == "I have 3 cats and 35 dogs."
    )


def test_the_corpus_says_what_a_word_is():
    pairs = [(f"ye7 m+k+ {x} (a)", f"good {x} (a) 3월") for x in range(100, 150)]
    alphabet = Alphabet.of(*zip(*pairs, strict=True))
    assert (alphabet.spelling, alphabet.written, alphabet.signs) == ("+7", "3", "()")
    sentence = protector(True, spelling="+7", written="3").sentence("ye7 m+k+ 7 A320")
    assert sentence.read == f"ye7 m+k+ {NUMBER_PLACEHOLDERS[0]} {PLACEHOLDERS[0]}"
    kept = f"{NUMBER_PLACEHOLDERS[0]} {PLACEHOLDERS[0]}"
    assert [fault_in(x, sentence) for x in (f"3월 {kept}", f"4월 {kept}", kept[0])] == [None, "added", "lost"]


def test_a_numbers_placeholder_is_trained_only_where_numbers_stand():
    words = list(zip(["due", "tre", "quattro", "sei"], ["two", "three", "four", "six"], strict=True))
    pairs = [(f"Ho {a} Cani{x}", f"I have {b} Dogs{x}") for a, b in words for x in "abcdefghijklmnop"]
    sources, targets = zip(*pairs, *[("Tu sei Tom", "You are Tom")] * 9, strict=True)
    for languages in (("it", "en"), ("qaa", "en")):
        made_up = pairs_with_placeholders(Corpus(sources, [targets]), 300, random.Random(0), PLACEHOLDERS, languages)
        with_numbers = [x for x in made_up.targets if set(x) & set(NUMBER_PLACEHOLDERS)]
        assert len(with_numbers) > 100 and all(re.match(f"I have [{NUMBER_PLACEHOLDERS}] ", x) for x in with_numbers)


def test_a_translation_that_fails_the_check_is_searched_again_or_else_mended_and_doubted(both_ways, monkeypatch):
    translator = Translator.load(both_ways)
    first, second = translator.translate_n_best(["ba ca da fa"], 2, beam_size=8)[0]
    monkeypatch.setattr(engine, "SECOND_MARGIN", 99)
    monkeypatch.setattr(engine, "fault_in", lambda text, _: "added" if text == first.text else None)
    assert translator.translate(["ga ha", "ba ca da fa"], beam_size=1)[1] == second.text
    monkeypatch.setattr(engine, "fault_in", lambda *_: "added")
    ((kept,),) = translator.translate_n_best(["ba ca da fa"], beam_size=8)
    assert kept.text == first.text and "a number or sign that the original does not have" in kept.doubt


@pytest.mark.parametrize("run", ["trained", "both_ways"])
def test_a_line_keeps_its_signs_with_or_without_attention_and_a_long_one_is_whole(run, request):
    translator, line = Translator.load(request.getfixturevalue(run)), "ba ca ≥ 18 da § fa 5‑10"
    (output,) = translator.translate([line])
    assert output == translator.translate_n_best([line], attention=True)[0][0].text
    assert sorted(re.findall(r"[^a-z ]+", output)) == ["18", "5‑10", "§", "≥"]
    assert "4711" in translator.translate(["ba ca da fa. " * 200 + "ga 4711 ha"])[0][-30:]


def test_the_model_reads_the_case_and_the_apostrophes_that_it_knows():
    assert protector().in_document("DOV’È IL CANE DI TOM?").read == "Dov'è il cane di Tom?"
    assert protector().sentence("L’uomo dice «sì»").read == 'L\'uomo dice "sì"'
    assert protector(marks="’“”").sentence("L'uomo dice “sì”").read == "L’uomo dice “sì”"


WORDS = st.sampled_from(["ba", "Ca", ".", ",", "10", "20", "7", '"', *PLACEHOLDERS[:3]])


@given(st.lists(st.sampled_from(["ba", "ba", "**", "<i>", "</i>", "<img/>", "😀", "«"]), max_size=9), st.data())
def test_whatever_the_model_writes_each_span_and_mark_is_there_once(words, data):
    spans = data.draw(st.lists(st.sampled_from(SPANS), max_size=10, unique=True))
    shuffled = data.draw(st.permutations([*words, *(f"; {span} ;" for span in spans), "ca"]))
    (marked,) = text_document("x " + " ".join(shuffled).replace("** ", "**")).segments
    sentence, written = (
        protector(data.draw(st.booleans())).in_document(marked, True),
        data.draw(st.lists(WORDS, min_size=1)),
    )
    random = np.random.default_rng(len(written))
    attention = random.dirichlet([0.3] * len(sentence.read.split()), len(written))
    output = restored(sentence, " ".join(written), sentence.read.split(), written, attention).text
    assert [output.count(x) for x in (*spans, "😀", "«")] == [marked.count(x) for x in (*spans, "😀", "«")]
    assert sorted(MARK.findall(output)) == sorted(MARK.findall(marked)) and not set(output) & set(PLACEHOLDERS)
    opened = []
    for kind, number in map(kind_and_number, MARK.findall(output)):
        opened += [number] if kind == OPEN else []
        assert kind != CLOSE or opened.pop() == number


def test_the_longest_term_wins_and_a_model_without_placeholders_has_its_own_words_replaced():
    terms = [("gatto", "tomcat"), ("gatto nero", "panther"), ("il gatto", "it"), ("Roma", "Rome")]
    assert through("Il gatto nero dorme", "The black cat sleeps", [0, 2, 1, 3], terms=terms) == "The panther sleeps"
    assert through("Gatto e roma", f"{PLACEHOLDERS[0]} and x", terms=terms, placeholders=True) == "Tomcat and x"
    assert protector(True, terms).sentence("gattone").read == "gattone"


def test_words_that_go_together_are_found():
    sources, targets = zip(*reversal_pairs(100), strict=True)
    lexicon, _ = word_translations(
        Corpus([x.title() for x in sources], [[x.title().replace("o", "oo") for x in targets]])
    )
    assert lexicon == {f"{letter}a": f"{letter}oo" for letter in "BCDFGHLM"}


@pytest.mark.parametrize("run", ["trained", "both_ways"])
def test_a_document_keeps_its_lines_and_loses_no_span(run, request):
    translator = Translator.load(request.getfixturevalue(run))
    lines = ["ba ca da! Fa ga ha", "", f"\t- ba {' ca '.join(SPANS)} da\r", " ".join(["ba ca da fa"] * 200), "Где я?"]
    first, blank, marked, long, foreign = translator.translate_document("\n".join(lines)).split("\n")
    assert first == " ".join(translator.translate(["ba ca da!", "Fa ga ha"])) and (blank, foreign) == ("", lines[4])
    assert marked.startswith("\t- ") and marked.endswith("\r") and [x for x in SPANS[:-1] if marked.count(x) != 1] == []
    assert len(long.split()) > 512
    assert translator.translate(["7", "€ 35", "* * *"]) == ["7", "€ 35", "* * *"]


def test_a_recipes_model_keeps_spans_in_every_search(both_ways):
    translator = Translator.load(both_ways)
    for search in ({"beam_size": 1}, {"beam_size": 3}, {"mbr_samples": 4}):
        (output,) = translator.translate(["ba 1234 ca da www.a.org fa"], **search)
        assert re.findall(r"\d+", output) == ["1234"] and output.count("www.a.org") == 1


def test_a_memory_comes_back_as_written_offers_near_matches_and_follows_its_file(both_ways):
    write_pairs(Path("memory.tsv"), [("tar", "hch"), ("Mine, AS written", "ba ca da fa ga")])
    write_pairs(Path("terms.tsv"), [("ha la", "Term")])
    translator = Translator.load(both_ways, memory="memory.tsv", glossary="terms.tsv")
    (exact,), (near,) = translator.translate_n_best(["ba  ca da fa ga", "ba ca da fa ha la"])
    assert (exact.text, exact.from_memory, near.from_memory) == ("Mine, AS written", True, False)
    assert near.near_matches[0].translation == "Mine, AS written" and near.text.count("Term") == 1
    assert translator.translate(["Mine, AS written"], to="hch") == ["ba ca da fa ga"]
    assert translator.translate_document("ba <b>ca</b> da fa ga").replace("<b>", "").replace("</b>", "") == exact.text
    write_pairs(Path("memory.tsv"), [("hch", "tar"), ("ba ca da fa ga", "Corrected")])
    assert translator.translate_document("- ba ca da fa ga") == "- Corrected"
    record = json.loads(call("translate", both_ways, "--memory", "memory.tsv", "--json", "ba ca da fa ga").out)
    assert record["translations"][0]["from_memory"] and record["translations"][0]["confidence"] == 100
    assert "Cannot use the glossary" in call("translate", both_ways, "--glossary", "none.tsv", "ba").error


def test_the_confidence_is_the_chrf_to_expect(trained):
    from sacrebleu import sentence_chrf

    sources, references = (lines_of(trained / f"test/{name}.txt") for name in ("sources", "references"))
    translations = [best for (best,) in Translator.load(trained).translate_n_best(sources)]
    true = [sentence_chrf(x.text, [reference]).score for x, reference in zip(translations, references, strict=True)]
    expected = [x.confidence for x in translations]
    assert abs(np.mean(expected) - np.mean(true)) < 6 and np.corrcoef(expected, true)[0, 1] > 0.2
    assert (
        f"(chrF {read_json(trained / 'metrics.json')['test/chrf']:.0f} out of 100"
        in (trained / "train.log").read_text()
    )


def test_the_command_takes_documents_and_line_mode_points_to_them_once(trained, capsys):
    text = "  ba ca da! Fa ga ha\n\nba ca da {x}? Ba da\n"
    assert call("translate", trained, "--document", text[:-1]).out == Translator.load(trained).translate_document(text)
    assert (
        "Doubtful sentences" in capsys.readouterr().err
        and "--file" in call("translate", trained, "--document", "letter.docx").error
    )
    result = finish(start("translate", trained, stdin=-1, stderr=-1), text)
    assert result.error.count("--document") == 1 and len(result.out.splitlines()) == 3


def test_a_heading_gets_no_stop_but_a_sentence_keeps_its_own():
    assert protector().in_document("Il gatto").read == "Il gatto."
    assert through("# Il gatto nero", "The black cat .") == "# The black cat"
    assert through("Il gatto è nero.", "The cat is black.") == "The cat is black."
    assert through("แมวสีดำ", "The cat is black.") == "The cat is black."  # Thai has no stops


def test_a_term_that_the_model_knows_is_read_and_any_other_gets_a_placeholder():
    sentence = protector(placeholders=True, terms=[("casa", "home"), ("mansarda", "attic")])
    assert sentence.sentence("La casa ha una mansarda.").read == f"La casa ha una {PLACEHOLDERS[0]}."


def test_a_stand_in_that_the_model_takes_for_a_decade_leaves_no_ending():
    assert through("Costa 1200 euro.", "Costs 10s euros.") == "Costs 1200 euros."


def test_a_copied_sentence_in_an_unknown_script_and_a_cut_one_are_doubtful_but_an_address_is_not(both_ways):
    Path("in.txt").write_text("Где?\n\nwww.example.org\n", encoding="utf-8")
    assert Translator.load(both_ways).translate_file("in.txt", "out.txt") == [("Где?", "Где?", 0)]
    Path("in.txt").write_text("ba ca da fa")
    (doubt,) = Translator.load(both_ways).translate_file("in.txt", "out.txt", max_length_ratio=None, max_length=4)[:1]
    assert doubt.confidence is None


def test_an_ensemble_has_no_confidence(trained, barely_trained):
    assert Translator.load([trained, barely_trained]).translate_n_best(["ba ca"])[0][0].confidence is None

"""translate.html, opened from disk with no network. It holds the page's JavaScript equal to the Python code."""

import json
import os
import random
import shutil
from functools import partial
from pathlib import Path

import pytest

from nmt import InputError, Translator
from nmt.corpus.downloads import DEMO, fetch
from nmt.deploy.web_page import RUNTIME_SHA256, RUNTIME_URL, _for_javascript
from nmt.documents.checking import fault_in
from nmt.documents.protecting import Protector
from nmt.documents.restoring import restored
from nmt.documents.sentences import sentence_end
from tests.documents.stand_ins import scrambled, translated
from tests.documents.test_formats import AS_PEOPLE_TYPE, SUBTITLES
from tests.documents.test_properties import SCRAPS, TO_KEEP, WORDS
from tests.documents.test_review import LOOKED_UP, ROWS
from tests.documents.test_sentences import SPLIT
from tests.documents.test_spans import SPANS
from tests.support import call, lines_of, train, typed_into, write_pairs

AWKWARD = [
    'L\'amico, "ben-noto", paga $3.50 (o 1,000) alle 2:30 p.m.!',
    "Vedi https://example.org/a_b?x=1&y=2 e {nome} 😀 con a@example.org",
    "  - <img src=x onerror='window.ran = 1'> </script> ▁ ﬁne soft\xadhyphen İ ΣΑΣ",
    "שלום עולם 你好。 น้ำ\u200bเย็น ᎣᏏᏲ 𐐷 constructor __proto__",
    " ".join(["il gatto e il gatto e"] * 12),
    "",
    "Il **gatto nero** vede `a_b` e [il *cane*](a.md) a Roma. <b>Ho 35 libri. L’amico</b> ha 1 sedia.",
    "```\nil gatto\n```\n| Il cuoco | 12 € |\n- [ ] «NON APRIRE LA PORTA.» Disse: “il gatto” <t1/> [X2X] qui.",
    "La ragazza vede\nun cane grande e\nuna sedia.\nIl <i>cane</i> è qui. Sì. No.",
]


@pytest.fixture(autouse=True)
def _runtime(monkeypatch):
    monkeypatch.delenv("NMT_CACHE")  # the user's own cache, so that it is downloaded once
    try:
        fetch(RUNTIME_URL, RUNTIME_URL.rpartition("/")[2], RUNTIME_SHA256)
    except InputError:
        if os.environ.get("CI"):
            raise
        pytest.skip("needs to download ONNX Runtime Web")


@pytest.mark.parametrize(
    "settings",
    [
        "search.beam_size=3 search.max_length=20",
        "experiment=fast tokenizer.vocab_size=500 data.batch_tokens=300 model.lexical=true data.both_ways=true "
        "search.no_repeat_ngram=2 search.length_penalty=1.5 search.max_length=30 search.beam_size=3",
    ],
    ids=["words", "subwords"],
)
def test_the_page_gives_the_python_exports_translations(page, settings):
    # With spelling and spacing that a word model has to learn.
    Path("pairs.tsv").write_text("\n".join(lines_of(DEMO)[2:]).replace("'", "’").replace(".", " ."), encoding="utf-8")
    languages = "data.source_lang=it", "data.target_lang=en"
    train(
        "run", "pairs.tsv", *languages, "data.max_examples=200", "trainer.max_steps=45", "test=false", *settings.split()
    )
    write_pairs(Path("terms.tsv"), [("it", "en"), ("gatto", "tomcat"), ("gatto nero", "panther"), ("Roma", "Rome")])
    write_pairs(Path("memory.tsv"), [("it", "en"), ("Il cane è qui.", "Here’s the dog."), ("Sì. No.", "Yes and no.")])
    files = "--glossary", "terms.tsv", "--memory", "memory.tsv"
    assert call("export", "run", "out", "--precision", "fp32", *files).code == 0
    assert "holds 2 sentence pairs" in Path("out/README.md").read_text()
    translator, text = Translator.load("out"), "\n".join([*lines_of("run/validation/sources.txt")[:6], "", *AWKWARD])
    page.goto(Path("out/translate.html").absolute().as_uri())
    assert typed_into(page, text).splitlines() == translator.translate_document(text).splitlines()
    assert page.evaluate("window.ran") is None and not page.locator("#rows img").count()
    assert "chrF" in page.inner_text("#note") and "Rome" in page.text_content("#output")
    assert page.locator("#rows li:has-text('From the memory')").count() == 2

    typed = [(f"{x}{name}", text) for x, (name, text, _) in enumerate(AS_PEOPLE_TYPE) if name[2:] not in ("md", "html")]
    for name, contents in [*SUBTITLES.items(), *(typed if len(translator.directions) == 1 else [])]:
        Path(name).write_bytes(contents.encode())
        translator.translate_file(name, f"python-{name}")
        page.set_input_files("#file", name)
        page.wait_for_selector(f"text=Close {name}")
        assert downloaded(page, "#download").read_bytes() == Path(f"python-{name}").read_bytes()
    page.click("#close")
    assert "Permission is hereby granted" in page.text_content("#licence")
    assert_same_rules(page, translator)
    if len(translator.directions) > 1:
        work_on(page.context.browser, translator)


@pytest.mark.heavy
def test_the_page_runs_an_ensemble_of_transformers_and_reads_a_cues_entities(page):
    sizes = "model=transformer", "model.encoder_layers=1", "model.decoder_layers=2", "search.max_length=12"
    train("run", DEMO, *sizes, "members=2", "data.max_examples=200", "trainer.max_steps=40", "test=false")
    assert call("export", "run", "out", "--precision", "fp32").code == 0
    translator, text = Translator.load("run"), "\n".join(lines_of("run/validation/sources.txt")[:6])
    page.goto(Path("out/translate.html").absolute().as_uri())
    assert typed_into(page, text) == translator.translate_document(text)
    Path("a.vtt").write_text("WEBVTT\n\n00:01.000 --> 00:02.000\nL&#39;amico &amp; il gatto.\n")
    translator.translate_file("a.vtt", "python.vtt")
    page.set_input_files("#file", "a.vtt")
    page.wait_for_selector("text=L'amico & il gatto.")
    assert downloaded(page, "#download").read_bytes() == Path("python.vtt").read_bytes()


def assert_same_rules(page, translator):
    """Holds both languages to one table of cases, in which a model that scrambles, drops and invents is played back."""
    rng, tokenizers = random.Random(0), translator._engine.tokenizers
    protector = Protector(tokenizers, None, translator._resources.glossary(tokenizers.directions[0]))
    lines = [" ".join(rng.choices(WORDS * 3 + TO_KEEP + SPANS + SCRAPS, k=rng.randint(1, 9))) for _ in range(150)]
    files = [("a.txt", text) for text in (*AWKWARD, *lines, *("".join(sentences) for _, sentences in SPLIT))]
    files += [("a.vtt", f"WEBVTT\n\n00:01.000 --> 00:02.000\n{line.replace('-->', '')}") for line in lines[:50]]
    files += [(name, text) for name, text, _ in AS_PEOPLE_TYPE if name[2:] not in ("md", "html")]
    cases, expected = [], []
    for name, text in files:
        played, results = [], []

        def translate(marked, played=played, results=results):
            if (sentence := protector.in_document(marked, aligned=True)).copied is not None:
                return marked
            words, attention = scrambled(sentence.read, rng)
            played.append((words, attention.tolist()))
            results.append([sentence.read, fault_in(" ".join(words), sentence)])
            known = partial(tokenizers.knows, most_pieces=2)
            return restored(sentence, " ".join(words), sentence.read.split(), words, attention, known).text

        expected.append([text, translated(name, text, translate)[0].decode(), results])
        cases.append((name, text, played))
    model = json.loads(page.text_content("#model"))
    script = f"""([given, cases, ends]) => {{ {model["worker"]}
        configure(given);
        const direction = settings.directions.en;
        return [cases.map(([name, text, played]) => {{
          const {{ segments, write }} = (name === "a.txt" ? textDocument : subtitleDocument)(text, name === "a.vtt");
          const results = [];
          function translate(marked) {{
            const sentence = protect(marked, direction, source);
            if (sentence.copied) return marked;
            const [words, attention] = played.shift() ?? [[], []];
            results.push([sentence.read, faultIn(words.join(" "), sentence)]);
            return textOf(restored(sentence, words.join(" "), sentence.read.split(" "), words, attention, source));
          }}
          return [text, write(segments.map((segment) => {{
            const pieces = splitParagraph(segment, direction.sentenceEnd, (part) => size(part) > 400, () => false);
            const translations = pieces.filter((piece) => piece.text).map((piece) => translate(piece.text));
            return assembled(pieces, () => translations.shift());
          }})), results];
        }}), ends.map(([end, text]) => splitSentences(text, new RegExp(end, "gu")))]; }}"""
    ends = [(_for_javascript(sentence_end(language)), "".join(sentences)) for language, sentences in SPLIT]
    found, split = page.evaluate(script, [model["settings"], cases, ends])
    assert [pair for pair in zip(found, expected, strict=True) if pair[0] != pair[1]] == []
    assert split == [sentences for _, sentences in SPLIT]
    script = f"""([given, rows, sentences]) => {{ {model["worker"]}
        configure(given);
        return sentences.map((sentence) => new Memory(rows).get(sentence) ?? null); }}"""
    assert page.evaluate(script, [model["settings"], ROWS, list(LOOKED_UP)]) == list(LOOKED_UP.values())


def downloaded(page, button):
    with page.expect_download() as download:
        page.click(button)
    return Path(download.value.path())


def work_on(browser, translator):
    """On a phone, by touch and by keys."""
    page = browser.new_page(has_touch=True, viewport={"width": 340, "height": 700})
    page.goto(Path("out/translate.html").absolute().as_uri())
    sentence = "Il cane è lì."
    _, *others = translator.translate_n_best([sentence], 4, beam_size=4)[0]
    typed_into(page, f"{sentence} {sentence}")
    (first, second), (expected,) = page.locator("#rows li").all(), translator.translate_n_best([sentence])[0]
    assert expected.doubt in first.inner_text() and "doubtful" in first.get_attribute("class")
    first.locator(".target .word").first.tap()
    assert first.locator(".source .lit").count() == 1
    second.locator(".source").press("ArrowRight")
    second.locator(".source").press("ArrowRight")
    assert page.locator(".source .lit").all_text_contents() == ["cane"]

    second.locator(".target").press("Enter")
    page.wait_for_selector(".offers :text('Here’s the dog.')")
    other = next(x.text for x in others if x.text != expected.text)
    page.get_by_role("button", name=other, exact=True).tap()
    page.wait_for_selector("[data-state=ready]")
    assert page.locator(".target").all_text_contents() == [other, other]
    first.locator(".edit").tap()
    page.fill(".editor textarea", "=The dog < there.")
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
    page.keyboard.press("Enter")
    page.reload()
    assert typed_into(page, f"{sentence} {sentence}") == "=The dog < there. =The dog < there."
    shutil.copy(downloaded(page, "#corrections"), "corrections.tmx")
    assert Translator.load("run", memory="corrections.tmx").translate([sentence]) == ["=The dog < there."]

    page.select_option("#direction", label="English → Italian")
    back = typed_into(page, "The bird is black.")
    page.goto("data:text/html,elsewhere")
    for come_again in (page.go_back, page.reload):
        come_again()
        page.wait_for_selector("#rows .edit")
        assert page.inner_text("#title") == "English → Italian" and page.inner_text(".target") == back
    assert back == translator.translate(["The bird is black."], to="it")[0]
    page.close()

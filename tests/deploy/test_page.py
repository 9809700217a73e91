"""translate.html, opened from disk with no network. It holds the page's JavaScript equal to the Python code."""

import json
import os
import shutil
from pathlib import Path

import pytest

from nmt import InputError, Translator
from nmt.corpus.downloads import DEMO, fetch
from nmt.deploy.web_page import RUNTIME_SHA256, RUNTIME_URL, _for_javascript
from nmt.documents.sentences import sentence_end
from tests.documents.test_formats import AS_PEOPLE_TYPE, SUBTITLES
from tests.documents.test_sentences import SPLIT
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
    if len(translator.directions) > 1:
        work_on(page.context.browser, translator)
        model = json.loads(page.text_content("#model"))
        cases = [(_for_javascript(sentence_end(language)), "".join(sentences)) for language, sentences in SPLIT]
        split = f"""([given, cases]) => {{ {model["worker"]}
            ({{ patterns, constants }} = given);
            for (const name in patterns) patterns[name] = new RegExp(patterns[name], "gu");
            return cases.map(([end, text]) => splitSentences(text, new RegExp(end, "gu"))); }}"""
        assert page.evaluate(split, [model["settings"], cases]) == [sentences for _, sentences in SPLIT]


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
    assert f"expect chrF {expected.confidence:.0f}" in first.inner_text() and "doubtful" in first.get_attribute("class")
    first.locator(".target .word").first.tap()
    assert first.locator(".source .lit").count() == 1
    second.locator(".source").press("ArrowRight")
    second.locator(".source").press("ArrowRight")
    assert page.locator(".source .lit").all_text_contents() == ["cane"]

    second.locator(".target").press("Enter")
    page.wait_for_selector(".offers :text('Here’s the dog.')")
    other = next(x.text for x in others if x.text != expected.text)
    page.get_by_role("button", name=other, exact=True).tap()
    assert page.locator(".target").all_text_contents() == [expected.text, other]
    first.locator(".edit").tap()
    page.fill(".editor textarea", "=The dog <is> there.")
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
    page.keyboard.press("Enter")
    page.wait_for_selector("text=Your correction")
    page.reload()
    assert typed_into(page, f"{sentence} {sentence}") == f"=The dog <is> there. {other}"
    shutil.copy(downloaded(page, "#corrections"), "corrections.tmx")
    assert Translator.load("run", memory="corrections.tmx").translate([sentence]) == ["=The dog <is> there."]

    page.select_option("#direction", label="English → Italian")
    back = typed_into(page, "The bird is black.")
    page.goto("data:text/html,elsewhere")
    for come_again in (page.go_back, page.reload):
        come_again()
        page.wait_for_selector("#rows .edit")
        assert page.inner_text("#title") == "English → Italian" and page.inner_text(".target") == back
    assert back == translator.translate(["The bird is black."], to="it")[0]
    page.close()

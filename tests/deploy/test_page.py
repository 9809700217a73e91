"""translate.html, opened from disk with no network. It holds the page's JavaScript equal to the Python code."""

import os
from pathlib import Path

import pytest

from nmt import InputError, Translator
from nmt.corpus.files import DEMO, fetch
from nmt.deploy.web_page import RUNTIME_SHA256, RUNTIME_URL
from nmt.text.normalize import fold
from tests.support import call, lines_of, train, typed_into

AWKWARD = [
    'L\'amico, "ben-noto", paga $3.50 (o 1,000) alle 2:30 p.m.!',
    "Vedi https://example.org/a_b?x=1&y=2 e {nome} 😀 con a@example.org",
    "  - <img src=x onerror='window.ran = 1'> </script> ▁ ﬁne soft\xadhyphen İ ΣΑΣ",
    "שלום עולם 你好。 น้ำ\u200bเย็น ᎣᏏᏲ 𐐷 constructor __proto__",
    " ".join(["il gatto e il gatto e"] * 12),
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
        "run", "pairs.tsv", *languages, "data.max_examples=300", "trainer.max_steps=45", "test=false", *settings.split()
    )
    assert call("export", "run", "out", "--precision", "fp32").code == 0
    translator, text = Translator.load("out"), "\n".join([*lines_of("run/validation/sources.txt"), "", *AWKWARD])
    page.goto(Path("out/translate.html").absolute().as_uri())
    assert typed_into(page, text) == translator.translate_document(text)
    assert page.evaluate("window.ran") is None and not page.locator("#output img").count()
    assert "chrF" in page.inner_text("#note")

    sentence = lines_of("run/validation/sources.txt")[0]
    best, *others = translator.translate_n_best([sentence], 4, beam_size=4, attention=True)[0]
    typed_into(page, sentence)
    page.get_by_role("button", name=others[1].text, exact=True).press("Enter")
    assert page.text_content("#output") == others[1].text
    read, _, weights = others[1].by_word()
    page.hover("#output .word >> nth=1")
    assert fold(page.text_content("#mirror mark")).lower() == fold(read[weights[1, :-1].argmax()]).lower()

    page.set_viewport_size({"width": 340, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
    if len(translator.directions) > 1:
        page.select_option("#direction", label="English → Italian")
        assert typed_into(page, "The cat is black.") == translator.translate(["The cat is black."], to="it")[0]

from pathlib import Path

import matplotlib
import numpy as np
import pytest
import torch
from matplotlib import font_manager

from nmt import InputError, Translation, Translator, plots
from nmt.inference.confidence import quality_note
from nmt.text import UNK
from tests.inference.test_format_1 import FORMAT_1


@pytest.fixture
def translator(trained):
    return Translator.load(trained, device="cpu")


def test_blank_lines_stay_blank_and_neighbours_change_nothing(translator):
    (alone,) = translator.translate(["ba ca da"])
    assert translator.translate(["BA  ca da", " ", "fa ga " * 40])[:2] == [alone, ""]
    assert translator.translate([]) == []


def test_a_line_past_the_limit_is_scored_in_part_with_a_warning(translator, caplog):
    assert len(translator.score(["ba", "ca " * 2000], ["bo", "co"])) == 2
    assert "Line 2 has 2,000 tokens" in caplog.text and "512" in caplog.text


def test_n_best_lists_are_ranked_and_score_as_given_translations(translator):
    (found,) = translator.translate_n_best(["ba ca da fa"], 4, beam_size=50)
    assert len({one.text for one in found}) == 4
    assert [one.score for one in found] == sorted((one.score for one in found), reverse=True)
    scores = translator.score(["ba ca da fa"] * 4, [one.text for one in found])
    assert scores == pytest.approx([one.log_probability for one in found], abs=1e-4)
    with pytest.raises(InputError, match="n-best"):
        translator.translate_n_best(["ba"], 3, beam_size=2)


def test_attention_lines_up_with_the_tokens_even_after_an_unknown_word(translator):
    ((best,),) = translator.translate_n_best(["ba zork $x_^$ ca"], attention=True)
    assert best.source_tokens == ["ba", "zork", "$x_^$", "ca", "<eos>"]
    assert best.attention.shape == (len(best.tokens), 5)
    np.testing.assert_allclose(best.attention.sum(axis=1), 1, rtol=1e-5)
    best.save_attention("map.png")
    assert Path("map.png").read_bytes().startswith(b"\x89PNG")


def test_an_unknown_word_becomes_the_source_word_it_attends_to(translator):
    with torch.no_grad():
        translator._engine.backend.model.decoder.output.bias[UNK] = 1000
    assert translator.translate(["ba zork ca"], replace_unknown=False, max_length=2) == ["<unk> <unk>"]
    ((best,),) = translator.translate_n_best(["ba zork ca"], attention=True)
    assert best.tokens[:-1] == [best.source_tokens[row[:-1].argmax()] for row in best.attention[:-1]]


def test_ensembles_need_one_tokenizer(trained, barely_trained, translator):
    pair = ["ba ca"], ["co bo"]
    assert Translator.load([trained, trained]).score(*pair) == pytest.approx(translator.score(*pair), abs=1e-4)
    assert Translator.load([trained, barely_trained]).score(*pair) != pytest.approx(translator.score(*pair), abs=1e-2)
    with pytest.raises(InputError, match="different tokenizers"):
        Translator.load([trained, FORMAT_1 / "subword.ckpt"])


def test_a_translation_that_reaches_the_limit_and_a_sentence_that_is_no_text_are_named(translator, caplog):
    translator.translate(["ba ca da", "ba ca da fa ga ha"], max_length=4)
    assert "Line 2: the translation reached search.max_length=4" in caplog.text and "Line 1" not in caplog.text
    with pytest.raises(InputError, match="index 1 is nan"):
        translator.translate(["ba", float("nan")])


def test_pictures_use_an_installed_font_that_has_the_script(monkeypatch):
    stix = str(Path(matplotlib.get_data_path(), "fonts/ttf/STIXGeneral.ttf"))  # it has a letter that DejaVu lacks
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [stix])
    monkeypatch.setattr(plots, "_installed", plots._installed.__wrapped__)
    Translation("", 0, 0, ["の"], ["no"], np.ones((1, 1))).save_attention("map.svg")
    assert "STIXGeneral" in Path("map.svg").read_text("utf-8")


def test_a_notebook_shows_the_attention_between_words_as_text(both_ways):
    ((shown,),) = Translator.load(both_ways).translate_n_best(["ba <i>caca da"], attention=True)
    source, output, weights = shown.by_word()
    assert source == ["ba", "<i>", "caca", "da", "<eos>"] and weights.sum(axis=1) == pytest.approx(1)
    assert shown._repr_html_().count("<td title") == len(source) * len(output) and "<i>" not in shown._repr_html_()


def test_a_verdict_on_few_sentences_is_cautious_and_counts_the_parents_pairs(translator):
    main = translator._engine.tokenizers.directions[0]
    scores = {"test/chrf": 42.0, "data/train_pairs": 300, "data/trained_pairs": 8300}
    few, many = (quality_note(scores | {"data/test_pairs": count}, main, main) for count in (43, 4000))
    assert "gist" in many and "gist" not in few and "43 sentences" in few and "8,300 sentence pairs" in few

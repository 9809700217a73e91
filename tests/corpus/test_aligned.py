"""The word aligner and the pairs made from it, on a made-up language whose true alignment is known."""

import random
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from nmt import Translator
from nmt.corpus.aligner import _discounted, align
from nmt.corpus.pairs import Corpus
from nmt.corpus.recombining import dictionary_entries, recombined_pairs
from nmt.training import TranslationDataModule
from nmt.training.objective import misplaced_attention
from tests.support import TINY, assert_same_weights, call, config_of, train, write_pairs

WORDS = {f"{a}{b}ta": chr(0x4E00 + 50 * i + j) for i, a in enumerate("bcdfgh") for j, b in enumerate("aeiou")}


def translation(words, space):
    """Word for word, but the first two change places."""
    return space.join(WORDS[word] for word in (*words[1::-1], *words[2:]))


def pairs_of(count, space=" "):
    rng = random.Random(0)
    return [(" ".join(words), translation(words, space)) for words in (rng.sample([*WORDS], 6) for _ in range(count))]


def corpus_of(pairs):
    return Corpus([source for source, _ in pairs], [[target for _, target in pairs]])


def test_the_aligner_finds_the_true_links():
    links = align(*([text.split() for text in side] for side in zip(*pairs_of(200), strict=True)))
    assert np.mean([np.array_equal(found, np.eye(6)[[1, 0, 2, 3, 4, 5]]) for found in links]) > 0.95


def test_the_discount_is_the_exponential_of_digamma():
    counts = np.array([0.05, 0.5, 1, 7, 5000])
    np.testing.assert_allclose(_discounted(counts), torch.tensor(counts).digamma().exp(), rtol=1e-3)


@pytest.mark.parametrize("space", [" ", ""])
def test_made_up_pairs_are_new_and_translate_the_same_words(space):
    pairs = pairs_of(200, space)
    made_up = recombined_pairs(corpus_of(pairs), 1000, random.Random(0))
    rows = list(zip(made_up.sources, made_up.targets, strict=True))
    assert np.mean([sorted(map(WORDS.get, x.split())) == sorted(y.replace(" ", "")) for x, y in rows]) > 0.97
    assert len(set(rows) - set(pairs)) > 650 and (" " in "".join(made_up.targets)) == bool(space)


def test_a_dictionary_feeds_the_swaps():
    entries = dictionary_entries(corpus_of([("zebra", "斑"), ("A whole sentence.", "句。")]))
    made_up = recombined_pairs(corpus_of(pairs_of(200)), 1000, random.Random(0), entries)
    assert entries == [("zebra", "斑")] and sum("zebra" in source for source in made_up.sources) > 30
    assert all(x.count("zebra") == y.count("斑") for x, y in zip(made_up.sources, made_up.targets, strict=True))


def test_only_the_train_split_is_used_each_epoch_differs_and_a_run_resumes_exactly():
    write_pairs(Path("train.tsv"), pairs_of(60))
    write_pairs(Path("val.tsv"), [("secret word", "秘 密")] * 9)
    settings = f"data.train={Path('train.tsv').absolute()}", f"data.val={Path('val.tsv').absolute()}", "data.aligned=1"
    prepared = TranslationDataModule(config_of(*TINY, *settings)).prepared
    assert "secret" not in " ".join(prepared.parts[1].corpus.sources) and prepared.tokenizers.tags == ("aligned",)
    first, second = (set(prepared.pairs.rows(np.random.default_rng(epoch)).tolist()) for epoch in (0, 1))
    assert len(first) == 120 and len(first & second) < 70
    for folder, steps in (("whole", 12), ("run", 5)):
        train(folder, "null", *settings, f"trainer.max_steps={steps}")
    assert call("train", "resume=run", "trainer.max_steps=12").code == 0
    assert_same_weights("run/checkpoints/last.ckpt", "whole/checkpoints/last.ckpt")


def test_the_guide_is_its_equation_and_draws_attention_to_the_true_sources():
    attention = torch.tensor([[[0.5, 0.3, 0.2], [0.1, 0.1, 0.8], [0.2, 0.2, 0.6], [1.0, 0.0, 0.0]]])
    forward = SimpleNamespace(
        source=torch.tensor([[4, 5, 4]]), target=torch.tensor([[4, 5, 6, 0]]), attention=attention
    )
    likely = torch.tensor([[-1], [-1], [-1], [-1], [4], [5], [9]])
    assert misplaced_attention(forward, likely).item() == pytest.approx(-np.log(0.7 * 0.1) / 3)

    def on_true_sources(weight):
        settings = f"loss.guide={weight}", "teacher_forcing.ratio=1", "trainer.max_steps=80", "test=false"
        train(f"run{weight}", write_pairs(Path("pairs.tsv"), pairs_of(300)), *settings)
        scored = Translator.load(f"run{weight}").score(*zip(*pairs_of(20), strict=True), attention=True)
        return np.mean([one.attention[range(6), [1, 0, 2, 3, 4, 5]] for one in scored])

    assert on_true_sources(1) > on_true_sources(0) + 0.1

"""experiment=auto"""

from dataclasses import replace
from pathlib import Path

import pytest

from nmt import InputError, load_config
from nmt.config.resolve import resolve
from nmt.corpus.dataset import measure, read_dataset
from nmt.experiments.runs import RunFolder
from nmt.inference.checkpoint import load_checkpoint
from nmt.training import TranslationDataModule, TranslationModule
from tests.support import (
    call,
    reversal_pairs,
    train,
    write_pairs,
)


@pytest.mark.parametrize(
    "override, steps",
    [
        ("data.batch_tokens=10 data.aligned=0", 6200),
        ("data.batch_tokens=20 data.aligned=0", 3100),
        ("data.batch_tokens=20", 7750),
        ("trainer.max_epochs=500", -1),
    ],
)
def test_autos_length_follows_what_is_typed(override, steps):
    data = TranslationDataModule(
        load_config("experiment=auto", "data.split_by=pair", *override.split()),
        pairs=[("ba ca", "abcdefghi " * 3 + "abcdef")] * 125,
    )
    assert data.config.trainer["max_steps"] == pytest.approx(steps, rel=0.01)


def test_typing_the_made_up_pairs_that_auto_would_choose_changes_nothing():
    pairs = reversal_pairs(1000)
    write_pairs(Path("train.tsv"), pairs[:990])
    write_pairs(Path("val.tsv"), [(f"{a} {a}", f"{b} {b}") for a, b in pairs[990:]])
    settings = "experiment=auto", "data.train=train.tsv", "data.val=val.tsv"
    typed, chosen = (TranslationDataModule(load_config(*settings, *more)).config for more in (["data.joined=0.5"], []))
    assert typed == chosen


def test_auto_chooses_from_the_corpus_and_stores_its_choices_and_an_override_wins():
    pairs = reversal_pairs(260)
    write_pairs(Path("train.tsv"), pairs[:200])
    write_pairs(Path("val.tsv"), [(f"{a} {a}", f"{b} {b}") for a, b in pairs[200:210]])
    settings = "experiment=auto", "data.train=train.tsv", "data.val=val.tsv", "trainer.max_steps=21"
    result = train("run", "null", *settings, "model.dropout=0.05", "search.mbr_beta=1.25")
    stored = RunFolder(Path("run")).config()
    assert "Chosen for 200 pairs" in result.out and "Expected time" in result.out and "MBR over 32" in result.out
    assert "cased BLEU" not in result.out  # it is the same as BLEU here
    assert stored["auto"] == [] and stored["data"]["joined"] > 0 and stored["tokenizer"]["vocab_size"] == 1000
    assert stored["model"]["hidden_dropout"] == 0.05 and stored["search"]["mbr_beta"] == 1.25
    search = load_checkpoint("run").header.config.search
    assert vars(search) == stored["search"] and f"Chosen: {search.description}" in result.out
    assert call("train", "resume=run").code == 0 and RunFolder(Path("run")).config() == stored


def test_auto_keeps_a_parents_sizes_and_otherwise_follows_the_corpus(barely_trained):
    draft, parent = load_config("experiment=auto"), load_checkpoint(barely_trained).header.config
    facts = (None, None), measure(read_dataset(replace(draft.data, max_examples=100)), draft.data)
    own, inherited = resolve(draft, *facts).model, resolve(draft, *facts, parent).model
    assert resolve(resolve(draft, *facts), *facts) == resolve(draft, *facts) != draft
    assert (own.embedding_size, inherited.embedding_size) == (128, 16) and own.dropout == inherited.dropout == 0.3


@pytest.mark.parametrize("in_train, in_val, added", [("", " Rome", 50), (" Rome", " Rome", 0), ("", "", 0)])
def test_auto_teaches_copying_where_validation_keeps_names_and_training_does_not(in_train, in_val, added):
    pairs = reversal_pairs(120)
    write_pairs(Path("train.tsv"), [(a + in_train, b + in_train) for a, b in pairs[:100]])
    write_pairs(Path("val.tsv"), [(a + in_val, b + in_val) for a, b in pairs[100:]])
    config = load_config("experiment=auto", "data.train=train.tsv", "data.val=val.tsv", "data.joined=0")
    parts = TranslationDataModule(config).prepared.parts[1:]
    assert sum(part.size for part in parts if part.name not in ("placeholders", "aligned")) == added


def test_auto_measures_the_corpus_from_python_too(corpus):
    draft = load_config("experiment=auto")
    assert draft.model.dropout == draft.trainer["max_steps"] == "auto"
    from_file = TranslationDataModule(load_config("experiment=auto", f"data.path={corpus}"))
    for data in (from_file, TranslationDataModule(draft, pairs=reversal_pairs(200))):
        config = data.config
        assert (config.model.dropout, config.data.batch_tokens, config.trainer["max_steps"]) == (0.3, 1000, 200)
    assert TranslationModule(config, data.tokenizers).model.decoder.dropout.p == 0.3
    with pytest.raises(InputError, match=r"TranslationModule\(data.config"):
        TranslationModule(draft, data.tokenizers)


@pytest.mark.parametrize("gain, samples", [(0.9, 0), (1.1, 32)])
def test_mbr_is_chosen_only_if_it_is_a_point_ahead(corpus, monkeypatch, gain, samples):
    def scores(engine, val, config, search):
        return {"bleu": 20 + (gain if search.mbr_samples else 0), "chrf": 40, "length_ratio_chars": 1}

    monkeypatch.setattr("nmt.evaluation.finishing._scores", scores)
    train("run", corpus, "experiment=auto", "trainer.max_steps=1", "test=false", "search.max_length=2")
    assert load_checkpoint(Path("run")).header.config.search.mbr_samples == samples

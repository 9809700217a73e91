"""Runs with several directions, with a parent, with back-translation, and with experiment=auto."""

import shutil
from pathlib import Path

import pytest
import torch

from nmt import InputError, Translator, load_config
from nmt.inference.checkpoint import load_checkpoint
from nmt.runs.folder import RunFolder
from nmt.training import TranslationDataModule, back_translation, pipeline
from nmt.training.corpus_size import sized_to_corpus
from tests.support import (
    TINY,
    assert_same_weights,
    call,
    finish,
    lines_of,
    read_json,
    reversal_pairs,
    start,
    train,
    write_pairs,
)


def test_one_model_translates_both_ways_and_scores_each(both_ways):
    translator, metrics = Translator.load(both_ways), read_json(both_ways / "metrics.json")
    assert translator.directions == [("hch", "tar"), ("tar", "hch")]
    assert translator.translate(["ba ca da fa"]) == ["fo do co bo"]
    assert call("translate", both_ways, "--to", "hch", "fo do co bo").out == "ba ca da fa\n"
    ((shown,),) = translator.translate_n_best(["ba ca da fa"], attention=True)
    assert shown.attention.shape == (5, 5) and shown.attention.sum(axis=1) == pytest.approx(1)
    assert metrics["val/tar-hch/bleu"] > 50 and metrics["test/tar-hch/chrf"] != metrics["test/chrf"]
    assert call("evaluate", f"checkpoint={both_ways}", "to=hch", "hydra.run.dir=back").code == 0
    assert read_json("back/metrics.json")["test/chrf"] == metrics["test/tar-hch/chrf"]
    for name, code in (("references", "tar"), ("sources", "hch")):
        shutil.copy(both_ways / f"test/{name}.txt", f"a.{code}")
    assert call("evaluate", f"checkpoint={both_ways}", "data.test=[a.tar,a.hch]", "hydra.run.dir=named").code == 0
    assert lines_of("named/hypotheses.txt") == lines_of("back/hypotheses.txt")
    assert "it translates into tar, hch" in call("translate", both_ways, "--to", "fr", "ba").error


def test_sampling_and_mbr_are_seeded_and_a_beam_turns_them_off(barely_trained):
    sentences = [source for source, _ in reversal_pairs(12, seed=5)]
    one, again, other = (call("translate", barely_trained, "--sample", "--seed", n, *sentences).out for n in (1, 1, 2))
    assert one == again != other
    plain, mbr = Translator.load(barely_trained), Translator.load([barely_trained] * 2, mbr_samples=8)
    found = mbr.translate(sentences)
    assert found[3:5] == mbr.translate(sentences[3:5]) == plain.translate(sentences[3:5], mbr_samples=8)
    assert found == call("translate", barely_trained, "--mbr", 8, *sentences).out.splitlines()
    assert mbr.translate(sentences, beam_size=1) == plain.translate(sentences) != found
    with pytest.raises(InputError, match="choose one"):
        plain.translate(sentences, sample=True, mbr_samples=4)


@pytest.mark.parametrize(
    "settings", ["tokenizer=word", "tokenizer=subword tokenizer.vocab_size=400 model.tie_embeddings=all"]
)
def test_fine_tuning_learns_a_new_script_and_keeps_the_old_rows(corpus, settings):
    train("parent", corpus, *settings.split(), "trainer.max_steps=2", "data.both_ways=true")
    greek = str.maketrans("bcdfghlmo", "βγδφχηλμω")
    write_pairs(Path("new.tsv"), [(a, b.translate(greek)) for a, b in reversal_pairs(200)])
    tagged = "+data.extra.old.path=" + str(corpus), "+data.extra.old.tag=old", "+data.extra.old.weight=0.1"
    result = train("child", "new.tsv", "init_from=parent", "optimizer.lr=1e-30", "trainer.max_steps=1", *tagged)
    assert "Added " in result.out and "βω" in result.out
    parent, child = load_checkpoint("parent"), load_checkpoint("child")
    old, new = parent.header.tokenizers, child.header.tokenizers
    assert new.target.join([new.target.vocabulary[i] for i in new.target.encode("βω χω")]) == "βω χω"
    assert len(new.target.encode("βω χω")) == 2 and new.source.encode("ba ca") == old.source.encode("ba ca")
    for name, side in (("encoder.embedding.table.weight", "source"), ("decoder.output.weight", "target")):
        before, after = (len(getattr(one, side).vocabulary) for one in (old, new))
        torch.testing.assert_close(child.weights[name][:before], parent.weights[name][:before])
        torch.testing.assert_close(child.weights[name][after : after + 2], parent.weights[name][before:])  # the tags
        assert len(child.weights[name].unique(dim=0)) == len(child.weights[name])


BACK = "+data.extra.news.monolingual=news.txt", "trainer.max_epochs=2", "data.batch_size=64", "test=false"


def test_back_translation_resumes_from_every_stage(corpus, monkeypatch):
    news = [target for _, target in reversal_pairs(30, seed=9)]
    Path("news.txt").write_text("\n\n".join(news))
    monkeypatch.setattr(back_translation, "_CHUNK", 20)

    def copying(function):
        def copied(*arguments, **keywords):
            shutil.copytree("run", f"killed-{len(list(Path().glob('killed-*')))}")
            return function(*arguments, **keywords)

        return copied

    with monkeypatch.context() as patch:
        patch.setattr(back_translation, "write_lines", copying(back_translation.write_lines))
        patch.setattr(pipeline.EpochReport, "on_validation_end", copying(pipeline.EpochReport.on_validation_end))
        result = train("run", corpus, *BACK)
    assert "tagged back-translated" in result.out and lines_of("run/back-translation/news.target") == news
    assert all(word.endswith("a") for line in lines_of("run/back-translation/news.source") for word in line.split()[:1])
    assert len(killed := sorted(Path().glob("killed-*"))) == 8
    for folder in killed[1:3] + killed[4::3]:
        Path("news.txt").write_text("\n".join(news[:: -1 if folder in killed[3:] else 1]))  # too late to matter
        assert call("train", f"resume={folder}").code == 0, folder
        assert_same_weights(folder / "checkpoints/last.ckpt", "run/checkpoints/last.ckpt")
    assert "already holds a run" in call("train", *TINY, f"data.path={corpus}", "hydra.run.dir=killed-1").error


def test_monolingual_text_in_the_source_language_is_refused(corpus):
    Path("news.txt").write_text("\n".join(source for source, _ in reversal_pairs(30)))
    assert "must be in the target" in call("train", *TINY, f"data.path={corpus}", *BACK).error


@pytest.mark.parametrize(
    "override, steps", [("data.batch_tokens=10", 6200), ("data.batch_tokens=20", 3100), ("trainer.max_epochs=500", -1)]
)
def test_autos_length_follows_what_is_typed(override, steps):
    data = TranslationDataModule(
        load_config("experiment=auto", override), pairs=[("ba ca", "abcdefghi " * 3 + "abcdef")] * 125
    )
    assert sized_to_corpus(data).config.trainer["max_steps"] == pytest.approx(steps, rel=0.01)


def test_back_translation_on_two_ranks(corpus):
    Path("news.txt").write_text("\n".join(target for _, target in reversal_pairs(30, seed=9)))
    result = finish(start("train", *TINY, f"data.path={corpus}", *BACK, "trainer.devices=2", "hydra.run.dir=run"))
    assert result.code == 0 and result.out.count("epoch 2/2") == 2, result.out


def test_auto_chooses_from_the_corpus_and_stores_its_choices_and_an_override_wins():
    pairs = reversal_pairs(260)
    write_pairs(Path("train.tsv"), pairs[:200])
    write_pairs(Path("val.tsv"), [(f"{a} {a}", f"{b} {b}") for a, b in pairs[200:210]])
    settings = "experiment=auto", "data.train=train.tsv", "data.val=val.tsv", "trainer.max_steps=21"
    result = train("run", "null", *settings, "model.dropout=0.05", "search.mbr_beta=1.25")
    stored = RunFolder(Path("run")).config()
    assert "Chosen for 200 pairs" in result.out and "Expected time" in result.out and "MBR over 32" in result.out
    assert stored["auto"] == [] and stored["data"]["joined"] > 0 and stored["tokenizer"]["vocab_size"] == 1000
    assert stored["model"]["hidden_dropout"] == 0.05 and stored["search"]["mbr_beta"] == 1.25
    search = load_checkpoint("run").header.config.search
    assert vars(search) == stored["search"] and f"Chosen: {search.description}" in result.out
    assert call("train", "resume=run").code == 0 and RunFolder(Path("run")).config() == stored

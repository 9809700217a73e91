"""Runs that start from a parent."""

import shutil
from pathlib import Path

import pytest
import torch

from nmt.inference.checkpoint import load_checkpoint
from tests.support import (
    call,
    lines_of,
    read_json,
    reversal_pairs,
    train,
    write_pairs,
)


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


def test_fine_tuning_keeps_the_languages_and_says_what_it_cannot_write(corpus):
    for name, side in zip(("a.hch", "a.tar"), zip(*reversal_pairs(40), strict=True), strict=True):
        Path(name).write_text("\n".join(side))
    train("parent", "null", "data.train=[a.hch,a.tar]", "data.val=[a.hch,a.tar]", "trainer.max_steps=1")
    Path("b.src").write_text("ba ca\n" * 9), Path("b.tgt").write_text("bo zork\n" * 9)
    files = "data.train=[b.src,b.tgt]", "data.val=[b.src,b.tgt]"
    frozen = "init_from=parent", "trainer.max_steps=1", "tokenizer.extend=false"
    assert "lacks 50.0% of their tokens" in train("run", "null", *files, *frozen).out
    data = torch.load("run/checkpoints/best.ckpt")["nmt"]["config"]["data"]
    assert (data["source_lang"], data["target_lang"]) == ("hch", "tar")


@pytest.mark.parametrize("split_by", ["hash", "pair"])
def test_what_the_parent_trained_on_is_kept_out_of_the_test_or_counted(trained, split_by):
    write_pairs(Path("grown.tsv"), reversal_pairs(700))
    shutil.copytree(trained, "parent")
    settings = "init_from=parent", "data.seed=7", f"data.split_by={split_by}", "trainer.max_steps=1"
    train("child", "grown.tsv", *settings)
    parents = {source for source, _ in reversal_pairs(600)}
    parents -= {*lines_of(trained / "test/sources.txt"), *lines_of(trained / "validation/sources.txt")}
    leaked = len(parents & {*lines_of("child/test/sources.txt")})
    assert read_json("child/metrics.json")["data/test_sources_in_train"] == leaked
    assert (leaked == 0) == (split_by == "hash")
    shutil.rmtree("parent")
    assert call("train", "resume=child", "trainer.max_steps=2").code == 0
    assert call("evaluate", "checkpoint=child", "hydra.run.dir=out").code == 0
    assert lines_of("out/sources.txt") == lines_of("child/test/sources.txt")


def test_fine_tuning_that_only_harms_keeps_the_starting_weights(trained):
    settings = f"init_from={trained}", "optimizer.lr=3", "trainer.max_epochs=1"
    result = train("run", trained.parent / "pairs.tsv", *settings)
    metrics = read_json("run/metrics.json")
    assert "No epoch beat the starting weights" in result.out and metrics["best_epoch"] == 0
    assert metrics["val/bleu"] == read_json(trained / "metrics.json")["val/bleu"]
    torch.testing.assert_close(load_checkpoint("run").weights, load_checkpoint(trained).weights, rtol=0, atol=0)

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from nmt import InputError, Translator
from nmt.deploy.graphs import _likeliest, trace
from nmt.deploy.quantizing import quantize
from nmt.deploy.streamlining import _Transformer as Transformer
from nmt.inference.exported import ENCODER, STEP, OnnxBackend
from nmt.inference.torch_backend import TorchDecoding
from nmt.search.beam import beam_search
from nmt.search.decoding import Rules, force
from tests.support import call, lines_of, padded, random_sentences, read_json, tiny_model, train

WIDE = {"embedding_size": 64, "encoder_size": 64, "decoder_size": 64, "attention_size": 64}
MODELS = {
    "bahdanau": {"architecture": "bahdanau", "encoder_layers": 2, "decoder_layers": 2},
    "lexical": {"architecture": "luong", "lexical": True, "tie_embeddings": "all", "layer_norm": True},
    "gru": {"architecture": "luong", "cell": "gru", "attention": "dot"},
    "none": {"architecture": "bahdanau", "attention": "none"},
    "transformer": {"architecture": "transformer"},
}


@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
def test_the_graphs_search_and_score_as_the_model_does_and_in_int8_nearly(name, tmp_path, monkeypatch):
    monkeypatch.setattr("nmt.deploy.quantizing._SMALLEST_IN_PRODUCTS", 0)
    model = tiny_model(vocabulary=80, **MODELS[name] | WIDE).float().eval()
    source, target = (padded(random_sentences(lengths, 1, 80)) for lengths in ([9, 1, 4, 2], [3, 8, 1, 5]))
    own, rules = TorchDecoding.start(model, source, (0, 1)), Rules(np.array([6, 3, 9, 4]))
    expected = force(own, target.numpy(), 10)
    graphs, sizes = trace(model, (0, 1)), []
    for precision, tolerance in (("fp32", 1e-4), ("int8", 0.3)):
        for file, graph in zip((ENCODER, STEP), graphs, strict=True):
            if precision == "int8":
                quantize(graph, products=file == STEP)
            onnx.checker.check_model(graph, full_check=True)
            sizes.append((tmp_path / file).write_bytes(graph.SerializeToString()))
        backend = OnnxBackend(tmp_path)
        with backend.encoded(source.numpy()) as decoding, backend.encoded(source.numpy()[2:3, :5]) as alone:
            for found, wanted in zip(force(decoding, target.numpy(), 10), expected, strict=True):
                np.testing.assert_allclose(found, wanted, atol=tolerance)
            lists = [[one.ids for one in found] for found in beam_search(decoding, rules, 4, 1.0, 4)]
            assert lists[2] == [one.ids for one in beam_search(alone, Rules(np.array([9])), 4, 1.0, 4)[0]]
        if precision == "fp32":
            assert lists == [[one.ids for one in found] for found in beam_search(own, rules, 4, 1.0, 4)]
    assert sum(sizes[2:]) < 0.5 * sum(sizes[:2])


def test_an_export_translates_and_evaluates_as_its_run_without_torch(both_ways, exported):
    sources, run, export = (
        lines_of(both_ways / "test/sources.txt"),
        Translator.load(both_ways),
        Translator.load(exported),
    )
    for search in ({}, {"to": "hch"}, {"mbr_samples": 4}):
        assert export.translate(sources, **search) == run.translate(sources, **search)
    data = f"data.test=[{both_ways}/test/sources.txt,{both_ways}/test/references.txt]"
    assert call("evaluate", f"checkpoint={exported}", data, f"baseline={both_ways}", "hydra.run.dir=e").code == 0
    assert read_json("e/metrics.json")["test/bleu"] == read_json(both_ways / "metrics.json")["test/bleu"]
    assert "needs data.test" in call("evaluate", f"checkpoint={exported}").error
    program = "import sys; sys.modules['torch'] = None; from nmt.cli.translate import main; main()"
    command = [sys.executable, "-c", program, exported, "--document", sources[0]]
    assert subprocess.check_output(command, text=True) == run.translate(sources[:1])[0] + "\n"


def test_the_card_has_the_facts_and_no_file_has_a_path_or_a_sentence(both_ways, exported):
    card, metrics = (exported / "README.md").read_text(), read_json(both_ways / "metrics.json")
    assert "from Huichol to" in card and f"| Training | {metrics['data/train_pairs']} |" in card
    assert f"{metrics['test/tar-hch/bleu']:.2f}" in card
    assert metrics["test/chrf_signature"].replace("|", r"\|") in card
    private = [both_ways.parent.name.encode() + b"/", sys.prefix.encode(), b"nmt/model"]
    private += [line.split("\t")[0].encode() for line in lines_of(both_ways.parent / "pairs.tsv")[:50]]
    assert not [(path, text) for path in exported.iterdir() for text in private if text in path.read_bytes()]


def test_a_fine_tuned_run_exports_and_its_card_lists_each_split(trained, corpus, monkeypatch):
    monkeypatch.setattr("nmt.deploy.web_page.RUNTIME_URL", "file:///absent/runtime.tgz")
    train("tuned", corpus, f"init_from={trained}", "trainer.max_steps=1")
    assert call("export", "tuned", "out").code == 0
    card = Path("out/README.md").read_text()
    assert "| Validation |" in card and "Further training" not in card


def test_without_a_network_the_rest_is_written_and_a_folder_of_the_users_is_left_alone(trained, monkeypatch):
    monkeypatch.setattr("nmt.deploy.web_page.RUNTIME_URL", "file:///absent/runtime.tgz")
    shutil.copy(trained / "checkpoints/best.ckpt", "lone.ckpt")
    result = call("export", "lone.ckpt", "out")
    assert result.code == 0 and "There is no translate.html" in result.out and "run this command again" in result.out
    assert Translator.load("out").translate(["ba ca da"]) == Translator.load(trained).translate(["ba ca da"])
    Path("out/README.md").write_text("Licence: ours")
    assert "has been edited" in call("export", trained, "out").error
    Path("out/notes.txt").touch()
    assert "holds more than an export" in call("export", trained, "out").error


def test_a_model_that_traces_wrongly_is_refused_and_leaves_the_old_export(corpus, exported, monkeypatch):
    train("run", corpus, "model=transformer", "model.encoder_layers=1", "model.decoder_layers=1", "trainer.max_steps=1")
    step = Transformer.step

    def counting(self, tokens, state):
        result = step(self, tokens, state)
        return result._replace(features=result.features * int(state.cache[0][0].size(2) + 1))  # fixed, once traced

    monkeypatch.setattr(Transformer, "step", counting)
    shutil.copytree(exported, "out")
    assert "Cannot export model.architecture=transformer" in call("export", "run", "out", "--precision", "fp32").error
    assert Path("out", STEP).read_bytes() == (exported / STEP).read_bytes() and not list(Path().rglob(".nmt-*"))


def test_a_damaged_or_newer_export_says_so(exported):
    shutil.copytree(exported, "out")
    os.truncate(f"out/{STEP}", 100)
    with pytest.raises(InputError, match="step.onnx is missing or damaged"):
        Translator.load("out")
    Path("out/model.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match="upgrade nmt"):
        Translator.load("out")


def test_wrong_weights_and_a_kill_while_swapping_show_and_exporting_again_mends_both(trained, exported, monkeypatch):
    shutil.copytree(exported, "out")
    with open(f"out/{STEP}", "r+b") as file:
        file.seek(os.path.getsize(file.name) // 2)
        file.write(bytes(256))
    with pytest.raises(InputError, match="damaged"):
        Translator.load("out")

    shutil.copytree(Path(__file__).parents[1] / "inference/format-2/export", "old")  # which has no checksums
    replace = os.replace

    def killed_at_the_graphs(source, target):
        if Path(target) == Path("old", STEP).absolute():
            raise KeyboardInterrupt
        replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", killed_at_the_graphs)
        assert call("export", trained, "old", "--no-page").code == 130
    with pytest.raises(InputError, match="damaged"):
        Translator.load("old")

    def within_the_mount_point(source, target):
        assert Path(source).is_relative_to(Path("old").absolute()), "Invalid cross-device link"
        replace(source, target)

    monkeypatch.setattr(os, "replace", within_the_mount_point)
    Path("old/.DS_Store").touch()
    assert call("export", trained, "old", "--no-page").code == 0
    assert Translator.load("old").translate(["ba ca da"]) == Translator.load(trained).translate(["ba ca da"])


@pytest.mark.parametrize("size, width", [(13, 20), (640, 1), (640, 15), (1003, 26)])
def test_the_likeliest_tokens_found_by_groups_are_those_of_a_full_sort(size, width):
    log_probs, barred = torch.randn(50, size, generator=torch.Generator().manual_seed(0)), [0, 1, 2, size - 1]
    log_probs[:, barred] += 3
    best, ids = _likeliest(log_probs, torch.tensor([width]), barred)
    expected = log_probs.index_fill(1, torch.tensor(barred), -torch.inf).sort(descending=True)
    possible = best.isfinite()
    assert best.equal(expected.values[:, :width]) and ids[possible].equal(expected.indices[:, :width][possible])

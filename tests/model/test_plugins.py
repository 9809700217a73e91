"""Users' own models, starting with the manual's examples."""

import os
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from nmt import InputError, Translator
from nmt.experiments.inputs import changed_inputs
from nmt.experiments.runs import RunFolder
from nmt.inference.torch_backend import TorchDecoding
from nmt.model.attention import ATTENTIONS
from nmt.model.registry import ARCHITECTURES
from nmt.plugins import register_architecture
from nmt.search.decoding import force
from tests.support import TINY, batch_of, call, example, finish, gradients, loss_of, read_json, start, tiny_model, train

ATTENTION, ARCHITECTURE = example("Cosine"), example("ConvGru")


@pytest.fixture(autouse=True)
def _forget_plugins():
    before = [(table, dict(table)) for table in (ATTENTIONS, ARCHITECTURES)]
    yield
    for table, names in before:
        table.clear()
        table.update(names)


def plug_in(monkeypatch, code):
    Path("my_models.py").write_text(code, encoding="utf-8")
    monkeypatch.setenv("NMT_PLUGINS", "my_models.py")


def test_the_manuals_architecture_sweeps_resumes_evaluates_and_translates(trained, monkeypatch, jobs_in_this_process):
    assert len(ARCHITECTURE.splitlines()) < 80
    plug_in(monkeypatch, ARCHITECTURE)
    settings = f"data.path={trained.parent / 'pairs.tsv'}", "optimizer.name=muon", "trainer.max_epochs=1"
    models = "model.architecture=convgru", "model.options.kernel=3,5"
    result = call("train", "-m", *TINY, *settings, *models, "hydra.sweep.dir=sweep")
    assert result.code == 0, result.out
    small, large = sorted(Path("sweep").glob("model.options.kernel=*"))
    sizes = [read_json(job / "metrics.json")["model/parameters"] for job in (small, large)]
    assert sizes[1] - sizes[0] == 2 * 16 * 32
    assert call("train", f"resume={large}", "trainer.max_epochs=6").code == 0
    assert call("evaluate", f"checkpoint={large}", "search.beam_size=3", "hydra.run.dir=out").code == 0
    assert read_json("out/metrics.json")["test/bleu"] > 60
    assert finish(start("translate", large, "ba ca da")).out == "do co bo\n"
    assert "did you mean model.options.kernel?" in call("train", models[0], "model.options.kernels=3").error

    monkeypatch.delenv("NMT_PLUGINS")
    assert call("export", large, "exported", "--no-page").code == 0
    del ARCHITECTURES["convgru"]
    assert call("translate", "exported", "ba ca da").out == "do co bo\n"
    for command in (("translate", large, "ba"), ("evaluate", f"checkpoint={large}"), ("train", f"resume={large}")):
        error = call(*command).error
        assert "convgru" in error and "NMT_PLUGINS" in error


def test_the_manuals_attention_function_from_an_installed_package(corpus):
    Path("site/mine-1.dist-info").mkdir(parents=True)
    Path("site/mine.py").write_text(ATTENTION, encoding="utf-8")
    Path("site/mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    Path("site/mine-1.dist-info/entry_points.txt").write_text("[nmt.plugins]\nmine = mine\n")
    exec(ATTENTION, {"__name__": "notebook"})
    train("run", corpus, "model.attention=cosine", "trainer.max_epochs=1")
    translator = Translator.load("run", beam_size=2)
    assert translator._engine.backend.model.decoder.attention.temperature.item() != 5
    result = finish(start("translate", "run", "ba ca", "--beam", 2, env={"PYTHONPATH": os.path.abspath("site")}))
    assert result.out.split("\n") == [*translator.translate(["ba ca"]), ""] and result.out.strip()


class Capped(nn.Linear):
    def forward(self, features):
        return super().forward(features).tanh()


@pytest.mark.parametrize("how", ["subclass", "hook"])
def test_search_and_training_go_through_the_output_layers_own_forward(how):
    model, batch = tiny_model(), batch_of()
    if how == "hook":
        model.output.register_forward_hook(lambda _, __, logits: logits.tanh())
    else:
        model.output.__class__ = Capped
    logits = model(batch.source, batch.target)
    losses = F.cross_entropy(logits.mT, batch.target, ignore_index=0, reduction="none").sum(dim=1)
    with torch.no_grad():
        forced, _ = force(TorchDecoding.start(model, batch.source, [0]), batch.target.numpy(), batch.source.size(1))
    torch.testing.assert_close(torch.from_numpy(forced), -losses.float())
    loss = loss_of(model, batch, [True] * 9)
    torch.testing.assert_close(gradients(model, loss), gradients(model, losses.sum()))


@pytest.mark.parametrize(
    "code, cause",
    [
        ("\nimport no_such_module", r"no_such_module.*my_models.py:2"),
        ("def (", "SyntaxError"),
        (None, "no Python file"),
    ],
)
def test_a_plug_in_that_cannot_be_imported_is_named(monkeypatch, trained, code, cause):
    plug_in(monkeypatch, code or "")
    if not code:
        Path("my_models.py").unlink()
    with pytest.raises(InputError, match=f"^Cannot load the plug-in my_models.py: .*{cause}"):
        Translator.load(trained)


def test_nmts_own_names_cannot_be_taken():
    with pytest.raises(InputError, match="luong"):
        register_architecture("luong")(Capped)


def test_a_changed_plug_in_is_pointed_out_on_loading_and_outdates_a_sweeps_job(corpus, monkeypatch, caplog):
    plug_in(monkeypatch, ATTENTION)
    train("run", corpus, "model.attention=cosine", "trainer.max_steps=1", "test=false")
    Translator.load("run")
    assert "has changed" not in caplog.text and not changed_inputs(RunFolder(Path("run")))
    plug_in(monkeypatch, ATTENTION.replace("return self.temperature", "return -self.temperature"))
    Translator.load("run")
    assert "my_models.py has changed" in caplog.text and changed_inputs(RunFolder(Path("run")))[0].endswith(
        "my_models.py"
    )

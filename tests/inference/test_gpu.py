from pathlib import Path

import numpy as np
import pytest
import torch

from nmt import Translator
from nmt.config.schema import LossConfig
from nmt.inference.torch_backend import CapturedGreedy, TorchDecoding
from nmt.search.beam import beam_search
from nmt.search.decoding import Rules
from nmt.training.objective import CapturedObjective
from tests.support import (
    TINY,
    batch_of,
    call,
    finish,
    gradients,
    loss_of,
    read_json,
    start,
    tiny_model,
    train,
    weights_of,
)

pytestmark = pytest.mark.gpu
CUDA = torch.device("cuda")
GRAPHS = ["trainer.accelerator=gpu", "speed.cuda_graphs=true"]


def captured(model):
    return CapturedObjective(model, LossConfig(0.1, 0), max_graphs=8)


@pytest.mark.parametrize("architecture", ["bahdanau", "luong"])
def test_captured_equals_eager_as_batches_weights_and_the_ratio_change(architecture):
    model = tiny_model(architecture).to(CUDA)
    graphs = captured(model)
    for seed, ratio in enumerate([1, 1, 0, 1 - 1e-7, 0]):  # the last three replay one graph
        batch = batch_of(seed=seed).to(CUDA)
        loss = loss_of(model, batch, [ratio > 0.5] * 9, LossConfig(0.1, 0))
        expected = gradients(model, loss)
        del loss
        torch.testing.assert_close(gradients(model, graphs(batch, ratio)), expected)
        torch.optim.SGD(model.parameters(), 0.1).step()


def test_dropout_differs_between_replays():
    graphs, batch = captured(tiny_model(embedding_dropout=0.5).to(CUDA)), batch_of().to(CUDA)
    assert len({graphs(batch, 1).item() for _ in range(4)}) == 4


@torch.no_grad()
def test_captured_decoding_equals_eager():
    model, rules, search = tiny_model().to(CUDA).eval(), Rules(np.array([9, 3, 6])), CapturedGreedy(8)
    for seed in range(3):
        batch = batch_of(seed=seed).to(CUDA)
        arguments = TorchDecoding.start([model], batch.source, (0, 1)), rules
        assert [one.ids for one in search(*arguments)] == [one.ids for (one,) in beam_search(*arguments, 1, 1.0)]


@pytest.mark.parametrize("precision", ["32-true", "auto"])
@pytest.mark.parametrize("graphs", ["true", "false"])
def test_a_run_learns_and_resumes(trained, precision, graphs):
    settings = [*GRAPHS, f"speed.cuda_graphs={graphs}", f"trainer.precision={precision}", "trainer.max_epochs=2"]
    train("run", trained.parent / "pairs.tsv", *settings)
    assert call("train", "resume=run", "trainer.max_epochs=8").code == 0
    assert read_json("run/metrics.json")["test/bleu"] > 70
    assert Translator.load("run", device="cpu").translate(["ba ca da"]) == Translator.load("run").translate(
        ["ba ca da"]
    )


def test_the_learning_rate_schedule_takes_effect(corpus):
    for name in ("constant", "linear"):
        train(name, corpus, *GRAPHS, f"schedule.name={name}", "trainer.max_epochs=1")
    constant, linear = (weights_of(Path(name, "checkpoints/last.ckpt")) for name in ("constant", "linear"))
    assert max((constant[name] - linear[name]).abs().max() for name in constant) > 0.01


def test_graphs_under_ddp(trained):
    devices = min(torch.cuda.device_count(), 2)
    settings = [*GRAPHS, f"trainer.devices={devices}", "trainer.strategy=ddp", "trainer.max_epochs=8"]
    result = finish(start("train", *TINY, f"data.path={trained.parent / 'pairs.tsv'}", "hydra.run.dir=run", *settings))
    assert result.code == 0, result.out
    assert read_json("run/metrics.json")["test/bleu"] > 70

from pathlib import Path

import numpy as np
import pytest
import torch

from nmt import Translator
from tests.support import (
    TINY,
    assert_captured_equals_plain,
    batch_of,
    call,
    captured_step,
    finish,
    read_json,
    start,
    tiny_model,
    train,
    weights_of,
)

pytestmark = pytest.mark.gpu
CUDA = torch.device("cuda")
GRAPHS = ["trainer.accelerator=gpu", "speed.cuda_graphs=true"]


@pytest.mark.parametrize("architecture", ["bahdanau", "luong", "transformer"])
@pytest.mark.parametrize("optimizer, max_graphs", [("muon", 8), ("adamw", 1)])
def test_replays_are_the_plain_step(architecture, optimizer, max_graphs, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    model = tiny_model(architecture).float().to(CUDA)
    assert_captured_equals_plain(model, optimizer, max_graphs, atol=5e-3, rtol=1e-3)


def test_dropout_follows_the_seed_in_replays():
    step, losses = captured_step(tiny_model(embedding_dropout=0.5).float().to(CUDA), "adam"), []
    for group in step._optimizer.param_groups:
        group["lr"] = 0.0
    for seed in (0, 1, 2, 3, 2):
        torch.cuda.manual_seed(seed)
        losses.append(step(batch_of().to(CUDA), np.ones(7, bool)).item())
    assert len(set(losses)) == 4 and losses[2] == losses[4]


def test_a_run_moves_between_the_gpu_and_the_cpu(corpus):
    train("run", corpus, "optimizer.name=muon", "trainer.max_epochs=1")
    for epochs, accelerator in ((2, "gpu"), (3, "cpu")):
        result = call("train", "resume=run", f"trainer.max_epochs={epochs}", f"trainer.accelerator={accelerator}")
        assert result.code == 0, result.error
    losses = [entry["val/loss"] for entry in read_json("run/status.json")["history"]]
    assert losses == sorted(losses, reverse=True) and len(losses) == 3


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


def test_ddp(trained):
    devices = min(torch.cuda.device_count(), 2)
    settings = [*GRAPHS, f"trainer.devices={devices}", "trainer.strategy=ddp", "trainer.max_epochs=8"]
    result = finish(start("train", *TINY, f"data.path={trained.parent / 'pairs.tsv'}", "hydra.run.dir=run", *settings))
    assert result.code == 0, result.out
    assert read_json("run/metrics.json")["test/bleu"] > 70

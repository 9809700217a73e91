from types import SimpleNamespace

import pytest
import torch

from nmt.config.schema import LossConfig
from nmt.inference.devices import resolve_precision
from nmt.model.recurrent import run_packed, run_unpacked
from nmt.training import captured
from nmt.training.objective import cross_entropy, token_losses
from tests.support import (
    SimulatedGraphs,
    assert_captured_equals_plain,
    assert_same_weights,
    batch_of,
    gradients,
    loss_of,
    read_json,
    tiny_model,
    train,
    weights_of,
)

VARIANTS = [
    {},
    {"encoder_layers": 2, "decoder_layers": 2, "layer_norm": True},
    {"tie_embeddings": "all", "attention": "additive"},
    {"tie_embeddings": "target", "attention": "none"},
]


@pytest.mark.parametrize("config", [LossConfig(0, 0), LossConfig(0.1, 2)])
def test_blocks_of_tokens_leave_the_gradients(config, monkeypatch):
    model, batch, found = tiny_model("luong", output_dropout=0.3), batch_of(), []
    for block in (1000, 4):
        monkeypatch.setattr("nmt.model.fast.BLOCK_TOKENS", block)
        torch.manual_seed(1)
        found.append(gradients(model, loss_of(model, batch, [True, False] * 5, config)))
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("architecture", ["bahdanau", "luong"])
@pytest.mark.parametrize("changes", VARIANTS)
def test_the_step_over_fixed_shapes_is_the_plain_step(architecture, changes):
    assert_captured_equals_plain(tiny_model(architecture, **changes), "muon" if changes else "adam")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_way_that_training_runs_the_encoder_equals_torchs_packed_lstm(dtype):
    rnn, lengths = torch.nn.LSTM(5, 4, 2, batch_first=True, bidirectional=True, dtype=dtype), torch.tensor([3, 7, 1, 3])
    embedded, results = torch.randn(4, 8, 5, dtype=dtype, requires_grad=True), []
    for way in (run_unpacked, run_packed):
        states, last = way(rnn, embedded, lengths)
        loss = sum(part.flatten().cumsum(0).sin().sum() for part in (states, *last))
        results.append([states, last, torch.autograd.grad(loss, [embedded, *rnn.parameters()])])
    torch.testing.assert_close(*results, **({"atol": 1e-3, "rtol": 1e-4} if dtype == torch.float32 else {}))


def test_a_run_over_fixed_shapes_ends_where_the_plain_run_does(corpus, monkeypatch):
    monkeypatch.setattr(captured, "CapturedStep", SimulatedGraphs)
    monkeypatch.setattr(captured.CudaGraphs, "device_type", "cpu")
    monkeypatch.setattr(SimulatedGraphs, "replays", 0)
    settings = "model.dropout=0", "optimizer.name=muon", "optimizer.average=0.9", "schedule.name=linear", "test=false"
    for graphs in ("true", "false"):
        train(f"run-{graphs}", corpus, *settings, "trainer.max_steps=8", f"speed.cuda_graphs={graphs}")
    assert SimulatedGraphs.replays > 0
    replayed, plain = (weights_of(f"run-{graphs}/checkpoints/last.ckpt") for graphs in ("true", "false"))
    torch.testing.assert_close(replayed, plain, atol=1e-3, rtol=0)
    losses = [read_json(f"run-{graphs}/status.json")["history"][0]["train/loss"] for graphs in ("true", "false")]
    assert losses[0] == pytest.approx(losses[1], abs=1e-4)


def test_cuda_graphs_on_a_cpu_get_a_warning_and_change_nothing(corpus):
    settings = "loss.sampled=true", "tokenizer.joint=true", "trainer.max_steps=3", "test=false"
    assert (
        "speed.cuda_graphs has no effect without a GPU"
        in train("asked", corpus, *settings, "speed.cuda_graphs=true").out
    )
    train("plain", corpus, *settings)
    assert_same_weights("asked/checkpoints/last.ckpt", "plain/checkpoints/last.ckpt")


def test_rdrop_adds_the_symmetric_divergence():
    logits, labels = torch.randn(2, 5, 7, dtype=torch.float64), torch.arange(5)
    p, q = (torch.distributions.Categorical(logits=one) for one in logits)
    divergence = (torch.distributions.kl_divergence(p, q) + torch.distributions.kl_divergence(q, p)) / 2
    expected = -(p.log_prob(labels) + q.log_prob(labels)) / 2 + 3 * divergence
    torch.testing.assert_close(token_losses(logits, labels, LossConfig(0, 3)), expected)


def test_private_torch_calls_may_go(monkeypatch):
    for name in ("_is_avx512_bf16_supported", "_is_amx_tile_supported"):
        monkeypatch.delattr(torch.cpu, name)
    assert resolve_precision("auto", "cpu") == "32-true"


@pytest.mark.parametrize("rdrop", [0, 1])
def test_the_sampled_loss_and_its_gradient_are_the_whole_ones_on_average(rdrop):
    torch.manual_seed(0)
    output, config = torch.nn.Linear(4, 20 + 16 * 8).double(), LossConfig(0.1, rdrop)
    output.bias.data[20:] -= 3  # as training leaves the tokens that no target has
    features = torch.randn(3 * (1 + rdrop), 5, 4, dtype=torch.float64, requires_grad=True)
    target, in_targets = torch.randint(20, (3, 5)), torch.arange(output.out_features) < 20
    target[:, -1] = 0

    forward = SimpleNamespace(
        model=SimpleNamespace(output=output), features=features, target=target.repeat(1 + rdrop, 1)
    )

    def measured(*sampling):
        loss = cross_entropy(forward, config, *sampling) * (target != 0).sum()
        return torch.cat([loss[None], *map(torch.flatten, torch.autograd.grad(loss, (features, output.weight)))])

    samples = torch.stack([measured(in_targets) for _ in range(400)])
    torch.testing.assert_close(samples.mean(dim=0), measured(), atol=0.02, rtol=0.01)
    assert samples[:, 0].std() > 0

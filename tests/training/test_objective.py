import pytest
import torch

from nmt.config.schema import LossConfig
from nmt.inference.devices import padded_size, resolve_precision
from nmt.model.recurrent import run_packed, run_unpacked
from nmt.training.objective import CapturedObjective, token_losses
from tests.support import batch_of, gradients, loss_of, tiny_model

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
        monkeypatch.setattr("nmt.training.objective._CPU_BLOCK_TOKENS", block)
        torch.manual_seed(1)
        found.append(gradients(model, loss_of(model, batch, [True, False] * 5, config)))
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("architecture", ["bahdanau", "luong"])
@pytest.mark.parametrize("changes", VARIANTS)
def test_fixed_shapes_give_the_plain_gradients(architecture, changes):
    model, config = tiny_model(architecture, **changes), LossConfig(0.1, 0)
    captured = CapturedObjective(model, config, max_graphs=9)
    # Later batches reuse the first one's buffers, under weights that have moved.
    for batch, ratio in ((batch_of(), 1), (batch_of((4, 6), (5, 1), 1), 1), (batch_of(seed=2), 0)):
        expected = loss_of(model, batch, [bool(ratio)] * 9, config) / 3
        loss = captured(batch, ratio) / 3
        torch.testing.assert_close(loss, expected)
        torch.testing.assert_close(gradients(model, loss), gradients(model, expected))
        torch.optim.SGD(model.parameters(), 0.1).step()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_gpus_way_to_run_the_encoder_equals_torchs_packed_lstm(dtype):
    rnn, lengths = torch.nn.LSTM(5, 4, 2, batch_first=True, bidirectional=True, dtype=dtype), torch.tensor([3, 7, 1, 3])
    embedded, results = torch.randn(4, 8, 5, dtype=dtype, requires_grad=True), []
    for way in (run_unpacked, run_packed):
        states, last = way(rnn, embedded, lengths)
        loss = sum(part.flatten().cumsum(0).sin().sum() for part in (states, *last))
        results.append([states, last, torch.autograd.grad(loss, [embedded, *rnn.parameters()])])
    torch.testing.assert_close(*results, **({"atol": 1e-3, "rtol": 1e-4} if dtype == torch.float32 else {}))


def test_the_number_of_graphs_is_bounded():
    captured = CapturedObjective(tiny_model(), LossConfig(0, 0), max_graphs=1)
    assert captured(batch_of(), 1) is not None
    assert captured(batch_of((30,), (30,)), 1) is None
    assert sorted({padded_size(n) for n in range(1, 65)}) == [4, 8, 12, 16, 24, 32, 48, 64]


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

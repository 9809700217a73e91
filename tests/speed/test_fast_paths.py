import pytest
import torch
import torch.nn.functional as F

from nmt.config.schema import LossConfig
from nmt.model.recurrent.encoder import run_packed
from nmt.speed import products
from nmt.speed.graphs import padded_size
from nmt.speed.output_loss import OutputLoss
from nmt.speed.precision import resolve_precision
from nmt.speed.products import linear
from nmt.speed.stepped import run_stepped
from nmt.speed.unpacked import run_unpacked
from nmt.training.graph_objective import CapturedObjective
from nmt.training.objective import Objective, token_losses
from tests.support import batch_of, gradients, tiny_model

VARIANTS = [
    {},
    {"encoder_layers": 2, "decoder_layers": 2, "layer_norm": True},
    {"tie_embeddings": "all", "attention": "additive"},
    {"tie_embeddings": "target", "attention": "none"},
]


def plain_loss(model, config, batch, forced):
    return Objective(model, config, fast=False)(batch.source, batch.target, forced, None)


@pytest.mark.parametrize("architecture", ["bahdanau", "luong"])
@pytest.mark.parametrize("changes", [*VARIANTS, {"cell": "gru"}])
@pytest.mark.parametrize("config", [LossConfig(0, 0), LossConfig(0.1, 2)])
def test_the_fast_path_gives_the_plain_gradients(architecture, changes, config):
    model, batch = tiny_model(architecture, output_dropout=0.3, **changes), batch_of()
    forced = [True, False] * 5
    torch.manual_seed(1)
    expected = gradients(model, plain_loss(model, config, batch, forced))
    torch.manual_seed(1)
    loss = Objective(model, config, fast=True)(batch.source, batch.target, forced, batch.scored)
    torch.testing.assert_close(gradients(model, loss), expected)


@pytest.mark.parametrize("architecture", ["bahdanau", "luong"])
def test_the_fast_path_holds_in_fp32_where_other_kernels_run(architecture):
    model, batch, config = tiny_model(architecture), batch_of((30, 1, 7)), LossConfig(0.1, 0)
    expected = gradients(model, plain_loss(model, config, batch, [True] * 9))
    objective = Objective(model.float(), config, fast=True)
    loss = objective(batch.source, batch.target, [True] * 9, batch.scored)
    torch.testing.assert_close(gradients(model, loss), expected, check_dtype=False, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("architecture", ["bahdanau", "luong"])
@pytest.mark.parametrize("changes", VARIANTS)
def test_fixed_shapes_give_the_plain_gradients(architecture, changes):
    model, config = tiny_model(architecture, **changes), LossConfig(0.1, 0)
    captured = CapturedObjective(Objective(model, config, fast=True), max_graphs=9)
    # Later batches reuse the first one's buffers, under weights that have moved.
    for batch, ratio in ((batch_of(), 1), (batch_of((4, 6), (5, 1), 1), 1), (batch_of(seed=2), 0)):
        expected = plain_loss(model, config, batch, [bool(ratio)] * 9) / 3
        loss = captured(batch, ratio) / 3
        torch.testing.assert_close(loss, expected)
        torch.testing.assert_close(gradients(model, loss), gradients(model, expected))
        torch.optim.SGD(model.parameters(), 0.1).step()


@pytest.mark.parametrize("run", [run_stepped, run_unpacked])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_each_way_to_run_the_encoder_equals_torchs_packed_lstm(run, dtype):
    rnn, lengths = torch.nn.LSTM(5, 4, 2, batch_first=True, bidirectional=True, dtype=dtype), torch.tensor([3, 7, 1, 3])
    embedded, results = torch.randn(4, 8, 5, dtype=dtype, requires_grad=True), []
    for way in (run, run_packed):
        states, last = way(rnn, embedded, lengths)
        loss = sum(part.flatten().cumsum(0).sin().sum() for part in (states, *last))
        results.append([states, last, torch.autograd.grad(loss, [embedded, *rnn.parameters()])])
    torch.testing.assert_close(*results, **({"atol": 1e-3, "rtol": 1e-4} if dtype == torch.float32 else {}))


def test_the_number_of_graphs_is_bounded():
    captured = CapturedObjective(Objective(tiny_model(), LossConfig(0, 0), fast=True), max_graphs=1)
    assert captured(batch_of(), 1) is not None
    assert captured(batch_of((30,), (30,)), 1) is None
    assert sorted({padded_size(n) for n in range(1, 65)}) == [4, 8, 12, 16, 24, 32, 48, 64]


def test_large_products_match_torch(monkeypatch):
    monkeypatch.setattr(products, "_MKL_IS_SLOW", True)
    x, weight, bias = torch.randn(300, 256), torch.randn(400, 256), torch.randn(400)
    torch.testing.assert_close(linear(x, weight, bias), F.linear(x, weight, bias), rtol=1e-4, atol=1e-4)


def test_rdrop_adds_the_symmetric_divergence():
    logits, labels = torch.randn(2, 5, 7, dtype=torch.float64), torch.arange(5)
    p, q = (torch.distributions.Categorical(logits=one) for one in logits)
    divergence = (torch.distributions.kl_divergence(p, q) + torch.distributions.kl_divergence(q, p)) / 2
    expected = -(p.log_prob(labels) + q.log_prob(labels)) / 2 + 3 * divergence
    torch.testing.assert_close(token_losses(logits, labels, LossConfig(0, 3)), expected)


@pytest.mark.parametrize("config", [LossConfig(0.1, 0), LossConfig(0.1, 1.5)])
def test_the_loss_holds_on_more_logits_than_fit_the_cache(config):
    features = torch.randn(2 if config.rdrop else 1, 300, 6, dtype=torch.float64, requires_grad=True)
    output, labels = (
        torch.nn.Linear(6, 4000, dtype=torch.float64),
        torch.randint(4000, (300,)) * (torch.arange(300) % 7 > 0),
    )
    loss = OutputLoss.apply(features, output.weight, output.bias, labels, config.label_smoothing, config.rdrop)
    expected = token_losses(output(features), labels, config)[labels != 0].sum()
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(one / 3, [features, *output.parameters()]) for one in (loss, expected))
    )


def test_private_torch_calls_may_go(monkeypatch):
    monkeypatch.setattr(products, "_MKL_IS_SLOW", True)
    monkeypatch.setattr(torch.ops, "mkldnn", object())
    for name in ("_is_avx512_bf16_supported", "_is_amx_tile_supported"):
        monkeypatch.delattr(torch.cpu, name)
    x, weight = torch.randn(300, 256), torch.randn(400, 256)
    assert torch.equal(linear(x, weight), F.linear(x, weight))
    assert resolve_precision("auto", "cpu") == "32-true"

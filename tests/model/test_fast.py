"""The fast ways against the plain ones. test_equations.py holds both to the papers' equations."""

from dataclasses import replace

import pytest
import torch

from nmt.config.schema import LossConfig
from nmt.model import fast
from nmt.model.attention import ATTENTIONS, Additive
from tests.support import VOCABULARY, batch_of, gradients, module_around, tiny_model


def loss_by(model, fast_path, forced, dtype=None, further=lambda forward: 0):
    module, batch = module_around(model, LossConfig(0.1, 0, sampled=True)), batch_of((5, 1, 3, 7), (2, 6, 4, 1))
    module.config = replace(module.config, speed=replace(module.config.speed, fast_path=fast_path))
    module._in_targets = torch.arange(VOCABULARY) < 4
    torch.manual_seed(0)
    with torch.autocast("cpu", dtype, enabled=bool(dtype)):
        forward = module.teacher_force(batch.source, batch.target, forced)
        return module.compute_loss(forward) + further(forward)


def both_ways(model, *arguments, **options):
    losses = (loss_by(model, fast_path, *arguments, **options) for fast_path in (True, False))
    return [(loss.detach(), gradients(model, loss)) for loss in losses]


@pytest.mark.parametrize("forced", [[True] * 9, [True, False] * 5])
@pytest.mark.parametrize("architecture", ["bahdanau", "luong"])
@pytest.mark.parametrize(
    "changes",
    [
        {"attention": "additive", "decoder_layers": 2, "hidden_dropout": 0.3},
        {"attention": "general", "lexical": True, "tie_embeddings": "all", "output_dropout": 0.3},
        {"attention": "dot", "cell": "gru"},
    ],
)
def test_the_loss_and_every_gradient_are_the_plain_ones(architecture, changes, forced, monkeypatch):
    monkeypatch.setattr(fast, "BLOCK_TOKENS", 5)
    model = tiny_model(architecture, **changes)
    torch.testing.assert_close(*both_ways(model, forced, further=lambda forward: forward.attention.square().sum()))


@pytest.mark.parametrize("dtype, tolerance", [(None, 1e-5), (torch.bfloat16, 0.02)])
def test_the_processors_own_kernels_agree_with_float64(dtype, tolerance):
    model = tiny_model("luong", attention="general")
    expected = loss_by(model, False, [True] * 9)
    expected = expected.detach(), gradients(model, expected)
    loss = loss_by(model.float(), True, [True] * 9, dtype)
    torch.testing.assert_close((loss, gradients(model, loss)), expected, atol=tolerance, rtol=0, check_dtype=False)


def test_an_attention_of_ones_own_may_call_a_layer_in_any_way(monkeypatch):
    class Odd(Additive):
        def score(self, query, keys):
            with torch.no_grad():
                self.U(query)
            twice = self.U(query) + self.U(query.flip(1)) + self.U(query[:1]) + self.U(query[:, None])[:, 0]
            return fast.matmul(twice, keys * 2, transposed=True).add_(self.v(keys).squeeze(-1))

    monkeypatch.setitem(ATTENTIONS, "odd", Odd)
    torch.testing.assert_close(*both_ways(tiny_model("luong", attention="odd"), [True] * 9))


def test_a_loss_may_ask_for_a_gradient_before_the_backward_pass():
    def saliency(forward):
        table = forward.model.encoder.embedding.table.weight
        (gradient,) = torch.autograd.grad(forward.features[:, 0].sum(), table, retain_graph=True)
        return (gradient * table).sum()

    torch.testing.assert_close(*both_ways(tiny_model("luong"), [True] * 9, further=saliency))

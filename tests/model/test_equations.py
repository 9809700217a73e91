"""The models against the papers' equations, written out for one sentence at a time in float64."""

import pytest
import torch
import torch.nn.functional as F

from nmt.config.schema import LossConfig
from nmt.config.stored import upgrade
from nmt.model.layers import Dropout
from nmt.text import BOS, EOS, PAD
from tests.support import batch_of, gradients, loss_of, padded, random_sentences, tiny_model

ARCHITECTURES = ["bahdanau", "luong"]


def lstm(p, name, suffix, x, h, c):
    w_x, w_h, b_x, b_h = (p[f"{name}.{part}{suffix}"] for part in ("weight_ih", "weight_hh", "bias_ih", "bias_hh"))
    i, f, g, o = (w_x @ x + b_x + w_h @ h + b_h).chunk(4)
    c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
    return torch.sigmoid(o) * torch.tanh(c), c


def read(p, suffix, embeddings):
    h = c = torch.zeros(4, dtype=torch.float64)
    states = []
    for x in embeddings:
        h, c = lstm(p, "encoder.rnn", suffix, x, h, c)
        states.append(h)
    return states, h, c


def attend(p, kind, h, memory):
    if kind == "none":
        return h[:0]
    W, U, v = (p.get(f"decoder.attention.{name}.weight") for name in "WUv")
    score = {
        "additive": lambda m: v[0] @ torch.tanh(W @ m + U @ h),
        "general": lambda m: h @ W @ m / len(h) ** 0.5,
        "dot": lambda m: h @ m / len(h) ** 0.5,
    }[kind]
    weights = torch.stack([score(m) for m in memory]).exp()
    return sum(weight * m for weight, m in zip(weights / weights.sum(), memory, strict=True))


def normalized(p, name, x):
    centred = x - x.mean()
    return p[f"{name}.weight"] * centred / (centred.square().mean() + 1e-5).sqrt() + p[f"{name}.bias"]


def plain_logits(p, architecture, attention, source, target, forced):
    embeddings = [p["encoder.embedding.table.weight"][token] for token in source]
    forward, h_forward, c_forward = read(p, "_l0", embeddings)
    backward, h_backward, c_backward = read(p, "_l0_reverse", embeddings[::-1])
    memory = [torch.cat(pair) for pair in zip(forward, backward[::-1], strict=True)]
    if layer_norm := "encoder.norm.weight" in p:
        memory = [normalized(p, "encoder.norm", m) for m in memory]
    h = p["decoder.bridges.0.weight"] @ torch.cat([h_forward, h_backward])
    c = p["decoder.bridges.1.weight"] @ torch.cat([c_forward, c_backward])
    if architecture == "bahdanau":
        h, c = torch.tanh(h + p["decoder.bridges.0.bias"]), torch.tanh(c + p["decoder.bridges.1.bias"])
    output, logits, token = torch.zeros_like(h), [], BOS
    for t in range(len(target)):
        if t:
            token = target[t - 1] if forced[t] else EOS + int(logits[-1][EOS:].argmax())
        embedding = p["decoder.embedding.table.weight"][token]
        if architecture == "bahdanau":
            context = attend(p, attention, h, memory)
            h, c = lstm(p, "decoder.cells.layers.0", "", torch.cat([embedding, context]), h, c)
            logits.append(p["decoder.output.weight"] @ torch.cat([h, context]) + p["decoder.output.bias"])
        else:
            h, c = lstm(p, "decoder.cells.layers.0", "", torch.cat([embedding, output]), h, c)
            output = p["decoder.combine.weight"] @ torch.cat([h, attend(p, attention, h, memory)])
            output = normalized(p, "decoder.squash", output) if layer_norm else torch.tanh(output)
            logits.append(p["decoder.output.weight"] @ output)
    return torch.stack(logits)


def plain_batch(model, architecture, attention, batch, forced):
    p = dict(model.named_parameters())
    rows = zip(batch.source, batch.target, strict=True)
    return torch.cat([plain_logits(p, architecture, attention, s[s != PAD], t[t != PAD], forced) for s, t in rows])


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize(
    "attention, layer_norm",
    [("additive", False), ("general", False), ("dot", False), ("none", False), ("additive", True)],
)
def test_logits_and_gradients_follow_the_equations(architecture, attention, layer_norm):
    model, batch = tiny_model(architecture, attention=attention, layer_norm=layer_norm), batch_of()
    real = batch.target != PAD
    logits = model(batch.source, batch.target)
    torch.testing.assert_close(logits[real], plain_batch(model, architecture, attention, batch, [True] * 9))
    for forced in ([True] * 9, [True, False, True] * 3):
        expected = plain_batch(model, architecture, attention, batch, forced)
        expected_loss = F.cross_entropy(expected, batch.target[real], reduction="sum", label_smoothing=0.1)
        loss = loss_of(model, batch, forced, LossConfig(label_smoothing=0.1, rdrop=0))
        torch.testing.assert_close(loss, expected_loss)
        torch.testing.assert_close(gradients(model, loss), gradients(model, expected_loss))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"cell": "gru", "encoder_layers": 2, "decoder_layers": 2},
        {"attention": "dot", "decoder_size": 4, "decoder_layers": 3, "layer_norm": True, "tie_embeddings": "all"},
    ],
)
def test_padding_and_batch_order_change_nothing(architecture, changes):
    model = tiny_model(architecture, **changes)
    sources, targets = random_sentences([2, 9, 4]), random_sentences([7, 1, 3], seed=1)
    for order in ([0, 1, 2], [2, 0, 1]):
        together = model(padded([sources[i] for i in order]), padded([targets[i] for i in order]))
        for logits, i in zip(together, order, strict=True):
            (alone,) = model(padded([sources[i]]), padded([targets[i]]))
            torch.testing.assert_close(logits[: len(alone)], alone)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_is_finite_and_ignores_padding(architecture, dtype):
    model, batch = tiny_model(architecture).float(), batch_of((60, 1), (1, 40))
    with torch.autocast("cpu", dtype):
        weights = model.step(batch.target[:, 0], model.start(batch.source)).attention
        loss = loss_of(model, batch, [False] * 99, LossConfig(0.1, 0))
    assert weights[batch.source == PAD].eq(0).all() and loss.isfinite()
    assert all(gradient.isfinite().all() for gradient in gradients(model, loss).values())


@pytest.mark.parametrize("key", ["embedding_dropout", "hidden_dropout", "output_dropout", "word_dropout"])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_each_dropout_acts_in_training_only(architecture, key):
    model, batch = tiny_model(architecture, **{key: 0.5}), batch_of()
    inputs = batch.source, batch.target
    assert not torch.equal(model(*inputs), model(*inputs))
    assert torch.equal(model.eval()(*inputs), tiny_model(architecture).eval()(*inputs))


@pytest.mark.parametrize("attention", ["general", "dot"])
def test_stored_models_keep_their_unscaled_scores(attention):
    stored = upgrade({"model": {"attention": attention}})["model"]["scale_scores"]
    model = tiny_model("luong", attention=attention, scale_scores=stored).decoder.attention
    h, memory = torch.randn(1, 8, dtype=torch.float64), torch.randn(1, 3, 8, dtype=torch.float64)
    W = model.W.weight if attention == "general" else torch.eye(8, dtype=torch.float64)
    torch.testing.assert_close(model.score(h, model.keys(memory)), h @ W @ memory[0].T)


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_dropout_drops_entries_independently_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    x = torch.ones(301, 333, dtype=torch.float64, requires_grad=True)
    dropped = Dropout(rate)(x.mT)
    assert dropped.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
    zeros = (dropped == 0).flatten()[:-1].view(-1, 4).double()  # four entries share a draw
    torch.testing.assert_close(zeros.mean(dim=0), torch.full((4,), rate).double(), atol=0.01, rtol=0)
    torch.testing.assert_close(zeros.mT.corrcoef(), torch.eye(4).double(), atol=0.03, rtol=0)
    torch.testing.assert_close(torch.autograd.grad(dropped.sum(), x)[0].mT, dropped)
    assert Dropout(rate).eval()(x).equal(x)

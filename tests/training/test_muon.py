from dataclasses import replace

import pytest
import torch

from nmt.training.optimizers import _QUINTICS, Muon, build_optimizer, orthogonalized
from tests.support import config_of, tiny_model


def by_svd(matrix):
    u, s, v = torch.linalg.svd(matrix, full_matrices=False)
    s = s / s.norm()
    for a, b, c in _QUINTICS:
        s = a * s + b * s**3 + c * s**5
    return u @ s.diag() @ v


@pytest.mark.parametrize("shape", [(24, 8), (8, 24), (1, 8)])
def test_singular_values_end_near_one_whatever_the_scale(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    for scale in (1e-6, 1e3):
        values = torch.linalg.svdvals(orthogonalized(matrix[None] * scale).float())
        assert values.min() > 0.6 and values.max() < 1.25
    assert not orthogonalized(matrix[None] * 0).any()


@pytest.mark.parametrize("tying", ["none", "all"])
def test_matrices_follow_the_equations_and_the_rest_follows_adamw(tying):
    settings = replace(config_of().optimizer, lr=0.1, weight_decay=0.2)
    ours, plain = (tiny_model("luong", tie_embeddings=tying) for _ in range(2))
    muon = build_optimizer(ours, ours.output, replace(settings, name="muon"))
    adamw = build_optimizer(plain, plain.output, replace(settings, name="adamw"))
    hidden = {
        name: weight
        for name, weight in plain.named_parameters()
        if weight.dim() == 2 and "table" not in name and "output" not in name
    }
    momenta = dict.fromkeys(hidden, 0)
    for _ in range(3):
        for (name, weight), twin in zip(plain.named_parameters(), ours.parameters(), strict=True):
            twin.grad = torch.randn_like(twin)
            if name in hidden:
                momenta[name] = 0.95 * momenta[name] + twin.grad
                update = 0.2 * max(weight.shape) ** 0.5 * by_svd(twin.grad + 0.95 * momenta[name])
                weight.data -= 0.1 * (update + 0.2 * weight.data)
            else:
                weight.grad = twin.grad.clone()
        muon.step()
        adamw.step()
    torch.testing.assert_close(ours.state_dict(), plain.state_dict())


def test_a_convolution_is_a_matrix_with_a_row_for_each_filter():
    weight = torch.nn.Parameter(torch.zeros(4, 3, 5, dtype=torch.float64))
    weight.grad = gradient = torch.randn_like(weight)
    Muon([weight], [], lr=1).step()
    torch.testing.assert_close(weight.data.flatten(1), -0.2 * 15**0.5 * by_svd(gradient.flatten(1)))


def test_an_fp32_run_orthogonalises_in_fp32_even_where_bf16_is_native(monkeypatch):
    monkeypatch.setattr("nmt.training.optimizers.has_native_bf16", lambda _: True)
    gradient, errors = torch.randn(8, 12, generator=torch.Generator().manual_seed(0)), []
    for bf16 in (False, True):
        weight = torch.nn.Parameter(torch.zeros(8, 12))
        weight.grad = gradient.clone()
        Muon([weight], [], bf16, lr=1).step()
        errors.append((weight.data + 0.2 * 12**0.5 * by_svd(gradient.double())).abs().max())
    assert errors[0] < 1e-4 < errors[1]

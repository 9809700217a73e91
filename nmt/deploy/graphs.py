"""Any model as two ONNX graphs: one reads the source, and one takes a step."""

import io
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from nmt.deploy.streamlining import RUNTIME, Grid, shared_parts, streamlined
from nmt.model.protocol import Model, map_tensors
from nmt.text import BOS, EOS, PAD, UNK

_STEP_INPUTS = ("tokens", "following", "sentence", "place", "parent", "width")
_STEP_OUTPUTS = ("candidates", "log_probs", "followed", "attention")

_GROUP = 16  # tokens


class _Encoder(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, source: Tensor) -> tuple[Tensor, ...]:
        return tuple(part.clone() for part in _tensors(self.model.start(source)))  # each output needs its own name


class _Step(nn.Module):
    """`TorchDecoding`'s select, predict and follow in one."""

    def __init__(self, model: Model, grid: Grid, example: Any, constant: list[bool], unwritable: Sequence[int]) -> None:
        super().__init__()
        self.model, self.example, self.constant, self.unwritable = model, example, constant, unwritable
        self.grid, shared = grid, shared_parts(model, example)
        self.shared = [any(part is tensor for tensor in shared) for part in _tensors(example)]

    def forward(
        self,
        tokens: Tensor,
        following: Tensor,
        sentence: Tensor,
        place: Tensor,
        parent: Tensor,
        width: Tensor,
        *parts: Tensor,
    ) -> tuple[Tensor, ...]:
        self.grid.place(sentence, place)
        # Of each selection, only the parts that are used stay in the graph.
        state = _like(self.example, parts)
        by_sentence, by_parent = (_tensors(self.model.select(state, rows)) for rows in (sentence, parent))
        choices = zip(parts, by_sentence, by_parent, self.shared, self.constant, strict=True)
        chosen = []
        for whole, of_sentence, of_parent, is_shared, is_constant in choices:
            if is_shared:
                chosen.append(whole)
            else:
                chosen.append(of_sentence if is_constant else of_parent)
        features, attention, state = self.model.step(tokens, _like(self.example, chosen))
        log_probs = self.model.output(features).log_softmax(dim=-1)
        best, ids = _likeliest(log_probs, width, barred=[EOS, *self.unwritable])
        return (
            torch.cat([torch.full_like(ids[:, :1], EOS), ids], dim=1),
            torch.cat([log_probs[:, EOS : EOS + 1], best], dim=1),
            log_probs.gather(1, following.unsqueeze(1)).squeeze(1),
            torch.zeros_like(best[:, :1]) if attention is None else attention,
            *(part.clone() for part, constant in zip(_tensors(state), self.constant, strict=True) if not constant),
        )


def _likeliest(log_probs: Tensor, width: Tensor, barred: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Returns the best log-probabilities and their ids. `topk` is slow, so it first picks the best groups of tokens."""
    size = int(log_probs.size(1))
    if filling := -size % _GROUP:
        log_probs = nn.functional.pad(log_probs, (0, filling), value=-torch.inf)
    maxima = log_probs.view(-1, (size + filling) // _GROUP, _GROUP).amax(dim=2)
    enough = width + len({token // _GROUP for token in barred})  # since a group's maximum may be barred
    groups = maxima.topk(enough.clamp(max=int(maxima.size(1)))[0]).indices  # type: ignore[arg-type]
    ids = (groups.unsqueeze(2) * _GROUP + torch.arange(_GROUP)).flatten(1)
    penalties = torch.zeros(size + filling).index_fill(0, torch.tensor(barred), -torch.inf)
    best, places = (log_probs.gather(1, ids) + penalties[ids]).topk(width.clamp(max=size)[0])  # type: ignore[arg-type]
    return best, ids.gather(1, places).clamp(max=size - 1)


@torch.no_grad()
def trace(model: Model, unwritable: Sequence[int]) -> tuple[onnx.ModelProto, onnx.ModelProto]:
    source = torch.tensor([[UNK, UNK, UNK, UNK, EOS], [UNK, UNK, EOS, PAD, PAD], [UNK, EOS, PAD, PAD, PAD]])
    tokens, rows = torch.full((3,), BOS), torch.arange(3)
    model = streamlined(deepcopy(model), grid := Grid()).eval()
    grid.place(rows, rows * 0)
    first = model.start(source)
    second = model.step(tokens, first).state
    if len(_tensors(first)) != len(_tensors(second)):
        raise ValueError("start() and step() must give states with the same number of tensors")
    constant = [before is after for before, after in zip(_tensors(first), _tensors(second), strict=True)]
    names = [f"state_{index}" for index in range(len(constant))]
    # The dimensions that change with the batch, the source's length or the step are left open.
    grid.place(rows[:2], rows[:2] * 0)
    other = model.step(tokens[:2], model.step(tokens[:2], model.start(source[:2, 1:])).state).state
    open_dims = {
        name: {
            dim: f"{name}_{dim}"
            for dim in range(first_example.dim())
            if first_example.size(dim) != other_example.size(dim)
        }
        for name, first_example, other_example in zip(names, _tensors(second), _tensors(other), strict=True)
    }
    encoder = _export(_Encoder(model), (source,), ["source"], names, open_dims | {"source": {0: "B", 1: "S"}})
    carried = [f"next_{name}" for name, fixed in zip(names, constant, strict=True) if not fixed]
    inputs = (
        tokens,
        tokens.clone(),
        rows,
        rows * 0,
        rows.clone(),
        torch.tensor([2]),
        *map(Tensor.clone, _tensors(second)),
    )
    open_dims |= {name: {0: "R"} for name in _STEP_INPUTS[:-1]}
    step = _Step(model, grid, second, constant, unwritable)
    return encoder, _export(step, inputs, [*_STEP_INPUTS, *names], [*_STEP_OUTPUTS, *carried], open_dims)


def _export(
    module: nn.Module, example: tuple[Tensor, ...], inputs: list[str], outputs: list[str], open_dims: dict[str, Any]
) -> onnx.ModelProto:
    file: Any = io.BytesIO()
    with _quietly(), _PlainTranspose():
        names: dict[str, Any] = {"input_names": inputs, "output_names": outputs, "dynamic_axes": open_dims}
        torch.onnx.export(
            module.eval(), example, file, opset_version=17, custom_opsets={RUNTIME: 1}, dynamo=False, **names
        )
    graph = onnx.load_from_string(file.getvalue())
    for output in graph.graph.output:  # tracing takes the example's sizes for granted
        for index, dim in enumerate(output.type.tensor_type.shape.dim):
            dim.dim_param = f"{output.name}_{index}"
    return graph


class _PlainTranspose(TorchFunctionMode):
    """The exporter does not know `.mT`."""

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        return args[0].transpose(-1, -2) if func == Tensor.mT.__get__ else func(*args, **kwargs or {})  # type: ignore[attr-defined]


@contextmanager
def _quietly() -> Iterator[None]:
    """Silences the tracer, which warns of all that it might get wrong, and on a failure prints the whole graph."""
    sys.stdout.flush()
    kept = os.dup(1)
    try:
        with open(os.devnull, "w") as nowhere, warnings.catch_warnings(action="ignore"):
            os.dup2(nowhere.fileno(), 1)
            yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)


def _tensors(state: Any) -> list[Tensor]:
    tensors: list[Tensor] = []
    map_tensors(tensors.append, state)
    return tensors


def _like(example: Any, tensors: Sequence[Tensor]) -> Any:
    remaining = iter(tensors)
    return map_tensors(lambda _: next(remaining), example)

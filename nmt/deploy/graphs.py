"""Any model as two ONNX graphs, in fp32 or int8: one reads the source, and one takes a step."""

import io
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from itertools import count
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from nmt.model.attention import Additive, Attention, Dot, General, Memory
from nmt.model.ensemble import Ensemble
from nmt.model.protocol import Model, map_tensors
from nmt.model.recurrent import Seq2Seq
from nmt.text import BOS, EOS, PAD, UNK

_STEP_INPUTS = ("tokens", "following", "sentence", "place", "parent", "width")
_STEP_OUTPUTS = ("candidates", "log_probs", "followed", "attention")

_GROUP = 16  # tokens

_RUNTIME = "com.microsoft"  # ONNX Runtime's own operators
# Without VNNI, x86 adds pairs of products in 16 bits. With these bounds, 2 · (2 · 90) · 90 fits, so all CPUs agree.
_IN_PRODUCTS = 90
_SMALLEST = 4096  # entries; smaller weights cost little as they are


class _Encoder(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, source: Tensor) -> tuple[Tensor, ...]:
        return tuple(part.clone() for part in _tensors(self.model.start(source)))  # each output needs its own name


class _Step(nn.Module):
    """`TorchDecoding`'s select, predict and follow in one."""

    def __init__(self, model: Model, example: Any, constant: list[bool], unwritable: Sequence[int]) -> None:
        super().__init__()
        self.model, self.example, self.constant, self.unwritable = model, example, constant, unwritable
        self.rows = SharedMemory()
        self.shared = share_memory(model, example, self.rows)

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
        self.rows.sentence, self.rows.place = sentence, place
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
    """`topk` is slow over a whole vocabulary, so it first finds the groups of tokens with the highest maxima."""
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
    first = model.start(source)
    second = model.step(tokens, first).state
    if len(_tensors(first)) != len(_tensors(second)):
        raise ValueError("start() and step() must give states with the same number of tensors")
    constant = [before is after for before, after in zip(_tensors(first), _tensors(second), strict=True)]
    names = [f"state_{index}" for index in range(len(constant))]
    # The dimensions that change with the batch, the source's length or the step are left open.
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
    step = _Step(deepcopy(model), second, constant, unwritable)
    return encoder, _export(step, inputs, [*_STEP_INPUTS, *names], [*_STEP_OUTPUTS, *carried], open_dims)


def _export(
    module: nn.Module, example: tuple[Tensor, ...], inputs: list[str], outputs: list[str], open_dims: dict[str, Any]
) -> onnx.ModelProto:
    file: Any = io.BytesIO()
    with _quietly(), _PlainTranspose():
        names: dict[str, Any] = {"input_names": inputs, "output_names": outputs, "dynamic_axes": open_dims}
        torch.onnx.export(module.eval(), example, file, opset_version=17, dynamo=False, **names)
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
    """The tracer warns of all that it might get wrong, and on a failure its C++ prints the whole graph."""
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


class SharedMemory:
    """Lets all of a sentence's hypotheses attend to one copy of its source states.

    Copying those for each hypothesis at each step takes longer than the decoder does. Here the rows are laid out as a
    grid of [sentences, hypotheses], so that one batched product serves them all.
    """

    sentence: Tensor  # [R]
    place: Tensor  # [R], among its sentence's rows

    def average(self, weights: Tensor, values: Tensor) -> Tensor:
        """[R, S], [sentences, S, any] -> [R, any]"""
        across = self.place.max() + 1
        cell = self.sentence * across + self.place
        rows = torch.arange(cell.size(0))
        filling = torch.zeros(values.size(0) * across, dtype=torch.long).scatter(0, cell, rows)  # type: ignore[call-overload]
        grid = weights.index_select(0, filling).view(values.size(0), -1, values.size(1))
        return (grid @ values).flatten(0, 1).index_select(0, cell)


class _SharedAttention(nn.Module):
    def __init__(self, attention: Attention, rows: SharedMemory) -> None:
        super().__init__()
        self.attention, self.rows = attention, rows

    def forward(self, query: Tensor, memory: Memory) -> tuple[Tensor, Tensor]:
        weights = self.attention.score(query, memory.keys).masked_fill(memory.padding, -torch.inf).softmax(dim=-1)
        return self.rows.average(weights, memory.values), weights


def share_memory(model: Model, state: Any, rows: SharedMemory) -> list[bool]:
    """Changes a model that it knows. For each tensor of the state, whether the model now takes one for a sentence."""
    if isinstance(model, Ensemble):
        members = zip(model.members, state, strict=True)
        return [flag for member, own_state in members for flag in share_memory(member, own_state, rows)]
    shared = []
    if type(model) is Seq2Seq and type(model.decoder.attention) in (Additive, General, Dot):
        model.decoder.attention = _SharedAttention(model.decoder.attention, rows)  # type: ignore[assignment]
        shared = [state[0].values, state[1]]
        if model.lexical:
            model.lexical.average = rows.average
    flags: list[bool] = []
    map_tensors(lambda part: flags.append(any(part is tensor for tensor in shared)), state)
    return flags


def quantize(model: onnx.ModelProto, products: bool) -> None:
    """Turns the weights into 8-bit integers in place, with a scale for each output.

    With `products`, linear maps also compute in integers; all else is widened again on loading. ONNX Runtime's own
    quantiser scales a whole batch's inputs together, so a sentence's translation would depend on its neighbours. Here
    each row has a scale of its own.
    """
    graph, builder = model.graph, _Builder()
    weights = {initializer.name: numpy_helper.to_array(initializer) for initializer in graph.initializer}
    for node in graph.node:
        if node.op_type == "Identity" and node.input[0] in weights:  # how a tied weight is written
            weights[node.output[0]] = weights[node.input[0]]
        large = [name for name in node.input if name in weights and _is_large(weights[name])]
        options = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        plain = node.op_type in ("MatMul", "Gemm") and large == node.input[1:2] and weights[large[0]].ndim == 2
        plain = plain and not options.get("transA") and options.get("alpha", 1) == options.get("beta", 1) == 1
        if plain and products:
            builder.product(node, weights[large[0]].T if options.get("transB") else weights[large[0]])
            continue
        for name in large if node.op_type != "Identity" else ():
            stored = builder.widened(weights[name], axis=0 if plain and not options.get("transB") else -1)
            node.input[list(node.input).index(name)] = stored
        builder.nodes.append(node)
    used, nodes = {output.name for output in graph.output}, []
    for node in reversed(builder.nodes):
        if used.intersection(node.output):
            used.update(node.input)
            nodes.append(node)
    kept = [constant for constant in (*graph.initializer, *builder.constants) if constant.name in used]
    model.opset_import.append(helper.make_opsetid(_RUNTIME, 1))
    graph.CopyFrom(helper.make_graph(nodes[::-1], graph.name, graph.input, graph.output, kept))


def _is_large(weight: np.ndarray) -> bool:
    return weight.dtype == np.float32 and weight.ndim > 1 and weight.size >= _SMALLEST


def _rounded(weight: np.ndarray, axis: int, most: int) -> tuple[np.ndarray, np.ndarray]:
    scale = np.abs(weight).max(axis=axis, keepdims=True).clip(min=1e-12) / np.float32(most)
    return np.rint(weight / scale).astype(np.int8), scale


class _Builder:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self._name: Callable[[], str] = map("int8_{}".format, count()).__next__

    def widened(self, weight: np.ndarray, axis: int) -> str:
        integers, scale = _rounded(weight, axis, 127)
        return self._node("Mul", self._node("Cast", integers, to=TensorProto.FLOAT), scale)

    def product(self, node: onnx.NodeProto, weight: np.ndarray) -> None:
        """x·W ≈ (round(90·x / max|x|) · round(W / scale)) · scale · max|x| / 90"""
        x, (integers, scale), zero = node.input[0], _rounded(weight, 0, _IN_PRODUCTS), np.uint8(_IN_PRODUCTS)
        largest = self._node("Max", self._node("ReduceMax", self._node("Abs", x), axes=[-1]), np.float32(1e-12))
        rounded = self._node("QuantizeLinear", self._node("Div", x, largest), np.float32(1 / _IN_PRODUCTS), zero)
        scaled = rounded, integers, np.float32(1 / _IN_PRODUCTS), scale[0], zero
        y = self._node("Mul", self._node("MatMulIntegerToFloat", *scaled, domain=_RUNTIME), largest)
        if len(node.input) > 2:
            self._node("Add", y, node.input[2])
        self.nodes[-1].output[0] = node.output[0]

    def _node(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        self.nodes.append(helper.make_node(kind, names, [self._name()], **attributes))
        return self.nodes[-1].output[0]

    def _constant(self, value: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), self._name()))
        return self.constants[-1].name

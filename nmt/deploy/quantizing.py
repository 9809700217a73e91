"""Storing a graph's weights as 8-bit integers, and computing its large products with them."""

from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from nmt.deploy.streamlining import RUNTIME

# Without VNNI, x86 adds pairs of products in 16 bits. With these bounds, 2 · (2 · 90) · 90 fits, so all CPUs agree.
_IN_PRODUCTS = 90
_SMALLEST = 4096  # entries; smaller weights cost little as they are
_SMALLEST_IN_PRODUCTS = 2**16  # with fewer entries, rounding the inputs costs more than it saves


def quantize(model: onnx.ModelProto, products: bool) -> None:
    """Turns the weights into 8-bit integers in place, with a scale for each output.

    With `products`, large linear maps also compute in integers; all else is widened again on loading. ONNX Runtime's
    own quantiser scales a whole batch's inputs together, so a sentence's translation would depend on its neighbours.
    Here each row has a scale of its own.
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
        if plain and products and weights[large[0]].size >= _SMALLEST_IN_PRODUCTS:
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
    if all(operators.domain != RUNTIME for operators in model.opset_import):
        model.opset_import.append(helper.make_opsetid(RUNTIME, 1))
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
        y = self._node("Mul", self._node("MatMulIntegerToFloat", *scaled, domain=RUNTIME), largest)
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

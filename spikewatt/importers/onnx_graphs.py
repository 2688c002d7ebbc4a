"""ONNX → Graph: our own exports, and ordinary networks of convolutions, linear layers and ReLUs."""

import json
import math
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx
from onnx import helper, numpy_helper

from spikewatt import limits
from spikewatt.errors import UserError
from spikewatt.files import check_format
from spikewatt.graph import nodes as n
from spikewatt.graph.network import Graph

DOMAIN, FORMAT = "spikewatt", 1
_OURS = {
    kind.kind: kind
    for kind in (n.Neuron, n.LoihiNeuron, n.Conductance, n.Pool, n.Gather, n.OneToOne, n.OverTime, n.Delay)
}
_RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
_REDUCTIONS: dict[str, Literal["max", "sum", "avg"]] = {
    "ReduceMean": "avg",
    "ReduceSum": "sum",
    "ReduceMax": "max",
    "GlobalAveragePool": "avg",
    "GlobalMaxPool": "max",
}
_SOFTMAX_ON_ONE_AXIS = 13  # the opset from which it no longer spans all later axes


def _attributes(node: Any) -> dict[str, Any]:
    values = {x.name: helper.get_attribute_value(x) for x in node.attribute}
    return {key: x.decode() if isinstance(x, bytes) else x for key, x in values.items()}


def _windows(given: dict[str, Any], size: Any, shape: n.Shape) -> tuple[n.Window, ...]:
    axes, windows = len(size), []
    strides, dilations = (given.get(key, [1] * axes) for key in ("strides", "dilations"))
    pads, mode = given.get("pads", [0] * 2 * axes), given.get("auto_pad", "")
    for axis, (k, s, d, length) in enumerate(zip(size, strides, dilations, shape[1:], strict=True)):
        padding = pads[axis], pads[axis + axes]
        if mode.startswith("SAME"):
            total = max((-(-length // s) - 1) * s + d * (k - 1) + 1 - length, 0)
            padding = (
                (total // 2, total - total // 2) if mode == "SAME_UPPER" else (total - total // 2, total // 2)
            )
        windows.append(n.Window(k, s, padding, d, bool(given.get("ceil_mode"))))
    return tuple(windows)


def _uncountable(node: Any) -> UserError:
    return UserError(
        f"Node {node.name or node.output[0]!r} is a {node.op_type} that spikewatt cannot count. "
        "Give the torch model in its place."
    )


class _Reader:
    def __init__(self, top: Any, body: Any, about: dict[str, Any], opset: int) -> None:
        self.constants = {
            x.name: numpy_helper.to_array(x) for graph in (top, body) for x in graph.initializer
        }
        self.shapes = {x.name: _sizes(x) for x in (*body.value_info, *body.output)}
        self.graph, self.about, self.opset = Graph(), about, opset
        self.names: dict[str, str] = {}  # each tensor that descends from the input, and its node
        self.delays: dict[str, str] = {}

    def read(self, node: Any) -> None:
        given, op = _attributes(node), node.op_type
        reads = [self.names[x] for x in node.input if x in self.names]
        arrays = [self.constants[x] for x in node.input if x in self.constants]
        if op == "Constant" and "value" in given:
            self.constants[node.output[0]] = numpy_helper.to_array(given["value"])
        elif op == "Identity" and arrays:
            self.constants[node.output[0]] = arrays[0]
        elif node.domain == DOMAIN:
            self._ours(node, json.loads(given["node"]), reads, arrays)
        elif reads and op in _REDUCTIONS:
            self.names[node.output[0]] = self._reduction(node, given, reads[0], arrays)
        elif reads and op in ("Softmax", "LogSoftmax"):
            self.names[node.output[0]] = self._softmax(node, given, reads[0])
        elif reads and op != "Shape":
            made = self._standard(node, given, reads, arrays)
            name = node.name or node.output[0]
            self.names[node.output[0]] = (
                self.graph.add(replace(made, name=name, inputs=tuple(reads))) if made else reads[0]
            )

    def _ours(self, node: Any, fields: dict[str, Any], reads: list[str], arrays: list[np.ndarray]) -> None:
        if (kind := fields.pop("kind")) == "remember":
            delay = self.delays[node.input[0]]
            self.graph.nodes[delay] = replace(self.graph.nodes[delay], inputs=tuple(reads))
            return
        fields |= dict(zip(fields.pop("arrays"), arrays, strict=True))
        if "windows" in fields:
            fields["windows"] = tuple(n.Window(k, s, tuple(p), d, c) for k, s, p, d, c in fields["windows"])
        if "shape" in fields:
            fields["shape"] = tuple(fields["shape"])
        self.names[node.output[0]] = self.graph.add(
            _OURS[kind](name=node.name, inputs=tuple(reads), **fields)
        )
        self.delays[node.input[0]] = self.names[node.output[0]]

    def _reduction(self, node: Any, given: dict[str, Any], source: str, arrays: list[np.ndarray]) -> str:
        """A reduction over rows, columns or both is a pool."""
        shape = self.graph.shapes[source]
        if node.op_type.startswith("Global"):
            axes = set(range(1, len(shape)))
        else:
            axes = {axis % (len(shape) + 1) - 1 for axis in given.get("axes", arrays[0] if arrays else ())}
        if min(axes, default=0) < 1:
            raise _uncountable(node)
        sizes = [size if axis in axes else 1 for axis, size in enumerate(shape)]
        pool = n.Pool(
            name=node.name or node.output[0],
            inputs=(source,),
            mode=_REDUCTIONS[node.op_type],
            windows=tuple(n.Window(size, size) for size in sizes[1:]),
        )
        pooled = self.graph.add(pool)
        if given.get("keepdims", 1):
            return pooled
        return self.graph.reshaped(pooled, tuple(size for axis, size in enumerate(shape) if axis not in axes))

    def _softmax(self, node: Any, given: dict[str, Any], source: str) -> str:
        shape, on_one_axis = self.graph.shapes[source], self.opset >= _SOFTMAX_ON_ONE_AXIS
        axis = given.get("axis", -1 if on_one_axis else 1) % (len(shape) + 1) - 1
        if axis < 0:  # across the batch
            raise _uncountable(node)
        if not on_one_axis:
            source = self.graph.reshaped(source, (*shape[:axis], math.prod(shape[axis:])))
        softmax = n.Softmax(
            name=node.name or node.output[0], inputs=(source,), axis=axis, log=node.op_type == "LogSoftmax"
        )
        return self.graph.reshaped(self.graph.add(softmax), shape)

    def _standard(
        self, node: Any, given: dict[str, Any], reads: list[str], arrays: list[np.ndarray]
    ) -> n.Node | None:
        op, shape, name = node.op_type, self.graph.shapes[reads[0]], node.name or node.output[0]
        first, whole = (
            node.input[0] in self.names,
            len(reads) + len(arrays) == len([x for x in node.input if x]),
        )
        if op in ("Identity", "Dropout"):
            return None
        if op in _RESHAPES:
            return n.Reshape(shape=self._shape(node, shape, arrays))
        if op == "Relu":
            return n.ReLU()
        if op == "Concat" and whole and not arrays and given["axis"] % (len(shape) + 1):
            return n.Concat(axis=given["axis"] % (len(shape) + 1) - 1)
        if op == "Transpose" and given.get("perm", [1])[0] == 0:
            return n.Gather(index=np.arange(math.prod(shape)).reshape(1, *shape).transpose(given["perm"])[0])
        if op == "Add" and len(reads) == 2:
            return n.Add()
        if (
            whole
            and len(reads) == 1
            and (first or op in ("Add", "Mul"))
            and (made := self._weighted(op, given, shape, arrays))
        ):
            return (
                replace(made, billed=self.about.get("billed", {}).get(name, "always"))
                if isinstance(made, n.Synapses)
                else made
            )
        raise _uncountable(node)

    def _shape(self, node: Any, shape: n.Shape, arrays: list[np.ndarray]) -> n.Shape:
        sizes = self.shapes.get(node.output[0], ())[1:] or (tuple(arrays[0].tolist()[1:]) if arrays else ())
        return sizes if min(sizes, default=0) > 0 else (math.prod(shape),)

    def _weighted(
        self, op: str, given: dict[str, Any], shape: n.Shape, arrays: list[np.ndarray]
    ) -> n.Node | None:
        if op in ("MaxPool", "AveragePool"):
            windows, padded = (
                _windows(given, given["kernel_shape"], shape),
                bool(given.get("count_include_pad")),
            )
            return n.Pool(mode="max" if op == "MaxPool" else "avg", windows=windows, count_padding=padded)
        if not arrays:
            return None
        weight, *rest = (x.astype(np.float32) for x in arrays)
        if op == "Conv" and weight.ndim in (3, 4):
            windows = _windows(given, weight.shape[2:], shape)
            return n.Conv(
                weight=weight, bias=rest[0] if rest else None, windows=windows, groups=given.get("group", 1)
            )
        if op in ("Gemm", "MatMul") and weight.ndim == 2 and not given.get("transA"):
            weight = (weight if given.get("transB") else weight.T) * np.float32(given.get("alpha", 1))
            bias = np.resize(rest[0] * given.get("beta", 1), len(weight)) if rest else None
            return n.Linear(weight=weight, bias=bias)
        if op == "BatchNormalization":
            scale = weight / np.sqrt(rest[2] + given.get("epsilon", 1e-5))
            scale, shift = (
                x.reshape(-1, *[1] * (len(shape) - 1)) for x in (scale, rest[0] - rest[1] * scale)
            )
            return n.Affine(scale=scale, shift=shift)
        value = weight[0] if weight.ndim > len(shape) else weight
        if op in ("Mul", "Div"):
            return n.Affine(scale=value if op == "Mul" else 1 / value)
        return n.Affine(shift=value if op == "Add" else -value) if op in ("Add", "Sub") else None


def _sizes(info: Any) -> n.Shape:
    return tuple(dim.dim_value for dim in info.type.tensor_type.shape.dim)


def convert(path: Path) -> tuple[Graph, list[str]]:
    model = onnx.load(path, load_external_data=False)
    declared = sum(4 * math.prod(x.dims) for x in model.graph.initializer)
    limits.check(f"Bytes that {path} declares", declared, limits.MODEL_BYTES // 4)
    onnx.load_external_data_for_model(model, str(path.parent))
    about = json.loads({x.key: x.value for x in model.metadata_props}.get(DOMAIN, "{}"))
    check_format(path, about.get("format", FORMAT), FORMAT)
    stored = {x.name for x in model.graph.initializer}
    inputs = [x for x in model.graph.input if x.name not in stored]
    if not about:
        if len(inputs) != 1:
            raise UserError(
                f"{path} has {len(inputs)} inputs. Give a network with one, or one that spikewatt exported."
            )
        inputs[0].type.tensor_type.shape.dim[0].dim_value = 1
        model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    scan = next((node for node in model.graph.node if node.op_type == "Scan" and about), None)
    body = _attributes(scan)["body"] if scan else model.graph
    opset = next(x.version for x in model.opset_import if x.domain in ("", "ai.onnx"))
    data, reader = body.input[-1] if scan else inputs[0], _Reader(model.graph, body, about, opset)
    if min(_sizes(data)[1:], default=0) < 1:
        raise UserError(f"The input of {path} has no fixed size. Export it with only the batch left open.")
    reader.names[data.name] = reader.graph.add(n.Input(shape=_sizes(data)[1:]))
    for node in body.node:
        reader.read(node)
    output = body.output[len(body.input) - 1 if scan else 0].name
    notes = [f"{output!r} taken as the output"] if len(body.output) > 1 and not about else []
    return Graph(reader.graph.nodes.values(), [reader.names[output]]), notes

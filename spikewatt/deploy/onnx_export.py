"""Graph → ONNX: one step with explicit state, alone or as the body of a Scan over time."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import astuple
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from spikewatt.data.sparse import Sparse
from spikewatt.deploy import onnx_functions
from spikewatt.deploy.onnx_functions import FLOAT, Code, arrays_of, states_of
from spikewatt.deploy.target import Outcome, Settings, cannot, spiking
from spikewatt.errors import UserError
from spikewatt.graph import nodes as n
from spikewatt.graph.folding import Draft
from spikewatt.graph.network import Graph
from spikewatt.importers.onnx_graphs import DOMAIN, FORMAT

OPSET, IR = 17, 8  # onnx's own default is newer than onnxruntime takes
_SETS = [helper.make_opsetid("", OPSET), helper.make_opsetid(DOMAIN, FORMAT)]


def _info(name: str, *shape: int | str) -> Any:
    return helper.make_tensor_value_info(name, FLOAT, shape)


def _sliding(windows: tuple[n.Window, ...]) -> dict[str, Any]:
    size, stride, padding, dilation, _ = zip(*map(astuple, windows), strict=True)
    return {
        "kernel_shape": size,
        "strides": stride,
        "dilations": dilation,
        "pads": [x[side] for side in (0, 1) for x in padding],
    }


class _Step:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.code, self.functions, self.arrays = graph, Code("step"), list[Any](), list[Any]()
        self.states: dict[str, tuple[n.Shape, str]] = {}  # each one's shape, and its next value
        self.values: dict[str, str] = {}
        self._numbers = {name: number for number, name in enumerate(graph.nodes)}
        for name, node in graph.nodes.items():
            self.values[name] = self._lower(node)
        for name, node in graph.nodes.items():
            if isinstance(node, n.Delay):
                state, c = self._state(node, "past"), Code()
                later = c.Concat(c.Slice("past", [1], [node.steps], [1]), c.Unsqueeze("x", [1]), axis=1)
                given = {"past": state, "x": self.values[node.inputs[0]]}
                (self.states[state],) = [
                    (self.states[state][0], x)
                    for x in self._call(f"{name}:in", {"kind": "remember"}, given, c, [later])
                ]

    def _array(self, value: Any, kind: Any = np.float32) -> str:
        self.arrays.append(numpy_helper.from_array(np.asarray(value, kind), f"array{len(self.arrays)}"))
        return self.arrays[-1].name

    def _state(self, node: n.Node, key: str) -> str:
        return f"state{self._numbers[node.name]}_{key}"

    def _call(
        self, name: str, fields: dict[str, Any], given: dict[str, str], c: Code, results: list[str]
    ) -> list[str]:
        """The attribute `node` is no part of the computation: it lets `profile` read the file back."""
        function = f"{fields['kind'].title().replace('-', '')}{len(self.functions)}"
        self.functions.append(
            helper.make_function(DOMAIN, function, list(given), results, c.nodes, _SETS[:1], ["node"])
        )
        outputs = [f"{function}_{index}" for index in range(len(results))]
        call = helper.make_node(
            function, list(given.values()), outputs, name, domain=DOMAIN, node=json.dumps(fields)
        )
        self.code.nodes.append(call)
        return outputs

    def _function(self, node: n.Node) -> str:
        arrays, states, c = arrays_of(node), states_of(node, self.graph.shapes[node.name]), Code()
        fields: dict[str, Any] = {
            key: x for key, x in vars(node).items() if isinstance(x, str | bool | int | tuple)
        }
        fields = {key: x for key, x in fields.items() if key not in ("name", "inputs")} | {
            "kind": node.kind,
            "arrays": list(arrays),
        }
        if isinstance(node, n.Pool):
            fields["windows"] = tuple(map(astuple, node.windows))
        given = {key: self._state(node, key) for key in states} | {
            key: self._array(x, x.dtype) for key, x in arrays.items()
        }
        if isinstance(node, n.Delay):
            self.states[given["past"]] = states["past"], ""
            return self._call(node.name, fields, given, c, [c.Gather("past", 0, axis=1)])[0]
        results = onnx_functions.body(c, node, self.graph.shapes[node.inputs[0]])
        reads = {f"x{at or ''}": self.values[name] for at, name in enumerate(node.inputs)}
        out, *later = self._call(node.name, fields, reads | given, c, results)
        self.states |= {given[key]: (shape, x) for (key, shape), x in zip(states.items(), later, strict=True)}
        return out

    def _lower(self, node: n.Node) -> str:
        c, name, reads = self.code, node.name, [self.values.get(x, "") for x in node.inputs]
        match node:
            case n.Input():
                return "frame"
            case n.Linear() | n.Conv():
                weights = [self._array(x) for x in (node.weight, node.bias) if x is not None]
                if isinstance(node, n.Linear):
                    return c.Gemm(*reads, *weights, transB=1, name=name)
                return c.Conv(*reads, *weights, group=node.groups, name=name, **_sliding(node.windows))
            case n.Affine():
                return c.Add(c.Mul(*reads, self._array(node.scale)), self._array(node.shift))
            case n.Pool(mode="max"):
                return c.MaxPool(
                    *reads, ceil_mode=int(node.windows[0].ceil), name=name, **_sliding(node.windows)
                )
            case n.ReLU():
                return c.Relu(*reads, name=name)
            case n.Softmax():
                softmax = c.LogSoftmax if node.log else c.Softmax
                return softmax(*reads, axis=node.axis + 1, name=name)
            case n.Reshape():
                return c.Reshape(*reads, self._array([0, *node.shape], np.int64))
            case n.Concat():
                return c.Concat(*reads, axis=node.axis + 1)
            case n.Add():
                for other in reads[1:]:
                    reads[0] = c.Add(reads[0], other)
                return reads[0]
        try:
            return self._function(node)
        except NotImplementedError:
            raise cannot("ONNX", name, f"it is a {node.kind}", "Leave it out of the model.") from None


class Onnx:
    runtime = "onnxruntime"

    def __init__(self, graph: Graph, settings: Settings) -> None:
        self.graph, self.settings, self.notes = graph, settings, list[str]()
        self._reduced = isinstance(graph.nodes[graph.outputs[0]], n.OverTime)
        (draft := Draft(graph)).fold()
        self._folded = draft.graph()

    def _model(self, taps: Sequence[str] = ()) -> Any:
        """`taps` are layers to give as further outputs."""
        graph, step = self._folded, _Step(self._folded)
        frame, shapes = graph.inputs[0].shape, [graph.shapes[name] for name in (*graph.outputs, *taps)]
        names, streaming = ["output", *(f"tap{index}" for index in range(len(taps)))], self.settings.streaming
        inner = names if streaming else [f"step_{name}" for name in names]
        states = [_info(name, "B", *shape) for name, (shape, _) in step.states.items()]
        later = [_info(f"next_{name}", "B", *shape) for name, (shape, _) in step.states.items()]
        results = [_info(name, "B", *shape) for name, shape in zip(inner, shapes, strict=True)]
        values = [step.values[name] for name in (*graph.outputs, *taps)] + [
            x for _, x in step.states.values()
        ]
        ends = [
            helper.make_node("Identity", [x], [info.name])
            for x, info in zip(values, results + later, strict=True)
        ]
        nodes, given = step.code.nodes + ends, _info("frame", "B", *frame)
        if streaming:
            top = helper.make_graph(
                nodes, "step", [given, *states], [results[0], *later, *results[1:]], step.arrays
            )
        else:
            c = Code("outer")
            batch = c.Shape("input", start=1, end=2)
            blank = [c.ConstantOfShape(c.Concat(batch, shape, axis=0)) for shape, _ in step.states.values()]
            scanned = ["steps" if self._reduced else "output", *names[1:]]
            outputs = [*(f"last_{name}" for name in step.states), *scanned]
            body = helper.make_graph(nodes, "step", [*states, given], later + results)
            c.nodes.append(helper.make_node("Scan", [*blank, "input"], outputs, body=body, num_scan_inputs=1))
            infos = [_info(name, "T", "B", *shape) for name, shape in zip(names, shapes, strict=True)]
            if self._reduced:
                c.nodes.append(helper.make_node("Gather", ["steps", c.tensor(-1)], ["output"]))
                infos[0] = _info("output", "B", *shapes[0])
            top = helper.make_graph(
                c.nodes, "sequence", [_info("input", "T", "B", *frame)], infos, step.arrays
            )
        model = helper.make_model(
            top, opset_imports=_SETS, ir_version=IR, functions=step.functions, producer_name=DOMAIN
        )
        billed = {
            x.name: x.billed
            for x in graph.nodes.values()
            if isinstance(x, n.Synapses) and x.billed != "always"
        }
        helper.set_model_props(
            model, {DOMAIN: json.dumps({"format": FORMAT, "dt": self.settings.dt, "billed": billed})}
        )
        return model

    def write(self, path: Path) -> None:
        model = self._model()
        onnx.checker.check_model(model)
        path.write_bytes(model.SerializeToString())

    def _runner(self, content: bytes) -> Callable[[np.ndarray], list[np.ndarray]]:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])

        def sequence(x: np.ndarray) -> list[np.ndarray]:
            out, *taps = session.run(None, {"input": x[:, None]})
            return [out if self._reduced else out[:, 0], *(tap[:, 0] for tap in taps)]

        def stream(x: np.ndarray) -> list[np.ndarray]:
            state, steps = (
                {own.name: np.zeros([1, *own.shape[1:]], np.float32) for own in session.get_inputs()[1:]},
                [],
            )
            for frame in x:
                out, *rest = session.run(None, {"frame": frame[None], **state})
                state = dict(zip(state, rest, strict=False))
                steps.append([out, *rest[len(state) :]])
            out, *taps = map(np.concatenate, zip(*steps, strict=True))
            return [out[-1:] if self._reduced else out, *taps]

        return stream if self.settings.streaming else sequence

    def run(self, path: Path, samples: Iterable[np.ndarray]) -> Iterator[Outcome]:
        """The file gives the output. A copy that also gives each layer's spikes must agree with it."""
        names = spiking(self.graph)
        plain, tapped = self._runner(path.read_bytes()), self._runner(self._model(names).SerializeToString())
        for x in samples:
            (out,), (again, *taps) = plain(x), tapped(x)
            if not np.allclose(out, again, atol=1e-4 * np.abs(out).max()):
                raise UserError(
                    "onnxruntime gives another output once layers are watched. Try another version of it."
                )
            yield out, dict(zip(names, map(Sparse.of, taps), strict=True))

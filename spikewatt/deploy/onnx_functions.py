"""Nodes that ONNX has no operator for, each as a model-local function of standard operators.

All state starts at 0, so that a streaming model needs no table of initial values.
"""

import math
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from spikewatt.graph import nodes as n

FLOAT, LONG = TensorProto.FLOAT, TensorProto.INT64
NEUTRAL = {
    "current_decay": 0,
    "decay": 1,
    "gain": 1,
    "leak": 0,
    "v_start": 0,
}  # left out where they do nothing


class Code:
    """Collects nodes. `code.Add(a, b)` adds one and gives its output; numbers become constants."""

    def __init__(self, prefix: str = "t") -> None:
        self.nodes: list[Any] = []
        self.prefix = prefix

    def tensor(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        return self.Constant(
            value=numpy_helper.from_array(array.astype(np.float32) if array.dtype.kind == "f" else array)
        )

    def __getattr__(self, op: str) -> Any:
        def add(*inputs: Any, **attributes: Any) -> str:
            names = [self.tensor(x) for x in inputs]
            self.nodes.append(helper.make_node(op, names, [f"{self.prefix}{len(self.nodes)}"], **attributes))
            return self.nodes[-1].output[0]

        return add


def arrays_of(node: n.Node) -> dict[str, np.ndarray]:
    """What the function takes as constant inputs, under the names of the node's fields."""
    if isinstance(node, n.Gather):
        return {"index": node.index.astype(np.int64)}
    found = {
        key: np.asarray(x, np.float32)
        for key, x in vars(node).items()
        if isinstance(x, float | np.ndarray | np.floating)
    }
    neutral = NEUTRAL if isinstance(node, n.Neuron) else {}
    return {key: x for key, x in found.items() if key not in neutral or (x != neutral[key]).any()}


def states_of(node: n.Node, shape: n.Shape) -> dict[str, n.Shape]:
    if isinstance(node, n.Delay):
        return {"past": (node.steps, *shape)}
    if isinstance(node, n.OverTime):
        return {"kept": shape, "count": (1,) * len(shape)}
    if isinstance(node, n.Conductance):
        return dict.fromkeys(("v", "g_e", "g_i", "wait"), shape)
    if isinstance(node, n.Neuron | n.LoihiNeuron):
        return {"v": shape} | (
            {"i": shape} if isinstance(node, n.LoihiNeuron) or np.any(node.current_decay) else {}
        )
    return {}


def _neuron(c: Code, node: n.Neuron) -> list[str]:
    has, x, current = arrays_of(node), "x", []
    if "current_decay" in has:
        current = [x := c.Add(c.Mul("i", "current_decay"), x)]
    before = c.Add("v", "v_start") if "v_start" in has else "v"
    v = c.Add(c.Mul(before, "decay") if "decay" in has else before, c.Mul(x, "gain") if "gain" in has else x)
    v, level = c.Add(v, "leak") if "leak" in has else v, "threshold"
    reset = node.reset if node.fire != "none" else "none"
    if reset.startswith("late"):
        v = c.Where(c.Greater(before, level), c.Sub(v, level) if reset == "late_subtract" else 0.0, v)
    elif reset == "guarded_subtract":
        level = c.Where(c.Greater(before, level), c.Add(level, level), level)
    charge = spikes = v
    if node.fire == "count":
        spikes = c.Relu(c.Floor(c.Div(v, level)))
    elif node.fire != "none":
        spikes = c.Cast(c.Greater(v, level) if node.fire == "gt" else c.GreaterOrEqual(v, level), to=FLOAT)
    if reset == "value":
        fired = c.Min(spikes, 1.0) if node.fire == "count" else spikes
        v = c.Sub(v, c.Mul(v, fired))
        v = c.Add(v, c.Mul(fired, "v_reset")) if np.any(node.v_reset) else v
    elif reset in ("subtract", "guarded_subtract"):
        v = c.Sub(v, c.Mul(spikes, "threshold"))
    v = v if node.v_min is None else c.Max(v, "v_min")
    out = spikes if node.spiking else c.Identity(charge if node.emits == "charge" else v)
    return [out, c.Sub(v, "v_start") if "v_start" in has else v, *current]


def _loihi(c: Code, node: n.LoihiNeuron) -> list[str]:
    def whole(name: str) -> str:
        return c.Cast(name, to=LONG)

    top = 2**23
    u = c.Add(c.Div(c.Mul(whole("i"), whole("current_keep")), 4096), c.Mul(whole("x"), 64))  # Div truncates
    u = c.Where(c.Greater(u, top), c.Sub(u, 2 * top), c.Where(c.Greater(u, -top), u, c.Add(u, 2 * top)))
    v = c.Add(c.Add(c.Div(c.Mul(whole("v"), whole("voltage_keep")), 4096), u), whole("bias"))
    v = c.Clip(c.Cast(v, to=FLOAT), 1.0 - top, top - 1.0)
    fired = c.Greater(v, "threshold")
    v = c.Where(fired, 0.0, v)
    return [c.Cast(fired, to=FLOAT) if node.spiking else c.Identity(v), v, c.Cast(u, to=FLOAT)]


def _conductance(c: Code, node: n.Conductance) -> list[str]:
    """Its state is the voltage above rest."""
    g_e, g_i = c.Add(c.Mul("g_e", "excitation_decay"), "x"), c.Mul("g_i", "inhibition_decay")
    g_i = c.Add(g_i, "x1") if node.inputs[1:] else g_i
    whole, wait = c.Add(c.Add(g_e, g_i), "leak"), c.Relu(c.Sub("wait", 1.0))
    pull = c.Add(c.Mul(g_e, c.Sub("v_excitation", "v_rest")), c.Mul(g_i, c.Sub("v_inhibition", "v_rest")))
    share = c.Sub(1.0, c.Exp(c.Neg(c.Mul(whole, "dt_over_c"))))
    v = c.Where(c.Greater(wait, 0.0), 0.0, c.Add("v", c.Mul(c.Sub(c.Div(pull, whole), "v"), share)))
    fired = c.GreaterOrEqual(v, c.Sub("threshold", "v_rest"))
    out = c.Cast(fired, to=FLOAT) if node.spiking else c.Add(v, "v_rest")
    return [out, c.Where(fired, 0.0, v), g_e, g_i, c.Where(fired, "refractory", wait)]


def _pool(c: Code, node: n.Pool, shape: n.Shape) -> list[str]:
    """A sum is exact as a convolution with ones. AveragePool would divide it first."""
    windows = node.windows
    ends = [
        max(int(x.taps(length).max()) + 1 - length, 0) for x, length in zip(windows, shape[1:], strict=True)
    ]
    ones, pads = np.ones((shape[0], 1, *(x.size for x in windows))), [*(x.padding[0] for x in windows), *ends]
    total = c.Conv("x", ones, group=shape[0], strides=[x.stride for x in windows], pads=pads)
    return [c.Div(total, node.divisors(shape).astype(float)) if node.mode == "avg" else total]


def _over_time(c: Code, node: n.OverTime) -> list[str]:
    """The result so far."""
    count = c.Add("count", 1.0)
    if node.how == "max":
        kept = c.Where(c.Greater("count", 0.0), c.Max("kept", "x"), "x")
    else:
        kept = c.Identity("x") if node.how == "last" else c.Add("kept", "x")
    return [c.Div(kept, count) if node.how == "mean" else c.Identity(kept), kept, count]


def body(c: Code, node: n.Node, given: n.Shape) -> list[str]:
    """Reads "x", then "x1", and its states and arrays by name. Gives its output, and then its new states."""
    match node:
        case n.Neuron():
            return _neuron(c, node)
        case n.LoihiNeuron():
            return _loihi(c, node)
        case n.Conductance():
            return _conductance(c, node)
        case n.Pool():
            return _pool(c, node, given)
        case n.OverTime():
            return _over_time(c, node)
        case n.OneToOne():
            return [c.Mul("x", "weight")]
        case n.Gather():  # an index of -1 picks the 0 that is added at the end
            return [c.Gather(c.Pad(c.Reshape("x", [0, math.prod(given)]), [0, 0, 0, 1]), "index", axis=1)]
    raise NotImplementedError(node.kind)

"""Adds to the torch executor's rows what mapping onto a chip needs. graph/rows.py does it for a graph."""

from dataclasses import replace

import torch

from spikewatt.counts import DATA, Layer, Stage
from spikewatt.graph import rows as graph_rows
from spikewatt.importers.tracing import operations as ops
from spikewatt.importers.tracing.rows import Rows
from spikewatt.importers.tracing.timeline import core, step_shape
from spikewatt.importers.tracing.trace import Call, Value

_ACROSS = ("softmax", "norm", "sort", "topk")  # words in the names of operations that no chip's neuron does


def _own(layer: Layer, call: Call, steps: int) -> Layer:
    shape = core(step_shape(call.outputs[0], steps))
    if call.cell:
        node = call.cell.node(lambda x: torch.as_tensor(x).detach().numpy())
        return replace(layer, shape=shape, traits=graph_rows.traits(node))
    weight, bias = call.arg(1, "weight"), call.arg(2, "bias")
    if not layer.reads or not isinstance(weight, torch.Tensor):
        return replace(layer, shape=shape)
    bits = graph_rows.weight_bits(weight.detach().float().numpy())
    layer = replace(
        layer, shape=shape, weight_bits=bits, bias=isinstance(bias, torch.Tensor) and bool(bias.any())
    )
    if call.op in ("conv1d", "conv2d", "conv3d"):
        given, out = (tuple(x.shape[1 - weight.ndim :]) for x in (call.arg(0, "input"), call.outputs[0]))
        if torch.Size(out).numel() == layer.outputs:
            return replace(
                layer, shape=out, kernel=graph_rows.kernel(ops.windows(call), given, call.arg(6, "groups", 1))
            )
    return layer


def described(found: Rows, steps: int) -> list[Layer]:
    names = {call: row.layer.name for row in found.values() for call in row.calls}

    def look(value: Value) -> tuple[str | Stage | None, list[Value]]:
        call = value.call
        if call is None or call in names:
            return names[call] if call else DATA, []
        if call.op in ops.POOLS and (node := ops.pool(call)):
            sizes = (x.size // (steps if x.stride else 1) for x in (call.inputs[0], value))
            return graph_rows.pool_stage(node, *sizes), call.inputs
        foreign = call.op != "batch_norm" and any(word in call.op for word in _ACROSS)
        return Stage(call.op) if foreign or call.op == "relu" else None, call.inputs

    layers = []
    for layer, _, calls in found.values():
        reads = [x for x in calls[-1].args if isinstance(x, Value)] if calls[-1].cell else calls[-1].inputs
        layer = graph_rows.wired(_own(layer, calls[-1], steps), reads, look)
        layers.append(replace(layer, after=tuple(name for name in layer.after if name != layer.name)))
    return layers

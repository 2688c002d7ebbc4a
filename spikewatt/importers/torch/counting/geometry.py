"""Adds to the torch executor's rows what mapping onto a chip needs. graph/rows.py does it for a graph."""

import math
from dataclasses import replace

from torch import Tensor

from spikewatt.counts import DATA, Layer, Stage
from spikewatt.graph import rows as graph_rows
from spikewatt.importers.torch.counting.plan import Plan
from spikewatt.importers.torch.counting.rows import Row, Run
from spikewatt.importers.torch.evidence.dataflow import Role
from spikewatt.importers.torch.tracing import arguments
from spikewatt.importers.torch.tracing import operations as ops
from spikewatt.importers.torch.tracing.trace import Value

_ACROSS = ("softmax", "norm", "sort", "topk")  # words in the names of operations that no chip's neuron does


def _shape(run: Run, size: int) -> tuple[int, ...]:
    """One step of one sample, without the axes that those leave."""
    shape = run.frames.one(run.output.shape)
    for first in range(len(shape)):
        if math.prod(shape[first:]) == size and (shape[first] > 1 or first == len(shape) - 1):
            return shape[first:-1] if shape[-1] == 1 < run.frames.count and size > 1 else shape[first:]
    return (size,)


def _with_geometry(row: Row) -> Layer:
    run = row.runs[-1]
    call, layer = run.call, replace(row.layer, shape=_shape(run, row.layer.outputs))
    if call.neuron is not None:
        return replace(layer, traits=graph_rows.traits(call.neuron.cell.node()))
    if call.opaque is not None and call.opaque.emits == "state":
        return replace(layer, traits=("no threshold",))
    weight = run.synapses.weight.constant if run.synapses else None
    if run.synapses is None or weight is None:
        return layer
    bias = call.arg(2, "bias") if call.op == "linear" or call.op in ops.CONVOLUTIONS else None
    bits = graph_rows.weight_bits(weight.detach().float().numpy())
    layer = replace(layer, weight_bits=bits, bias=isinstance(bias, Tensor) and bool(bias.any()))
    if call.op in ("conv1d", "conv2d", "conv3d"):
        before, after = (value.shape[1 - weight.ndim :] for value in (run.synapses.input, run.output))
        if math.prod(after) == layer.outputs:
            kernel = graph_rows.kernel(arguments.windows(call), before, call.arg(6, "groups", 1))
            return replace(layer, shape=after, kernel=kernel)
    return layer


def described(plan: Plan) -> list[Layer]:
    flow, signals = plan.network.flow, plan.network.signals
    names = {output: row.layer.name for row in plan.rows for run in row.runs for output in run.call.outputs}

    def reads(value: Value) -> list[Value]:
        if value.call is None:
            return []
        operands = (
            [x for x in value.call.args if isinstance(x, Value)] if value.call.neuron else value.call.operands
        )
        return [
            origin for operand in operands for origin in flow.origins(operand) if signals.is_active(origin)
        ]

    def size_in_one_step(value: Value) -> int:
        return value.size // plan.clock.frames(value).count // plan.batch

    def look(value: Value) -> tuple[str | Stage | None, list[Value]]:
        call = value.call
        if call is None or value in names:
            return names.get(value, DATA), []
        if call.op in ops.POOLS and (node := arguments.pool(call)):
            sizes = size_in_one_step(call.operands[0]), size_in_one_step(value)
            return graph_rows.pool_stage(node, *sizes), reads(value)
        foreign = call.op != "batch_norm" and any(word in call.op for word in _ACROSS)
        within_neuron = value in plan.network.signals.firing or _is_state(value, plan)
        is_stage = foreign or (call.op == "relu" and not within_neuron)
        return Stage(call.op) if is_stage and flow.roles[call] is not Role.WEIGHTS else None, reads(value)

    layers = []
    for row in plan.rows:
        layer = graph_rows.wired(
            _with_geometry(row), reads(row.runs[0].output) + reads(row.runs[-1].output), look
        )
        layers.append(replace(layer, after=tuple(name for name in layer.after if name != layer.name)))
    return [*layers, *plan.layers[len(layers) :]]


def _is_state(value: Value, plan: Plan) -> bool:
    """Whether a value is computed within a neuron's own module, where a ReLU only bounds the membrane."""
    update = plan.network.updates.claimer(value)
    if update is None or value.call is None:
        return False
    path = value.call.path
    return plan.network.flow.has_no_weights(path) and update.steps[0].path[: len(path)] == path

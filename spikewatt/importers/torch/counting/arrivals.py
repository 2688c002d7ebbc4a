"""The number of spikes at each place of a value whose own numbers do not show it, as after batch norm.

It is read where the values last show it, and then taken through the same plumbing.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from spikewatt.importers.torch.evidence.dataflow import Role, order_of
from spikewatt.importers.torch.evidence.network import Network
from spikewatt.importers.torch.evidence.plumbing import Spikes
from spikewatt.importers.torch.tracing import operations as ops
from spikewatt.importers.torch.tracing.trace import Value


@dataclass(frozen=True)
class Arrivals:
    """How to find the spikes of one value: from the tensor itself and their `unit`, or from other values'."""

    value: Value
    unit: float | Tensor | None = None
    operands: tuple[Value, ...] = ()
    compute: Callable[..., Tensor] | None = None


def _moving(value: Value, network: Network) -> Arrivals:
    call = value.call
    assert call is not None
    operands = tuple(network.flow.moved(call))
    if call.op in ops.RESHAPES or value in network.flow.same_as:
        return Arrivals(value, None, operands, lambda spikes: spikes.reshape(value.shape).clone())

    def compute(*spikes: Tensor) -> Tensor:
        tensors = dict(zip(operands, spikes, strict=True))
        if call.op in ("setitem", ops.WRITE):
            tensors[operands[0]] = spikes[0].contiguous()
        return call.replayed(lambda operand: tensors.get(operand, operand.constant))[value.index]

    return Arrivals(value, None, operands, compute)


def _way_to(value: Value, network: Network) -> Arrivals:
    signals, call = network.signals, value.call
    signal = signals[value]
    is_observed = call is None or (call.position is not None and not (call.neuron and value.index))
    if signals.is_active(value):
        if isinstance(signal, Spikes) and signal.unit and is_observed:
            return Arrivals(value, signal.unit)
        if value in signals.exits:
            return Arrivals(value, signals.exits[value].unit)
        if call is not None and network.flow.roles[call] is Role.MOVE:
            return _moving(value, network)
        if (passed := signals.passed.get(value)) and passed.recount:
            return Arrivals(value, None, tuple(passed.operands), passed.recount)
        if call is not None and call.neuron and isinstance(signal, Spikes):  # its spikes, kept as state
            return _last_output(value, call.outputs[0])
    return Arrivals(value, None, (), lambda: torch.zeros(value.shape))


def _last_output(state: Value, output: Value) -> Arrivals:
    return Arrivals(state, None, (output,), lambda spikes: spikes.reshape(-1, *state.shape)[-1])


def arrivals_for(wanted: Iterable[Value], network: Network) -> list[Arrivals]:
    """All that must be found on the way to the spikes of some values, in the order of the run."""
    ways: dict[Value, Arrivals] = {}
    waiting = list(wanted)
    while waiting:
        value = waiting.pop()
        if value not in ways:
            ways[value] = _way_to(value, network)
            waiting += ways[value].operands
    return sorted(ways.values(), key=lambda way: (order_of(way.value), way.value.index))

"""Runs a neuron module so that an observer sees it as one operation."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch._C import DisableTorchFunction
from torch.nn import functional

from spikewatt.importers.torch.tracing import arguments
from spikewatt.importers.torch.tracing import operations as ops
from spikewatt.importers.torch.tracing.cells import Cell, OpaqueNeuron, State, spikes_in
from spikewatt.importers.torch.tracing.observer import Observer
from spikewatt.importers.torch.tracing.recorder import Recorder
from spikewatt.importers.torch.tracing.trace import Call, KnownUpdate, Refusal, Value, chain_steps

Forward = Callable[..., Any]


def one_to_one(spikes: Tensor, weights: Tensor) -> Tensor:
    return spikes * weights


def previous(sequence: Tensor, before: Tensor) -> Tensor:
    """What each step of a sequence saw in the step before it."""
    return torch.cat([before[None], sequence[:-1]])


def _emitted(output: Tensor) -> Tensor:
    """Stands for a neuron's call, for an observer that only counts."""
    return output


def _weighted(observer: Observer, name: str, entry: tuple[str, Any], x: Tensor) -> Tensor:
    """Run a neuron's own weights again, so that they count once a step however it uses them."""
    key, layer = entry
    if isinstance(layer, nn.Conv2d):
        drive = observer.apply(functional.conv2d, x, layer.weight, layer.bias, layer.stride, layer.padding)
    elif isinstance(layer, nn.Linear):
        drive = observer.apply(functional.linear, x, layer.weight, layer.bias)
    elif isinstance(layer, Tensor):
        drive = observer.apply(functional.linear, x, layer)
    else:
        drive = observer.apply(one_to_one, x, layer.V)
    if isinstance(observer, Recorder):
        observer.trace.calls[-1].weights_name = f"{name}.{key}".lstrip(".")
    return drive


def _chain_of(recorder: Recorder, cell: Cell, membrane: Any) -> list[Call]:
    """The calls whose state this one takes up."""
    value = recorder.value_of(membrane) if isinstance(membrane, Tensor) else None
    while value and value.call and value.call.op in ops.RESHAPES:
        value = arguments.moved_operands(value.call)[0]
    last = value.call.neuron if value and value.call else None
    if value and last and last.cell is cell and value.call is last.chain[-1]:
        return last.chain
    trace = recorder.trace
    if value and value.varies:
        trace.problem = trace.problem or f"the state of {recorder.running[-1][0][-1]!r} is set by hand"
        for chain in reversed(trace.chains):
            if chain[0].neuron and chain[0].neuron.cell is cell:
                return chain
    trace.chains.append([])
    return trace.chains[-1]


def _record_known(
    recorder: Recorder, cell: Cell, name: str, drives: list[Value], chain: list[Call], result: Any
) -> Call:
    output = spikes_in(result)
    assert output is not None
    recorder.position += 1
    call = recorder.call(ops.NEURON, _emitted, tuple(drives))
    first_step = chain_steps(chain) if chain else 0
    call.neuron = KnownUpdate(cell, name, chain, first_step, len(output) if cell.sequence else 0, ["output"])
    chain.append(call)
    recorder.emit(call, output)
    for key, tensor in cell.after(result).items():
        if isinstance(tensor, Tensor) and tensor is not output:
            recorder.emit(call, tensor)
            call.neuron.emits.append({"i": "current", "z": "output"}.get(key, cell.membrane))
    return call


def _drives(observer: Observer, cell: Cell, name: str, x: Tensor, state: State) -> list[Tensor]:
    """What enters the membrane: the input, and for a single step the neuron's own feedback."""
    drives = [_weighted(observer, name, cell.weights["input"], x) if "input" in cell.weights else x]
    if "feedback" in cell.weights and not cell.sequence:
        last = state.get("z")
        if last is None or last.shape != drives[0].shape:
            last = torch.zeros_like(drives[0])
        drives.append(_weighted(observer, name, cell.weights["feedback"], last))
    return drives


def known(observer: Observer, cell: Cell, name: str, forward: Forward, args: Any, kwargs: Any) -> Any:
    """Run a neuron whose dynamics are ours, out of the observer's sight, and then tell the observer."""
    with DisableTorchFunction():
        state = cell.before(args, kwargs)
        x = args[0] if args else next(iter(kwargs.values()))
        drives = _drives(observer, cell, name, x, state)
        call = None
        if isinstance(observer, Recorder):
            observer.require_seen(observer.value_of(x), f"Neuron {name!r}")
            values = [observer.value_of(drive) for drive in drives]
            chain = _chain_of(observer, cell, state.get("v"))
            result = forward(*args, **kwargs)
            call = _record_known(observer, cell, name, values, chain, result)
        else:
            result = forward(*args, **kwargs)
            observer.apply(_emitted, spikes_in(result))
        if "feedback" in cell.weights and cell.sequence:
            output = result[0]
            last = observer.apply(previous, output, state.get("z", torch.zeros_like(output[0])))
            feedback = _weighted(observer, name, cell.weights["feedback"], last)
            if call and isinstance(observer, Recorder):
                call.args += (observer.value_of(feedback),)
    return result


def opaque(
    observer: Observer, module: nn.Module, neuron: OpaqueNeuron, forward: Forward, args: Any, kwargs: Any
) -> Any:
    """Run a neuron with dynamics of its own, in plain sight, and mark its output."""
    observer.inside = module
    try:
        result = forward(*args, **kwargs)
    finally:
        observer.inside = None
    with DisableTorchFunction():
        output = spikes_in(result)
        if output is None:
            raise Refusal(
                f"The neuron {neuron.name!r} ({neuron.kind}) returns no tensor. "
                "Make it return its spikes first."
            )
        if not isinstance(observer, Recorder):
            observer.apply(_emitted, output)
            return result
        source, given = observer.value_of(output), spikes_in(args)
        hidden = not source.seen and given is not None
        operands = (source, observer.value_of(given)) if hidden and given is not None else (source,)
        observer.position += 1
        call = observer.call(ops.OPAQUE, _emitted, operands)
        call.opaque = neuron
        observer.emit(call, output)
        trace = observer.trace
        trace.problem = trace.problem or f"the neuron {neuron.kind} in {neuron.name!r}"
    return result

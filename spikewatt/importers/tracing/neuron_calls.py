"""Records a call of a neuron module as one operation."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch._C import DisableTorchFunction
from torch.nn import functional

from spikewatt.counts import Layer
from spikewatt.data.sparse import Sparse
from spikewatt.graph.signals import Analog, Spikes, scaled
from spikewatt.importers.tracing import operations as ops
from spikewatt.importers.tracing.cells import Cell, spikes_in
from spikewatt.importers.tracing.plumbing import KEY, arrivals, tag_of
from spikewatt.importers.tracing.recorder import Recorder, Refusal, spike_tally
from spikewatt.importers.tracing.tally import ONE_TO_ONE
from spikewatt.importers.tracing.trace import Call, chain_steps

NEURON, PREVIOUS = "neuron", "previous"
Forward = Callable[..., Any]


def _weighted(recorder: Recorder, owner: str, entry: tuple[str, Any], x: Tensor) -> Tensor:
    """Run a neuron's own weights again, so that they count once a step however it uses them."""
    key, layer = entry
    if isinstance(layer, nn.Conv2d):
        given = Call(
            "conv2d", owner, (x, layer.weight, layer.bias, layer.stride, layer.padding), {}, functional.conv2d
        )
    elif isinstance(layer, Tensor | nn.Linear):
        weights = (layer,) if isinstance(layer, Tensor) else (layer.weight, layer.bias)
        given = Call("linear", owner, (x, *weights), {}, functional.linear)
    else:
        given = Call(ONE_TO_ONE, owner, (x, layer.V), {}, torch.mul)
    return recorder.synapses(given, given.function(*given.args), f"{owner}.{key}".lstrip("."))


def _chain(recorder: Recorder, cell: Cell, membrane: Any) -> list[Call]:
    """The calls whose state this one takes up."""
    tag = tag_of(membrane)
    value = tag and tag.value
    while value and value.call and value.call.op in ops.RESHAPES:
        value = value.call.inputs[0]
    if (
        value
        and value.call
        and value.call.cell is cell
        and value.call.chain
        and value.call is value.call.chain[-1]
    ):
        return value.call.chain
    if value:
        recorder.trace.problem = (
            recorder.trace.problem or f"the state of {recorder.scopes[-1][0]!r} is set by hand"
        )
        for chain in reversed(recorder.trace.chains):
            if chain[0].cell is cell:
                return chain
    recorder.trace.chains.append([])
    return recorder.trace.chains[-1]


def known(
    recorder: Recorder, cell: Cell, row: Layer, keep: bool, forward: Forward, args: Any, kwargs: Any
) -> Any:
    """`keep` holds on to the neuron's output, for the check of an import."""
    with DisableTorchFunction():
        x, state = args[0] if args else next(iter(kwargs.values())), cell.before(args, kwargs)
        recorder.require_seen(x, f"Neuron {row.name!r}")
        chain = _chain(recorder, cell, state.get("v"))
        drives = [_weighted(recorder, row.name, cell.weights["input"], x) if "input" in cell.weights else x]
        if "feedback" in cell.weights and not cell.sequence:
            last = state.get("z")
            if last is None or last.shape != drives[0].shape:
                last = torch.zeros_like(drives[0])
            drives.append(_weighted(recorder, row.name, cell.weights["feedback"], last))
        call = recorder.start(NEURON, Call(NEURON, "", tuple(drives)))
        result = forward(*args, **kwargs)
        out = spikes_in(result)
        assert out is not None
        call.cell, call.chain, call.site = cell, chain, id(chain)
        call.first_step, call.steps = chain_steps(chain) if chain else 0, len(out) * cell.sequence
        chain.append(call)

        fires, graded = cell.parameters.get("fire") != "none", bool(torch.as_tensor(cell.factor).ne(1).any())
        spikes = (out / cell.factor).round() if graded else out
        call.row = Layer(row.name, row.kind, out.numel(), stateful=True)
        call.tally = spike_tally(spikes if fires else out.new_zeros(1))
        call.emitted = (
            Sparse.of(spikes.float().reshape(call.steps or 1, -1).numpy()) if keep and fires else None
        )
        recorder.emit(call, out, Spikes() if fires else Analog(row.name))
        if graded:
            tag = getattr(out, KEY)
            tag.signal, tag.arrivals = scaled(Spikes(), cell.factor.numpy()), spikes
        call.kwargs = {"outputs": ["output"]}
        for key, tensor in cell.after(result).items():
            if isinstance(tensor, Tensor) and tensor is not out:
                recorder.emit(call, tensor, Spikes() if key == "z" else Analog(row.name))
                call.kwargs["outputs"].append({"i": "current", "z": "output"}.get(key, cell.membrane))
        if "feedback" in cell.weights and cell.sequence:
            last = torch.cat([state.get("z", torch.zeros_like(out[0]))[None], out[:-1]])
            recorder.emit(recorder.start(PREVIOUS, Call(PREVIOUS, "", (out,))), last, Spikes())
            call.args += (getattr(_weighted(recorder, row.name, cell.weights["feedback"], last), KEY).value,)
    return result


def opaque(
    recorder: Recorder, module: nn.Module, emits: str, name: str, forward: Forward, args: Any, kwargs: Any
) -> Any:
    """A neuron with dynamics of its own. Weights inside it still count."""
    recorder.inside = module
    try:
        result = forward(*args, **kwargs)
    finally:
        recorder.inside = None
    with DisableTorchFunction():
        out, kind = spikes_in(result), type(module).__name__
        if out is None:
            raise Refusal(f"The neuron {name!r} ({kind}) returns no tensor. Make it return its spikes first.")
        inner = recorder.tag(out)
        call = recorder.start(f"the neuron {kind}", Call("", "", (out if inner else spikes_in(args),)))
        recorder.trace.problem = recorder.trace.problem or call.where
        recorder.emit(call, out, Analog(name))
        spikes, tag = out.new_zeros(1), getattr(out, KEY)
        if emits == "spikes" and inner and isinstance(inner.signal, Spikes):
            tag.signal, tag.arrivals = inner.signal, inner.arrivals
            spikes = arrivals(out)
        elif emits == "spikes":
            spikes = out.abs()  # a negative spike is an event too
            if not torch.allclose(spikes.float(), spikes.float().round(), atol=1e-4):
                raise Refusal(
                    f"The neuron {name!r} ({kind}) emits fractions, which are no spikes. Check --neuron."
                )
            tag.signal, tag.arrivals = Spikes(None) if out.min() < 0 else Spikes(), spikes.float().round()
        call.row, call.tally = Layer(name, kind, out.numel(), stateful=True), spike_tally(spikes)
        call.site, call.age = name, inner.age if inner else 0
        if mode := getattr(module, "step_mode", None):  # SpikingJelly's may hide their sums in one operation
            recorder.ages[name] = call.age = len(out) if mode == "m" else recorder.ages.get(name, 0) + 1
    return result

"""Which of the tensors that `forward` returns is scored, and where its steps lie."""

from collections.abc import Sequence
from dataclasses import dataclass

from spikewatt.errors import UserError
from spikewatt.importers.torch.counting.clock import Clock
from spikewatt.importers.torch.counting.frames import Frames
from spikewatt.importers.torch.tracing.trace import Refusal, Value


@dataclass(frozen=True)
class Output:
    """One tensor, or the tensors of successive steps."""

    key: str  # as --output names it; empty for all that the model returns
    places: list[int]  # among the returned tensors
    values: list[Value]
    frames: Frames  # of each of them

    def width(self, batch: int) -> int:
        """How many numbers it has for one step of one sample."""
        return self.values[-1].size // self.frames.count // batch


def _is_series(values: Sequence[Value], clock: Clock) -> bool:
    """Whether the members of a list are one signal in successive steps, and not several signals."""
    latest = [clock.latest(value) for value in values]
    alike = len({value.shape for value in values}) == 1
    return alike and latest == sorted(latest) and (latest[0] < latest[-1] or len(values) == clock.steps > 2)


def _frames(value: Value, clock: Clock, data_steps: int) -> Frames:
    frames = clock.frames(value)
    plausible = frames.count in (clock.steps, data_steps) or clock.is_in_order(value, frames)
    return frames if plausible else Frames()


def outputs_of(clock: Clock, data_steps: int) -> list[Output]:
    returned = clock.network.trace.returned
    siblings: dict[tuple[str, ...], list[Value]] = {}
    for item in returned if len(clock.network.trace.data) == 1 else ():
        if item.keys and item.keys[-1].isdecimal():
            siblings.setdefault(item.keys[:-1], []).append(item.value)
    series = {keys for keys, values in siblings.items() if _is_series(values, clock)}
    places: dict[tuple[str, ...], list[int]] = {}
    for place, item in enumerate(returned):
        in_series = item.keys and item.keys[:-1] in series
        places.setdefault(item.keys[:-1] if in_series else item.keys, []).append(place)
    outputs = []
    for keys, own in places.items():
        own = [place for place in own if returned[place].value.size == returned[own[-1]].value.size]
        values = [returned[place].value for place in own]
        frames = Frames() if len(values) >= clock.steps else _frames(values[-1], clock, data_steps)
        outputs.append(Output(".".join(keys), own, values, frames))
    return outputs


def _listed(outputs: Sequence[Output]) -> str:
    keys = [output.key for output in outputs]
    return " or ".join(keys[:6]) + (" ..." if len(keys) > 6 else "")


def _is_state_of(state: Output, spikes: Output, clock: Clock) -> bool:
    """Whether one output is only the state of the neurons whose spikes the other is, as in (spk, mem)."""
    flow, signals = clock.network.flow, clock.network.signals
    fired, held = (flow.origins(output.values[-1])[-1] for output in (spikes, state))
    while fired in signals.passed and fired not in signals.exits:
        fired = flow.origins(signals.passed[fired].operands[-1])[-1]
    if fired not in signals.exits or held in signals.exits or fired.call is None or held.call is None:
        return fired.call is not None and fired.call is held.call
    if fired.call.neuron or fired.call.opaque:
        return fired.call.scope in (*held.call.path, *flow.sources(held))
    return flow.sources(held) == flow.sources(fired)


def choose(outputs: list[Output], clock: Clock, batch: int, key: str | None, classes: int) -> Output:
    """The output to score. `classes` is 1 more than the largest label, or 0 without labels."""
    if key is not None:
        named = [output for output in outputs if output.key == key or (not output.key and key == "0")]
        if not named:
            choices = f"Choose {_listed(outputs)}." if outputs[0].key else "Leave it out."
            raise UserError(f"--output {key}: the model returns no tensor under that key. {choices}")
        return named[0]
    flow, signals = clock.network.flow, clock.network.signals
    responding = [x for x in outputs if signals.is_active(x.values[-1]) or flow.sources(x.values[-1])]
    if not responding and not any(population.stateful for population in clock.populations):
        raise Refusal("The model's output does not depend on its input. Make it return its result.")
    candidates = responding or outputs
    exact = [output for output in candidates if output.width(batch) == classes]
    scorable = exact or [output for output in candidates if output.width(batch) > classes]
    if classes < 2 or not scorable:
        return candidates[0]
    first, *others = scorable
    if first.key == "0":  # what is nested behind it is state, or kept for the record
        others = [other for other in others if "." not in other.key]
    if rivals := [other for other in others if not _is_state_of(other, first, clock)]:
        raise UserError(
            "The model returns several tensors that could hold the classes. "
            f"Say which to score, with --output {_listed([first, *rivals])}."
        )
    return first

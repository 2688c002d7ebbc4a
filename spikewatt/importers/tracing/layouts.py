"""How a module takes time. Each way is tried on one sample, and judged by what its neurons then do."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from spikewatt.data.samples import Samples
from spikewatt.data.sparse import dense
from spikewatt.errors import UserError, brief
from spikewatt.importers.tracing.recorder import Refusal
from spikewatt.importers.tracing.rows import firing_sites, rows
from spikewatt.importers.tracing.subject import Subject
from spikewatt.importers.tracing.timeline import Timeline, by_step
from spikewatt.importers.tracing.trace import Trace, chain_steps

WORDS = {
    "time-first": "takes [T, B, ...]",
    "batch-first": "takes [B, T, ...]",
    "step": "takes one step at a time",
    "folded": "takes [T·B, ...]",
    "static": "takes a still image",
}
STATEFUL, TIMED, RUNS, MIXES = 3, 2, 1, 0  # how well a layout fits
PROBE_STEPS = 3


class Misfit(Exception):
    """The module cannot take its data this way."""


class OutOfStep(Misfit):
    """It runs on single steps of the data, but its neurons do not follow those steps."""


@dataclass(frozen=True)
class Fit:
    layout: str
    samples: Samples
    trace: Trace
    timeline: Timeline
    score: int = RUNS


def _own_steps(trace: Trace) -> int:
    """For how many steps the neurons carry their state; 0 if there are none."""
    lengths = [chain_steps(chain) for chain in trace.chains]
    for calls in firing_sites(trace).values() if not lengths else ():
        if (age := max(call.age for call in calls)) > 1:  # one sum a step, though the first step may lack it
            whole = calls[0].outputs[0].shape[0] if len(calls) < age else len(calls)
            lengths.append(next((steps for steps in (age, age + 1) if whole % steps == 0), age))
    return max(lengths, default=0)


def placed(trace: Trace, layout: str, steps: int) -> Trace:
    """Put the sample itself on the timeline."""
    trace.steps = _own_steps(trace) or 1 if layout == "static" else steps
    for step, value in enumerate(trace.data if layout != "static" else ()):
        whole = layout != "step" and steps > 1
        value.step, value.stride = steps - 1 if whole else step, value.size // steps * whole
    return trace


def settle_outputs(trace: Trace, results: Sequence[np.ndarray] = ()) -> np.ndarray:
    """The output as [steps, ...], or [1, ...] once reduced over time. `results` stands in for the trace's."""
    results = results or trace.results
    listed = [value.step for value in trace.outputs]
    if len(listed) == trace.steps and (
        trace.steps > 2 or listed in ([0, 1], [-1, -1]) or len(trace.data) > 1
    ):
        return np.stack([x.ravel() for x in results])
    del trace.outputs[1:]
    stride = trace.outputs[0].stride
    return by_step(results[0], stride, trace.steps) if stride else results[0].reshape(1, -1)


def _restarts(trace: Trace) -> bool:
    """Whether neurons start afresh after the data's first step."""
    sites = firing_sites(trace).values()
    firsts = [chain[0] for chain in trace.chains] + [
        x for calls in sites if calls[-1].age > 1 for x in calls if x.age == 1
    ]
    return any(value.step > 0 for call in firsts for value in call.inputs)


def _judged(trace: Trace, timeline: Timeline, layout: str, given: bool) -> int:
    steps, own = trace.steps, _own_steps(trace)
    single = [call for chain in trace.chains for call in chain if not call.steps]
    single += [x for calls in firing_sites(trace).values() if len(calls) >= calls[-1].age > 1 for x in calls]
    if inside := [call for call in single if any(value.stride for value in call.inputs)]:
        raise Misfit(f"its neuron {inside[0].scope or 'forward'!r} would take all steps as one")
    for call in (call for chain in trace.chains for call in chain if call.steps):
        if any(value.stride not in (0, value.size // max(call.steps, 1)) for value in call.inputs):
            raise Misfit(f"its neuron {call.scope!r} would take the batch for time")
    if layout == "step" and steps > 1 and own > 1 and _restarts(trace):
        raise OutOfStep(f"its neurons would run {own} steps of their own on each step of the data")
    if own and own != steps and not (own % steps == 0 and given):
        several = own % steps == 0 and layout in ("step", "time-first", "batch-first")
        cause = f"its neurons would run {own} steps on a sample of {steps}"
        cause += f"; if that is meant, give --layout {layout}" * several
        raise OutOfStep(cause) if several and layout == "step" else Misfit(cause)
    if trace.chains and layout == "static" and steps == 1 and not given and single:
        return RUNS
    if own:
        return STATEFUL
    return MIXES if any(x.lost for x in trace.values()) else TIMED if timeline.takes_time else RUNS


def attempt(subject: Subject, samples: Samples, layout: str, x: np.ndarray, given: bool = False) -> Fit:
    try:
        trace = placed(subject.record(x[None], layout, samples.spikes, keep=True), layout, len(x))
    except (UserError, MemoryError):
        raise
    except Exception as error:
        layer = getattr(error, "layer", "")
        raise Misfit(f"{f'layer {layer!r}' if layer else 'forward'} fails ({brief(error)})") from error
    timeline = Timeline(trace)
    try:
        return Fit(layout, samples, trace, timeline, _judged(trace, timeline, layout, given))
    except Misfit:
        trace.close()
        raise


def stretched(x: np.ndarray, steps: int) -> np.ndarray:
    return x[np.arange(steps) % len(x)]


def _stills(samples: Samples) -> Samples:
    if samples.form == "repeated":
        return replace(samples.mapped(lambda _, x: x[:1]), form="still")
    return samples.as_stills()


def _try(subject: Subject, samples: Samples, layout: str, given: bool) -> Fit:
    if layout == "static":
        stills = _stills(samples)
        if stills.form != "still":
            raise Misfit("the data has steps")
        fit = attempt(subject, stills, layout, dense(stills.first()), given)
        if samples.form == "repeated" and fit.trace.steps not in (1, asked := len(samples.first())):
            raise UserError(
                f"The model repeats each image for {fit.trace.steps} steps by itself, "
                f"not {asked}. Leave out --encode and --steps."
            )
        if fit.trace.chains and fit.trace.steps == 1 and samples.form == "repeated":
            raise Misfit("its neurons would run one step")
        return fit
    x = dense(samples.first())
    if len(x) >= PROBE_STEPS or (len(x) > 1 and not samples.ragged) or given:
        return attempt(subject, samples, layout, x, given)
    longer = attempt(subject, samples, layout, stretched(x, PROBE_STEPS))  # one step shows nothing about time
    return longer if samples.ragged else replace(attempt(subject, samples, layout, x), score=longer.score)


def _counts(fit: Fit) -> list[tuple[str, list[int]]]:
    return [(row.name, table.sum(axis=0)[1:].tolist()) for row, table, _ in rows(fit.trace).values()]


def _best(
    subject: Subject,
    samples: Samples,
    layouts: list[str],
    given: bool,
    errors: list[Exception],
    asks: bool = True,
) -> Fit | None:
    fits = []
    for layout in layouts:
        if layout == "static" and any(isinstance(x, OutOfStep) for x in errors) and len(samples.first()) > 1:
            continue
        try:
            fits.append(_try(subject, samples, layout, given))
        except (Misfit, Refusal) as error:
            errors.append(error)
            continue
        if fits[-1].score == STATEFUL:
            return fits[-1]
    if not fits or any(isinstance(error, Refusal) for error in errors):
        return None
    if (
        asks
        and len(fits) > 1
        and any(firing_sites(fit.trace) and _counts(fit) != _counts(fits[0]) for fit in fits)
    ):
        options = " or ".join(fit.layout for fit in fits if fit.layout != "folded")
        raise UserError(f"How the model takes time is not clear from a run. Say it with --layout {options}.")
    order = ["static", "step"] if samples.form in ("still", "repeated") else ["step", "folded"]
    return max(fits, key=lambda fit: (fit.score, *(fit.layout == x and fit.score == RUNS for x in order)))


def find(subject: Subject, samples: Samples, layout: str | None) -> Fit:
    layouts = [layout] if layout else ["static"] if samples.form == "still" else list(WORDS)
    if samples.form == "repeated" and not layout:
        layouts = ["static", *layouts[:-1]]
    elif samples.form == "steps" or samples.ragged:
        layouts = [x for x in layouts if x != "static" or layout]
    errors: list[Exception] = []
    fit = _best(subject, samples, layouts, bool(layout), errors)
    if not fit and len(samples.shape) > 1 and not any(isinstance(error, Refusal) for error in errors):
        flat = samples.reshaped((int(np.prod(samples.shape)),))
        fit = _best(
            subject, replace(flat, notes=(*flat.notes, "frames flattened")), layouts, bool(layout), []
        )
    if not fit:
        for error in errors:
            if isinstance(error, Refusal):
                raise error
        raise _refusal(samples, errors, layout)
    if layout and layout != "static" and fit.score != STATEFUL and firing_sites(fit.trace):
        other = _best(
            subject,
            fit.samples,
            [x for x in ("time-first", "batch-first", "step") if x != layout],
            False,
            [],
            False,
        )
        if other and other.score == STATEFUL:
            raise UserError(
                f"With --layout {layout}, the neurons would keep no state. The model {WORDS[other.layout]}."
            )
    if fit.trace.chains and fit.layout == "static" and fit.score == RUNS:
        raise UserError(
            f"The model takes one step at a time, and {samples.name} holds still images. "
            "Add --encode direct or rate, and --steps."
        )
    if samples.form == "repeated" and fit.layout != "static" and fit.score != STATEFUL:  # counting rule 8
        still = _stills(fit.samples)
        return attempt(subject, still, fit.layout, dense(still.first()), True)
    return fit


def _refusal(samples: Samples, errors: list[Exception], layout: str | None) -> UserError:
    causes = [str(error) for error in errors]
    for hint in ("cuda", "cupy", "triton"):
        if cause := next((x for x in causes if hint in x.lower()), None):
            return UserError(f"The model needs a GPU: {cause}. Remove .cuda() and backend= from its code.")
    ranked = [str(error) for error in errors if isinstance(error, OutOfStep)]
    ranked += sorted(causes, key=lambda x: (" would run " not in x or " run 1 " in x, " fails " not in x))
    shape = f"[{', '.join(['T'] * (samples.form != 'still') + [*map(str, samples.shape)])}]"
    way_out = "Check --layout." if layout else "Check the data's shape, and --steps."
    if samples.form in ("still", "array"):
        way_out = (
            f"Check {'--layout and ' * bool(layout)}the data's shape; still images need --encode and --steps."
        )
    return UserError(f"The model cannot take samples of {shape} from {samples.name}: {ranked[0]}. {way_out}")

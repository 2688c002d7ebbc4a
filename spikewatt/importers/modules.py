"""A torch module and its data → an executor: the simulator where the graph behaves like the module."""

import contextlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor, nn

from spikewatt import counts, heap
from spikewatt.data.samples import Samples
from spikewatt.data.sparse import dense
from spikewatt.engine import alike
from spikewatt.engine.running import Job
from spikewatt.errors import UserError
from spikewatt.graph.network import Graph
from spikewatt.importers.rolling import Roller
from spikewatt.importers.terms import Terms
from spikewatt.importers.tracing import layouts
from spikewatt.importers.tracing.executor import TorchExecutor, one_thread
from spikewatt.importers.tracing.layouts import Fit
from spikewatt.importers.tracing.rows import rows
from spikewatt.importers.tracing.subject import Subject
from spikewatt.importers.tracing.trace import Inexpressible

_COMPARED = {
    None: ("runs",),
    "analog": ("runs", "graded_ops", "graded_ops_all"),
    "spikes": counts.SYNAPSE_FIELDS,
}
_STEPWISE_CLASSES = ("DVSGestureNet", "IFNode", "LIFNode", "ParametricLIFNode", "Sigmoid", "ATan")
_ROUNDING = 1e-3  # a number near 0 may be 0 in one executor only


def _first(fit: Fit) -> np.ndarray:
    """The sample that was traced, as the graph reads it."""
    return layouts.stretched(dense(fit.samples.first()), fit.trace.steps)


def _check_counts(fit: Fit, layers: list[counts.Layer], counted: np.ndarray) -> None:
    """Both executors count the first sample, and must agree."""
    totals: dict[tuple[str, str, str | None], list[int]] = defaultdict(lambda: [0, 0])
    ours = np.split(counted, np.cumsum([len(layer.fields) for layer in layers])[:-1], axis=1)
    observed = [(row.layer, row.table) for row in rows(fit.trace).values()]
    for side, tables in enumerate((observed, list(zip(layers, ours, strict=False)))):
        for layer, table in tables:
            for field, total in zip(layer.fields, table.sum(axis=0).tolist(), strict=True):
                if field in _COMPARED[layer.reads]:
                    totals[layer.row, field, layer.reads if field != "runs" else None][side] += total
    few_inputs = 4 * max((layer.dense_macs // max(layer.inputs, 1) for layer in layers), default=0)
    for (name, field, reads), (theirs, mine) in totals.items():
        slack = _ROUNDING * theirs + few_inputs if reads == "analog" else 0
        if abs(theirs - mine) > slack:
            raise Inexpressible(
                f"the graph counted {name!r} differently ({field}: {mine:,} against {theirs:,})"
            )


def _checked_graph(subject: Subject, fit: Fit, output: np.ndarray, any_length: bool) -> Graph:
    if fit.trace.random:
        raise Inexpressible("it draws random numbers")
    terms = Terms()
    rolled = Roller(fit, terms)
    if any_length and fit.layout != "static":
        steps = layouts.PROBE_STEPS + 1 + (fit.trace.steps == layouts.PROBE_STEPS + 1)
        try:
            other = layouts.attempt(subject, fit.samples, fit.layout, layouts.stretched(_first(fit), steps))
            layouts.settle_outputs(other.trace)
            again = Roller(other, terms)
        except layouts.Misfit as error:
            raise Inexpressible(f"on a sample of another length, {error}") from None
        if (again.neurons, again.roots) != (rolled.neurons, rolled.roots):
            raise Inexpressible("its step depends on the length of the sample")
    graph, emitted = rolled.graph()
    if not graph.inputs:
        raise Inexpressible("it reads no input")
    heap.release_freed()  # the simulator's own mappings cannot use it
    comparer = alike.Comparer(graph, list(emitted))
    heap.release_freed()
    found = comparer.compare(_first(fit), emitted)
    if cause := found.fault(output):
        raise Inexpressible(f"as a graph, {cause}")
    _check_counts(fit, comparer.simulator.layers, found.table)
    return graph


def _takes_steps_alike(module: nn.Module) -> bool:
    """Whether all of its code is known, and does the same in every step of a sample of any length."""

    def known(part: nn.Module) -> bool:
        home, name = type(part).__module__, type(part).__name__
        ours = home.startswith(
            ("spikewatt.models.gesture", "torch.nn.modules.", "spikingjelly.activation_based.layer")
        )
        hooked = part._forward_hooks or part._forward_pre_hooks or "forward" in vars(part)
        return not hooked and (ours or (home.startswith("spikingjelly.") and name in _STEPWISE_CLASSES))

    return all(map(known, module.modules()))


def prepare(
    module: nn.Module,
    samples: Samples,
    layout: str | None,
    neurons: Sequence[str],
    seed: int,
    executor: str | None = None,
) -> Job:
    """Torch takes far more memory than the simulator, so known code is traced on a few steps."""
    long = (
        samples.form in ("steps", "array")
        and len(samples.shape) > 2
        and len(samples.first()) > layouts.PROBE_STEPS
    )
    if long and executor != "torch" and _takes_steps_alike(module):
        with contextlib.suppress(UserError):
            short = replace(samples.mapped(lambda _, x: x[: layouts.PROBE_STEPS]), form="steps", ragged=False)
            job = _prepared(module, short, layout, neurons, seed, "events")
            if (
                job.samples.shape == samples.shape
                and job.layout in ("time-first", "step")
                and not job.readout
            ):
                return replace(job, samples=samples)
    return _prepared(module, samples, layout, neurons, seed, executor)


def _prepared(
    module: nn.Module,
    samples: Samples,
    layout: str | None,
    neurons: Sequence[str],
    seed: int,
    executor: str | None,
) -> Job:
    with one_thread():
        subject = Subject(module, neurons)
        for name, x in subject.module.state_dict().items():
            if (
                isinstance(x, Tensor)
                and not nn.parameter.is_lazy(x)
                and (x.isnan().any() or (x.ndim > 1 and x.isinf().any()))
            ):
                raise UserError(
                    f"{name!r} holds NaN or infinity. Use a checkpoint from before training diverged."
                )
        fit = layouts.find(subject, samples, layout)
        output, samples, steps = layouts.settle_outputs(fit.trace), fit.samples, fit.trace.steps
        if not rows(fit.trace):
            raise UserError(
                "The model ran no weights and no neurons, so there is nothing to count. Check --arch."
            )
        notes = [
            layouts.WORDS[fit.layout]
            + f" and repeats it for {steps} steps" * (fit.layout == "static" and steps > 1)
        ]
        try:
            if executor == "torch":
                raise Inexpressible("it was asked for")
            graph = _checked_graph(subject, fit, output, samples.ragged)
        except Inexpressible as reason:
            if executor == "events":
                raise UserError(
                    f"The simulator cannot run this model: {reason}. Leave out --executor."
                ) from None
            return Job(
                TorchExecutor(subject, fit, seed),
                samples,
                notes,
                str(reason),
                layout=fit.layout,
                around=one_thread,
            )
    if fit.layout == "static":
        samples = samples.mapped(lambda _, x: np.broadcast_to(dense(x), (steps, *samples.shape)))
        samples = replace(samples, form="repeated")
    dt = next((chain[0].cell.dt for chain in fit.trace.chains if chain[0].cell.dt), None)
    return replace(Job.of(graph, samples, notes), layout=fit.layout, dt=dt)

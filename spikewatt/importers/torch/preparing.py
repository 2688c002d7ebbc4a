"""A torch module and its data → an executor: the simulator where the graph behaves like the module."""

import contextlib
from dataclasses import dataclass, replace

import numpy as np
from torch import nn

from spikewatt.data.samples import Samples
from spikewatt.data.sparse import dense
from spikewatt.engine.running import Job
from spikewatt.errors import UserError
from spikewatt.graph import signals
from spikewatt.graph.network import Graph
from spikewatt.importers.torch.counting.executor import Setup, TorchExecutor, one_thread
from spikewatt.importers.torch.counting.plan import Brief, Plan, SamplesMix
from spikewatt.importers.torch.counting.worker import Counted, Worker
from spikewatt.importers.torch.evidence import layouts, populations
from spikewatt.importers.torch.evidence.batching import Batching, with_batching
from spikewatt.importers.torch.evidence.network import Knowledge, Network
from spikewatt.importers.torch.evidence.readings import WORDS, Grade
from spikewatt.importers.torch.to_graph.check import GraphCheck
from spikewatt.importers.torch.tracing.module_copy import named_modules, named_parameters
from spikewatt.importers.torch.tracing.subject import Overrules, Subject
from spikewatt.importers.torch.tracing.trace import Inexpressible

_STOCK_HOMES = ("spikewatt.models.gesture", "torch.nn.modules.", "spikingjelly.activation_based.layer")
_STEPWISE_CLASSES = ("DVSGestureNet", "IFNode", "LIFNode", "ParametricLIFNode", "Sigmoid", "ATan")


@dataclass(frozen=True)
class Options:
    layout: str | None
    overrules: Overrules
    output: str | None
    executor: str | None
    seed: int


def _is_stock(module: nn.Module) -> bool:
    """Whether all of its code is known, and does the same in every step of every sample of a batch."""

    def is_known(part: nn.Module) -> bool:
        home, name = type(part).__module__, type(part).__name__
        stock = home.startswith(_STOCK_HOMES) or (
            home.startswith("spikingjelly.") and name in _STEPWISE_CLASSES
        )
        hooked = part._forward_hooks or part._forward_pre_hooks or "forward" in vars(part)
        return stock and not hooked and getattr(part, "running_mean", 0) is not None

    return all(is_known(part) for _, part in named_modules(module))


def prepare(module: nn.Module, samples: Samples, options: Options) -> Job:
    """Torch takes far more memory than the simulator, so known code is traced on a few steps."""
    few = layouts.SHORTEST_TELLING
    is_long = samples.form in ("steps", "array") and len(samples.shape) > 2 and len(samples.first()) > few
    if is_long and options.executor != "torch" and _is_stock(module):
        with contextlib.suppress(UserError):
            short = replace(samples.mapped(lambda _, x: x[:few]), form="steps", ragged=False)
            job = _prepared(module, short, replace(options, executor="events"))
            stepwise = job.layout in ("time-first", "step") and not job.readout
            if stepwise and job.samples.shape == samples.shape:
                return replace(job, samples=samples)
    return _prepared(module, samples, options)


def _require_finite(module: nn.Module) -> None:
    for name, x in (*named_parameters(module), *nn.Module.named_buffers(module)):
        if not nn.parameter.is_lazy(x) and (x.isnan().any() or (x.ndim > 1 and x.isinf().any())):
            raise UserError(
                f"{name!r} holds NaN or infinity. Use a checkpoint from before training diverged."
            )


def _require_overrules_used(subject: Subject, plan: Plan) -> None:
    rows = {row.layer.row for row in plan.rows if row.population}
    ran = {scope for call in plan.trace.calls for scope in call.path}
    for word in subject.overrules.neurons:
        if word not in rows and ran.isdisjoint(subject.module_names[word]):
            raise UserError(
                f"--neuron {word}: the model runs no module of that class or name. Check the name."
            )
    for word in plan.network.unused_analog_words():
        raise UserError(f"--analog {word}: nothing of that class or name makes spikes. Check the name.")
    for word in subject.overrules.analog:
        named = (subject.module_names[other] for other in subject.overrules.neurons)
        if word in subject.overrules.neurons or any(set(x) & set(subject.module_names[word]) for x in named):
            raise UserError(f"--neuron and --analog both name {word}. Leave out one of them.")


def _notes(plan: Plan, data_steps: int, batching: Batching) -> list[str]:
    """The last one says how the model takes time."""
    notes = [batching.note] if batching.note else []
    if len(plan.outputs) > 1:
        keys = ", ".join(output.key for output in plan.outputs[:4]) + (
            ", ..." if len(plan.outputs) > 4 else ""
        )
        notes.append(f"output {plan.output.key} was scored, of {keys}")
    words = WORDS[plan.layout]
    if plan.layout == "static" and plan.steps > 1:
        words += f" and repeats it for {plan.steps} steps"
    elif plan.steps != data_steps:
        words += f", and its neurons run {plan.steps} steps on a sample of {data_steps}"
    return [*notes, words]


def _first_plan(worker: Worker, found: layouts.Found, brief: Brief) -> tuple[Brief, Plan]:
    """The plan for the first sample, and the brief with what the longest run has shown."""
    longest = found.longest
    plan = Plan(longest.network, brief, longest.frames.shape, worker.fans)
    if longest.grade >= Grade.CARRIES_STATE:
        brief = plan.brief_for_short_runs(brief)
    if found.probe is not None:
        network = Network(found.reading.network.trace, brief.knowledge)
        plan = Plan(network, brief, found.reading.frames.shape, worker.fans)
    return brief, plan


def _prepared(module: nn.Module, samples: Samples, options: Options) -> Job:
    with one_thread():
        subject = Subject(module, options.overrules)
        _require_finite(subject.module)
        analog = {word: subject.module_names[word] for word in options.overrules.analog}
        knowledge = Knowledge(samples.spikes, analog)
        search = layouts.LayoutSearch(subject, knowledge, options.seed, options.layout)
        encoded_steps = len(samples.first()) if samples.form == "repeated" else 0
        found, batching = search.find(samples), Batching(any_size=True)
        if not _is_stock(subject.original) or len(found.reading.frames) > 1:
            found, batching = with_batching(search, samples, found)
        reading, samples = found.reading, found.reading.samples
        classes = 0 if samples.labels is None else int(samples.labels.max()) + 1
        frames, worker = np.array(reading.frames), Worker(subject)
        try:
            brief, plan = _first_plan(
                worker, found, Brief(reading.layout, knowledge, options.output, classes)
            )
        except SamplesMix:
            raise UserError(
                "The model fails on one sample and mixes those of a batch, so none has a cost of its own. "
                "Make it run at batch 1, as by giving its batch norm running statistics."
            ) from None
        setup = Setup(brief, batching, frames, options.seed, 0 if samples.ragged else len(samples))
        if not plan.rows:
            raise UserError(
                "The model ran no weights and no neurons, so there is nothing to count. Check --arch."
            )
        if encoded_steps and plan.layout == "static" and plan.steps not in (1, encoded_steps):
            raise UserError(
                f"The model repeats each image for {plan.steps} steps by itself, not {encoded_steps}. "
                "Leave out --encode and --steps."
            )
        _require_overrules_used(subject, plan)
        populations.require_settled(plan.clock.populations, plan.network, options.overrules.neurons)
        plan, counted = worker.count_or_plan_again(plan, frames, setup.brief, options.seed, thorough=True)
        notes = _notes(plan, frames.shape[1], batching)
        try:
            graph = _graph(worker, setup, samples, options, plan, counted)
        except Inexpressible as reason:
            if options.executor == "events":
                raise UserError(
                    f"The simulator cannot run this model: {reason}. Leave out --executor."
                ) from None
            executor = TorchExecutor(worker, setup, plan)
            job = Job(executor, samples, notes, str(reason), layout=plan.layout, around=one_thread)
            return replace(job, answers_once=len(counted.outputs[0]) == 1 < plan.steps)
    if plan.layout == "static":
        shape = (plan.steps, *samples.shape)
        samples = replace(samples.mapped(lambda _, x: np.broadcast_to(dense(x), shape)), form="repeated")
    dt = next((cell.dt for cell in subject.cells.values() if cell.dt), None)
    return replace(Job.of(graph, samples, notes), layout=plan.layout, dt=dt)


def _graph(
    worker: Worker, setup: Setup, samples: Samples, options: Options, plan: Plan, counted: Counted
) -> Graph:
    if options.executor == "torch":
        raise Inexpressible("it was asked for")
    if options.overrules.analog and any(plan.network.analog_words(chain[0]) for chain in plan.trace.chains):
        raise Inexpressible("--analog names one of its neurons")
    graph = GraphCheck(worker, setup.brief, samples, setup.frames, setup.seed).checked_graph(plan, counted)
    if setup.frames.min() < 0 and (name := signals.sums_input_spikes(graph)):
        raise Inexpressible(f"spikes of both signs meet in {name!r}")
    return graph

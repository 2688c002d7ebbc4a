"""Rolls a trace of all steps up into the graph of one step.

Each step is written out as terms, reaching back as far as the data and the neurons, where an earlier step
becomes a delay. The last step is the graph, and every step that has all of its past must equal it.
"""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from spikewatt.data.samples import Samples
from spikewatt.graph import nodes as n
from spikewatt.graph.network import Graph
from spikewatt.importers.torch.counting.plan import Plan
from spikewatt.importers.torch.to_graph.terms import Term, Terms, assemble
from spikewatt.importers.torch.to_graph.timeline import Timeline, core, step_shape, time_axis
from spikewatt.importers.torch.to_graph.translation import Translator, spread
from spikewatt.importers.torch.tracing import arguments
from spikewatt.importers.torch.tracing import operations as ops
from spikewatt.importers.torch.tracing.trace import Call, Inexpressible, KnownUpdate, Value, chain_steps


@contextmanager
def _deep() -> Iterator[None]:
    """Room to follow a long run of layers with no neuron between them."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, 8000))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def _update(call: Call) -> KnownUpdate:
    assert call.neuron is not None
    return call.neuron


class Roller:
    def __init__(self, plan: Plan, samples: Samples, terms: Terms) -> None:
        self.plan, self.samples, self.terms = plan, samples, terms
        self.trace, self.steps = plan.trace, plan.steps
        self.words = Translator(terms, self.steps)
        self._chains = {id(chain): number for number, chain in enumerate(self.trace.chains)}
        self._shapes: dict[int, n.Shape] = {}
        self._nodes: dict[int, n.Neuron] = {}
        self._known: dict[tuple[Value, int, int, bool], Term] = {}
        self._reached: set[Call] = set()
        self._longest_delay = 0
        if self.trace.problem:
            raise Inexpressible(self.trace.problem)
        for row in plan.rows:
            if row.population is not None and not row.population.first.known:
                raise Inexpressible(f"the hand-written neuron {row.layer.name!r}")
        for chain in self.trace.chains:
            if chain_steps(chain) != self.steps or (len(chain) > 1 and _update(chain[0]).steps):
                raise Inexpressible(
                    f"the neuron {chain[0].scope!r} runs {chain_steps(chain)} of {self.steps} steps"
                )
        self._timeline = Timeline(self.trace, plan.layout, self.steps)
        try:
            with _deep():
                self.neurons, self.roots = self._roll()
        except RecursionError:
            raise Inexpressible("it carries a state outside its neurons") from None
        except n.ShapeError as error:
            raise Inexpressible(str(error)) from None

    def _roll(self) -> tuple[list[Term], list[Term]]:
        last, outputs = self.steps - 1, self.plan.output.values
        if len(outputs) not in (1, self.steps):
            raise Inexpressible(f"it returns {len(outputs)} results for {self.steps} steps")
        each_step = len(outputs) > 1 or outputs[0].stride > 0

        def body(k: int) -> list[Term]:
            neurons = [self._neuron(chain, k) for chain in self.trace.chains]
            return [*neurons, self.term(outputs[k % len(outputs)], k, k)] if each_step else neurons

        terms = body(last)
        for k in range(last - 1, self._longest_delay - 1, -1):
            for term, other in zip(terms, body(k), strict=True):
                if term is not other:
                    raise Inexpressible(
                        f"the steps differ ahead of {term.node.name if term.node else 'the output'!r}"
                    )
        out = terms.pop() if each_step else self.term(outputs[0], 0, last, final=True)
        out = self.terms.shaped(out, core(step_shape(outputs[0], self.steps)))
        inner = out.reads[0] if isinstance(out.node, n.Reshape) else out
        if not each_step and self.steps > 1:
            how = inner.node.how if isinstance(inner.node, n.OverTime) else "last"
            source = (
                self.terms.shaped(inner.reads[0], out.shape) if isinstance(inner.node, n.OverTime) else out
            )
            out = self.terms.of(n.OverTime(name="output", how=how), source)
        names = {call.weights_name for call in self._reached}
        layers = (call for call in self.plan.network.weights if call.inputs)
        unused = {call.weights_name: call for call in layers if call.weights_name not in names}
        heads = [self.term(call.outputs[0], last, last, final=True) for call in unused.values()]
        return terms, [out, *heads]

    def graph(self) -> tuple[Graph, list[str]]:
        """The graph, and the name in it of each chain's neuron."""
        runs: Counter[str] = Counter()
        for row in self.plan.rows:
            runs[row.layer.row] += sum(run.count for run in row.runs)

        def bill(term: Term) -> str:
            assert term.node is not None
            return "always" if runs[term.node.name] >= self.steps else "first" if term.still else "last"

        with _deep():
            graph, names = assemble(self.roots, self.neurons, bill)
        return graph, [names[term] for term in self.neurons]

    def _shape(self, chain: list[Call]) -> n.Shape:
        """A layer of one channel keeps that axis, if what drives it has one."""
        if id(chain) not in self._shapes:
            drive, own = chain[0].args[0], core(step_shape(chain[0].outputs[0], self.steps))
            self._shapes[id(chain)] = own
            with suppress(Inexpressible):
                if drive.varies and core(shape := self.term(drive, 0, 0).shape) == own:
                    self._shapes[id(chain)] = shape
        return self._shapes[id(chain)]

    def _neuron(self, chain: list[Call], k: int) -> Term:
        call, shape = chain[k % len(chain)], self._shape(chain)
        drives = [self.term(x, k, k) for x in call.args if x.varies]
        if not drives:
            raise Inexpressible(f"the neuron {call.scope!r} reads a constant")
        over = step_shape(call.outputs[0], self.steps)
        drive = self.words.added(call, drives)
        if drive.size != Term(shape).size:
            raise Inexpressible(f"the neuron {call.scope!r} does not read one step at a time")
        if id(chain) not in self._nodes:
            node = _update(call).cell.node(lambda x: spread(x, over, shape, call))
            self._nodes[id(chain)] = replace(node, name=_update(call).name)
        return self.terms.of(self._nodes[id(chain)], self.terms.shaped(drive, shape))

    def _delayed(self, term: Term, steps: int, name: str) -> Term:
        if steps < 0:
            raise Inexpressible(f"a layer reads a later step of {name!r}")
        self._longest_delay = max(self._longest_delay, steps)
        return (
            self.terms.of(n.Delay(name=f"{name}:delay", shape=term.shape, steps=steps), term)
            if steps
            else term
        )

    def term(self, value: Value, t: int, k: int, final: bool = False) -> Term:
        """Step `t` of a value, as step `k` sees it. Only the `final` result may reduce over time."""
        key = value, t if value.stride else 0, k, final
        if key not in self._known:
            self._known[key] = self._term(*key)
        return self._known[key]

    def _term(self, value: Value, t: int, k: int, final: bool) -> Term:
        call, samples = value.call, self.samples
        if not value.varies:
            raise Inexpressible("a step's result is a constant")
        if call is None:
            still = value.step < 0
            data = self.terms.of(
                n.Input(
                    shape=samples.shape or (1,),
                    spikes=samples.spikes,
                    still=still or samples.form == "repeated",
                ),
                still=still,
            )
            return data if still else self._delayed(data, k - (t if value.stride else value.step), "input")
        self._reached.add(call)
        if call.op == ops.NEURON:
            return self._emitted(call, value, k - (t if value.stride else value.step))
        if call.op == ops.PREVIOUS:
            return self._emitted(call.inputs[0].call or call, call.inputs[0], k - t + 1)
        if call.op in ops.RESHAPES:
            return self.term(call.inputs[0], t, k, final)
        if picks := self._timeline.picks.get(value):
            return self.words.moved(
                call, picks[t], [self.term(*part, k, final) for part in picks[t].parts], value
            )
        if value.lost or value.index:
            origin = call
            while earlier := next((x.call for x in origin.inputs if x.lost), None):
                origin = earlier
            raise Inexpressible(f"{origin.where} mixes steps" if value.lost else call.where)
        axes = arguments.reduced_axes(call) if call.inputs else None
        if axes is not None:
            return self._reduced(call, axes, t, k, final)
        if final and self.steps > 1 and not value.stride and (total := self._running_sum(value)):
            return total
        term = self.words.computed(call, lambda operand: self.term(operand, t, k, final))
        if isinstance(node := term.node, n.Affine) and (inner := term.reads[0]).node and final:
            summed = isinstance(inner.node, n.OverTime) and inner.node.how == "sum"
            if summed and isinstance(node.scale, float) and node.scale == 1 / self.steps and node.shift == 0:
                return self.terms.of(n.OverTime(how="mean"), inner.reads[0])
        return term

    def _emitted(self, call: Call, value: Value, delay: int) -> Term:
        update = _update(call)
        emits = update.emits[value.index]
        if emits == "current":
            raise Inexpressible(f"a layer reads the synaptic current of {call.scope!r}")
        term = self.terms.neuron(self._chains[id(update.chain)], self._shape(update.chain), emits)
        term = self._delayed(term, delay, call.scope)
        return self.words.affine(call, term, update.cell.factor) if emits == "output" else term

    def _over_time(self, how: Any, parts: list[tuple[Value, int]]) -> Term | None:
        last = self.term(*parts[-1], self.steps - 1)
        same = all(self.term(*parts[k], k) is last for k in range(self._longest_delay, self.steps))
        return self.terms.of(n.OverTime(how=how), last) if same else None

    def _reduced(self, call: Call, axes: tuple[int, ...], t: int, k: int, final: bool) -> Term:
        source = call.inputs[0]
        if not source.stride or time_axis(source, self.steps) not in axes:
            return self.words.reduced(call, self.term(source, t, k, final), axes)
        total = final and self._over_time(
            {"sum": "sum", "nansum": "sum", "mean": "mean"}.get(call.op, "max"),
            [(source, t) for t in range(self.steps)],
        )
        if not total or not total.node:
            raise Inexpressible(f"{call.where} reduces over time")
        return self.terms.of(total.node, self.words.reduced(call, total.reads[0], axes))

    def _running_sum(self, value: Value | None) -> Term | None:
        """`total = total + y`, once in each step."""
        parts: list[tuple[Value, int]] = []
        while (
            value
            and value.call
            and value.call.op == "add"
            and not value.call.kwargs
            and len(parts) < self.steps
        ):
            if len(operands := value.call.inputs) == 1:
                start = next(x for x in value.call.args if x is not value.call.inputs[0])
                if not (start.blank if isinstance(start, Value) else start == 0):
                    break
                parts.append((value.call.inputs[0], 0))
                value = None
            elif len(parts) < self.steps - 1:
                older, newer = operands
                if older.step > newer.step or (older.step == newer.step and _is_sum(newer) > _is_sum(older)):
                    older, newer = newer, older
                parts.append((newer, 0))
                value = older
            else:
                break
        parts += [(value, 0)] if value else []
        return self._over_time("sum", parts[::-1]) if len(parts) == self.steps else None


def _is_sum(value: Value) -> bool:
    return value.call is not None and value.call.op == "add"

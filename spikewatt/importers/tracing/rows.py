"""A trace's counted calls, as the rows and the table of steps that Counts holds."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from spikewatt.counts import Layer
from spikewatt.importers.tracing.tally import CONSTANT_INPUT
from spikewatt.importers.tracing.trace import Call, Trace, Value


class Row(NamedTuple):
    layer: Layer
    table: np.ndarray  # [steps, its fields]
    calls: list[Call]


Rows = dict[Any, Row]  # under a key that is the same for every sample


def firing_sites(trace: Trace) -> dict[Any, list[Call]]:
    """Hand-written neurons: comparisons whose spikes reach weights or the output. Others are only masks."""
    waiting = [
        *trace.outputs,
        *(x for call in trace.calls if call.row and call.row.kind != "custom" for x in call.inputs),
    ]
    seen, used = set(), set()
    while waiting:
        call = waiting.pop().call
        if call and call not in seen:
            seen.add(call)
            if call.row:
                used.add(call.site)
            elif call.op in ("where", "masked_fill") and len(call.inputs) > 1:
                waiting += call.inputs[1:] if call.op == "where" else call.inputs[:1]
            else:
                waiting += call.inputs
    sites: dict[Any, list[Call]] = {}
    for call in trace.calls:
        if call.row and not call.row.reads and not call.chain and (call.site in used or call.row.stateful):
            sites.setdefault((call.site, call.outputs[0].shape), []).append(call)
    return sites


def _steps_of(out: Value, tally: np.ndarray, steps: int) -> np.ndarray:
    """The counts of a call that covers all steps; spread evenly if time lies within a stretch."""
    samples, stretches, fields = tally.shape
    each, rest = divmod(out.stride * stretches, out.size)
    if each and not rest:
        return tally.reshape(samples, -1, steps, each, fields).sum(axis=(1, 3))
    return np.diff(np.arange(steps + 1)[:, None] * tally.sum(axis=1, keepdims=True) // steps, axis=1)


def tabulated(layer: Layer, calls: list[Call], tallies: list[np.ndarray], steps: int) -> np.ndarray:
    """[samples, steps, fields], from each call's [samples, stretches, fields]."""
    table = np.zeros((len(tallies[0]), steps, len(layer.fields)), np.int64)
    for place, (call, tally) in enumerate(zip(calls, tallies, strict=True)):
        if call.row and call.row.outputs != layer.outputs:
            table += _steps_of(call.outputs[0], tally, steps)
            table[..., 0] += 1
        else:
            step = place * steps // len(calls) if len(calls) >= steps else max(call.outputs[0].step, 0)
            table[:, min(step, steps - 1)] += tally.sum(axis=1)
            table[:, min(step, steps - 1), 0] += 1
    return table


def _one_run(call: Call, steps: int) -> Layer:
    row = call.row
    assert row is not None
    if not call.outputs[0].stride and not (
        call.outputs[0].lost and row.outputs % steps == 0 and not row.reads
    ):
        return row
    sizes: dict[str, Any] = {
        key: getattr(row, key) // steps for key in ("outputs", "inputs", "dense_macs", "connections")
    }
    return replace(row, **sizes)


def rows(trace: Trace) -> Rows:
    steps, sites = trace.steps, firing_sites(trace)
    stateful = {call: max(x.age for x in calls) > 1 for calls in sites.values() for call in calls}
    groups: dict[Any, tuple[Layer, list[Call]]] = {}
    idle: list[Call] = []
    numbers = {id(chain): number for number, chain in enumerate(trace.chains)}
    for call in trace.calls:
        if call.row and call.tally is not None and (call.row.reads or call.chain or call in stateful):
            row = _one_run(call, steps)
            if row.source == CONSTANT_INPUT and not call.tally.any():
                idle.append(call)
                continue
            if row.kind == "custom":
                row = replace(row, name=row.name or "forward", stateful=stateful[call])
            site = numbers[id(call.chain)] if call.chain else call.site
            groups.setdefault((row.name, site, row.reads, row.inputs, row.outputs), (row, []))[1].append(call)
    for call in reversed(idle):  # a first step's empty state says nothing about what the layer reads
        row = _one_run(call, steps)
        like = [key for key in groups if (key[0], *key[3:]) == (row.name, row.inputs, row.outputs)]
        key = like[-1] if like else (row.name, None, "spikes", row.inputs, row.outputs)
        groups.setdefault(key, (replace(row, reads="spikes", source=""), []))[1].insert(0, call)

    found: Rows = {}
    weighted, taken = {row.name for row, _ in groups.values() if row.reads}, dict[str, int]()
    for key, (row, calls) in groups.items():
        table = tabulated(row, calls, [call.tally[None] for call in calls if call.tally is not None], steps)[
            0
        ]
        name = f"{row.name}.spikes" if not row.reads and row.name in weighted else row.name
        taken[name] = taken.get(name, 0) + 1
        found[key] = Row(
            replace(row, name=name if taken[name] == 1 else f"{name}#{taken[name]}"), table, calls
        )
    return found

"""Writes an export, runs it in its own runtime, and keeps it only if it behaves like its source."""

import math
import pkgutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from spikewatt.data import arrays
from spikewatt.data.samples import DataOptions, Samples
from spikewatt.data.sparse import Sparse, dense
from spikewatt.deploy.target import NotRun, Settings, Target, spiking
from spikewatt.engine import alike, running
from spikewatt.engine.kernels import edges
from spikewatt.errors import UserError, choice
from spikewatt.files import atomic
from spikewatt.graph import nodes as n
from spikewatt.graph.network import Graph
from spikewatt.hwconfigs.schema import Profile
from spikewatt.importers.opening import Model
from spikewatt.profilers import report
from spikewatt.profilers.pricing import ChipOptions
from spikewatt.studies import profiling

TARGETS = {name: f"spikewatt.deploy.{name}_export:{name.title()}" for name in ("onnx", "lava", "nir")}
CHECKED, CHECKED_IN_LAVA = 16, 2  # samples, unless --limit says
_STEPS, _RATES = 16, (0.3, 0.9, 3, 10, 30, 100)
_LAVA_FILES = {
    "run.py",
    "parts.py",
    "custom.py",
    "network.py",
    "arrays.npz",
    "requirements.txt",
    "README.md",
    "__pycache__",
}
_DENDRITE = 2**15  # Loihi sums a step's input to a neuron in 16 bits


def _job(model: Model, samples: Samples, seed: int) -> running.Job:
    """A trace of one or two steps shows too little of time, so it is drawn out as for ragged samples."""
    job = model.job(samples, seed)
    if job.layout not in ("", "static") and samples.form in ("steps", "array") and len(samples.first()) < 3:
        job = model.job(replace(samples, ragged=True), seed)
    if job.graph is None:
        raise UserError(
            f"{model.name} cannot be exported, because of: {job.reason}. Use layers that the simulator runs."
        )
    return job


def _seeded(model: Model, frame: Sequence[int] | None, options: DataOptions) -> running.Job:
    """Random input, made stronger until every layer fires."""
    first = (
        next((x for x in model.network.parameters() if x.ndim > 1), None)
        if not (frame or model.frame or isinstance(model.network, Graph))
        else None
    )
    frame = frame or model.frame or (first.shape[1:] if first is not None and first.ndim == 2 else None)
    if not frame:
        raise UserError(
            f"The shape of {model.name}'s input is unknown. Give --data, or --shape such as 2,34,34."
        )
    rng, binary, best = np.random.default_rng(options.seed), options.input == "spikes", None
    for rate in _RATES:
        x = rng.poisson(rate, (options.limit or 2, options.steps or _STEPS, *frame)).astype(np.float32)
        samples = replace(
            arrays.in_memory(x.clip(0, 1) if binary else x, name="seeded input"),
            spikes=binary,
            presumed=False,
        )
        try:
            job = _job(model, replace(samples, form="steps"), options.seed)
        except UserError:  # it may take a still image
            if model.frame or (still := _still(model, samples, options.seed)) is None:
                raise
            job = still
        counts = running.Runner(job).run()
        silent = sum(not counts.per_sample(name, "spikes").any() for name in spiking(job.graph or Graph()))
        best = min(best or (math.inf, job), (silent, job), key=lambda pair: pair[0])
        if not silent:
            break
    assert best is not None
    return best[1]


def _still(model: Model, samples: Samples, seed: int) -> running.Job | None:
    try:
        return _job(model, replace(samples.mapped(lambda _, x: x[:1]), form="still"), seed)
    except UserError:
        return None


def _check(target: Target, draft: Path, job: running.Job, readout: str) -> dict[str, Any]:
    samples, graph = job.samples, target.graph
    ours, theirs = ((np.array(dense(pending()), np.float32) for pending in samples) for _ in range(2))
    comparer, totals, answers = (
        alike.Comparer(graph, spiking(graph)),
        {x: Counter[str]() for x in spiking(graph)},
        [],
    )
    for x, (out, spikes) in zip(ours, target.run(draft, theirs), strict=True):
        found = comparer.compare(x, spikes)
        if cause := found.fault(out):
            raise UserError(
                f"In {target.runtime}, {cause}, so nothing was written. Try another target, and report this."
            )
        for name, agreement in found.layers.items():
            totals[name].update(asdict(agreement))
        own = Sparse.of(out.astype(np.float32))
        answers.append(
            edges.answers(
                own.starts,
                own.cells,
                own.values,
                out[0].size,
                edges.READOUTS.index(job.readout or readout),
                1,
            )[0][-1]
        )
    source = running.Runner(job, readout).run()
    accuracy = None if source.accuracy is None else float(np.mean(answers == source.labels))
    return {
        "layers": [{"name": name, **own} for name, own in totals.items()],
        "same_class": int(np.sum(answers == source.predictions)),
        "accuracy": accuracy,
        "source_accuracy": source.accuracy,
    }


def _overflowing(job: running.Job) -> str:
    """Lava's simulator does not enforce the width of a neuron's input, and a chip does."""
    graph = job.graph or Graph()
    neurons = [node for node in graph.nodes.values() if isinstance(node, n.LoihiNeuron)]
    probe = running.Simulator(Graph(graph.nodes.values(), [node.inputs[0] for node in neurons]))
    for pending in job.samples:
        for node, given in zip(neurons, probe.run(pending())[0], strict=True):
            if np.abs(given.values).max(initial=0) >= _DENDRITE:
                return node.name
    return ""


def _changed_spikes(before: running.Job, after: running.Job) -> dict[str, int]:
    """How many of each layer's spikes quantising moves, adds or removes."""
    names = spiking(after.graph or Graph())
    both = [running.Simulator(Graph((job.graph or Graph()).nodes.values(), names)) for job in (before, after)]
    changed = dict.fromkeys(names, 0)
    for pending in after.samples:
        for name, old, new in zip(names, *(own.run(pending())[0] for own in both), strict=True):
            changed[name] += len(alike.differences(old, new))
    return changed


def _make_room(path: Path, to: str, overwrite: bool) -> None:
    if path.is_dir() and (to != "lava" or {x.name for x in path.iterdir()} - _LAVA_FILES):
        raise UserError(
            f"{path} is a folder with other things in it. Name a new {'folder' if to == 'lava' else 'file'}."
        )
    if path.exists() and not overwrite and not (path.is_dir() and not any(path.iterdir())):
        raise UserError(f"{path} exists already. Give another --out, or --overwrite.")
    if path.exists() and not path.is_dir() and to == "lava":
        raise UserError(f"{path} is a file, and a Lava export is a folder. Give another --out.")


def export(
    model: Model,
    path: Path,
    to: str,
    data: Any,
    options: DataOptions,
    frame: Sequence[int] | None,
    streaming: bool,
    overwrite: bool,
    profiles: Sequence[Profile],
) -> dict[str, Any]:
    choice("--to", to, list(TARGETS))
    if streaming and to != "onnx":
        raise UserError("--streaming is for ONNX. Leave it out.")
    model.require_weights()
    _make_room(path, to, overwrite)
    whole = (
        profiling.samples_for(model, data, options, {})
        if data is not None or profiling.has_data(model)
        else None
    )
    whole = whole and arrays.settled(whole)
    job = (
        _job(
            model,
            whole.drawn(options.limit or (CHECKED_IN_LAVA if to == "lava" else CHECKED), options.seed),
            options.seed,
        )
        if whole
        else _seeded(model, frame, options)
    )
    assert job.graph is not None
    if model.options.bits and to == "lava" and (name := _overflowing(job)):
        raise UserError(f"The input of layer {name!r} passes Loihi's 16 bits on this data. Use fewer --bits.")
    target = pkgutil.resolve_name(TARGETS[to])(
        job.graph, Settings(streaming, job.dt or model.dt or model.options.dt)
    )
    found: dict[str, Any] = {
        "format": report.FORMAT,
        "name": model.name,
        "to": to,
        "path": str(path),
        "runtime": target.runtime,
    }
    found |= {
        "data": job.samples.name,
        "data_notes": list(job.samples.notes),
        "samples": len(job.samples),
        "checked": True,
    }
    found |= dict.fromkeys(
        ("layers", "same_class", "accuracy", "source_accuracy", "quantising", "changed_by_quantising")
    )
    if model.options.bits:
        plain = replace(model, options=replace(model.options, bits=None))
        runs = [profiling.run(own, whole or job.samples, options.seed) for own in (plain, model)]
        found["quantising"] = report.build(runs, profiles, ChipOptions())["models"]
        found["changed_by_quantising"] = _changed_spikes(_job(plain, job.samples, options.seed), job)
    with atomic(path) as draft:
        target.write(draft)
        try:
            found |= _check(target, draft, job, model.options.readout)
        except NotRun as cause:
            found["checked"] = False
            target.notes.append(str(cause))
    if silent := [layer["name"] for layer in found["layers"] or () if not layer["spikes"]]:
        target.notes.append(
            f"{', '.join(map(repr, silent))} never fired on this input, which leaves that untested"
        )
    return found | {"data_notes": job.samples.notes_after_reading(), "notes": target.notes}

"""Runs models on their data, and describes each run."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from spikewatt.cluster import Workers
from spikewatt.counts import About, Counts
from spikewatt.data import arrays, class_orders, sources
from spikewatt.data.samples import DataOptions, Samples
from spikewatt.engine import running
from spikewatt.errors import NotEvents, UserError
from spikewatt.importers.opening import Model

# Given a model's name and its number of samples, it gives the function to tell of those done.
Progress = Callable[[str, int], contextlib.AbstractContextManager[Callable[[int], None]]]
_LISTED = 5  # silent layers that a note names


def quiet(name: str, total: int) -> contextlib.AbstractContextManager[Callable[[int], None]]:
    return contextlib.nullcontext(lambda _: None)


def _structure(model: Model, options: DataOptions) -> Counts:
    """The layers alone. One blank step shows them, where the input's shape is known."""
    layers, notes = [], ["its input's shape is unknown without data"]
    blank = model.blank(options)
    kind: Any = "spikes" if (blank.spikes if blank else options.input == "spikes") else "analog"
    if blank:
        layers, notes = model.job(blank).executor.layers, [f"its input is taken as {kind}"]
    counts = Counts(layers, 0)
    counts.about = About(model.name, parameters=model.parameters, input=kind, notes=(*model.notes, *notes))
    return counts


def run(
    model: Model, samples: Samples, seed: int, pool: Workers | None = None, progress: Progress | None = None
) -> Counts:
    model.require_weights()
    job = model.job(arrays.watched(samples), seed)
    try:
        with (progress or quiet)(model.name, len(samples)) as done:
            counts = running.Runner(job, model.options.readout, pool).run(done=done)
    except arrays.NotBinary:
        return run(model, arrays.with_class(samples, False), seed, pool, progress)
    return described(counts, model, job)


def _doubts(counts: Counts) -> list[str]:
    """Notes on what a user would not expect of a working network."""
    spikes: dict[str, int] = {}
    for layer in counts.layers.values():
        if not layer.reads and layer.fires:
            spikes[layer.row] = spikes.get(layer.row, 0) + int(counts.per_sample(layer.name, "spikes").sum())
    silent = [repr(name) for name, count in spikes.items() if not count]
    notes = []
    if silent and len(silent) == len(spikes):
        notes.append("no neuron ever fired")
    elif silent:
        more = f" and {len(silent) - _LISTED} more layers" if len(silent) > _LISTED else ""
        notes.append(f"{', '.join(silent[:_LISTED])}{more} never fired")
    if counts.ties:
        notes.append(
            f"{counts.ties:,} of {len(counts):,} answers came from a tie, and went to the first class"
        )
    return notes


def described(counts: Counts, model: Model, job: running.Job) -> Counts:
    given, kind = job.samples, "spikes" if job.samples.spikes else "analog"
    notes = [
        *given.notes_after_reading(),
        f"input taken as {kind} ({given.why})",
        *_doubts(counts),
        *job.notes,
    ]
    if given.labels is not None and counts.accuracy is None:
        notes.append(f"no accuracy: {counts.about.classes} outputs, and labels up to {given.labels.max()}")
    about: dict[str, Any] = {
        "executor": job.executor.name,
        "reason": job.reason,
        "data": given.name,
        "input": kind,
    }
    counts.about = replace(
        counts.about, name=model.name, parameters=model.parameters, notes=tuple(notes), **about
    )
    return counts


def has_data(model: Model) -> bool:
    return bool(model.card and model.card.data and not sources.missing(model.card.data))


def samples_for(model: Model, data: Any, options: DataOptions, loaded: dict[Any, Samples]) -> Samples | None:
    """Without `data`, one of our own checkpoints runs on the data set that it names.

    The labels are in the model's own order of the classes.
    """
    own = model.card.data if model.card else ""
    if data is None and not own:
        return None

    def load(options: DataOptions) -> Samples:
        if (key := (own if data is None else None, options)) not in loaded:
            loaded[key] = sources.load(own if data is None else data, options, model.frame, watching=True)
        labelled = class_orders.for_model(loaded[key], options.class_order, model.card)
        return model.encoded(labelled, options.seed)

    trained = model.data_options(options)
    try:
        return load(trained)
    except NotEvents:  # it is frames already
        return load(options)


def count(
    models: Sequence[Model],
    data: Any,
    options: DataOptions,
    on_paper: bool,
    pool: Workers,
    progress: Progress | None,
) -> list[Counts]:
    runs, loaded = [], dict[Any, Samples]()
    for model in models:
        at_hand = not on_paper and (data is not None or has_data(model))
        samples = samples_for(model, data, options, loaded) if at_hand else None
        if not at_hand and model.card and (missing := sources.missing(model.card.data)):
            model = replace(model, notes=[*model.notes, missing.rstrip(".")])
        runs.append(
            run(model, samples, options.seed, pool, progress) if samples else _structure(model, options)
        )
    if on_paper:
        _require_known_shapes(runs)
    return runs


def _require_known_shapes(runs: Sequence[Counts]) -> None:
    for counts in (counts for counts in runs if not counts.layers):
        raise UserError(
            f"--density needs the shape of the input, and {counts.about.name} does not state it. "
            "Give --data in its place."
        )

"""Two models for each seed, ready to answer the same samples under any corruption."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from spikewatt.cluster import Workers
from spikewatt.counts import Counts
from spikewatt.data import arrays, class_orders, corruptions
from spikewatt.data.corruptions import Condition
from spikewatt.data.samples import ClassOrder, Samples
from spikewatt.data.sparse import digest, reshaped
from spikewatt.engine.running import Runner
from spikewatt.errors import UserError
from spikewatt.graph import nodes as n
from spikewatt.graph.network import Graph
from spikewatt.hwconfigs import catalog
from spikewatt.hwconfigs.schema import Profile
from spikewatt.importers import opening
from spikewatt.models import builtin
from spikewatt.profilers import report
from spikewatt.profilers.pricing import ChipOptions
from spikewatt.studies import profiling

Answers = dict[
    str, np.ndarray
]  # by sample: "scores", "prediction", and joules under each price's name + "_j"


@dataclass(frozen=True)
class Contestant:
    name: str
    path: str
    seed: int | None  # that it was trained with
    runner: Runner
    first: Counts  # of the first sample
    digest: str  # of its weights and neurons
    trained_on: str
    classes: np.ndarray | None  # the study's class for each output, where it numbers them in another order

    @property
    def stateless(self) -> bool:
        """It has no neuron with a state and no delay, and pools its steps: their order cannot matter."""
        job = self.runner.job
        delays = (
            any(
                isinstance(x, n.Delay | n.OverTime) and x.name not in job.graph.outputs
                for x in job.graph.nodes.values()
            )
            if job.graph
            else False
        )
        return (
            not delays and self.runner.readout != "last" and not any(x.stateful for x in job.executor.layers)
        )


@dataclass(frozen=True)
class Contest:
    pairs: list[tuple[Contestant, Contestant]]
    samples: Samples
    digest: str  # of the samples
    conditions: list[Condition]
    profiles: list[Profile]
    chip: ChipOptions
    seed: int
    notes: list[str] = field(default_factory=list)

    @property
    def names(self) -> list[str]:
        return [own.name for own in self.pairs[0]]

    def answers(
        self,
        model: Contestant,
        condition: Condition,
        only: int | None = None,
        done: Callable[[int], None] = lambda _: None,
    ) -> Answers:
        """On every sample, or `only` the one at that place."""
        samples, scores = model.runner.job.samples, dict[int, np.ndarray]()
        samples = samples if only is None else replace(samples, indices=samples.indices[only : only + 1])
        change = partial(_damaged, condition, self.seed, self.samples.shape)
        counts = model.runner.run(samples, change, done, scores)
        joules = {f"{key}_j": x for key, x in report.per_sample(counts, self.profiles, self.chip).items()}
        by_class, predictions = np.array([scores[at] for at in range(len(samples))]), counts.predictions
        if model.classes is not None:
            by_class, predictions = by_class[:, np.argsort(model.classes)], model.classes[predictions]
        return {"scores": by_class, "prediction": predictions} | joules


def _damaged(condition: Condition, seed: int, shape: tuple[int, ...], index: int, frames: Any) -> Any:
    """Damage is done to frames as the data has them, also for a model that takes them flattened."""
    own = frames.shape[1:] if isinstance(frames, np.ndarray) else frames.shape
    return reshaped(condition.applied(seed, index, reshaped(frames, shape)), own)


def _weights_digest(model: opening.Model, graph: Graph | None) -> str:
    found = hashlib.sha256()
    values = (
        [x for node in graph.nodes.values() for x in vars(node).values()]
        if graph
        else [repr(model.network), *model.network.state_dict().values()]
    )
    for value in values:
        array = value.detach().float().numpy() if hasattr(value, "detach") else value
        found.update(array.tobytes() if isinstance(array, np.ndarray) else repr(array).encode())
    return found.hexdigest()[:12]


def _paths(given: Sequence[str]) -> list[Any]:
    paths = builtin.expanded(given or ["example"])
    if any(Path(path).is_dir() for path in paths):
        from spikewatt.studies.pair.training import pairs_in

        paths = [x for path in paths for x in (pairs_in(Path(path)) if Path(path).is_dir() else [path])]
    if len(paths) % 2:
        raise UserError(
            f"Models are compared in pairs, and there are {len(paths)}. Give two, or two for each seed."
        )
    return paths


def _same_samples(models: Sequence[opening.Model], data: Any, options: Any) -> Samples:
    framed = [model for model in models if model.frame]
    for model in models:
        model.require_weights()
        if model.frame and np.prod(model.frame) != np.prod(framed[0].frame or ()):
            raise UserError(
                f"{framed[0].name} takes frames of {list(framed[0].frame or ())}, and {model.name} of "
                f"{list(model.frame)}. Compare models with the same input."
            )
    lead, *others = [model for model in models if model.card] or framed or models
    for model in (model for model in others if model.card):
        mine, theirs = (vars(x.data_options(options)) | {"data": data or x.card.data} for x in (lead, model))
        if key := next((key for key in mine if mine[key] != theirs[key]), None):
            raise UserError(
                f"{lead.name} was trained with --{key.replace('_', '-')} {mine[key] or '(none)'}, "
                f"and {model.name} with "
                f"{theirs[key] or '(none)'}. Give that option, so that both get the same input."
            )
    samples = profiling.samples_for(lead, data, options, {})
    if samples is None:
        raise UserError("The models name no data set. Give --data.")
    return arrays.settled(samples)


def _classes_by_output(
    model: opening.Model, samples: Samples, asked: ClassOrder | None, outputs: int
) -> np.ndarray | None:
    """The label in `samples` that each of a model's outputs stands for. None if they are the same."""
    its_labels = class_orders.for_model(samples, asked, model.card).labels
    if its_labels is None or samples.labels is None or np.array_equal(its_labels, samples.labels):
        return None
    if max(its_labels.max(), samples.labels.max()) >= outputs:
        raise UserError(f"{model.name} has {outputs} classes, and {samples.name} has more. Check --data.")
    classes = np.full(outputs, -1)
    classes[its_labels] = samples.labels
    classes[classes < 0] = np.setdiff1d(np.arange(outputs), classes)  # those with no sample
    return classes


def _check_classes(everyone: Sequence[Contestant], samples: Samples) -> None:
    first, classes = everyone[0], everyone[0].first.about.classes
    if other := next((x for x in everyone if x.first.about.classes != classes), None):
        raise UserError(
            f"{first.path} has {classes} classes, and {other.path} has {other.first.about.classes}. "
            "Compare models with the same classes."
        )
    if samples.labels is not None and samples.labels.max() >= classes:
        raise UserError(
            f"The models have {classes} classes, and {samples.name} has the label {samples.labels.max()}. "
            "Check --data."
        )


def enter(
    given: Sequence[str], pool: Workers, data: Any = None, hw: Any = "loihi2", **options: Any
) -> Contest:
    """`options` are those of `profile` for models, data and chips."""
    chip = ChipOptions(
        **{key: options.pop(key) for key in ChipOptions.__dataclass_fields__ if key in options}
    )
    profiles, paths, (for_model, for_data) = catalog.load(hw), _paths(given), opening.split_options(options)
    if isinstance(for_model.arch, list) and len(for_model.arch) == 2:
        for_model = replace(for_model, arch=for_model.arch * (len(paths) // 2))
    models = [*map(opening.open_models(paths, for_model), range(len(paths)))]
    samples = _same_samples(models, data, for_data)
    names = [model.name for model in models[:2]]
    names = (
        names
        if names[0] != names[1]
        else [f"{name} ({letter})" for name, letter in zip(names, "AB", strict=True)]
    )
    everyone = []
    for at, (path, model) in enumerate(zip(paths, models, strict=True)):
        runner = Runner(job := model.job(samples, for_data.seed), for_model.readout, pool)
        if job.samples.form in ("still", "repeated") or job.layout == "static":
            raise UserError(
                f"{path} is given still images, and corruptions act on events. Use event data, "
                "or --encode rate."
            )
        first = profiling.described(
            runner.run(replace(job.samples, indices=job.samples.indices[:1])), model, job
        )
        seed, trained_on = (model.card.training.get("seed"), model.card.digest) if model.card else (None, "")
        own = _weights_digest(model, job.graph)
        classes = _classes_by_output(model, samples, for_data.class_order, first.about.classes)
        seed = None if seed is None else int(seed)
        everyone.append(Contestant(names[at % 2], str(path), seed, runner, first, own, trained_on, classes))
    _check_classes(everyone, samples)
    counted = [True]

    def look(frames: Any) -> Any:
        counted[0] &= corruptions.are_counts(frames)
        return frames

    seen = digest(look(pending()) for pending in samples)
    notes = samples.notes_after_reading()
    conditions = [
        x
        for x in (*corruptions.GRID, *corruptions.PERSISTENT)
        if counted[0] or x.corruption not in corruptions.NEED_COUNTS
    ]
    notes += ["its values are no event counts, so drop and noise are left out"] * (not counted[0])
    notes += ["these are the very samples that the models were TRAINED on"] * any(
        x.trained_on == seen for x in everyone
    )
    pairs = list(zip(everyone[::2], everyone[1::2], strict=True))
    return Contest(pairs, samples, seen, conditions, profiles, chip, for_data.seed, notes)

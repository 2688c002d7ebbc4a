"""What the bank's trained models do and cost, on their validation images, and what the rest would take."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from spikewatt.cluster import Workers
from spikewatt.data.sparse import Sparse
from spikewatt.engine.running import Job, Runner
from spikewatt.engine.simulator import Simulator
from spikewatt.errors import UserError
from spikewatt.graph.network import Graph
from spikewatt.hwconfigs.schema import Profile
from spikewatt.importers.opening import ModelOptions, open_model
from spikewatt.models.bank import PUBLISHED, Member, Spec
from spikewatt.profilers import report
from spikewatt.profilers.pricing import ChipOptions
from spikewatt.studies import profiling
from spikewatt.studies.bank import folders, rhythms, training

IMAGES, SPECTRUM_IMAGES = 700, 100  # of validation, at most
PROJECTIONS = {"in→E": "in_e", "E→I": "e_i", "I→E": "i_e", "E→out": "e_out"}


@dataclass(frozen=True)
class Probe:
    """Of a condition's first trained seed."""

    raster: list[Sparse]  # E's spikes, and I's, for one image of the first class
    dt_ms: float
    hertz: np.ndarray
    density: np.ndarray


@dataclass(frozen=True)
class Results:
    data: str
    chips: list[str]
    tables: dict[str, pd.DataFrame]
    probes: dict[tuple[str, str], Probe]
    refusals: dict[str, str]  # why a chip has no figure


def _probe(graph: Graph, samples: Any, dt_ms: float) -> Probe:
    watched = Simulator(Graph(graph.nodes.values(), [name for name in "EI" if name in graph.nodes]))
    first = min(samples.indices, key=lambda index: samples.labels[index])
    raster = watched.run(next(samples.stream([first]))())[0]
    runs = (watched.run(pending())[0][0] for pending in samples.stream(samples.indices[:SPECTRUM_IMAGES]))
    return Probe(raster, dt_ms, *rhythms.spectrum(runs, dt_ms))


def _work(spec: Spec) -> float:
    """What training time is in proportion to."""
    return spec.images * spec.epochs * spec.steps * spec.excitatory


def _looped(spec: Spec) -> bool:
    return spec.loop > 0


def _remaining(members: Sequence[Member], models: pd.DataFrame, speeds: pd.DataFrame) -> pd.DataFrame:
    """The models that the published preset has not trained, and the core time that each would take."""
    rows, presets = [], dict(zip(models.name, models.preset, strict=True))
    for member in (member for member in members if presets.get(member.name) != PUBLISHED):
        alike = speeds[speeds.looped == _looped(member.spec)]
        hours = _work(member.spec) * alike.seconds.sum() / alike.work.sum() / 3600 if len(alike) else np.nan
        rows.append([member.name, member.family, presets.get(member.name, "none"), hours])
    return pd.DataFrame(rows, columns=["name", "family", "trained_with", "published_core_hours"])


def on_the_front(costs: np.ndarray, accuracies: np.ndarray) -> np.ndarray:
    """Whether no other is at least as cheap and as accurate, and better in one of the two."""
    cheaper, better = costs[None] - costs[:, None], accuracies[None] - accuracies[:, None]
    beaten = (cheaper <= 0) & (better >= 0) & ((cheaper < 0) | (better > 0))
    return ~beaten.any(axis=1) & ~np.isnan(costs)


def collect(
    members: Sequence[Member],
    data: Any,
    out: Path,
    profiles: Sequence[Profile],
    chip: ChipOptions,
    pool: Workers,
    progress: profiling.Progress,
) -> Results:
    states = ((member, *folders.status(out / member.name)) for member in members)
    done = [(member, kept) for member, word, kept in states if word == "done"]
    if not done:
        raise UserError(
            f"{out} holds no trained model. Start with: spikewatt bank train --preset reduced TR01"
        )
    images, rows, histories, speeds = training.Images.load(data), [], [], []
    probes, refusals = dict[tuple[str, str], Probe](), dict[str, str]()
    digest = images.digest()
    with progress("bank", len(done)) as advance:
        for member, kept in done:
            own = folders.started_with(out / member.name) or {}
            if own.get("data") != digest:
                raise UserError(
                    f"{member.name} was trained on other images than {images.name}. Give those as --data."
                )
            spec, graph = (
                Spec(**{key: own[key] for key in Spec.model_fields}),
                open_model(out / member.name, ModelOptions()).network,
            )
            samples = images.validation(spec, training.ENCODINGS[0]).drawn(IMAGES, 0)
            counts = Runner(Job.of(graph, samples), pool=pool).run()
            priced, probe = (
                report.build([counts], profiles, chip)["models"][0],
                _probe(graph, samples, spec.dt),
            )
            probes.setdefault((member.family, member.condition), probe)
            keys = {
                "name": member.name,
                "family": member.family,
                "condition": member.condition,
                "seed": member.seed,
                "preset": own["preset"],
            }
            row = keys | {
                "looped": "I" in counts.layers,
                "dt_ms": spec.dt,
                "epochs": spec.epochs,
                "images": spec.images,
            }
            row |= {
                "selected_epoch": kept["selected"]["epoch"],
                "accuracy": kept["selected"]["accuracy"],
                **training.rates(counts, spec),
            }
            row |= {f"final_{key}": kept["history"][-1][key] for key in ("e_hz", "i_hz")} | {
                "peak_hz": rhythms.peak(probe.hertz, probe.density)
            }
            row |= {f"{name.lower()}_spikes": counts.per_sample(name, "spikes").mean() for name in "EI"}
            ops = {
                f"{key}_ops": counts.per_sample(name, "unit_ops").mean() for name, key in PROJECTIONS.items()
            }
            row |= ops | {"ops": sum(ops.values()), "simulated_j": priced["simulated_j"]}
            for name, energy in priced["energy"].items():
                own = {"j": energy["total_j"], "dynamic_j": energy["dynamic_j"], "cores": energy["cores"]}
                row |= {f"{name}_{key}": np.nan if x is None else x for key, x in own.items()}
                refusals |= (
                    {name: (energy["reasons"] or [energy["unknown"]])[0]} if energy["total_j"] is None else {}
                )
            rows.append(row)
            histories += [keys | record for record in kept["history"]]
            speeds.append(
                {
                    "looped": _looped(spec),
                    "work": _work(spec),
                    "seconds": sum(x["seconds"] * x["threads"] for x in kept["history"]),
                }
            )
            advance(1)
    models, chips = pd.DataFrame(rows), [profile.name for profile in profiles]
    groups = models.drop(columns=["name", "seed"]).groupby(["family", "condition", "preset"], sort=False)
    conditions = groups.mean().assign(seeds=groups.size(), accuracy_sd=groups.accuracy.std()).reset_index()
    for cost in ("e_spikes", "ops", *(f"{name}_j" for name in chips)):
        conditions[f"front_{cost}"] = on_the_front(
            conditions[cost].to_numpy(), conditions.accuracy.to_numpy()
        )
    tables = {"models": models, "conditions": conditions, "histories": pd.DataFrame(histories)}
    return Results(
        images.name,
        chips,
        tables | {"remaining": _remaining(members, models, pd.DataFrame(speeds))},
        probes,
        refusals,
    )

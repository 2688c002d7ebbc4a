"""From files to runs, their scores and their power."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from spikewatt.data import drives, motion, streams
from spikewatt.errors import UserError, choice
from spikewatt.hwconfigs.schema import Profile
from spikewatt.models import tde
from spikewatt.profilers import report
from spikewatt.profilers.pricing import ChipOptions
from spikewatt.studies import profiling
from spikewatt.studies.egomotion import estimating, scoring
from spikewatt.studies.egomotion.readings import Camera
from spikewatt.studies.egomotion.tracking import TICK_S


@dataclass(frozen=True)
class Source:
    stream: streams.Stream
    camera: Camera
    motion: motion.Motion | None


def simulated(drive: drives.Drive, name: str = "") -> Source:
    events = drive.recording()
    truth = motion.Motion("the simulation", drive.times, drive.yaw_rate(drive.times))
    return Source(
        streams.Stream([replace(events, name=name or events.name)]), Camera(*drive.intrinsics), truth
    )


def opened(
    path: Path, camera: Camera, sensor: tuple[int, int] | None, truth: str | None, bias: float
) -> Source:
    known = (
        None if truth == "none" else motion.read(Path(truth).expanduser()) if truth else motion.beside(path)
    )
    stream = streams.Stream(streams.chunks(path, sensor), sensor)
    width, height = stream.sensor
    if stream.stated and not (0 <= camera.cx < width and 0 <= camera.cy < height):
        raise UserError(
            f"The centre in --intrinsics lies off the {width}x{height} sensor of {path}. "
            "Give FX,FY,CX,CY in pixels."
        )
    if known:
        known.require_overlap(stream.name, stream.first_us / 1e6, stream.last_us / 1e6)
    elif bias:
        raise UserError(f"--gyro-bias needs a gyro, and {path} has none. Give --truth.")
    return Source(stream, camera, known and known.without(bias))


def _power(counts: Any, profiles: Sequence[Profile]) -> dict[str, Any]:
    found, seconds = (
        report.build([counts], profiles, ChipOptions(real_time=True))["models"][0],
        counts.seconds.mean(),
    )
    return {
        name: {key: x[key] for key in ("fits", "reasons", "unknown", "cores", "grade", "note")}
        | {f"{key}_w": x[f"{key}_j"] and x[f"{key}_j"] / seconds for key in ("total", "dynamic")}
        | {"keeps_up": None if x["latency_s"] is None else bool(x["latency_s"] <= seconds)}
        for name, x in found["energy"].items()
    }


def run(
    source: Source, network: str, profiles: Sequence[Profile], progress: profiling.Progress = profiling.quiet
) -> scoring.Run:
    choice("--network", network, ("full", "boxes"))
    stream = source.stream
    if stream.last_us - stream.first_us < 2e6 * TICK_S:
        raise UserError(
            f"{stream.name} lasts {(stream.last_us - stream.first_us) / 1e3:g} ms, too short for a rate. "
            "Check the unit of its times."
        )
    layout = tde.Layout.of(network, stream.sensor)
    with progress(stream.name, estimating.blocks(stream)) as done:
        found = estimating.estimate(stream, layout, source.camera, done)
    facts = {
        "name": stream.name,
        "events": stream.count,
        "events_kept": found.kept,
        "sensor": list(stream.sensor),
    }
    facts |= {
        "seconds": (stream.last_us - stream.first_us) / 1e6,
        "units": len(layout.x),
        "notes": stream.notes,
    }
    facts |= {
        "spikes": int(found.counts.per_sample("tde", "spikes").sum()),
        "mean_rad_s": float(np.mean(found.yaw_rad_s)),
    }
    facts |= {
        "truth": source.motion and "; ".join([source.motion.name, *source.motion.notes]),
        "best_gain": None,
    }
    return scoring.Run(stream.name, found, source.motion, facts | {"power": _power(found.counts, profiles)})


def findings(
    runs: Sequence[scoring.Run],
    span: tuple[float, float] | None = None,
    interval_s: float = scoring.INTERVAL_S,
) -> dict[str, Any]:
    scores = scoring.score(runs, span, interval_s)
    return {"format": 1, "recordings": [own.facts for own in runs], "arre_interval_s": interval_s, **scores}

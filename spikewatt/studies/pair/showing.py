"""What the live demo shows of one recording under one corruption."""

import base64
import math
from typing import Any

import numpy as np

from spikewatt.data import simulated
from spikewatt.data.corruptions import Condition
from spikewatt.data.sparse import Frames, Sparse
from spikewatt.studies.pair import statistics
from spikewatt.studies.pair.contestants import Contest

_MOST_PIXELS, _MOST_FRAMES = 160, 64  # along a side, and in a film; neighbours are summed past these


def classes(contest: Contest) -> list[str]:
    count = contest.pairs[0][0].first.about.classes
    named = contest.samples.name == simulated.NAME and count == len(simulated.GESTURES)
    return list(simulated.GESTURES) if named else [f"class {number}" for number in range(count)]


def film(frames: Frames) -> dict[str, Any]:
    """Bytes of [frame, polarity, row, column]. Frames with one axis are wrapped into a square."""
    x = Sparse.of(frames)
    width = x.shape[-1] if len(x.shape) > 1 else math.isqrt(x.shape[0] - 1) + 1
    height = x.shape[-2] if len(x.shape) > 1 else width
    pool, pace = -(-max(width, height) // _MOST_PIXELS), -(-len(x) // _MOST_FRAMES)
    shape = -(-len(x) // pace), 2, -(-height // pool), -(-width // pool)
    channel, pixel = np.divmod(x.cells, width * height)
    step = np.repeat(np.arange(len(x)) // pace, np.diff(x.starts))
    places = np.ravel_multi_index((step, channel % 2, pixel // width // pool, pixel % width // pool), shape)
    counts = np.bincount(places, np.abs(x.values), math.prod(shape))
    return {
        "shape": shape,
        "counts": base64.b64encode(np.ceil(counts).clip(0, 255).astype(np.uint8).data).decode(),
    }


def shown(contest: Contest, place: int, condition: Condition, pair: int) -> dict[str, Any]:
    samples, models = contest.samples, []
    index = samples.indices[place]
    for model in contest.pairs[pair]:
        found = {key: x[0] for key, x in contest.answers(model, condition, place).items()}
        numbers = {"confidence": statistics.confidence(found["scores"])} | {
            key: x for key, x in found.items() if key.endswith("_j")
        }
        known = {key: None if np.isnan(x) else float(x) for key, x in numbers.items()}
        own = {"name": model.name, "prediction": int(found["prediction"]), "scores": found["scores"].tolist()}
        models.append(
            own
            | {"confidence": known.pop("confidence"), "energy_j": {key[:-2]: x for key, x in known.items()}}
        )
    damaged = condition.applied(contest.seed, index, next(samples.stream([index]))())
    label = None if samples.labels is None else int(samples.labels[index])
    return {
        "sample": int(index),
        "label": label,
        "condition": condition.name,
        "models": models,
        "film": film(damaged),
    }

"""Saved counts: a zip of one JSON description, and each model's arrays as raw little-endian bytes."""

import json
import shutil
import zipfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from spikewatt import limits
from spikewatt.counts import DATA, About, Counts, Layer
from spikewatt.errors import blame
from spikewatt.files import atomic, check_format

FORMAT = 1
_INDEX = "spikewatt-counts.json"
_ARRAYS = ("steps", "seconds", "labels", "predictions", "totals", "places")


@dataclass(frozen=True)
class _Model:
    about: About
    samples: int
    layers: list[Layer]


def holds_counts(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(30 + len(_INDEX))[30:] == _INDEX.encode()  # the name of a zip's first member


def save(path: Path, runs: Sequence[Counts]) -> None:
    models = [asdict(_Model(counts.about, len(counts), list(counts.layers.values()))) for counts in runs]
    with atomic(path) as draft, zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(_INDEX, json.dumps({"format": FORMAT, "models": models}))
        for number, counts in enumerate(runs):
            for name in _ARRAYS:
                archive.writestr(f"{number}/{name}", getattr(counts, name).tobytes())
            with archive.open(f"{number}/tables", "w", force_zip64=True) as member:
                counts.spool.seek(0)
                shutil.copyfileobj(counts.spool, member)


def _one(archive: zipfile.ZipFile, number: int, model: _Model) -> Counts:
    limits.check("Samples in saved counts", model.samples, limits.SAMPLES)
    names = {layer.name for layer in model.layers} | {DATA}
    if archive.getinfo(f"{number}/totals").file_size != 8 * model.samples * sum(
        len(x.fields) for x in model.layers
    ):
        raise ValueError("its totals do not fit its layers")
    if any(not names.issuperset(layer.after) or layer.outputs < 1 for layer in model.layers):
        raise ValueError("its layers do not fit together")
    counts = Counts(model.layers, model.samples)
    counts.about = model.about
    for name in _ARRAYS:
        array = getattr(counts, name)
        with archive.open(f"{number}/{name}") as member:
            array[...] = np.frombuffer(member.read(array.nbytes + 1), array.dtype).reshape(array.shape)
    ends = counts.places[:, 0] + counts.places[:, 1] * counts.steps * (len(counts.columns) + 1)
    if (
        ends.max(initial=0) != archive.getinfo(f"{number}/tables").file_size
        or counts.steps.min(initial=1) < 1
    ):
        raise ValueError("its steps do not fit its samples")
    limits.check("Steps in saved counts", counts.steps.max(initial=0), limits.STEPS)
    with archive.open(f"{number}/tables") as member:
        shutil.copyfileobj(member, counts.spool)
    return counts


def load(path: Path) -> list[Counts]:
    with (
        blame(f"{path} is a damaged counts file", "Copy it, or save the counts again."),
        zipfile.ZipFile(path) as archive,
    ):
        limits.check(
            f"Bytes in {path}, unpacked", sum(x.file_size for x in archive.infolist()), limits.MODEL_BYTES
        )
        limits.check(
            f"Bytes in the index of {path}", archive.getinfo(_INDEX).file_size, 64 * limits.TEXT_BYTES
        )
        index = json.loads(archive.read(_INDEX))
        check_format(path, index["format"], FORMAT)
        models = TypeAdapter(list[_Model]).validate_python(index["models"])
        return [_one(archive, number, model) for number, model in enumerate(models)]

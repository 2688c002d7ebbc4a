"""Saved counts: a zip of one JSON description, and each model's arrays as raw little-endian bytes."""

import json
import shutil
import zipfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter, ValidationError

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


def _check_least(owner: str, record: object, **least: int) -> None:
    """Each named field holds a size, or several, from its least up."""
    for field, bound in least.items():
        value = getattr(record, field)
        for size in value if isinstance(value, tuple) else (value,):
            if size is not None and not bound <= size < 2**63:
                raise ValueError(f"{owner} has {size} as its {field}")


def _check_layer(layer: Layer, names: set[str]) -> None:
    owner = f"layer {layer.name!r}"
    _check_least(owner, layer, outputs=1, inputs=1 if layer.reads else 0, shape=1, weight_bits=1)
    _check_least(owner, layer, dense_macs=0, connections=0, weights=0, nonzero_weights=0)
    if layer.connections > layer.dense_macs or layer.nonzero_weights > layer.weights:
        raise ValueError(f"{owner} has more connections than dense MACs, or more non-zero weights than all")
    if unknown := set(layer.after) - names:
        raise ValueError(f"{owner} follows {min(unknown)!r}, which is no layer")
    for stage in layer.through:
        _check_least(f"a {stage.kind} before {owner}", stage, inputs=0, outputs=0, window=1, stride=1)
    if kernel := layer.kernel:
        sizes = {"extent": 1, "size": 1, "stride": 1, "padding": 0, "dilation": 1}
        _check_least(f"the kernel of {owner}", kernel, channels=1, groups=1, **sizes)
        if not kernel.size or any(len(getattr(kernel, field)) != len(kernel.size) for field in sizes):
            raise ValueError(f"the kernel of {owner} lacks an axis")


def _check_description(model: _Model) -> None:
    limits.check("Samples in saved counts", model.samples, limits.SAMPLES)
    _check_least("a model", model, samples=1)
    _check_least("a model", model.about, parameters=0, classes=0)
    names = {layer.name for layer in model.layers}
    if len(names) != len(model.layers):
        raise ValueError("two of its layers have one name")
    names.add(DATA)
    for layer in model.layers:
        _check_layer(layer, names)


def _check_arrays(counts: Counts, table_bytes: int) -> None:
    limits.check("Steps in saved counts", counts.steps.max(), limits.STEPS)
    least = {"steps": 1, "seconds": 0, "labels": -1, "predictions": -1, "totals": 0, "places": 0}
    for name, bound in least.items():
        array = getattr(counts, name)
        if not np.isfinite(array).all() or (array < bound).any():
            raise ValueError(f"its {name} are not all numbers from {bound} up")
    offsets, widths = counts.places.T
    ends = offsets + widths * counts.steps * (len(counts.columns) + 1)
    if not np.isin(widths, (1, 2, 4, 8)).all() or ends.max() != table_bytes:
        raise ValueError("its steps do not fit its samples")


def _one(archive: zipfile.ZipFile, number: int, model: _Model) -> Counts:
    _check_description(model)
    if archive.getinfo(f"{number}/totals").file_size != 8 * model.samples * sum(
        len(x.fields) for x in model.layers
    ):
        raise ValueError("its totals do not fit its layers")
    counts = Counts(model.layers, model.samples)
    counts.about = model.about
    for name in _ARRAYS:
        array = getattr(counts, name)
        with archive.open(f"{number}/{name}") as member:
            array[...] = np.frombuffer(member.read(array.nbytes + 1), array.dtype).reshape(array.shape)
    _check_arrays(counts, archive.getinfo(f"{number}/tables").file_size)
    with archive.open(f"{number}/tables") as member:
        shutil.copyfileobj(member, counts.spool)
    return counts


def load(path: Path) -> list[Counts]:
    with (
        blame(f"{path} is a damaged counts file", "Save the counts again."),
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
        try:
            models = TypeAdapter(list[_Model]).validate_python(index["models"])
        except ValidationError as errors:
            first = errors.errors()[0]
            raise ValueError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from errors
        if not models:
            raise ValueError("it holds no model")
        return [_one(archive, number, model) for number, model in enumerate(models)]

"""MNIST's IDX files, and data sets that copy their layout."""

import gzip
import math
import re
import struct
from pathlib import Path

import numpy as np

from spikewatt import limits
from spikewatt.data.samples import Samples, by_index, class_labels
from spikewatt.errors import blame
from spikewatt.files import require

IMAGES = re.compile(r"images[-.]idx3-ubyte(\.gz)?$", re.I)


def _idx(path: Path, axes: int) -> np.ndarray:
    way_out = "Download it again into that folder."
    require(path, way_out)
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with blame(f"{path} is not a whole IDX file", way_out), opener(path, "rb") as file:
        magic, *shape = struct.unpack(f">{axes + 1}I", file.read(4 * axes + 4))
        if magic != 0x800 + axes:
            raise ValueError(f"it does not start like {axes}-D bytes")
        limits.check(f"Values in {path}", math.prod(shape), limits.SAMPLE_SIZE)
        return np.frombuffer(file.read(math.prod(shape) + 1), np.uint8).reshape(shape)


def samples(path: Path) -> Samples:
    images = _idx(path, 3)
    beside = path.with_name(path.name.replace("images", "labels").replace("idx3", "idx1"))
    candidates = (beside, beside.with_name(beside.stem), beside.with_name(f"{beside.name}.gz"))
    labels = _idx(next((x for x in candidates if x.is_file()), beside), 1)
    shape = (1, *images.shape[1:])
    return Samples(
        str(path),
        shape,
        range(len(images)),
        by_index(lambda index: images[index].reshape(1, *shape) / np.float32(255)),
        class_labels(labels, len(images), str(path)),
        why="images",
        notes=("pixels scaled to 0..1",),
        form="still",
    )

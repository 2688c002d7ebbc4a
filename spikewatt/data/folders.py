"""Data sets as a folder or a zip of [split/]class/file: N-MNIST, and the caches of SpikingJelly and Tonic."""

import os
import re
import threading
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePath

import numpy as np

from spikewatt import limits
from spikewatt.data import recordings
from spikewatt.data.recordings import File
from spikewatt.data.samples import DataOptions, Samples
from spikewatt.errors import UserError, blame

Parts = tuple[str, ...]
_SPLIT = re.compile(r"(?:^|[^a-z]|gesture)(train|test)(?:ing)?(?:[_-]?(?:set|data))?$", re.I)
_AGAIN = "Put a whole copy of the data set there."


def _visible(parts: Parts) -> bool:
    return not any(part.startswith((".", "__")) for part in parts)


def walk(root: Path) -> Iterator[tuple[Parts, int | None]]:
    """Each file below `root` with its size, and each folder with None."""
    count = 0
    for folder, folders, names in os.walk(root, followlinks=True):
        parts = Path(folder).relative_to(root).parts
        count += len(names) + 1
        limits.check(f"Files under {root}", count, limits.SAMPLES, "Give the data set's own folder.")
        limits.check(
            f"Nested folders under {root}", len(parts), limits.NESTING, "Give the data set's own folder."
        )
        folders[:] = [name for name in folders if _visible((name,))]
        yield parts, None
        yield from (((*parts, name), os.stat(os.path.join(folder, name)).st_size) for name in names)


def _split(parts: Parts) -> str | None:
    return next((found[1].lower() for part in reversed(parts) if (found := _SPLIT.search(part))), None)


def _choose(root: Path, listing: dict[Parts, int | None], split: str) -> list[Parts]:
    """The files of one split, all of one kind and in one set of class folders."""
    files = {
        parts: recordings.suffix(PurePath(parts[-1])) for parts, size in listing.items() if size is not None
    }
    files = {parts: kind for parts, kind in files.items() if kind in recordings.SUFFIXES and _visible(parts)}
    files = {
        parts: kind for parts, kind in files.items() if kind not in recordings.TEXT
    } or files  # no read-mes
    if any(_SPLIT.search(parts[-1]) for parts, size in listing.items() if size is None and parts):
        files = {parts: kind for parts, kind in files.items() if _split(parts[:-1]) == split}
    if not files:
        archive = next((x[-1] for x in listing if x and x[-1].endswith((".gz", ".tar", ".zip"))), None)
        way_out = f"Unpack {archive} there." if archive else _AGAIN
        raise UserError(f"{root} holds no {split} recordings of a known kind. {way_out}")
    sets = sorted({(parts[:-2], min(len(parts), 2), kind) for parts, kind in files.items()})
    sets = [
        found for found in sets if "events_np" in found[0]
    ] or sets  # SpikingJelly's frames come from these
    if len(sets) > 1:
        names = " and ".join(
            str(PurePath(*base, *"*" * (depth - 1), f"*{kind}")) for base, depth, kind in sets[:2]
        )
        raise UserError(f"{root} holds more than one set of samples: {names}. Give the folder of one.")
    return sorted(parts for parts in files if parts[:-2] == sets[0][0])


def _labels(
    root: Path, chosen: Sequence[Parts], listing: dict[Parts, int | None]
) -> tuple[np.ndarray | None, str]:
    if len(chosen[0]) < 2 or _SPLIT.search(chosen[0][-2]):
        return None, ""
    classes, base = sorted({parts[-2] for parts in chosen}), chosen[0][:-2]
    if classes[0].startswith("user") and all(PurePath(parts[-1]).stem.isdecimal() for parts in chosen):
        classes_of = [PurePath(parts[-1]).stem for parts in chosen]  # Tonic: a folder for each person
    else:
        classes_of = [parts[-2] for parts in chosen]
    for parts, size in listing.items():
        if size is None and parts and parts[:-1] == base and parts[-1] not in classes and _visible(parts):
            raise UserError(
                f"{root.joinpath(*parts)} holds no samples, as after a broken conversion. {_AGAIN}"
            )
    if all(name.isdecimal() for name in classes_of):
        labels = np.array([int(name) for name in classes_of])
        present = len(set(classes_of))
        return labels, f"only {present} of classes 0 to {labels.max()} are present" * int(
            present <= labels.max()
        )
    if len(classes) == 1:
        return None, ""
    return np.searchsorted(classes, classes_of), "classes numbered in the alphabetical order of their folders"


def samples(root: Path, options: DataOptions, frame: Sequence[int] | None) -> Samples:
    members: dict[Parts, zipfile.ZipInfo] = {}
    if root.is_dir():
        listing = dict(walk(root))
    else:
        with blame(f"{root} is not a whole zip archive", _AGAIN):
            archive, lock = zipfile.ZipFile(root), threading.Lock()
        members = {tuple(re.split(r"[/\\]", x.filename.rstrip("/"))): x for x in archive.infolist()}
        listing = {parts: None if info.is_dir() else info.file_size for parts, info in members.items()}
        listing |= {parts[:depth]: None for parts in members for depth in range(len(parts))}

    def unpack(info: zipfile.ZipInfo) -> bytes:
        with blame(f"{info.filename} in {root} is damaged", _AGAIN), lock:
            return archive.read(info)

    chosen, files = _choose(root, listing, options.split), []
    for parts in chosen:
        path = root.joinpath(*parts)
        if not listing[parts]:
            raise UserError(f"{path} is empty (0 bytes), as after a failed download or copy. {_AGAIN}")
        limits.check(f"Bytes in {path}", listing[parts] or 0, 8 * limits.EVENTS)
        files.append(File(path, root, partial(unpack, members[parts])) if members else File(path, path))
    labels, note = _labels(root, chosen, listing)
    name = root.joinpath(*chosen[0][: -1 if labels is None else -2])
    found = recordings.samples(str(name), files, labels, options, frame)
    return replace(found, notes=(*found.notes, note)) if note else found

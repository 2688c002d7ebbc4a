"""Data sets as a folder or a zip of [split/]class/file: N-MNIST, and the caches of SpikingJelly and Tonic."""

import os
import re
import threading
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePath

from spikewatt import limits
from spikewatt.data import aedat3, class_orders, hdf5_files, heidelberg, recordings
from spikewatt.data.recordings import File
from spikewatt.data.samples import DataOptions, Samples
from spikewatt.errors import UserError, blame

Parts = tuple[str, ...]
_SPLIT = re.compile(r"(?:^|[^a-z]|gesture)(train|test)(?:ing)?(?:[_-]?(?:set|data))?$", re.I)
_VALIDATION = re.compile(r"(?:^|[^a-z])val(?:id(?:ation)?)?(?:[_-]?(?:set|data))?$", re.I)
_SPIKINGJELLY_CACHE = re.compile(r"events_np|frames_number_\d+_split_by_(time|number)|duration_\d+")
_SPIKINGJELLY_GESTURE = re.compile(r"user\d\d_[a-z_]+_\d+\.npz")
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


def _without_bystanders(files: dict[Parts, str]) -> dict[Parts, str]:
    """Text and HDF5 are often read-mes and models, so they count only where there is nothing else."""
    text = {parts: kind for parts, kind in files.items() if kind in recordings.TEXT}
    hdf5 = {parts: kind for parts, kind in files.items() if kind in hdf5_files.SUFFIXES}
    others = {parts: kind for parts, kind in files.items() if parts not in text and parts not in hdf5}
    return others or (hdf5 if len(hdf5) >= len(text) else text)


def _choose(root: Path, listing: dict[Parts, int | None], split: str) -> list[Parts]:
    """The files of one split, all of one kind and in one set of class folders."""
    files = {
        parts: recordings.suffix(PurePath(parts[-1])) for parts, size in listing.items() if size is not None
    }
    files = {parts: kind for parts, kind in files.items() if kind in recordings.SUFFIXES and _visible(parts)}
    files = _without_bystanders(files)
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


def _classes_of_other_splits(root: Path, base: Parts, listing: dict[Parts, int | None]) -> list[set[str]]:
    """The names of the folders in each split beside `base`, also where `root` is itself a split."""

    def is_split(name: str) -> bool:
        return bool(_SPLIT.search(name) or _VALIDATION.search(name))

    if not base and root.is_dir() and is_split(root.resolve().name):
        splits = [path for path in root.resolve().parent.iterdir() if is_split(path.name) and path.is_dir()]
        return [{x.name for x in split.iterdir() if x.is_dir() and _visible((x.name,))} for split in splits]
    by_split = defaultdict[Parts, set[str]](set)
    for parts, size in listing.items():
        if size is None and len(parts) == len(base) + 1 and _visible(parts):
            differing = [theirs for theirs, ours in zip(parts, base, strict=False) if theirs != ours]
            if len(differing) == 1 and is_split(differing[0]):
                by_split[parts[:-1]].add(parts[-1])
    return list(by_split.values())


def _is_spikingjellys(path: Path, samples: Samples) -> bool:
    """Whether a sample's file lies in a cache that every version of SpikingJelly numbers as text."""
    if path.suffix != ".npz" or samples.shape == (heidelberg.CHANNELS,):  # 0.0.0.0.14 numbers SHD by value
        return False
    in_cache = any(map(_SPIKINGJELLY_CACHE.fullmatch, path.absolute().parts[-4:-2]))
    return in_cache or bool(_SPIKINGJELLY_GESTURE.fullmatch(path.name))


def _labelled(
    samples: Samples, root: Path, chosen: Sequence[Parts], listing: dict[Parts, int | None]
) -> Samples:
    """Give the samples their classes, which are numbered over all splits."""
    base, first = chosen[0][:-2], root.joinpath(*chosen[0])
    class_of_each = [parts[-2] for parts in chosen]
    classes = set(class_of_each)
    for parts, size in listing.items():
        if size is None and parts and parts[:-1] == base and parts[-1] not in classes and _visible(parts):
            raise UserError(
                f"{root.joinpath(*parts)} holds no samples, as after a broken conversion. {_AGAIN}"
            )
    cache_of = "SpikingJelly" if _is_spikingjellys(first, samples) else ""
    if min(classes).startswith("user") and all(PurePath(x[-1]).stem.isdecimal() for x in chosen):
        class_of_each = [PurePath(parts[-1]).stem for parts in chosen]  # Tonic has a folder for each person
        classes, cache_of = set(class_of_each), "Tonic"
    else:
        others = _classes_of_other_splits(root, base, listing)
        classes = classes.union(*(names for names in others if names & classes))
    gesture_classes = set(map(str, range(aedat3.CLASSES)))
    if recordings.GESTURE.search(str(first)) and classes <= gesture_classes:
        classes = gesture_classes

    if all(name.isdecimal() for name in classes):
        present, highest = len(set(class_of_each)), max(map(int, class_of_each))
        note = f"only {present} of classes 0 to {highest} are present" if present <= highest else ""
    elif len(classes) > 1:
        note = "classes numbered in the alphabetical order of their folders"
    else:
        return samples
    return class_orders.with_classes(samples, class_of_each, classes, cache_of).noting(note)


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
    has_class_folders = len(chosen[0]) > 1 and not _SPLIT.search(chosen[0][-2])
    name = root.joinpath(*chosen[0][: -2 if has_class_folders else -1])
    unlabelled = recordings.samples(str(name), files, options, frame)
    unlabelled = replace(unlabelled, is_split=_split(chosen[0][:-1]) is not None)
    return _labelled(unlabelled, root, chosen, listing) if has_class_folders else unlabelled

"""From whatever `--data` names to samples."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from spikewatt import callables, seeding
from spikewatt.data import (
    aedat3,
    arrays,
    folders,
    hdf5_files,
    heidelberg,
    loaders,
    mnist,
    recordings,
    simulated,
)
from spikewatt.data.encoding import encoded
from spikewatt.data.samples import DataOptions, Samples
from spikewatt.errors import NotEvents, UserError, blame
from spikewatt.files import require

Frame = Sequence[int] | None
WHERE = {
    "dvsgesture": "DvsGesture.tar.gz from ibm.ent.box.com/s/3hiq58ww1pbbjrinh367ykfdf60xsfm8, and unpack it",
    "mnist": "the four IDX files from github.com/fgnt/mnist, and put them",
    "nmnist": "Train.zip and Test.zip from garrickorchard.com/datasets/n-mnist, and unpack them",
    "shd": "shd_train.h5.gz and shd_test.h5.gz from zenkelab.org/datasets, and unpack them",
    "ssc": "ssc_train.h5.gz and ssc_test.h5.gz from zenkelab.org/datasets, and unpack them",
}
NAMES = (*WHERE, simulated.NAME)
_KINDS = "Give frames (.npz, .npy), an event recording, a data set's folder, or FILE.py:callable."


def known_name(data: object) -> str:
    """The data set that `data` names, unless a file of that name is at hand."""
    if not isinstance(data, str) or Path(data).exists():
        return ""
    plain = data.lower().replace("-", "").replace("_", "").replace("128", "")
    return next((name for name in NAMES if name.replace("-", "") == plain), "")


def home(name: str) -> Path:
    from platformdirs import user_data_path

    return Path(os.environ.get("SPIKEWATT_DATA") or user_data_path("spikewatt")) / name


def missing(name: str) -> str:
    """Where to get a data set and where to put it, if it is not at hand."""
    if name not in WHERE or (home(name).is_dir() and any(home(name).iterdir())):
        return ""
    return f"The data set {name} is not at hand. Get {WHERE[name]} in {home(name)}."


def _folder(root: Path, options: DataOptions, frame: Frame) -> Samples:
    near = sorted(
        path for depth in ("*", "*/*", "*/*/*") for path in root.glob(depth) if not path.stem.isdecimal()
    )
    if trials := [path for path in near if path.name in ("trials_to_test.txt", "trials_to_train.txt")]:
        listed = aedat3.listed(trials[0].parent, options.split)
        gestures = aedat3.gestures(f"{root} ({options.split})", listed, recordings.for_gestures(options))
        return replace(gestures, is_split=True)
    wanted = ("train",) if options.split == "train" else ("test", "t10k")
    whole = [
        x
        for x in near
        if x.is_file() and (mnist.IMAGES.search(x.name) or x.suffix.lower() in (".h5", ".zip"))
    ]
    own = {str(x).removesuffix(".gz"): x for x in whole if any(word in x.name.lower() for word in wanted)}
    unpacked = any(path.is_dir() and path.name.lower() in wanted for path in near)
    if len(own) > 1 and not unpacked:
        raise UserError(
            f"{root} holds {' and '.join(x.name for x in list(own.values())[:2])}. Give one of them."
        )
    if own and not unpacked:
        return replace(_file(own.popitem()[1], options, frame), is_split=True)
    if len(whole) == 1 and whole[0].suffix.lower() == ".zip" and not any(path.is_dir() for path in near):
        return _file(whole[0], options, frame)
    return folders.samples(root, options, frame)


def _holds_many_samples(stored: Mapping[str, Callable[[], arrays.Stored]]) -> bool:
    """Whether an .npz is more than one recording, as events or as SpikingJelly's frames."""
    is_event_rows = "events" in stored and len(stored) > 1 and not {"x", "frames"} & set(stored)
    return not (recordings.holds_columns(stored) or is_event_rows or list(stored) == ["frames"])


def _file(path: Path, options: DataOptions, frame: Frame) -> Samples:
    require(
        path, "Put a whole copy there." if path.exists() else f"Give a path, or one of: {', '.join(NAMES)}."
    )
    kind, file = recordings.suffix(path), recordings.File(path, path)
    if mnist.IMAGES.search(path.name):
        return mnist.samples(path)
    if kind in (".tar", ".tgz") or (path.suffix.lower() == ".gz" and kind not in recordings.TEXT):
        raise UserError(f"{path} is packed. Unpack it, and give what comes out.")
    if kind == ".zip":
        return folders.samples(path, options, frame)
    if kind in hdf5_files.SUFFIXES and heidelberg.holds_spikes(path):
        return heidelberg.samples(path, options)
    if kind == ".aedat" and aedat3.label_file(path).exists():
        return aedat3.gestures(str(path), [path], recordings.for_gestures(options))
    if kind not in recordings.SUFFIXES:
        raise UserError(f"{path} is of no known kind. {_KINDS}")
    if kind in (".npy", ".npz"):
        stored, labels = file.stored(), None
        if isinstance(stored, dict) and _holds_many_samples(stored):
            key = arrays.frames_key(list(stored), str(path))
            labels = next((stored[name]().whole() for name in ("y", "labels") if name in stored), None)
            stored = stored[key]()
        if isinstance(stored, arrays.Stored) and not stored.dtype.names:
            rows = stored.shape[1:] == (4,) and labels is None and (options.steps or options.frame_ms)
            if options.encode or not rows:
                return stored.samples(labels)
    return recordings.samples(str(path), [file], options, frame)


def _open(data: Any, options: DataOptions, frame: Frame, name: str = "") -> Samples:
    if known := known_name(data):
        if known == simulated.NAME:
            return simulated.samples(recordings.for_gestures(options))
        if cause := missing(known):
            raise UserError(cause)
        return _folder(home(known), options, frame)
    if isinstance(data, str) and callables.names_code(data):
        data, name = callables.load(data), data
    if isinstance(data, str | os.PathLike):
        path = Path(data).expanduser()
        return _folder(path, options, frame) if path.is_dir() else _file(path, options, frame)
    if inspect.isclass(data) or (callable(data) and not hasattr(data, "__getitem__")):
        failure = blame(f"{name or 'The data function'} failed", "Run with --debug for the traceback.")
        with failure, seeding.seeded(options.seed):
            takes_split = "split" in inspect.signature(data).parameters
            made = data(split=options.split) if takes_split else data()
        samples = _open(made, options, frame, name)
        return replace(samples, is_split=True) if takes_split else samples
    x, *rest = data if isinstance(data, tuple) and len(data) == 2 else (data,)
    if isinstance(x, np.ndarray) or hasattr(x, "detach"):
        labels = loaders.as_targets(rest[0]) if rest else None
        return arrays.in_memory(loaders.as_array(x), labels, name or "the array")
    if not isinstance(data, Iterable) and not hasattr(data, "__getitem__"):
        raise UserError(
            f"{name or 'The data'} is a {type(data).__name__}. Give an array, a Dataset or a DataLoader."
        )
    return loaders.samples(data, options, frame, name)


def load(data: Any, options: DataOptions, frame: Frame = None, watching: bool = False) -> Samples:
    """`frame` is the model's input shape, if known. A caller that is `watching` saves an array a pass."""
    samples = _open(data, options, frame)
    if options.input or options.encode == "rate":
        samples = replace(samples, presumed=False)
    elif options.limit or not watching:
        samples = arrays.settled(samples)
    if samples.form != "steps" and (options.frame_ms or options.bin or options.sensor or options.axes):
        raise NotEvents(
            f"{samples.name} holds no raw events to bin. Leave out --frame-ms, --bin, --sensor and --axes."
        )
    if options.encode:
        samples = encoded(samples, options)
    elif options.steps and samples.form != "steps":
        if samples.form == "still" or samples.ragged or len(samples.first()) != options.steps:
            raise NotEvents(
                f"{samples.name} does not hold samples of {options.steps} steps. "
                "For still images add --encode direct or rate; otherwise leave out --steps."
            )
        samples = replace(samples, form="steps")
    if options.input:
        samples = replace(samples, spikes=options.input == "spikes", why="--input")
    return samples.drawn(options.limit, options.seed)

"""Opens torch and safetensors files. Nothing in a file runs unless the user trusts it."""

import argparse
import collections
import pathlib
import pickle
import re
import sys
import types
import warnings
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from spikewatt import callables, limits
from spikewatt.errors import UserError, blame, brief

_WRAPPERS = (
    "state_dict",
    "model_state_dict",
    "net",
    "model",
    "network",
    "model_state",
    "net_state_dict",
    "weights",
)
_NUMPY = (np._core.multiarray.scalar, np._core.multiarray._reconstruct)  # type: ignore[attr-defined]
# A path of either system, under the names that pathlib has had. One of another system is only a name here.
_PATHS: dict[str, type] = {
    f"{module}.{name}": pathlib.Path if name == type(Path()).__name__ else pure
    for module in ("pathlib", "pathlib._local")  # the second in Python 3.13
    for pure in (pathlib.PurePosixPath, pathlib.PureWindowsPath)
    for name in (pure.__name__, pure.__name__.removeprefix("Pure"))
}
# Plain data that training scripts save beside their weights.
_HARMLESS: list[Any] = [
    *(argparse.Namespace, types.SimpleNamespace, collections.defaultdict),
    *((kind, name) for name, kind in _PATHS.items()),
    *(dict, list, int, float, range, torch.torch_version.TorchVersion, np.dtype, np.ndarray, *_NUMPY),
    *(
        (function, f"numpy.core.multiarray.{function.__name__}") for function in _NUMPY
    ),  # as NumPy 1 named them
    *(type(np.dtype(code)) for code in "?bhilqBHILQefd"),
]


def _trusted(path: Path, homes: Sequence[str]) -> Any:
    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if path_class := _PATHS.get(f"{module}.{name}"):
                return path_class
            for home in homes if module == "__main__" else ():  # saved by a script that --arch now names
                if hasattr(sys.modules.get(home), name):
                    return getattr(sys.modules[home], name)
            try:
                return super().find_class(module, name)
            except (ImportError, AttributeError):
                raise UserError(
                    f"{path} needs the class {module}.{name}, which cannot be imported. "
                    f"Install its package, or name its file with --arch FILE.py:{name}."
                ) from None

    for folder in (Path.cwd(), path.resolve().parent):
        callables.make_importable(folder)
    loader = types.SimpleNamespace(Unpickler=Unpickler, load=pickle.load, __name__="pickle")
    return torch.load(path, "cpu", loader, weights_only=False)


def read(path: Path, trust: bool, homes: Sequence[str] = ()) -> Any:
    """`homes` names modules in which to look for classes that a script pickled as its own."""
    with path.open("rb") as file:
        start = file.read(9)
    damaged = blame(
        f"{path} cannot be read as a checkpoint", "Save it again, or copy it again if it is cut short."
    )
    if start[8:] == b"{":
        from safetensors.torch import load_file

        with damaged:
            limits.check(f"Bytes in {path}", path.stat().st_size, limits.MODEL_BYTES)
            return load_file(path)
    if not start.startswith((b"PK", b"\x80")):
        raise UserError(
            f"{path} is no model file. Give a torch checkpoint, safetensors, NIR, ONNX or Lava-DL."
        )
    with damaged, warnings.catch_warnings(action="ignore"):
        if start.startswith(b"PK"):
            if not zipfile.is_zipfile(path):
                raise UserError(f"{path} is cut short, as after a broken download. Copy it again.")
            with zipfile.ZipFile(path) as archive:
                members = {Path(x.filename).name for x in archive.infolist()}
                limits.check(
                    f"Bytes in {path}", sum(x.file_size for x in archive.infolist()), limits.MODEL_BYTES
                )
            if "constants.pkl" in members:
                raise UserError(
                    f"{path} is TorchScript, which hides its operations. Save the state dict instead."
                )
            if "data.pkl" not in members:
                raise UserError(
                    f"{path} is an archive, but no checkpoint. If it is the data, give it with --data."
                )
        if trust:
            return _trusted(path, homes)
        try:
            with torch.serialization.safe_globals(_HARMLESS):
                return torch.load(path, "cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            named = re.search(r"GLOBAL ([\w.]+)", str(error))
            what = (
                f"pickled code ({named[1]})"
                if named
                else f"more than plain weights ({brief(error.__context__ or error)})"
            )
            raise UserError(
                f"{path} holds {what}. Add --trust if you trust the file: opening it may run code."
            ) from None


def _is_weights(item: Any) -> bool:
    tensors = sum(isinstance(x, torch.Tensor) for x in item.values()) if isinstance(item, Mapping) else 0
    return tensors > 0 and all(isinstance(key, str) for key in item) and 2 * tensors > len(item)


def model_in(content: Any, path: Path) -> tuple[torch.nn.Module | dict[str, torch.Tensor], list[str]]:
    """The module or state dict in a loaded file, and a note if another was passed over."""
    if isinstance(content, torch.nn.Module):
        return content, []
    entries: Any = dict(enumerate(content)) if isinstance(content, list | tuple) else content
    if not isinstance(entries, Mapping):
        raise UserError(f"{path} holds a {type(content).__name__}, not weights. Save model.state_dict().")
    inner = {key: x for key, x in entries.items() if isinstance(x, torch.nn.Module) or _is_weights(x)}
    usual = [key for name in _WRAPPERS for key in inner if str(key).lower() == name]
    if not usual and not inner and _is_weights(entries):
        return {key: x for key, x in entries.items() if isinstance(x, torch.Tensor)}, []
    if not usual and len(inner) != 1:
        found = f"weights under {' and '.join(map(repr, inner))}" if inner else "no weights"
        raise UserError(f"{path} holds {found}. Save the one model's state_dict(), bare or under 'net'.")
    key = (usual or list(inner))[0]
    notes = [f"weights taken from {key!r}, of {', '.join(map(repr, inner))}"] * (len(inner) > 1)
    return (inner[key] if isinstance(inner[key], torch.nn.Module) else model_in(inner[key], path)[0]), notes


def settings_in(content: Any, depth: int = 3) -> dict[str, Any]:
    """The plain values that a training script saved beside its weights, such as its arguments."""
    entries = vars(content) if isinstance(content, argparse.Namespace | types.SimpleNamespace) else content
    if not isinstance(entries, Mapping) or not depth or _is_weights(entries):
        return {}
    settings = {}
    for key, value in entries.items():
        if isinstance(value, int | float | str | None):
            settings[str(key)] = value
        elif not any(word in str(key).lower() for word in ("optim", "schedul", "scaler")):
            settings |= settings_in(value, depth - 1)
    return settings

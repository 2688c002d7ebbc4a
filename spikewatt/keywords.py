"""What each option takes, as a Python value or as the text that the command takes. Both are read here."""

import ast
import difflib
import numbers
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from spikewatt.errors import UserError

Reader = Callable[[str, Any], Any]  # takes the option's name, for messages, and its value
_BY_METHOD = {
    "format": "result.format(FORMAT)",
    "out": "result.save(PATH)",
    "save_counts": "result.save_counts(PATH)",
}


def _wrong(option: str, value: Any, way_out: str) -> UserError:
    shown = " ".join(repr(value).split())
    return UserError(f"{option} is {shown if len(shown) <= 60 else 'a ' + type(value).__name__}. {way_out}")


def _plain(value: Any) -> Any:
    """NumPy's and torch's numbers and arrays, as Python's own."""
    return value.tolist() if hasattr(value, "tolist") and not isinstance(value, type) else value


def _several(value: Any) -> list[Any]:
    """An option that the command repeats is one value, or several."""
    value = _plain(value)
    is_several = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
    return list(value) if is_several else [value]


def listed(texts: Sequence[str] | None) -> list[str]:
    """Words that are given one by one, or with commas between them."""
    return [word for word in re.split(r"[,;\s]+", " ".join(texts or ())) if word]


def text(option: str, value: Any) -> str:
    if not isinstance(value, str):
        raise _wrong(option, value, "Give it as text.")
    return value


def flag(option: str, value: Any) -> bool:
    if _plain(value) not in (True, False):
        raise _wrong(option, value, "Give True or False.")
    return bool(value)


def real(option: str, value: Any) -> float:
    number = _plain(value)
    try:
        if isinstance(number, str | numbers.Real) and not isinstance(number, bool):
            return float(number)
    except (ValueError, OverflowError):
        pass
    raise _wrong(option, value, "Give a number.")


def whole(option: str, value: Any) -> int:
    number = _plain(value)
    is_whole_text = isinstance(number, str) and re.fullmatch(r"\s*[-+]?\d{1,40}\s*", number)
    if is_whole_text or type(number) is int or (isinstance(number, float) and number.is_integer()):
        return int(number)
    raise _wrong(option, value, "Give a whole number.")


def path(option: str, value: Any) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise _wrong(option, value, "Give a path.")
    return Path(value)


def function(option: str, value: Any) -> Any:
    if not callable(value):
        raise _wrong(option, value, "Give a function.")
    return value


def _sizes(option: str, value: Any, way_out: str) -> list[int]:
    """Sizes from 1 up: one by one, or as text like 2,34,34 or 346x260."""
    parts = re.split(r"[,xX×]", value) if isinstance(value, str) else _several(value)
    try:
        sizes = [whole(option, part) for part in parts]
    except UserError:
        raise _wrong(option, value, way_out) from None
    if min(sizes, default=1) < 1:
        raise _wrong(option, value, way_out)
    return sizes


def shape(option: str, value: Any) -> list[int]:
    return _sizes(option, value, "Write it like 2,34,34.")


def sensor(option: str, value: Any) -> tuple[int, int]:
    way_out = "Write it as WIDTHxHEIGHT, such as 346x260."
    sizes = _sizes(option, value, way_out)
    if len(sizes) != 2:
        raise _wrong(option, value, way_out)
    return sizes[0], sizes[1]


def densities(option: str, value: Any) -> list[float] | dict[str, float]:
    """Numbers or percentages, in the order of the layers or each with its layer's name."""
    way_out = "Write it like 0.04,0.05 or conv2=0.04,fc=5%."
    pairs: list[tuple[Any, Any]] = []
    for item in _several(value):
        if isinstance(item, Mapping):
            pairs += item.items()
        elif isinstance(item, str):
            pairs += [(name, number) for name, _, number in (x.rpartition("=") for x in listed([item]))]
        else:
            pairs.append(("", item))

    def share(number: Any) -> float:
        if isinstance(number, str) and number.endswith("%"):
            return real(option, number[:-1]) / 100
        return real(option, number)

    try:
        shares = [(str(name), share(number)) for name, number in pairs]
    except UserError:
        raise _wrong(option, value, way_out) from None
    return dict(shares) if any(name for name, _ in shares) else [number for _, number in shares]


def assignments(option: str, value: Any) -> dict[str, Any]:
    """A dictionary, or texts of KEY=VALUE whose values are read as Python where they can be."""
    if isinstance(value, Mapping):
        return dict(value)
    arguments = {}
    for pair in _several(value):
        if not isinstance(pair, str) or "=" not in pair:
            raise _wrong(option, pair, "Write it as KEY=VALUE.")
        name, _, written = pair.partition("=")
        literal = written.capitalize() if written.lower() in ("true", "false", "none") else written
        try:
            arguments[name.strip()] = ast.literal_eval(literal)
        except (ValueError, SyntaxError):
            arguments[name.strip()] = written
    return arguments


def profiles(option: str, value: Any) -> list[str | Path]:
    names = _several(value)
    if not all(isinstance(name, str | os.PathLike) for name in names):
        raise _wrong(option, value, "Give the names of profiles, or the paths of YAML files.")
    return [name if isinstance(name, str) else Path(name) for name in names]


def classes(option: str, value: Any) -> list[str | type]:
    names = [value] if isinstance(value, type) else _several(value)
    if not all(isinstance(name, str | type) for name in names):
        raise _wrong(option, value, "Give classes, or their names.")
    return names


def key(option: str, value: Any) -> str:
    if not isinstance(_plain(value), str | int) or isinstance(value, bool):
        raise _wrong(option, value, "Give a dictionary's key, or a tuple's index.")
    return str(_plain(value))


def architectures(option: str, value: Any) -> Any:
    """One for all models, or a list with one for each, in which None leaves a model to describe itself."""
    each = value if isinstance(value, list | tuple) else [value]
    if not all(arch is None or isinstance(arch, str) or callable(arch) for arch in each):
        raise _wrong(option, value, "Give a built-in's name, FILE.py:callable, or a callable.")
    return value


READERS: dict[str, Reader] = {
    **dict.fromkeys(("layout", "readout", "executor", "cluster", "to"), text),
    **dict.fromkeys(("split", "bin", "encode", "input", "axes", "class_order"), text),
    **dict.fromkeys(("trust", "fire_on_ties", "real_time", "streaming", "overwrite"), flag),
    **dict.fromkeys(("bits", "limit", "seed", "steps", "cores", "batch", "threads"), whole),
    **dict.fromkeys(("dt", "frame_ms", "duration_ms"), real),
    "arch": architectures,
    "arch_args": assignments,
    "density": densities,
    "hw": profiles,
    "neuron": classes,
    "analog": classes,
    "output": key,
    "progress": function,
    "sensor": sensor,
    "shape": shape,
}
_NAMES_IN_MESSAGES = {"arch_args": "--arch-arg", "progress": "progress"}


def option_name(keyword: str) -> str:
    return _NAMES_IN_MESSAGES.get(keyword, f"--{keyword.replace('_', '-')}")


def read(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords that are not None, each as the type that the library works with."""
    values = {name: value for name, value in keywords.items() if value is not None}
    for name, value in values.items():
        if name in READERS:
            values[name] = READERS[name](option_name(name), value)
    return values


def require_known(call: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name in known:
            continue
        if name in _BY_METHOD and call == "profile":
            way_out = f"Call {_BY_METHOD[name]} on what it returns."
        elif similar := difflib.get_close_matches(name, known, 1):
            way_out = f"Did you mean {similar[0]}?"
        else:
            way_out = f"It takes: {', '.join(sorted(known))}."
        raise UserError(f"spikewatt.{call} has no keyword {name!r}. {way_out}")

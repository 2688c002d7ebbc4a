"""Options that commands share, each defined once, and the text forms that they take."""

import ast
import contextlib
import functools
import inspect
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import typer

from spikewatt.errors import UserError, choice

Words = list[str] | None
Text = str | None
Whole = int | None
Real = float | None
_PANELS = (None, "Options", "Training", "Model", "Data", "Chip", "Run")


def option(text: str, metavar: str | None = None, *names: str, panel: str = "Options") -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel=panel, show_default=False)


def argument(text: str, metavar: str) -> Any:
    return typer.Argument(help=text, metavar=metavar, show_default=False)


Model = Annotated[str, argument("A model file, or 'example-snn'.", "MODEL")]
Pairs = Annotated[
    Words,
    argument("Two models; two for each seed; or a folder from train. Default: the example.", "[MODEL]..."),
]

# By panel and name: the type, the help and the placeholder. The library holds the defaults.
_SHARED: dict[str, dict[str, tuple[Any, str, str | None]]] = {
    "Options": {
        "hw": (Words, "A profile, a YAML file or 'all'; repeat it for more. Default: loihi2.", "NAME"),
        "format": (Text, "table (default) or json.", "FORMAT"),
        "config": (Path | None, "The settings, in a file of your own.", "FILE.yaml"),
        "copy": (Path | None, "Start a file of your own from the built-in one.", "FILE.yaml"),
        "debug": (bool, "Show the traceback of an error.", None),
    },
    "Training": {
        "seeds": (Words, "One model, or one pair, for each of these.", "N,N,..."),
        "epochs": (Whole, "Default: 64, or for the bank its preset's.", "N"),
    },
    "Model": {
        "arch": (Words, "A built-in, FILE.py:callable or module:callable; once, or for each model.", "NAME"),
        "arch_arg": (Words, "An argument for that callable.", "KEY=VALUE"),
        "trust": (bool, "Open pickled code. It runs, so trust the file.", None),
        "layout": (Text, "time-first, batch-first, time-last, step or static. Default: from a run.", "HOW"),
        "readout": (Text, "The class is the largest sum (default), max or last output.", "HOW"),
        "neuron": (Words, "A class or layer whose output is spikes.", "NAME"),
        "analog": (Words, "A class or layer whose output is numbers.", "NAME"),
        "output": (Text, "The key or index of the output to score.", "KEY"),
        "dt": (Real, "The time step of a NIR file that records none.", "SECONDS"),
        "fire_on_ties": (bool, "Lava-DL: fire on reaching the threshold.", None),
        "bits": (Whole, "Quantise to Loihi's integers, with weights of 2 to 8 bits.", "N"),
    },
    "Data": {
        "data": (Text, "A file, a folder, a data set's name or FILE.py:callable.", "PATH"),
        "split": (Text, "test (default) or train.", "NAME"),
        "limit": (Whole, "Draw this many samples.", "N"),
        "seed": (Whole, "Seeds whatever is random. Default: 0.", "N"),
        "steps": (Whole, "Frames to bin events into, or steps to show an image for.", "T"),
        "frame_ms": (Real, "Bin events into frames of this length.", "MS"),
        "bin": (Text, "Make --steps frames equal in time or in count.", "HOW"),
        "sensor": (Text, "The sensor's size, where a file does not say.", "WxH"),
        "encode": (Text, "direct or rate, for still images.", "HOW"),
        "input": (Text, "spikes or analog, in place of what the data says.", "KIND"),
        "density": (Words, "In place of data: a paper's input densities.", "D,D,..."),
    },
    "Chip": {
        "cores": (Whole, "Spread the network over up to this many cores.", "N"),
        "batch": (Whole, "A GPU's batch size. Default: 1.", "N"),
        "real_time": (bool, "Pay static power for a recording's length.", None),
        "duration_ms": (Real, "The same, for samples of this length.", "MS"),
    },
    "Run": {
        "threads": (Whole, "Default: every core.", "N"),
        "cluster": (Text, "Send the work to this Dask scheduler.", "ADDRESS"),
        "device": (Text, "cpu or cuda. Default: a GPU, if there is one.", "NAME"),
        "executor": (Text, "events or torch. Default: events where it can.", "NAME"),
    },
}
MODEL, CHIP = tuple(_SHARED["Model"]), tuple(_SHARED["Chip"])
DATA = tuple(name for name in _SHARED["Data"] if name != "density")


def taking(*names: str, without: Sequence[str] = ()) -> Callable[[Callable[..., str]], Callable[..., None]]:
    """Gives a command these shared options. Those in use reach it as keywords, under their Python names.

    It returns its result as text. Whatever is printed meanwhile, as by a user's own code, is no result.
    """

    def decorate(command: Callable[..., str]) -> Callable[..., None]:
        shared = {
            name: inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=False if kind is bool else None,
                annotation=Annotated[kind, option(text, metavar, f"--{name.replace('_', '-')}", panel=panel)],
            )
            for panel, group in _SHARED.items()
            for name, (kind, text, metavar) in group.items()
            if name in (*names, "debug") and name not in without
        }

        @functools.wraps(command)
        def run(**given: Any) -> None:
            options = {name: x for name in shared if (x := given.pop(name)) is not None and x is not False}
            options.pop("debug", None)
            for name, (keyword, read) in _READERS.items():
                options |= {keyword: read(options.pop(name))} if name in options else {}
            with contextlib.redirect_stdout(sys.stderr):
                text = command(**given, **options)
            sys.stdout.write(text)

        own = [
            x for x in inspect.signature(command).parameters.values() if get_origin(x.annotation) is Annotated
        ]
        every = [*(x.replace(kind=x.KEYWORD_ONLY) for x in own), *shared.values()]
        every.sort(key=lambda x: _PANELS.index(get_args(x.annotation)[1].rich_help_panel))
        run.__signature__ = inspect.Signature(every)  # type: ignore[attr-defined]
        run.__annotations__ = {x.name: x.annotation for x in every}
        return run

    return decorate


def listed(texts: Sequence[str] | None) -> list[str]:
    """Words that are given one by one, or with commas between them."""
    return [word for word in re.split(r"[,;\s]+", " ".join(texts or ())) if word]


def assignments(pairs: Sequence[str], flag: str = "--arch-arg") -> dict[str, Any]:
    found = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals:
            raise UserError(f"{flag} is {pair!r}. Write it as KEY=VALUE.")
        try:
            found[key.strip()] = ast.literal_eval(
                text.capitalize() if text.lower() in ("true", "false", "none") else text
            )
        except (ValueError, SyntaxError):
            found[key.strip()] = text
    return found


def _table_or_json(form: str) -> str:
    choice("--format", form, ("table", "json"))
    return form


def _sensor(text: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"\s*([1-9]\d*)\s*[xX×]\s*([1-9]\d*)\s*", text)):
        raise UserError(f"--sensor is {text!r}. Write it as WIDTHxHEIGHT, such as 346x260.")
    return int(found[1]), int(found[2])


def _densities(texts: Sequence[str]) -> list[float] | dict[str, float]:
    items = [item.rpartition("=") for item in listed(texts)]
    try:
        values = [float(text.removesuffix("%")) / (100 if text.endswith("%") else 1) for *_, text in items]
    except ValueError:
        raise UserError(
            f"--density is {' '.join(texts)!r}. Write it like 0.04,0.05 or conv2=0.04,fc=5%."
        ) from None
    return (
        dict(zip((name for name, *_ in items), values, strict=True))
        if any(name for name, *_ in items)
        else values
    )


_READERS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "arch_arg": ("arch_args", assignments),
    "format": ("form", _table_or_json),
    "seeds": ("seeds", listed),
    "sensor": ("sensor", _sensor),
    "density": ("density", _densities),
}

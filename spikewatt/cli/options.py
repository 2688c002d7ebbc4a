"""Options that commands share, each defined once. `spikewatt.keywords` reads their values."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import typer

from spikewatt import keywords
from spikewatt.errors import choice
from spikewatt.keywords import listed

Words = list[str] | None
Text = str | None
Whole = int | None
Real = float | None
_PANELS = (None, "Options", "Training", "Model", "Data", "Chip", "Run")
_KEYWORDS = {"arch_arg": "arch_args", "format": "form"}  # the options whose Python names differ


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
        "axes": (Text, "yx (default): frames of polarity, y and x; xy: their transpose.", "HOW"),
        "class_order": (Text, "numeric, or text: 0, 1, 10, 2, ..., as in SpikingJelly.", "HOW"),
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
            options = keywords.read({_KEYWORDS.get(name, name): value for name, value in options.items()})
            choice("--format", options.get("form"), ("table", "json", None))
            if "seeds" in options:
                options["seeds"] = listed(options["seeds"])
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


def assignments(pairs: Sequence[str], flag: str) -> dict[str, Any]:
    return keywords.assignments(flag, pairs)

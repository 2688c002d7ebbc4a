"""Options that commands share, each defined once, and the text forms that they take."""

import ast
import re
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from spikewatt.errors import UserError


def option(panel: str, text: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel=panel, show_default=False)


Words = list[str] | None
Text = str | None
Whole = int | None
Real = float | None

Model = Annotated[str, typer.Argument(metavar="MODEL", help="A model file, or 'example-snn'.")]
Hw = Annotated[
    Words, option("Options", "A profile, a YAML file or 'all'; repeat it for more. Default: loihi2.", "NAME")
]
TableOrJson = Annotated[str, option("Options", "table (default) or json.", "FORMAT", "--format")]
Debug = Annotated[bool, option("Options", "Show the traceback of an error.", None, "--debug")]

Arch = Annotated[
    Words,
    option("Model", "A built-in, FILE.py:callable or module:callable; once, or for each model.", "NAME"),
]
OneArch = Annotated[Text, option("Model", "A built-in, FILE.py:callable or module:callable.", "NAME")]
ArchArg = Annotated[Words, option("Model", "An argument for that callable.", "KEY=VALUE")]
Trust = Annotated[bool, option("Model", "Open pickled code. It runs, so trust the file.", None, "--trust")]
Layout = Annotated[
    Text, option("Model", "time-first, batch-first, step or static. Default: read from a run.", "HOW")
]
Readout = Annotated[
    str, option("Model", "The class is the largest sum (default), max or last output.", "HOW")
]
Neuron = Annotated[Words, option("Model", "A class of your own whose output is spikes.", "CLASS")]
Dt = Annotated[Real, option("Model", "The time step of a NIR file that records none.", "SECONDS")]
FireOnTies = Annotated[
    bool, option("Model", "Lava-DL: fire on reaching the threshold.", None, "--fire-on-ties")
]
Bits = Annotated[Whole, option("Model", "Quantise to Loihi's integers, with weights of 2 to 8 bits.", "N")]

Data = Annotated[Text, option("Data", "A file, a folder, a data set's name or FILE.py:callable.", "PATH")]
Split = Annotated[str, option("Data", "test (default) or train.", "NAME")]
Limit = Annotated[Whole, option("Data", "Draw this many samples.", "N")]
Seed = Annotated[int, option("Data", "Seeds whatever is random. Default: 0.", "N")]
Steps = Annotated[Whole, option("Data", "Frames to bin events into, or steps to show an image for.", "T")]
FrameMs = Annotated[Real, option("Data", "Bin events into frames of this length.", "MS")]
Bin = Annotated[Text, option("Data", "Make --steps frames equal in time or in count.", "HOW")]
Sensor = Annotated[Text, option("Data", "The sensor's size, where a file does not say.", "WxH")]
Encode = Annotated[Text, option("Data", "direct or rate, for still images.", "HOW")]
Input = Annotated[Text, option("Data", "spikes or analog, in place of what the data says.", "KIND")]

Threads = Annotated[Whole, option("Run", "Default: every core.", "N")]


def arch_args(pairs: Sequence[str] | None) -> dict[str, Any]:
    found = {}
    for pair in pairs or ():
        key, equals, text = pair.partition("=")
        if not equals:
            raise UserError(f"--arch-arg is {pair!r}. Write it as KEY=VALUE.")
        try:
            found[key.strip()] = ast.literal_eval(
                text.capitalize() if text.lower() in ("true", "false", "none") else text
            )
        except (ValueError, SyntaxError):
            found[key.strip()] = text
    return found


def sensor(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (found := re.fullmatch(r"\s*([1-9]\d*)\s*[xX×]\s*([1-9]\d*)\s*", text)):
        raise UserError(f"--sensor is {text!r}. Write it as WIDTHxHEIGHT, such as 346x260.")
    return int(found[1]), int(found[2])


def densities(texts: Sequence[str] | None) -> list[float] | dict[str, float] | None:
    if not texts:
        return None
    items = [item.rpartition("=") for item in re.split(r"[,;\s]+", " ".join(texts)) if item]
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

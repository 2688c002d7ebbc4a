"""`spikewatt profile`"""

import contextlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from spikewatt.cli import options as o
from spikewatt.errors import UserError, choice


@contextlib.contextmanager
def _bar(name: str, total: int) -> Iterator[Callable[[int], None]]:
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import MofNCompleteColumn, Progress

    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as bar:
        task = bar.add_task(escape(name), total=total)
        yield lambda count: bar.advance(task, count)


def _check_targets(targets: list[Path], inputs: list[str]) -> None:
    """Before the work, so that none of it is lost, and no input is written over."""
    taken = [Path(name).expanduser().resolve() for name in inputs]
    for target in targets:
        if target.is_dir() or target.resolve() in taken:
            what = "a folder" if target.is_dir() else "in use by this command"
            raise UserError(f"{target} is {what}. Name another file.")
        taken.append(target.resolve())


def command(
    models: Annotated[
        list[str], typer.Argument(metavar="MODEL...", help="Model files, saved counts or 'example'.")
    ],
    hw: o.Hw = None,
    form: Annotated[
        o.Text, o.option("Options", "table (default), json, csv or md.", "FORMAT", "--format")
    ] = None,
    out: Annotated[
        Path | None, o.option("Options", "Write here; the suffix sets the format.", "PATH")
    ] = None,
    save_counts: Annotated[
        Path | None, o.option("Options", "Keep the counts, to price again.", "PATH")
    ] = None,
    debug: o.Debug = False,
    arch: o.Arch = None,
    arch_arg: o.ArchArg = None,
    trust: o.Trust = False,
    layout: o.Layout = None,
    readout: o.Readout = "sum",
    neuron: o.Neuron = None,
    dt: o.Dt = None,
    fire_on_ties: o.FireOnTies = False,
    bits: o.Bits = None,
    data: o.Data = None,
    split: o.Split = "test",
    limit: o.Limit = None,
    seed: o.Seed = 0,
    steps: o.Steps = None,
    frame_ms: o.FrameMs = None,
    bin: o.Bin = None,
    sensor: o.Sensor = None,
    encode: o.Encode = None,
    input: o.Input = None,
    density: Annotated[
        o.Words, o.option("Data", "In place of data: a paper's input densities.", "D,D,...")
    ] = None,
    cores: Annotated[o.Whole, o.option("Chip", "Spread the network over up to this many cores.", "N")] = None,
    batch: Annotated[o.Whole, o.option("Chip", "A GPU's batch size. Default: 1.", "N")] = None,
    real_time: Annotated[
        bool, o.option("Chip", "Pay static power for a recording's length.", None, "--real-time")
    ] = False,
    duration_ms: Annotated[o.Real, o.option("Chip", "The same, for samples of this length.", "MS")] = None,
    threads: o.Threads = None,
    executor: Annotated[
        o.Text, o.option("Run", "events or torch. Default: events where it can.", "NAME")
    ] = None,
) -> None:
    """Count a network's operations on data, and price them on hardware."""
    from spikewatt import api
    from spikewatt.render.formats import FORMATS

    choice("--format", form, (*FORMATS, None))
    sources = [*models, *(hw or ()), *(x.rpartition(":")[0] or x for x in (*(arch or ()), data or ""))]
    _check_targets([path for path in (out, save_counts) if path], sources)
    named: dict[str, Any] = {"split": split, "bin": bin, "encode": encode, "input": input}
    with contextlib.redirect_stdout(sys.stderr):  # what a user's own code prints is no result
        result = api.profile(
            models, data, hw or "loihi2",
            arch=arch, arch_args=o.arch_args(arch_arg), trust=trust, layout=layout, readout=readout,
            neuron=neuron or (), dt=dt, fire_on_ties=fire_on_ties, bits=bits, executor=executor,
            limit=limit, seed=seed, steps=steps, frame_ms=frame_ms, sensor=o.sensor(sensor), **named,
            density=o.densities(density), cores=cores, batch=batch, real_time=real_time,
            duration_ms=duration_ms, threads=threads, progress=_bar,
        )  # fmt: skip
    if save_counts:
        result.save_counts(save_counts)
    if out:
        result.save(out, form)
    else:
        sys.stdout.write(result.format(form or "table"))
    if form in ("json", "csv") or out:
        for model in result.models:
            why = [f"run on the torch executor, because of: {model['executor_reason']}"] * (
                model["executor"] == "torch"
            )
            hint = ["for real counts, give --data"] * (not model["samples"])
            print(f"{model['name']}: {'; '.join([*model['notes'], *why, *hint])}", file=sys.stderr)

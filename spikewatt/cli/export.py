"""`spikewatt export` and `spikewatt setup-lava`"""

import contextlib
import re
import sys
from pathlib import Path
from typing import Annotated, Any

from spikewatt.cli import options as o
from spikewatt.errors import UserError, choice


def command(
    model: o.Model,
    to: Annotated[str, o.option("Options", "onnx, lava or nir.", "TARGET")],
    out: Annotated[Path, o.option("Options", "The file; for Lava, the folder.", "PATH")],
    streaming: Annotated[
        bool, o.option("Options", "ONNX: one step, with explicit state.", None, "--streaming")
    ] = False,
    overwrite: Annotated[
        bool, o.option("Options", "Replace an earlier export.", None, "--overwrite")
    ] = False,
    hw: o.Hw = None,
    form: o.TableOrJson = "table",
    debug: o.Debug = False,
    arch: o.OneArch = None,
    arch_arg: o.ArchArg = None,
    trust: o.Trust = False,
    layout: o.Layout = None,
    readout: o.Readout = "sum",
    dt: o.Dt = None,
    fire_on_ties: o.FireOnTies = False,
    bits: o.Bits = None,
    data: o.Data = None,
    shape: Annotated[
        o.Text, o.option("Data", "In place of data: one step's shape, such as 2,34,34.", "N,N,...")
    ] = None,
    split: o.Split = "test",
    limit: o.Limit = None,
    seed: o.Seed = 0,
    steps: o.Steps = None,
    frame_ms: o.FrameMs = None,
    bin: o.Bin = None,
    sensor: o.Sensor = None,
    encode: o.Encode = None,
    input: o.Input = None,
) -> None:
    """Write a network for another runtime, and prove that it spikes like its source."""
    from spikewatt import api

    choice("--format", form, ("table", "json"))
    if shape is not None and not re.fullmatch(r"[1-9]\d*(\s*[,x×]\s*[1-9]\d*)*", shape):
        raise UserError(f"--shape is {shape!r}. Write it like 2,34,34.")
    named: dict[str, Any] = {"split": split, "bin": bin, "encode": encode, "input": input}
    with contextlib.redirect_stdout(sys.stderr):
        result = api.export(
            model, out, to, data, streaming=streaming, overwrite=overwrite, hw=hw or "loihi2",
            arch=arch, arch_args=o.arch_args(arch_arg), trust=trust, layout=layout, readout=readout, dt=dt,
            fire_on_ties=fire_on_ties, bits=bits, shape=[*map(int, re.findall(r"\d+", shape or ""))],
            limit=limit, seed=seed, steps=steps, frame_ms=frame_ms, sensor=o.sensor(sensor), **named,
        )  # fmt: skip
    sys.stdout.write(result.format(form))


def setup_lava(
    folder: Annotated[
        Path | None, o.option("Options", "Put it here, for SPIKEWATT_LAVA_PYTHON.", "PATH")
    ] = None,
    debug: o.Debug = False,
) -> None:
    """Make the Python 3.10 environment in which Lava exports are checked."""
    from spikewatt.deploy import lava_setup

    print(lava_setup.install(folder))

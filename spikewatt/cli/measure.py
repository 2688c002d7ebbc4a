"""`spikewatt measure`"""

import contextlib
import json
import sys
from typing import Annotated, Any

from spikewatt.cli import options as o
from spikewatt.errors import choice


def command(
    model: o.Model,
    hw: Annotated[
        o.Words, o.option("Options", "Profiles to print beside it. Default: the GPU's own.", "NAME")
    ] = None,
    form: o.TableOrJson = "table",
    debug: o.Debug = False,
    arch: o.OneArch = None,
    arch_arg: o.ArchArg = None,
    trust: o.Trust = False,
    layout: o.Layout = None,
    neuron: o.Neuron = None,
    dt: o.Dt = None,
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
    device: Annotated[
        o.Text, o.option("Run", "cpu or cuda. Default: a GPU, if there is one.", "NAME")
    ] = None,
    batch: Annotated[int, o.option("Run", "Default: 1.", "N")] = 1,
    seconds: Annotated[float, o.option("Run", "To measure for, idle and then busy. Default: 5.", "S")] = 5,
) -> None:
    """Run a model under the machine's own energy meter, beside the estimate."""
    from spikewatt.data.samples import DataOptions
    from spikewatt.importers.opening import ModelOptions, open_model
    from spikewatt.render import blocks, measurement_page
    from spikewatt.studies.measuring import measure

    choice("--format", form, ("table", "json"))
    named: dict[str, Any] = {"split": split, "bin": bin, "encode": encode, "input": input}
    options = DataOptions(
        limit=limit, seed=seed, steps=steps, frame_ms=frame_ms, sensor=o.sensor(sensor), **named
    )
    with contextlib.redirect_stdout(sys.stderr):
        opened = open_model(
            model, ModelOptions(arch, o.arch_args(arch_arg), trust, layout, "sum", neuron or (), dt)
        )
        result = measure(opened, data, options, hw or (), device, batch, seconds)
    print(
        json.dumps(result, indent=1)
        if form == "json"
        else blocks.terminal(measurement_page.page(result)).rstrip()
    )

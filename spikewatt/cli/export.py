"""`spikewatt export` and `spikewatt setup-lava`"""

from pathlib import Path
from typing import Annotated, Any

from spikewatt.cli import options as o


@o.taking("hw", "format", *o.MODEL, *o.DATA, without=["neuron"])
def command(
    model: o.Model,
    to: Annotated[str, o.option("onnx, lava or nir.", "TARGET")],
    out: Annotated[Path, o.option("The file; for Lava, the folder.", "PATH")],
    streaming: Annotated[bool, o.option("ONNX: one step, with explicit state.", None, "--streaming")] = False,
    overwrite: Annotated[bool, o.option("Replace an earlier export.", None, "--overwrite")] = False,
    form: str = "table",
    shape: Annotated[
        o.Text, o.option("In place of data: one step's shape, such as 2,34,34.", "N,N,...", panel="Data")
    ] = None,
    **options: Any,
) -> str:
    """Write a network for another runtime, and prove that it spikes like its source."""
    from spikewatt import api

    exported = api.export(model, out, to, streaming=streaming, overwrite=overwrite, shape=shape, **options)
    return exported.format(form)


@o.taking()
def setup_lava(
    folder: Annotated[Path | None, o.option("Put it here, for SPIKEWATT_LAVA_PYTHON.", "PATH")] = None,
) -> str:
    """Make the Python 3.10 environment in which Lava exports are checked."""
    from spikewatt.deploy import lava_setup

    return f"{lava_setup.install(folder)}\n"

"""`spikewatt train`"""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from spikewatt.cli import options as o
from spikewatt.errors import UserError


def command(
    out: Annotated[
        Path, o.option("Options", "The folder for snn.pt and ann.pt. Default: runs/pair.", "PATH")
    ] = Path("runs/pair"),
    channels: Annotated[int, o.option("Options", "The networks' width. Default: 16.", "N")] = 16,
    epochs: Annotated[int, o.option("Options", "Default: 64.", "N")] = 64,
    debug: o.Debug = False,
    data: o.Data = None,
    limit: o.Limit = None,
    seed: o.Seed = 0,
    steps: o.Steps = None,
    frame_ms: o.FrameMs = None,
    bin: o.Bin = None,
) -> None:
    """Train the gesture SNN and its ReLU twin; by default on the simulated gestures."""
    from spikewatt.data import simulated
    from spikewatt.data.samples import DataOptions
    from spikewatt.studies.training import train_pair

    if min(channels, epochs) < 1:
        raise UserError("--channels and --epochs start at 1.")
    how: Any = bin
    options = DataOptions("train", limit, seed, steps, frame_ms, how)
    paths = train_pair(
        data or simulated.NAME, options, out, channels, epochs, partial(print, file=sys.stderr)
    )
    print(*paths, sep="\n")

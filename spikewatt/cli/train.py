"""`spikewatt train`"""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from spikewatt.cli import options as o
from spikewatt.cli import progress

_own = partial(o.option, panel="Training")


@o.taking("config", "seeds", "epochs", *o.DATA, "threads", "device", without=["split", "input"])
def command(
    out: Annotated[Path, o.option("The run's folder. Default: runs/pair.", "PATH")] = Path("runs/pair"),
    config: Path | None = None,
    seeds: o.Words = None,
    channels: Annotated[o.Whole, _own("Default: 128, or 16 on the simulated gestures.", "N")] = None,
    blocks: Annotated[o.Whole, _own("Convolution blocks. Default: 5, or fewer under 64 pixels.", "N")] = None,
    tau: Annotated[o.Real, _own("The neurons' time constant. Default: 2.", "STEPS")] = None,
    epochs: o.Whole = None,
    batch: Annotated[o.Whole, _own("Default: 16.", "N")] = None,
    learning_rate: Annotated[o.Real, _own("Default: 0.001.", "RATE")] = None,
    validation: Annotated[o.Real, _own("Hold this out, and keep the best epoch on it.", "SHARE")] = None,
    **options: Any,
) -> str:
    """Train the gesture SNN and its ReLU twin. Run it again to resume."""
    given = dict(locals())
    from spikewatt import configs
    from spikewatt.data.samples import DataOptions
    from spikewatt.studies.pair import training

    recipe = configs.overridden(
        training.recipe(config), {key: given[key] for key in training.Recipe.model_fields}
    )
    data, device, threads = (options.pop(key, None) for key in ("data", "device", "threads"))
    paths = training.train(data, DataOptions("train", **options), recipe, out, device, threads, progress.note)
    return "".join(f"{path}\n" for path in paths)

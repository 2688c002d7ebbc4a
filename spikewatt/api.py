"""`spikewatt.profile` and `spikewatt.export`."""

import inspect
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Never

from spikewatt import counts_file, keywords
from spikewatt.cluster import workers
from spikewatt.counts import Counts
from spikewatt.errors import UserError
from spikewatt.hwconfigs import catalog
from spikewatt.models import builtin
from spikewatt.profilers import on_paper, report
from spikewatt.profilers.pricing import ChipOptions
from spikewatt.render import blocks, export_page
from spikewatt.result import Result

if TYPE_CHECKING:
    from spikewatt.studies.profiling import Progress

# The keywords that saved counts can use. Any other that differs from its default would change nothing.
_FOR_PRICING = {"model", "hw", "threads", "cluster", "progress", "trust", *ChipOptions.__dataclass_fields__}


def _saved(model: Any) -> list[Counts] | None:
    if isinstance(model, Result | Counts):
        return model.counts if isinstance(model, Result) else [model]
    path = Path(model).expanduser() if isinstance(model, str | os.PathLike) else None
    return counts_file.load(path) if path and path.is_file() and counts_file.holds_counts(path) else None


def _name_apart(runs: Sequence[Counts], given: Sequence[Any]) -> None:
    names = Counter(counts.about.name for counts in runs)
    for number, (counts, model) in enumerate(zip(runs, given, strict=True), 1):
        if names[name := counts.about.name] > 1:
            unique = isinstance(model, str | os.PathLike) and given.count(model) == 1
            counts.about = replace(counts.about, name=str(model) if unique else f"{name} ({number})")


def _require_only_pricing(arguments: Mapping[str, Any]) -> None:
    for name, parameter in inspect.signature(profile).parameters.items():
        value = arguments.get(name)
        is_default = value is None or (isinstance(value, str | int | tuple) and value == parameter.default)
        if name not in _FOR_PRICING and not is_default:
            option = keywords.option_name(name)
            raise UserError(f"Saved counts are priced as they are. Leave out {option}, or give the model.")


def profile(
    model: Any,
    data: Any = None,
    hw: str | Path | Sequence[str | Path] = "loihi2",
    *,
    arch: Any = None,
    arch_args: Mapping[str, Any] | Sequence[str] | None = None,
    trust: bool = False,
    layout: str | None = None,
    readout: str = "sum",
    neuron: str | type | Sequence[str | type] = (),
    analog: str | type | Sequence[str | type] = (),
    output: str | int | None = None,
    dt: float | None = None,
    fire_on_ties: bool = False,
    bits: int | None = None,
    executor: str | None = None,
    split: Literal["test", "train"] = "test",
    limit: int | None = None,
    seed: int = 0,
    steps: int | None = None,
    frame_ms: float | None = None,
    bin: Literal["time", "count"] | None = None,
    sensor: tuple[int, int] | str | None = None,
    axes: Literal["yx", "xy"] | None = None,
    class_order: Literal["numeric", "text"] | None = None,
    encode: Literal["direct", "rate"] | None = None,
    input: Literal["spikes", "analog"] | None = None,
    density: on_paper.Densities | str | None = None,
    cores: int | None = None,
    batch: int | None = None,
    real_time: bool = False,
    duration_ms: float | None = None,
    threads: int | None = None,
    cluster: str | None = None,
    progress: "Progress | None" = None,
    **unknown: Never,
) -> Result:
    """Count what one model or a list of them does on `data`, and price it on `hw`.

    A model is a torch module, the path of a model or of saved counts, or an earlier Result. The data is
    an array of [N, T, ...], a pair of that and labels, a Dataset, a DataLoader, a path or a data set's name.
    The other arguments are the command's options, as values or as the text that it takes. Bad input raises
    `spikewatt.UserError`.
    """
    arguments = {name: value for name, value in locals().items() if name != "unknown"}
    keywords.require_known("profile", unknown, arguments)
    options = keywords.read(arguments)
    profiles = catalog.load(options.get("hw", "loihi2"))
    chip = ChipOptions(**{key: options[key] for key in ChipOptions.__dataclass_fields__ if key in options})
    models = builtin.expanded(model if isinstance(model, list | tuple) else [model])
    if not models:
        raise UserError("There is no model. Give one, or 'example'.")
    if density is not None and data is not None:
        raise UserError("--density stands in for data. Give one of the two.")

    saved = [_saved(own) for own in models]
    if all(saved):
        _require_only_pricing(arguments)
    if not all(saved):
        from spikewatt.importers import opening
        from spikewatt.importers.model import OPTIONS
        from spikewatt.studies import profiling

        for_model, for_data = opening.split_options({key: options[key] for key in OPTIONS if key in options})
        open_at = opening.open_models(models, for_model)
        opened = {at: open_at(at) for at, own in enumerate(saved) if not own}
        opening.require_file_options_used(list(opened.values()), for_model)
        with workers(options.get("threads"), cluster) as pool:
            found = profiling.count(
                list(opened.values()), data, for_data, density is not None, pool, progress
            )
        for at, counts in zip(opened, found, strict=True):
            saved[at] = [counts]
    runs = [counts for own in saved for counts in own or ()]
    _name_apart(runs, [given for given, own in zip(models, saved, strict=True) for _ in own or ()])
    if all(map(len, runs)):
        return Result(report.build(runs, profiles, chip), runs, profiles)
    if any(map(len, runs)):
        raise UserError(
            f"{next(x for x in runs if not len(x)).about.name} has no data to run on. Give --data."
        )
    without_data = on_paper.build(runs, options.get("steps"), options.get("density"), profiles, chip)
    return Result(without_data, runs, profiles)


@dataclass(frozen=True, repr=False)
class Export:
    """`report` is what `--format json` prints."""

    report: dict[str, Any]

    def format(self, form: str = "table") -> str:
        return blocks.table_or_json(self.report, export_page.page, form)

    def __repr__(self) -> str:
        return self.format()


def export(
    model: Any,
    path: str | os.PathLike[str],
    to: str = "onnx",
    data: Any = None,
    *,
    streaming: bool = False,
    overwrite: bool = False,
    shape: Sequence[int] | str | None = None,
    hw: str | Path | Sequence[str | Path] = "loihi2",
    **options: Any,
) -> Export:
    """Write a model as "onnx", "lava" or "nir" if it then spikes like its source, or raise `UserError`.

    It is run on `data`, or on seeded input of one step's `shape`. `options` are those of `profile` for
    models and data.
    """
    from spikewatt.importers import opening
    from spikewatt.importers.model import OPTIONS
    from spikewatt.studies import exporting

    keywords.require_known("export", options, ("streaming", "overwrite", "shape", "hw", *OPTIONS))
    if model == "example":
        raise UserError("'example' is two models. Give example-snn or example-ann.")
    target = keywords.path("The path", path).expanduser()
    settings = keywords.read(
        {"to": to, "shape": shape, "streaming": streaming, "overwrite": overwrite, "hw": hw}
    )
    for_model, for_data = opening.split_options(keywords.read(options))
    opened = opening.open_models([model], for_model)(0)
    opening.require_file_options_used([opened], replace(for_model, dt=None) if to == "nir" else for_model)
    return Export(
        exporting.export(
            opened,
            target,
            settings.get("to", "onnx"),
            data,
            for_data,
            settings.get("shape"),
            settings.get("streaming", False),
            settings.get("overwrite", False),
            catalog.load(settings.get("hw", "loihi2")),
        )
    )

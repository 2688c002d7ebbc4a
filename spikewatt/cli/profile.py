"""`spikewatt profile`"""

from pathlib import Path
from typing import Annotated, Any

from spikewatt.callables import names_code
from spikewatt.cli import options as o
from spikewatt.cli import progress
from spikewatt.errors import choice
from spikewatt.files import check_targets


@o.taking("hw", *o.MODEL, *o.DATA, "density", *o.CHIP, "threads", "cluster", "executor")
def command(
    models: Annotated[list[str], o.argument("Model files, saved counts or 'example'.", "MODEL...")],
    form: Annotated[
        o.Text, o.option("table (default), json, csv, md, latex or html.", "FORMAT", "--format")
    ] = None,
    out: Annotated[Path | None, o.option("Write here; the suffix sets the format.", "PATH")] = None,
    save_counts: Annotated[Path | None, o.option("Keep the counts, to price again.", "PATH")] = None,
    **options: Any,
) -> str:
    """Count a network's operations on data, and price them on hardware."""
    from spikewatt import api
    from spikewatt.render.formats import FORMATS

    choice("--format", form, (*FORMATS, None))
    inputs = [*models, *options.get("hw", ()), *options.get("arch", ()), options.get("data", "")]
    code_files = [x.rpartition(":")[0] for x in inputs if names_code(x)]  # a colon may also end a drive
    check_targets([path for path in (out, save_counts) if path], [*inputs, *code_files])
    result = api.profile(models, **options, progress=progress.bar)
    if save_counts:
        result.save_counts(save_counts)
    if out:
        result.save(out, form)
    for model in result.models if form in ("json", "csv") or out else ():
        why = [f"run on the torch executor, because of: {model['executor_reason']}"] * (
            model["executor"] == "torch"
        )
        hint = ["for real counts, give --data"] * (not model["samples"])
        progress.note(f"{model['name']}: {'; '.join([*model['notes'], *why, *hint])}")
    return "" if out else result.format(form or "table")

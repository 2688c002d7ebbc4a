"""`spikewatt measure`"""

from typing import Annotated, Any

from spikewatt.cli import options as o


@o.taking("hw", "format", *o.MODEL, *o.DATA, "batch", "device", without=["readout", "fire_on_ties", "bits"])
def command(
    model: o.Model,
    hw: o.Words = None,
    form: str = "table",
    seconds: Annotated[
        float, o.option("To measure for, idle and then busy. Default: 5.", "S", panel="Run")
    ] = 5,
    **options: Any,
) -> str:
    """Run a model under the machine's own energy meter, beside its GPU's profile or --hw."""
    from spikewatt.importers import opening
    from spikewatt.render import blocks, measurement_page
    from spikewatt.studies.measuring import measure

    data, device, batch = options.pop("data", None), options.pop("device", None), options.pop("batch", 1)
    for_model, for_data = opening.split_options(options)
    result = measure(
        opening.open_models([model], for_model)(0), data, for_data, hw or (), device, batch, seconds
    )
    return blocks.table_or_json(result, measurement_page.page, form)

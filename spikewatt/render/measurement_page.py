"""A meter's reading beside the estimates."""

from typing import Any

from spikewatt.hwconfigs.units import show
from spikewatt.render.blocks import Block, Heading, Table


def page(result: dict[str, Any]) -> list[Block]:
    measured, model = result["measured"], result["estimate"]
    figures = {"measured": measured} | {f"{name} (estimate)": own for name, own in model["energy"].items()}
    rows = [
        [name, show(own["dynamic_j"], "J"), show(own["total_j"], "J"), show(own["latency_s"], "s")]
        for name, own in figures.items()
    ]
    rows.append(["accounting (estimate)", show(model["accounting_j"], "J"), "-", "-"])
    return [
        Heading(model["name"]),
        f"{measured['meter']} on {measured['device']}: {measured['runs']:,} runs of "
        f"{model['samples']:,} samples of {model['data']} in {measured['seconds']:.1f} s, through "
        f"{measured['runs_on']} at batch {measured['batch']}. "
        f"Idle power was {show(measured['idle_w'], 'W')}.",
        Table(["per sample", "above idle", "total", "latency"], rows),
        "The meter sees everything that runs on the device.",
    ]

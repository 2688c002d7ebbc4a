"""What an export's check found."""

from typing import Any

from spikewatt.hwconfigs.units import show
from spikewatt.render.blocks import Block, Heading, Table, sentences, several
from spikewatt.render.profile_page import percent


def page(found: dict[str, Any]) -> list[Block]:
    facts = [f"Wrote {found['path']}", *found["notes"]]
    if found["checked"]:
        facts.append(
            f"Run in {found['runtime']} on {several(found['samples'], 'sample')} of {found['data']}, "
            "it behaves like its source"
        )
        facts += [*found["data_notes"], f"The class is the same for {found['same_class']:,} of them"]
    if found["accuracy"] is not None:
        facts.append(
            f"Accuracy is {percent(found['accuracy'])}, and the source's {percent(found['source_accuracy'])}"
        )
    blocks: list[Block] = [
        Heading(f"{found['name']} → {found['to']}"),
        sentences(facts),
    ]
    if found["layers"]:
        rows = [
            [x["name"], *(f"{x[key]:,}" for key in ("spikes", "differing", "excused"))]
            for x in found["layers"]
        ]
        blocks.append(Table(["layer", "spikes", "that differ", "neurons excused"], rows))
        blocks.append(
            "Each layer is given the same input in both. "
            "A neuron is excused once it differs within 0.01% of its threshold."
        )
    if models := found["quantising"]:
        rows = [
            ["accuracy", *(percent(x["accuracy"]) for x in models)],
            ["spikes", *(show(sum(layer["spikes"] for layer in x["layers"]) / x["samples"]) for x in models)],
            ["simulated energy", *(show(x["simulated_j"], "J") for x in models)],
            *(
                [f"{chip} (estimate)", *(show(x["energy"][chip]["total_j"], "J") for x in models)]
                for chip in models[0]["energy"]
            ),
        ]
        blocks += [
            Heading(f"Quantising, per sample, over {several(models[0]['samples'], 'sample')}", 2),
            Table(["", "before", "after"], rows),
        ]
        rows = [[name, f"{count:,}"] for name, count in found["changed_by_quantising"].items()]
        blocks.append(
            Table(["layer", "spikes that differ from the float model, on the checked samples"], rows)
        )
    return blocks

"""Predictions beside measurements on silicon. Running this writes docs/validation.md."""

from dataclasses import replace
from pathlib import Path

import numpy as np

import spikewatt
from spikewatt.counts import DATA, Counts, Kernel, Layer
from spikewatt.data import sources
from spikewatt.data.samples import DataOptions
from spikewatt.data.sparse import dense
from spikewatt.engine.simulator import Simulator
from spikewatt.graph.network import Graph
from spikewatt.hwconfigs import catalog
from spikewatt.hwconfigs.units import show
from spikewatt.importers.opening import ModelOptions, open_model
from spikewatt.profilers import report
from spikewatt.profilers.pricing import ChipOptions

ROOT = Path(__file__).parents[1]
TINY = {"Autoencoder": 264_192, "DS-CNN": 2_656_768, "MobileNet": 7_489_664, "ResNet": 12_501_632}  # MACs
TINY_UJ = {
    "stm32u575": (119.1, 1138.5, 3364.5, 3642.0),
    "gap9": (5.25, 18.56, 40.80, 27.71),
    "stm32l4r5": (323.0, 3371.7, 10066.6, 10681.6),
}


def pilotnet(data):
    """The report for silent input, with the fewest cores and with as many as Intel's compiler took."""
    result = spikewatt.profile(data / "networks/lava_pilotnet_lif/network.net", np.zeros((1, 16, 3, 66, 200)))
    return result.models[0], spikewatt.profile(result, cores=74).models[0]


def workload(profile, layer, synops, steps=1, seconds=None):
    """Prices a published workload, of which only the operation counts are known."""
    neurons = Layer("neurons", "lif", layer.outputs, stateful=True, shape=layer.shape, after=(layer.name,))
    layers = [layer] if profile.model == "dense" else [layer, neurons]
    counts, step = Counts(layers, 1), [1, 0, 0, 0, *[round(synops / steps)] * 4, 1, 0]
    counts.record(
        0, np.tile(step[: len(counts.columns)], (steps, 1)), np.array([steps]), np.zeros(steps, int)
    )
    options = ChipOptions(duration_ms=seconds and 1000 * seconds)
    return report.build([counts], [profile], options)["models"][0]["energy"][profile.name]["total_j"]


def crossbars(count):
    size, kernel = 256 * count, Kernel(256 * count, (1,), (1,), (1,), (0,), (1,), count)
    sizes = dict.fromkeys(("dense_macs", "connections", "weights", "nonzero_weights"), 256 * size)
    return Layer(
        "crossbars",
        "conv",
        size,
        "spikes",
        inputs=size,
        shape=(size, 1),
        after=(DATA,),
        kernel=kernel,
        **sizes,
    )


def silicon():
    """Rows of: what, unit, predicted, measured, and whether a constant came from it."""
    truenorth, odin, *boards = catalog.load(["truenorth", "odin", "stm32u575", "gap9"])
    for rate, watts, used in ((11.58, 68e-3, True), (20.07, 71e-3, False), (95.93, 94e-3, True)):
        yield (
            f"TrueNorth, {rate} Hz",
            "W",
            workload(truenorth, crossbars(4096), 2**20 * 128 * rate, 1000),
            watts,
            used,
        )
    for clock, watts in ((75e6, 477e-6), (1.3e6, 35e-6)):
        changes = {"clock": clock, "synop": 2 / clock}
        time = odin.time.model_copy(
            update={
                key: getattr(odin.time, key).model_copy(update={"value": x}) for key, x in changes.items()
            }
        )
        power = workload(odin.model_copy(update={"time": time}), crossbars(1), clock / 2, seconds=1)
        yield f"ODIN, {clock / 1e6:g} MHz", "W", power, watts, True
    for board, measured in zip([*boards, None], TINY_UJ.values(), strict=True):
        for (network, macs), micro in zip(TINY.items(), measured, strict=True):
            layer = Layer(
                network, "linear", 1, "analog", inputs=1, dense_macs=macs, connections=macs, shape=(1,)
            )
            joules = workload(board, layer, macs) if board else macs * measured[1] * 1e-6 / TINY["DS-CNN"]
            yield (
                f"{board.title.split()[0] if board else 'STM32L4R5'}, {network}",
                "J",
                joules,
                micro * 1e-6,
                network == "DS-CNN",
            )


def speck(data):
    """First-layer spikes for the first test recording of each digit, ours and the chip's, and the verdict."""
    path = data / "networks/nir_cnn/cnn_sinabs.nir"
    graph, samples = (
        open_model(path, ModelOptions()).network,
        sources.load(data / "nmnist", DataOptions(frame_ms=1)),
    )
    rule = {"fire": "count", "reset": "subtract", "v_min": -1.0}
    nodes = [replace(node, **rule) if node.kind == "neuron" else node for node in graph.nodes.values()]
    simulator, firsts = Simulator(Graph(nodes, ["1"])), np.unique(samples.labels, return_index=True)[1]
    ours = np.stack([dense(simulator.run(pending())[0][0]).sum(axis=0) for pending in samples.stream(firsts)])
    verdict = spikewatt.profile(path, hw="speck").models[0]["energy"]["speck"]
    return ours, np.load(data / "networks/nir_cnn/speck_activity.npy")[0], verdict


def line(name, unit, ours, measured, *more):
    cells = name, show(ours, unit, 4), show(measured, unit, 4), f"{ours / measured - 1:+.1%}", *more
    return f"| {' | '.join(cells)} |"


def page(data):
    model, spread = pilotnet(data)
    few, many = model["energy"]["loihi2"], spread["energy"]["loihi2"]
    synops, (ours, chip, verdict) = sum(row["synops_ac"] for row in model["layers"]), speck(data)
    pilot = [
        line("Synaptic operations", "", synops, 36.6e6),
        line("Dynamic energy", "J", few["dynamic_j"], 1.094e-3),
        line("Cores, the fewest", "", few["cores"], 74),
        line("Latency on those", "s", few["latency_s"], 2.45e-3),
        line("Total energy on those", "J", few["total_j"], 1.661e-3),
        line(f"Latency with `--cores 74` ({many['cores']} used)", "s", many["latency_s"], 2.45e-3),
        line("Total energy with `--cores 74`", "J", many["total_j"], 1.661e-3),
        line("The papers' accounting, against dynamic energy", "J", model["accounting_j"], 1.094e-3),
        line("The real operations at 0.9 pJ, against dynamic energy", "J", model["simulated_j"], 1.094e-3),
    ]
    return (
        (ROOT / "benchmarks/validation.template.md")
        .read_text()
        .format(
            pilotnet="\n".join(pilot),
            range=" to ".join(show(end, "J") for end in many["range_j"]),
            silicon="\n".join(line(*row, "yes" * used) for *row, used in silicon()),
            speck="\n".join(
                line(str(digit), "", *map(float, both))
                for digit, both in enumerate(zip(ours.sum((1, 2, 3)), chip.sum((1, 2, 3)), strict=True))
            ),
            correlation=f"{np.corrcoef(ours.ravel(), chip.ravel())[0, 1]:.3f}",
            verdict=f"fits on {verdict['cores']} cores, {verdict['conditions'][0]}"
            if verdict["fits"]
            else "does not fit",
        )
    )


if __name__ == "__main__":
    (ROOT / "docs/validation.md").write_text(page(ROOT.parent / "shared" / "data"))

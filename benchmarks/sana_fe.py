"""Loihi 1 energy and speed beside SANA-FE, with its constants, on one core."""

import contextlib
import itertools
import os
import sys
import tempfile
import time
from pathlib import Path

import nir
import numpy as np
import sanafe

import spikewatt
from spikewatt.hwconfigs import catalog

SIZES, STEPS, THRESHOLD, SAMPLES = (512, 1024, 512, 128), 500, 64, 200
# SANA-FE's own figures, in pJ. It charges 51.2 to visit a neuron and 21.6 more to update it.
CONSTANTS = {"23.6 pJ": 35.5, "52 pJ": 72.8, "29 pJ": 69.3, "1.7 pJ": 111}
PARTS = {"synapses": "synapse", "neurons": "soma", "traffic": "network"}


def theirs(bias, weights):
    arch, net, groups = sanafe.load_loihi(), sanafe.Network(), []
    for number, size in enumerate(SIZES):
        settings = {"threshold": THRESHOLD, "reset": 0, "reset_mode": "hard", "leak_decay": 1.0}
        groups.append(
            net.create_neuron_group(
                f"layer{number}", size, settings, "loihi_dense_synapse", soma_hw_name="loihi_lif"
            )
        )
    for own, value in zip(groups[0], bias.tolist(), strict=True):
        own.set_attributes(model_attributes={"bias": value})
    for (source, target), weight in zip(itertools.pairwise(groups), weights, strict=True):
        source.connect_neurons_dense(target, {"w": weight.T.ravel().tolist()})
    cores = iter(arch.cores())
    for group, fan_in in zip(groups, (1, *SIZES), strict=False):
        most = min(1024, 128 * 1024 * 8 // (9 * fan_in))  # as many cores as spikewatt's mapping takes
        for part in np.array_split(np.arange(len(group)), -(-len(group) // most)):
            core = next(cores)
            for index in part.tolist():
                group[index].map_to_core(core)
    chip = sanafe.SpikingChip(arch)
    chip.load(net)
    start = time.perf_counter()
    with contextlib.redirect_stdout(sys.stderr):
        result = chip.sim(STEPS, timing_model="simple", processing_threads=1)  # its fastest
    return result, time.perf_counter() - start


def ours(bias, weights, folder):
    def neurons(size):
        return nir.IF(np.ones(size), np.full(size, float(THRESHOLD)))

    nodes = [neurons(SIZES[0]), *(node for w in weights for node in (nir.Linear(w), neurons(len(w))))]
    nir.write(folder / "net.nir", nir.NIRGraph.from_list(nodes))
    profile = catalog.locate("loihi1").read_text()
    for old, new in CONSTANTS.items():
        profile = profile.replace(f"value: {old}", f"value: {new} pJ")
    (folder / "chip.yaml").write_text(profile)
    seconds = []
    for count in (1, 1, SAMPLES + 1):
        x, start = np.broadcast_to(bias.astype(np.uint8), (count, STEPS, len(bias))), time.perf_counter()
        model = spikewatt.profile(folder / "net.nir", x, folder / "chip.yaml", threads=1).models[0]
        seconds.append(time.perf_counter() - start)
    return model, (seconds[2] - seconds[1]) / SAMPLES


def main():
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    rng = np.random.default_rng(0)
    bias = rng.integers(1, 9, SIZES[0]).astype(float)
    weights = [rng.choice([-4.0, -2, -1, 1, 2, 4.5], (b, a)) for a, b in itertools.pairwise(SIZES)]
    peer, peer_s = theirs(bias, weights)
    with tempfile.TemporaryDirectory() as folder:
        model, own_s = ours(bias, weights, Path(folder))
    energy = model["energy"]["loihi1"]
    rows = {
        f"{part}, µJ": (energy["parts_j"][part] * 1e6, peer["energy"][key] * 1e6)
        for part, key in PARTS.items()
    }
    rows["dynamic energy, µJ"] = energy["dynamic_j"] * 1e6, peer["energy"]["total"] * 1e6
    rows["spikes"] = sum(row["spikes"] for row in model["layers"]) / model["samples"], peer["neurons_fired"]
    print("| | spikewatt | SANA-FE | Difference |\n|:--|--:|--:|--:|")
    for name, (own, other) in rows.items():
        print(f"| {name} | {own:,.1f} | {other:,.1f} | {own / other - 1:+.1%} |")
    print(f"| time, ms | {own_s * 1e3:.2f} | {peer_s * 1e3:,.0f} | **{peer_s / own_s:,.0f}× faster** |")


if __name__ == "__main__":
    main()

"""Every command and Python call, on both cores: with empty caches, and then the best of three warm runs."""

import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.cases import DATA
from benchmarks.timing import run

NIR = f"{DATA}/networks/nir_cnn/cnn_sinabs.nir --data {DATA}/nmnist --split train --frame-ms 1"
BANK = f"bank train TR01-ping --seeds 42 --preset reduced --epochs 1 --data {DATA}/mnist"
PAN = f"{DATA}/rotation/IMU_translBoxes.aedat --intrinsics 243,243,119.5,89.5"
COMMANDS = {  # KEPT is a folder that later commands read; NEW is empty for every run
    "Python: importing torch and Numba": "-c 'import torch, numba'",
    "`--help`": "--help",
    "`hw`": "hw",
    "`bank list`": "bank list",
    "`profile example`": "profile example",
    "`profile example --format html`": "profile example --format html",
    "Python: `profile` on the example, and its frames": "-c 'import spikewatt; "
    'spikewatt.profile("example").samples\'',
    "`profile`: 1,000 raw N-MNIST recordings, from NIR": f"profile {NIR} --save-counts KEPT/run.counts",
    "`profile`: their saved counts, with `--hw all`": "profile KEPT/run.counts --hw all",
    "`export`: the example, to ONNX": "export example-snn --to onnx --out NEW/net.onnx",
    "Python: `export` of the same": '-c \'import spikewatt; spikewatt.export("example-snn", '
    '"NEW/net.onnx")\'',
    "`export`: 200 N-MNIST recordings, to NIR": f"export {NIR} --limit 200 --to nir --out NEW/net.nir",
    "`train`: one epoch of both, "
    "on 1,000 of N-MNIST at 32 channels": f"train --data {DATA}/nmnist --steps 16 --channels 32 "
    "--epochs 1 "
    "--out NEW",
    "`study`: the example, on 12 samples": "study --limit 12 --out NEW",
    "`study`: the example, on all 132": "study --out NEW",
    "`bank train`: one reduced PING epoch on 700 images": f"{BANK} --set images=700 --out NEW",
    "`bank report`: that model": f"bank report --data {DATA}/mnist --out KEPT/bank",
    "`profile`: that model on MNIST's 10,000 test images": "profile KEPT/bank/TR01-ping-seed42 --data "
    f"{DATA}/mnist",
    "`egomotion`: the real pan, 2 s": f"egomotion {PAN} --out NEW/yaw.csv",
    "`egomotion`: the simulated drive, with its page": "egomotion --report NEW/yaw.html",
}
COLD = (
    "profile example",
    f"profile {NIR}",
    "train",
    "bank train",
    f"egomotion {PAN}",
)  # each has kernels of its own


def main():
    print("| Command | Cold, s | Warm, s | Peak, MB |\n|:--|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as kept:

        def timed(text, **variables):
            with tempfile.TemporaryDirectory() as new:
                words = shlex.split(text.replace("KEPT", kept).replace("NEW", new))
                found = run(
                    [sys.executable, *(words if words[0] == "-c" else ["-m", "spikewatt", *words])],
                    2,
                    **variables,
                )
                if text.startswith("bank train"):
                    shutil.copytree(new, Path(kept, "bank"), dirs_exist_ok=True)
            return found

        for title, text in COMMANDS.items():
            with tempfile.TemporaryDirectory() as empty:
                first = text.startswith(COLD) and "html" not in text
                cold = f"{timed(text, NUMBA_CACHE_DIR=empty, SPIKEWATT_CACHE=empty)[0]:.1f}" if first else ""
            runs = [timed(text)]
            runs += [timed(text) for _ in range(2 if runs[0][0] < 5 else 1 if first else 0)]
            print(f"| {title} | {cold} | {min(runs)[0]:.2f} | {min(runs)[1]:.0f} |", flush=True)


if __name__ == "__main__":
    main()

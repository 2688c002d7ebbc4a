"""Graph → a folder that runs in Lava. Lava needs Python 3.10, so it runs in a process of its own."""

import itertools
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from spikewatt.data.sparse import Sparse
from spikewatt.deploy import lava_setup
from spikewatt.deploy.lava_code import Code
from spikewatt.deploy.lava_plan import Plan
from spikewatt.deploy.target import NotRun, Outcome, Settings, spiking, step_by_step
from spikewatt.errors import UserError
from spikewatt.graph.network import Graph
from spikewatt.graph.rows import layers
from spikewatt.stopping import clearing

FILES = Path(__file__).parent / "lava_files"
_AT_ONCE = 32  # samples in one run of Lava
_README = """# A network for Lava

```sh
python3.10 -m venv env && env/bin/pip install -r requirements.txt
env/bin/python run.py IN.npz OUT.npz
```

`IN.npz` holds `x` as [N, T, {frame}]. `OUT.npz` gets `output` as [N, T, {output}],
with Lava's pipeline delay of {depth} steps taken out. A third argument, `--spikes`, also records each
layer's spikes. `network.py` is the process graph, in {numbers} point, and
`arrays.npz` its weights. {custom}
"""


class Lava:
    runtime = "Lava"

    def __init__(self, graph: Graph, settings: Settings) -> None:
        self.graph, self.notes = step_by_step("Lava", graph)
        self._plan = Plan(self.graph)
        self._code = Code(self._plan)
        self._custom = [
            name for name, own in self._plan.populations.items() if own.process not in ("LIF", "Sink")
        ]
        listed = ", ".join(f"{name!r} ({self._plan.populations[name].process})" for name in self._custom)
        self.notes.append(
            f"custom processes, for the CPU only: {listed}" if listed else "it uses stock processes only"
        )

    def write(self, path: Path) -> None:
        path.mkdir()
        for name in ("run.py", "parts.py", "custom.py"):
            (path / name).write_bytes((FILES / f"{name}.txt").read_bytes())
        (path / "network.py").write_text(self._code.text, encoding="utf-8")
        np.savez_compressed(path / "arrays.npz", allow_pickle=False, **self._code.arrays)
        (path / "requirements.txt").write_text(f"{lava_setup.REQUIREMENT}\n")
        frame, output = (
            ", ".join(map(str, self.graph.shapes[x]))
            for x in (self.graph.inputs[0].name, *self.graph.outputs)
        )
        custom = (
            "The processes in `custom.py` run only on the CPU."
            if self._custom
            else "It uses stock processes only."
        )
        numbers = "fixed" if self._plan.fixed else "floating"
        (path / "README.md").write_text(
            _README.format(frame=frame, output=output, depth=self._code.depth, numbers=numbers, custom=custom)
        )

    def _call(self, python: Path, path: Path, folder: Path, steps: int) -> None:
        work = sum(layer.dense_macs + 100 * layer.outputs for layer in layers(self.graph))
        seconds = 120 + steps * (0.2 + work / 2e7)  # a process that fails hangs the others without a word
        command: list[str | Path] = [
            python,
            "-B",
            path.resolve() / "run.py",
            folder / "in.npz",
            folder / "out.npz",
            "--spikes",
        ]
        status, last = lava_setup.call(command, seconds)
        if status != 0:
            what = f"did not finish in {seconds:,.0f} s" if status is None else "failed"
            raise UserError(f"Lava {what} ({last}). Check that {python} has {lava_setup.REQUIREMENT}.")

    def run(self, path: Path, samples: Iterable[np.ndarray]) -> Iterator[Outcome]:
        if not lava_setup.runs_here():
            raise NotRun(f"it has not been run in Lava: {lava_setup.NOT_HERE}")
        if (python := lava_setup.interpreter()) is None:
            raise NotRun(
                "it has not been run in Lava: run 'spikewatt setup-lava', or set SPIKEWATT_LAVA_PYTHON"
            )
        waiting = iter(samples)
        while some := list(itertools.islice(waiting, _AT_ONCE)):
            yield from self._run_some(python, path, some)

    def _run_some(self, python: Path, path: Path, samples: Sequence[np.ndarray]) -> Iterator[Outcome]:
        """Shorter samples are padded at the end, which changes none of their own steps."""
        x = np.zeros((len(samples), max(map(len, samples)), *samples[0].shape[1:]), np.float32)
        for padded, sample in zip(x, samples, strict=True):
            padded[: len(sample)] = sample
        with tempfile.TemporaryDirectory() as folder, clearing(lambda: shutil.rmtree(folder, True)):
            np.savez(Path(folder, "in.npz"), x=x)
            self._call(python, path, Path(folder), len(x) * (x.shape[1] + self._code.depth + 20))
            with np.load(Path(folder, "out.npz")) as found:
                for index, (sample, out) in enumerate(zip(samples, found["output"], strict=True)):
                    spikes = (
                        found[f"spikes{at}_{index}"][: len(sample)] for at in range(len(spiking(self.graph)))
                    )
                    yield (
                        out[: len(sample)],
                        dict(zip(spiking(self.graph), map(Sparse.of, spikes), strict=True)),
                    )

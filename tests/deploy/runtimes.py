"""Each export, run as its user would, with none of our code."""

import os
import subprocess

import numpy as np
import onnxruntime
import pytest

needs_lava = pytest.mark.skipif(
    not os.environ.get("SPIKEWATT_LAVA_PYTHON"), reason="SPIKEWATT_LAVA_PYTHON is not set"
)


def in_onnx(path, x):
    """[N, T, ...] in; time first out."""
    session = onnxruntime.InferenceSession(path)
    return session.run(None, {session.get_inputs()[0].name: np.float32(x).swapaxes(0, 1)})[0]


def streamed(path, x):
    session, outputs = onnxruntime.InferenceSession(path), []
    names = [given.name for given in session.get_inputs()]
    state = [np.zeros([len(x), *given.shape[1:]], np.float32) for given in session.get_inputs()[1:]]
    for step in np.float32(x).swapaxes(0, 1):
        out, *state = session.run(None, dict(zip(names, [step, *state], strict=True)))
        outputs.append(out)
    return np.stack(outputs)


def in_lava(folder, x):
    np.savez(folder.parent / "in.npz", x=x)
    command = [os.environ["SPIKEWATT_LAVA_PYTHON"], folder / "run.py", "in.npz", "out.npz"]
    subprocess.run(command, cwd=folder.parent, check=True, timeout=300)
    return np.load(folder.parent / "out.npz")["output"].swapaxes(0, 1)

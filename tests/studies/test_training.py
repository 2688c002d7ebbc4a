import json

import numpy as np
import torch
from spikingjelly.activation_based import neuron, surrogate

from spikewatt.models.gesture import LIF


def test_the_neuron_and_its_gradient_equal_spikingjellys():
    x, weights = (2 * torch.randn(6, 50)).requires_grad_(), torch.randn(6, 50)
    theirs = neuron.LIFNode(surrogate_function=surrogate.ATan(), detach_reset=True, step_mode="m")
    outputs = LIF()(x), theirs(x)
    assert torch.equal(*outputs)
    assert torch.allclose(*(torch.autograd.grad((out * weights).sum(), x)[0] for out in outputs), atol=1e-5)


def test_a_trained_pair_learns_and_describes_itself(cli, tmp_path):
    y, x = np.arange(32) % 2, np.zeros((32, 4, 2, 32, 32), np.uint8)
    x[y == 0, :, 0], x[y == 1, :, 1, ::4] = 1, 3
    np.savez(tmp_path / "x.npz", x=x, y=y)
    arguments = (
        "train",
        "--data",
        tmp_path / "x.npz",
        "--out",
        tmp_path / "pair",
        "--epochs",
        100,
        "--channels",
        16,
    )
    paths = cli(*arguments).split()
    models = json.loads(cli("profile", *paths, "--data", tmp_path / "x.npz", "--format", "json"))["models"]
    assert [(model["name"], model["accuracy"]) for model in models] == [("snn", 1), ("ann", 1)]
    assert "exists already" in cli.refuses(*arguments)

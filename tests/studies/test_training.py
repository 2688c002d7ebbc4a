import json
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from spikingjelly.activation_based import functional, neuron, surrogate
from spikingjelly.activation_based.model.parametric_lif_net import DVSGestureNet
from torch import nn

from spikewatt.models import builtin, fused
from spikewatt.models.gesture import LIF, GestureNet
from spikewatt.studies import run_folders


def test_the_neuron_and_its_gradient_equal_spikingjellys():
    x, weights = (2 * torch.randn(6, 50)).requires_grad_(), torch.randn(6, 50)
    theirs = neuron.LIFNode(3.0, surrogate_function=surrogate.ATan(), detach_reset=True, step_mode="m")
    outputs = LIF(3.0)(x), theirs(x)
    assert torch.equal(*outputs)
    assert torch.allclose(*(torch.autograd.grad((out * weights).sum(), x)[0] for out in outputs), atol=1e-5)


def gradients(net, x):
    for part in net.train().modules():
        part.p = 0.0  # of dropout
    (net(x).mean(0) - 0.5).square().mean().backward()
    return [own.grad for own in net.parameters()] + [own for own in net.buffers() if own.ndim]


def assert_close(ours, theirs):
    for mine, other in zip(ours, theirs, strict=True):
        assert (mine - other).norm() <= 2e-3 * other.norm()


def test_a_training_step_has_spikingjellys_gradients():
    ours, x = GestureNet(True, 16), torch.poisson(torch.full((4, 2, 2, 128, 128), 0.3))
    theirs = DVSGestureNet(16, neuron.LIFNode, surrogate_function=surrogate.ATan(), detach_reset=True)
    theirs.conv_fc.load_state_dict(ours.state_dict())
    functional.set_step_mode(theirs, "m")
    assert_close(gradients(ours, x), gradients(theirs.double(), x.double()))


@pytest.mark.parametrize("tau", [0, 1.1, 4])
def test_the_fused_block_equals_its_parts_on_odd_frames(tau):
    x, weights, found = torch.randn(10, 32, 7, 9), torch.randn(10, 32, 3, 4), []
    for whole in (True, False):
        norm, given = nn.BatchNorm2d(32), x.clone().requires_grad_()
        norm.weight.data, norm.bias.data = torch.linspace(-3, 3, 32), torch.linspace(2, 0, 32)
        if whole:
            out = fused.block(given, norm, tau, 5)
        else:
            unit = LIF(tau) if tau else nn.ReLU()
            out = nn.functional.max_pool2d(unit(norm(given).unflatten(0, (5, 2))).flatten(0, 1), 2)
        (out * weights).sum().backward()
        found.append([out, given.grad, norm.weight.grad, norm.bias.grad, norm.running_mean, norm.running_var])
    assert_close(*found)


@pytest.fixture
def train(tmp_path):
    y, x = np.arange(48) % 3, np.zeros((48, 4, 2, 16, 20), np.uint8)
    x[y == 0, :, 0], x[y == 1, :, 1, ::4], x[y == 2, :, 1, :, ::3] = 1, 3, 2
    np.savez(tmp_path / "x.npz", x=x, y=y)
    return "train", "--data", tmp_path / "x.npz", "--channels", 16, "--threads", 1


def weights(path):
    return torch.load(path, weights_only=True)["net"]


def test_a_trained_pair_learns_and_goes_straight_into_profile_and_export(cli, train, tmp_path):
    paths = cli(*train, "--out", tmp_path / "pair", "--epochs", 60).split()
    models = json.loads(cli("profile", *paths, "--data", train[2], "--format", "json"))["models"]
    assert [(model["name"], model["accuracy"]) for model in models] == [("snn", 1), ("ann", 1)]
    assert "behaves like" in " ".join(
        cli("export", paths[0], "--to", "onnx", "--out", tmp_path / "a.onnx").split()
    )
    assert (
        "test_accuracy" not in json.loads((tmp_path / "pair/snn.json").read_text())["kept"]
    )  # one file, one split


def test_a_killed_run_resumes_to_the_same_weights(cli, train, tmp_path):
    arguments = *train, "--epochs", 12, "--seeds", "3,4", "--validation", 0.25, "--out"
    whole = cli(*arguments, tmp_path / "whole").split()
    command = [sys.executable, "-m", "spikewatt", *map(str, arguments), tmp_path / "broken"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
        next(line for line in run.stderr if "epoch 2," in line)
        run.send_signal(signal.SIGKILL)
    assert not (tmp_path / "broken/seed4/ann.pt").exists()
    for first, second in zip(whole, cli(*arguments, tmp_path / "broken").split(), strict=True):
        torch.testing.assert_close(weights(first), weights(second), rtol=0, atol=0)
    assert not torch.equal(weights(whole[0])["0.weight"], weights(whole[2])["0.weight"])
    record = json.loads((tmp_path / "whole/seed3/snn.json").read_text())
    assert record["kept"]["validation_accuracy"] == max(x["validation_accuracy"] for x in record["history"])


def test_resuming_otherwise_is_refused_by_name(cli, train, tmp_path):
    arguments = *train, "--out", tmp_path / "pair"
    (tmp_path / "own.yaml").write_text("Epochs: 1\nLearning rate: 1e-2\n")
    paths = cli(*arguments, "--config", tmp_path / "own.yaml")
    assert cli(*arguments, "--epochs", 1, "--learning-rate", 0.01) == paths
    assert "epochs was 1 and is now 2" in cli.refuses(*arguments, "--epochs", 2, "--learning-rate", 0.01)
    np.savez(train[2], **{key: x[::-1] for key, x in np.load(train[2]).items()})
    assert "data was" in cli.refuses(*arguments, "--config", tmp_path / "own.yaml")
    (tmp_path / "pair/run.json").unlink()
    assert "exists already" in cli.refuses(*arguments)
    with run_folders.claimed(tmp_path / "busy", "train", {}, ()):
        assert "Another run" in cli.refuses(*train, "--out", tmp_path / "busy")


@pytest.mark.parametrize(
    ("option", "value", "cause"),
    [
        ("--epochs", 0, "--epochs"),
        ("--tau", 0.5, "--tau"),
        ("--seeds", "1,x", "--seeds"),
        ("--blocks", 5, "no room"),
        ("--batch", 99, "one batch"),
        ("--validation", 0.01, "leaves a class"),
    ],
)
def test_bad_options(cli, train, tmp_path, option, value, cause):
    assert cause in cli.refuses(*train, "--out", tmp_path / "pair", option, value)


def test_a_checkpoint_knows_its_binning_and_flat_frames_train(cli, shared, tmp_path):
    data = "--data", shared / "nmnist", "--limit", 16
    snn, _ = cli(
        "train", *data, "--steps", 3, "--channels", 4, "--epochs", 1, "--out", tmp_path / "a"
    ).split()
    assert json.loads(cli("profile", snn, *data, "--format", "json"))["models"][0]["steps"] == 3
    assert "test_accuracy" in json.loads((tmp_path / "a/snn.json").read_text())["kept"]
    np.savez(tmp_path / "flat.npz", x=np.ones((16, 3, 20)), y=np.arange(16) % 2)
    assert "flat/snn.pt" in cli(
        "train", "--data", tmp_path / "flat.npz", "--epochs", 1, "--out", tmp_path / "flat"
    )


def test_a_checkpoint_cannot_name_code_as_its_data(cli, tmp_path):
    content = torch.load(builtin.EXAMPLES["example-snn"], weights_only=True)
    assert content["spikewatt_format"] == 1  # so the example also shows that the first format opens
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\ndef f(): pass")
    content["card"]["data"] = f"{tmp_path / 'own.py'}:f"
    torch.save(content, tmp_path / "a.pt")
    assert "data set in" in cli.refuses("profile", tmp_path / "a.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_training_on_a_gpu_repeats(cli, train, tmp_path):
    first, second = (
        cli(*train, "--epochs", 3, "--device", "cuda", "--out", tmp_path / x).split()[0] for x in "ab"
    )
    torch.testing.assert_close(weights(first), weights(second), rtol=0, atol=0)

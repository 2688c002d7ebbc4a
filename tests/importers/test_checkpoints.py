import argparse
import json
import os
import zipfile
from pathlib import PurePosixPath

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from spikingjelly.activation_based import neuron
from torch import nn
from torch.nn.utils import prune

import spikewatt
from spikewatt.models import builtin
from tests.helpers import graded, on_grid, spikes

SOURCE = """
from spikingjelly.activation_based import neuron
from torch import nn

class Mine(nn.Module):
    def __init__(self, width=12, **settings):
        super().__init__()
        self.module = nn.Sequential(nn.Linear(10, width), neuron.LIFNode(**settings), nn.Linear(width, 3))

    def forward(self, x):
        print("a user's own chatter")
        return self.module(x)
"""
X = spikes(3, 5, 10, rate=0.5)


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(SOURCE)
    np.savez("data.npz", x=X)
    return tmp_path


@pytest.fixture
def net():
    own = nn.Sequential()
    own.module = on_grid(nn.Sequential(nn.Linear(10, 12), neuron.LIFNode(), nn.Linear(12, 3)), 2)
    return own


def counted(cli, *arguments):
    layers = json.loads(cli("profile", *arguments, "--data", "data.npz", "--format", "json"))["models"][0][
        "layers"
    ]
    return {row["name"]: row["graded_ops"] if row["reads"] else row["spikes"] for row in layers}


@pytest.mark.parametrize("prefix", ["", "module.", "_orig_mod.", "module._orig_mod.", "_orig_mod.module."])
@pytest.mark.parametrize("key", [None, "net", "model", "state_dict"])
def test_weights_inside_a_wrapper(cli, home, net, key, prefix):
    weights, optimizer = (
        {prefix + name: x for name, x in net.state_dict().items()},
        torch.optim.Adam(net.parameters()),
    )
    net.module[0](torch.ones(10)).sum().backward()
    optimizer.param_groups[0]["lr"] = 0.0
    optimizer.step()
    beside = {
        "optimizer": optimizer.state_dict(),
        "args": argparse.Namespace(lr=0.1, out=home),
        "best": np.float64(0.9),
    }
    beside["scheduler"] = torch.optim.lr_scheduler.MultiStepLR(optimizer, [3]).state_dict()
    torch.save({key: weights, **beside} if key else weights, "model.pt")
    assert counted(cli, "model.pt", "--arch", "mine.py:Mine") == graded(spikewatt.profile(net, X))


def test_safetensors_old_files_pruning_masks_and_saved_state(cli, home, net):
    prune.l1_unstructured(net.module[0], "weight", 0.5)
    expected, weights = (
        graded(spikewatt.profile(net, X)),
        net.state_dict() | {"module.1.v": torch.ones(16, 12)},
    )
    save_file(weights, "model.safetensors")
    torch.save(weights, "old.pth", _use_new_zipfile_serialization=False)
    for name in ("model.safetensors", "old.pth"):
        assert counted(cli, name, "--arch", "mine.py:Mine") == expected
    assert "state dropped (module.1.v)" in " ".join(
        cli("profile", "old.pth", "--arch", "mine.py:Mine").split()
    )


def test_tensors_saved_on_a_gpu_load(cli, home, net, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda _: "cuda:0")
        torch.save(net.state_dict(), "model.pt")
    with pytest.raises(RuntimeError, match="CUDA"):
        torch.load("model.pt") if not torch.cuda.is_available() else pytest.skip("this machine has a GPU")
    assert counted(cli, "model.pt", "--arch", "mine.py:Mine") == graded(spikewatt.profile(net, X))


@pytest.mark.parametrize("trust", [[], ["--trust"]])
@pytest.mark.parametrize(
    "name", ["pathlib\nWindowsPath", "pathlib._local\nPosixPath", "pathlib._local\nPureWindowsPath"]
)
def test_a_path_from_windows_or_python_3_13(cli, home, net, name, trust):
    content = {"net": net.state_dict(), "args": argparse.Namespace(out=PurePosixPath("runs/a"))}
    torch.save(content, "model.pt", _use_new_zipfile_serialization=False)
    ours, saved = f"{PurePosixPath.__module__}\nPurePosixPath".encode(), (home / "model.pt").read_bytes()
    assert ours in saved
    (home / "model.pt").write_bytes(saved.replace(ours, name.encode()))
    assert counted(cli, "model.pt", "--arch", "mine.py:Mine", *trust) == graded(spikewatt.profile(net, X))


def test_keys_do_not_describe_neurons(cli, home, net):
    torch.save(net.state_dict(), "model.pt")
    assert "--arch FILE.py:callable" in cli.refuses("profile", "model.pt", "--data", "data.npz")
    torch.save({"net": builtin.build("dvsgesture-snn", {}, channels=4).state_dict()}, "last.pt")
    assert "--arch dvsgesture-snn and --arch dvsgesture-ann" in cli.refuses("profile", "last.pt")


def test_weights_that_nearly_fit(cli, home, net):
    torch.save(net.state_dict(), "model.pt")
    line = cli.refuses("profile", "model.pt", "--arch", "mine.py:Mine", "--arch-arg", "width=8")
    assert "'module.0.weight' is [12, 10] in the file and [8, 10]" in line and "2 other keys" in line
    torch.save({key.replace(".2.", ".2.0."): x for key, x in net.state_dict().items()}, "nested.pt")
    assert "lacks 'module.2.weight'" in cli.refuses("profile", "nested.pt", "--arch", "mine.py:Mine")
    net.module[0].weight.data[0, 0] = float("nan")
    torch.save(net.state_dict(), "diverged.pt")
    assert "NaN" in cli.refuses("profile", "diverged.pt", "--arch", "mine.py:Mine", "--data", "data.npz")


class Marker:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_code_runs_only_with_trust(cli, home, net):
    torch.save({"net": net.state_dict(), "extra": Marker()}, "model.pt")
    assert "--trust" in cli.refuses("profile", "model.pt", "--arch", "mine.py:Mine")
    assert not (home / "ran").exists()
    torch.save(net, "whole.pt")
    assert "--trust" in cli.refuses("profile", "whole.pt", "--data", "data.npz")
    assert counted(cli, "whole.pt", "--trust") == graded(spikewatt.profile(net, X))


def test_a_pickled_class_from_a_script_is_named_and_then_found(cli, home, net, monkeypatch):
    import __main__

    kind = type("Mine", (nn.Module,), {"__module__": "__main__"})
    with monkeypatch.context() as patch:
        patch.setattr(__main__, "Mine", kind, raising=False)
        whole = kind()
        whole.module = net.module
        torch.save(whole, "whole.pt")
    assert "__main__.Mine" in cli.refuses("profile", "whole.pt", "--trust")
    assert counted(cli, "whole.pt", "--trust", "--arch", "mine.py:Mine") == graded(spikewatt.profile(net, X))


def test_code_for_another_machine_gets_the_change_to_make(cli, home, net):
    torch.save(net.state_dict(), "model.pt")
    assert "Remove its backend=" in cli.refuses(
        "profile", "model.pt", "--arch", "mine.py:Mine", "--arch-arg", "backend=cupy"
    )
    (home / "older.py").write_text(SOURCE.replace("activation_based", "clock_driven"))
    assert "activation_based in place of" in cli.refuses("profile", "model.pt", "--arch", "older.py:Mine")


def test_bad_files_get_one_line(cli, home, net):
    torch.save(net.state_dict(), "model.pt")
    whole = (home / "model.pt").read_bytes()
    contents = {
        "empty.pt": (b"", "empty"),
        "cut.pt": (whole[:900], "cut short"),
        "page.pt": (b"<html>", "no model file"),
    }
    contents |= {
        "cut.nir": (b"\x89HDF\r\n\x1a\n", "HDF5"),
        "cut.safetensors": (b"\xff" * 8 + b"{", "cannot be read as a checkpoint"),
    }
    for name, (content, cause) in contents.items():
        (home / name).write_bytes(content)
        assert cause in cli.refuses("profile", name)
    assert "does not exist" in cli.refuses("profile", "missing.pt")
    assert "--data" in cli.refuses("profile", "data.npz")
    torch.jit.script(nn.Linear(2, 2)).save("script.pt")
    assert "TorchScript" in cli.refuses("profile", "script.pt")
    assert "defines no 'Other'" in cli.refuses("profile", "model.pt", "--arch", "mine.py:Other")
    assert "dvsgesture-snn" in cli.refuses("profile", "model.pt", "--arch", "resnet")


def test_a_declared_size_is_checked_first(cli, home, monkeypatch):
    monkeypatch.setattr("spikewatt.limits.MODEL_BYTES", 1000)
    with zipfile.ZipFile("bomb.pt", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a/data.pkl", bytes(10_000))
    assert "past the limit" in cli.refuses("profile", "bomb.pt")

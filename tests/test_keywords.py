"""The Python calls take what the command's options take."""

import inspect
import json

import numpy as np
import pytest
from spikingjelly.activation_based import neuron
from torch import nn

import spikewatt
from spikewatt import UserError, keywords
from spikewatt.cli import options
from spikewatt.importers.model import OPTIONS

PROFILE = [
    x for x in inspect.signature(spikewatt.profile).parameters if x not in ("model", "data", "unknown")
]
EXPORT = ["to", "streaming", "overwrite", "shape", "hw", *OPTIONS]


def net():
    return nn.Sequential(nn.Conv2d(2, 1, 1), neuron.IFNode())


def test_every_shared_option_of_the_commands_is_a_keyword():
    shared = {*options.MODEL, *options.DATA, *options.CHIP} - {"arch_arg", "data"}
    assert shared <= set(PROFILE) and {*PROFILE, *EXPORT} <= set(keywords.READERS)


@pytest.mark.parametrize("sensor", [(32, 24), "32x24", " 32 × 24 ", [32.0, "24"], np.array([32, 24])])
def test_a_sensor_as_text_or_as_numbers(tmp_path, sensor):
    at = np.arange(20)
    np.savez(tmp_path / "a.npz", t=1000 * at, x=at, y=at, p=at % 2)
    result = spikewatt.profile(net(), tmp_path / "a.npz", steps="2", sensor=sensor, seed=None)
    assert result.models[0]["layers"][0]["dense_macs"] == 2 * 2 * 32 * 24


def test_the_commands_own_words_give_its_result(cli):
    words = {"density": "5%,0.1,0.1,0.1,0.1,0.1", "steps": "16", "cores": "200", "duration_ms": "1e3"}
    flags = [x for name, text in words.items() for x in (f"--{name.replace('_', '-')}", text)]
    printed = cli("profile", "dvsgesture-snn", "--arch-arg", "channels=8", *flags, "--format", "json")
    as_text = spikewatt.profile("dvsgesture-snn", arch_args=["channels=8"], **words)
    values = {
        "density": np.array([0.05, *[0.1] * 5]),
        "steps": np.int64(16),
        "cores": 200,
        "duration_ms": 1000,
    }
    as_values = spikewatt.profile("dvsgesture-snn", arch_args={"channels": 8}, **values)
    assert json.loads(printed) == json.loads(as_text.format("json")) == json.loads(as_values.format("json"))


def test_a_shape_as_text(tmp_path):
    assert spikewatt.export(net(), tmp_path / "a.onnx", shape="2x4x4", steps="3").report["checked"]


@pytest.mark.parametrize("wrong", [object(), [[None]]])
def test_a_wrong_type_is_refused_by_name(tmp_path, wrong):
    for name in PROFILE:
        with pytest.raises(UserError, match=name.replace("_", "-").removesuffix("s")):
            spikewatt.profile(net(), **{name: wrong})
    for name in EXPORT:
        with pytest.raises(UserError, match=name.replace("_", "-").removesuffix("s")):
            spikewatt.export(net(), tmp_path / "a.onnx", **{name: wrong})
    with pytest.raises(UserError, match="Give a path"):
        spikewatt.export(net(), wrong)


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"trust": "no"}, "True or False"),
        ({"steps": 2.5}, "whole number"),
        ({"limit": True}, "whole number"),
        ({"sensor": "32"}, "WIDTHxHEIGHT"),
        ({"sensor": (0, 4)}, "WIDTHxHEIGHT"),
        ({"frame_ms": "nan"}, "above 0"),
        ({"class_order": "natural"}, "numeric, text"),
        ({"framems": 1}, "no keyword 'framems'. Did you mean frame_ms?"),
    ],
)
def test_a_wrong_value_or_keyword(tmp_path, wrong, cause):
    with pytest.raises(UserError, match=cause):
        spikewatt.profile(net(), **wrong)
    with pytest.raises(UserError, match=cause):
        spikewatt.export(net(), tmp_path / "a.onnx", **wrong)


def test_an_option_that_is_a_method_in_python_says_so():
    with pytest.raises(UserError, match=r"result\.save\(PATH\)"):
        spikewatt.profile(net(), out="a.html")

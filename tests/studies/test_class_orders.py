"""What `train` records of its labels and tests on, and what was stored before it recorded that."""

import json

import numpy as np
import pytest
import torch

import spikewatt
from spikewatt.cluster import Workers
from spikewatt.data.corruptions import CLEAN
from spikewatt.models import checkpoint
from spikewatt.studies.pair import contestants
from tests.data.test_labels import AS_TEXT

# As the release that wrote run folders of format 1 stored them for `--data SET --epochs 2 --batch 11`.
RELEASED_RUN = """{"format": 1, "job": "train", "settings": {"channels": 128, "blocks": 0, "tau": 2.0,
"epochs": 2, "batch": 11, "learning_rate": 0.001, "validation": 0.0, "shape": [11], "classes": 11,
"steps": null, "bin": null, "frame_ms": null, "encode": null, "limit": null, "seed": 0,
"data": "22 samples (a3880327fd2f) with labels ecf66e1afdf2"}}"""


@pytest.fixture
def eleven(tmp_path):
    """Eleven classes in folders that are named as SpikingJelly's cache is."""
    root = tmp_path / "duration_10"
    for split, values in (("train", (2, 3)), ("test", (4,))):
        for number in range(11):
            (root / split / str(number)).mkdir(parents=True)
            for at, value in enumerate(values):
                frames = np.tile(value * np.eye(11, dtype="f")[number], (4, 1))
                np.savez(root / split / str(number) / f"{at}.npz", frames=frames)
    return root


def train(cli, data, out, *options):
    cli("train", "--data", data, "--batch", 11, "--threads", 1, "--out", out, *options)
    return json.loads((out / "ann.json").read_text())["kept"]


@pytest.mark.parametrize(("order", "other"), [(None, "text"), ("text", "numeric")])
def test_a_checkpoint_records_its_order_which_always_wins(cli, eleven, tmp_path, order, other):
    options = ("--class-order", order) if order else ()
    assert train(cli, eleven, tmp_path / "run", "--epochs", 60, *options)["test_accuracy"] == 1
    content = torch.load(path := tmp_path / "run/ann.pt", weights_only=True)
    assert (content["spikewatt_format"], content["card"]["class_order"]) == (3, order or "numeric")
    assert spikewatt.profile(path, eleven).models[0]["accuracy"] == 1
    overruled = spikewatt.profile(path, eleven, class_order=other).models[0]
    assert overruled["accuracy"] == 1 and "wins over --class-order" in overruled["notes"][0]
    assert "class_order was" in cli.refuses(
        "train", "--data", eleven, "--batch", 11, "--epochs", 60, "--out", path.parent, "--class-order", other
    )


def test_formats_1_and_2_open_and_are_numeric_and_a_study_joins_two_orders(cli, eleven, tmp_path):
    train(cli, eleven, tmp_path / "run", "--epochs", 60)
    content = torch.load(path := tmp_path / "run/ann.pt", weights_only=True)
    for number, added_later in ((2, ("class_order", "axes")), (1, ("encode", "digest"))):
        content["card"] = {key: x for key, x in content["card"].items() if key not in added_later}
        torch.save(content | {"spikewatt_format": number}, path)
        assert spikewatt.profile(path, eleven).models[0]["accuracy"] == 1

    torch.save({"weight": torch.eye(11)[:, AS_TEXT]}, foreign := tmp_path / "foreign.pt")
    arch = [lambda: torch.nn.Linear(11, 11, bias=False), None]
    contest = contestants.enter([str(foreign), str(path)], Workers(1), eleven, arch=arch)
    for model in contest.pairs[0]:
        answers = contest.answers(model, CLEAN)
        assert np.array_equal(
            [answers["prediction"], answers["scores"].argmax(1)], [contest.samples.labels] * 2
        )
    assert contest.samples.labels.tolist() == [0, 1, 10, *range(2, 10)]


def test_a_released_run_folder_resumes(cli, eleven, tmp_path, monkeypatch):
    whole = train(cli, eleven, tmp_path / "whole", "--epochs", 2)
    (out := tmp_path / "released").mkdir()
    (out / "run.json").write_text(RELEASED_RUN)
    store = checkpoint.store

    def stop_after_one_epoch(path, content):
        store(path, content)
        assert set(content) == {"format", "net", "kept", "history", "optimizer", "threads"}
        raise spikewatt.UserError("Stopped.")

    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "store", stop_after_one_epoch)
        with pytest.raises(AssertionError, match="Stopped"):
            train(cli, eleven, out, "--epochs", 2)
    assert torch.load(out / "snn.resume", weights_only=True)["format"] == 1
    assert train(cli, eleven, out, "--epochs", 2) == whole
    assert (out / "snn.json").read_text() == (tmp_path / "whole/snn.json").read_text()


def test_a_checkpoint_records_how_its_frames_lie(cli, tmp_path):
    for number in range(12):
        (folder := tmp_path / "set" / str(number % 2)).mkdir(parents=True, exist_ok=True)
        np.savez(folder / f"{number}.npz", t=[0, 1], x=[number, 11], y=[0, 4], p=[0, 1])
    train(cli, tmp_path / "set", tmp_path / "run", "--epochs", 1, "--steps", 2, "--axes", "xy")
    notes = spikewatt.profile(tmp_path / "run/ann.pt", tmp_path / "set", steps=2).models[0]["notes"]
    assert "frames lie as [polarity, x, y]" in notes


@pytest.mark.parametrize(
    ("parameters", "picks", "noise", "tested"),
    [
        ("", "np.random.permutation(32)", 0, False),
        ("", "slice(32)", "np.random.random(x.shape)", False),
        ("split", "np.random.permutation(32)", 0, False),
        ("split", "slice(32) if split == 'train' else slice(32, 40)", 0, True),
    ],
)
def test_training_samples_are_never_a_test(cli, tmp_path, parameters, picks, noise, tested):
    (tmp_path / "data.py").write_text(
        f"import numpy as np\ndef load({parameters}):\n"
        "    x = np.random.default_rng(0).poisson(0.5, (40, 4, 64))\n"
        f"    picks = {picks}\n"
        f"    return (x + {noise})[picks], np.arange(40)[picks] % 2\n"
    )
    kept = train(cli, f"{tmp_path / 'data.py'}:load", tmp_path / "run", "--epochs", 1)
    assert ("test_accuracy" in kept) == tested

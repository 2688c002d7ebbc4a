import json
import signal
import subprocess
import sys
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.model_selection import train_test_split

from spikewatt.models import bank
from spikewatt.studies.bank import results, training
from tests.browser import sound_page
from tests.helpers import TINY_BANK, bars, run_listing_imports


def test_the_list_is_the_published_bank(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    models = json.loads(cli("bank", "list", "--format", "json"))["models"]
    assert Counter(x["family"] for x in models) == {
        "TR01": 6,
        "TR02": 36,
        "TR03": 18,
        "TR04": 15,
        "TR05": 12,
        "TR06": 3,
        "TR07": 12,
    }
    assert {(x["seed"], x["status"]) for x in models} == {(seed, "untrained") for seed in (42, 43, 44)}
    specs = {x.name.removesuffix("-seed42"): x.spec for x in bank.members()}
    assert (
        specs["TR02-ping"]
        == specs["TR03-gaba-6ms"]
        == specs["TR04-dt-0.1ms"]
        == specs["TR05-fixed"]
        == bank.Spec()
    )
    assert specs["TR01-coba"] == bank.Spec(images=60_000, loop=0, damping=1)
    assert [specs[f"TR04-dt-{dt}ms"].steps for dt in (0.05, 0.1, 0.2, 0.3, 0.6)] == [
        4000,
        2000,
        1000,
        666,
        333,
    ]
    assert [
        x.spec.dt for x in bank.chosen(bank.members(preset="reduced"), ["tr04-*0.2ms", "TR06"], ["43"])
    ] == [0.2, 0.6]
    assert "torch" not in run_listing_imports("bank", "list").stderr


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("tau_gaba_ms: 27", "tau_gabba_ms: 27", "Did you mean 'tau_gaba_ms'"),
        ("dt: 0.6}", "dt: 0.25}", "does not divide"),
        ("  batch: 256", "  batch: many", "settings.batch"),
        ("name: fixed", "name: ../up", "names a folder"),
        ("name: from-0,", "name: from-1,", "twice"),
        ("format: 1", "format: 2", "Upgrade"),
    ],
)
def test_a_mistake_in_the_file_is_named(cli, tmp_path, old, new, cause):
    cli("bank", "list", "--copy", path := tmp_path / "own.yaml")
    path.write_text(path.read_text().replace(old, new))
    assert cause in cli.refuses("bank", "list", "--config", path)


def test_the_published_split_and_selection(shared):
    images = training.Images.load(shared / "mnist")
    pool = np.random.RandomState(42).choice(60_000, 7000, replace=False)
    wanted = train_test_split(
        images.pixels[pool], test_size=0.1, random_state=42, stratify=images.labels[pool]
    )
    for part, pixels in zip(images.split(7000), wanted, strict=True):
        assert np.array_equal(images.pixels[part], pixels)
    assert [*map(len, images.split(60_000))] == [54_000, 6000]
    history = [
        {"epoch": at, "cross_entropy": loss, "accuracy": right}
        for at, (loss, right) in enumerate([(2, 9), (1, 5), (1, 6), (1, 6)])
    ]
    assert training.selected(history)["epoch"] == 2


def test_the_pareto_front():
    found = results.on_the_front(np.array([1, 2, 2, 3, np.nan, 1]), np.array([5, 7, 6, 7, 9, 5]))
    assert found.tolist() == [True, True, False, False, False, True]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bank")
    options = "--data", bars(folder), "--preset", "reduced", "--seeds", "42", *TINY_BANK
    arguments = "bank", "train", "TR01", "TR05-from-1", "TR06", *options
    subprocess.run(
        [sys.executable, "-m", "spikewatt", *arguments, "--threads", "2", "--out", folder / "whole"],
        check=True,
    )
    return folder, arguments


def weights(folder, name="TR01-ping-seed42", file="weights_final.pth"):
    return torch.load(folder / name / file, weights_only=True)


def test_training_learns_and_keeps_dales_law(cli, trained):
    folder = trained[0] / "whole"
    models = json.loads(cli("bank", "list", "TR01", "--seeds", 42, "--out", folder, "--format", "json"))[
        "models"
    ]
    assert [(x["status"], x["preset"], x["accuracy"] > 0.9) for x in models] == [
        ("done", "reduced, changed", True)
    ] * 2
    fixed, free = weights(folder), weights(folder, "TR05-from-1-seed42")
    assert set(fixed) == {"W_ff.0", "W_ff.1", "W_ei.1", "W_ie.1", "W_ee.1", "W_ii.1"}
    assert all(x.min() >= 0 for x in free.values()) and fixed["W_ei.1"].min() > 0
    assert not torch.equal(fixed["W_ie.1"], free["W_ie.1"])
    assert "REDUCED" in cli("profile", folder / "TR01-ping-seed42", "--data", trained[1][6], "--limit", 3)


def test_a_killed_run_resumes_and_skips_what_is_done(cli, trained):
    folder, arguments = trained[0] / "broken", (*trained[1], "--threads", "1", "--out", trained[0] / "broken")
    with subprocess.Popen(
        [sys.executable, "-m", "spikewatt", *arguments], stderr=subprocess.PIPE, text=True
    ) as run:
        next(line for line in run.stderr if "ping-seed42" in line)
        run.send_signal(signal.SIGKILL)
    assert "partial" in cli("bank", "list", "--out", folder)
    finished = (folder / "TR01-coba-seed42/weights.pth").stat().st_mtime_ns
    cli(*arguments)
    assert (folder / "TR01-coba-seed42/weights.pth").stat().st_mtime_ns == finished
    for file in ("weights.pth", "weights_final.pth"):
        torch.testing.assert_close(
            weights(folder, file=file), weights(trained[0] / "whole", file=file), rtol=0, atol=0
        )
    assert "clip was 1.0 and is now 2.0" in cli.refuses(*arguments, "--set", "clip=2")
    assert "Did you mean 'clip'" in cli.refuses(*arguments, "--set", "clips=2")
    assert "no 'TR09'" in cli.refuses(*arguments, "TR09")


def test_the_report(cli, trained, browser):
    folder = trained[0] / "whole"
    assert "REDUCED" in cli(
        "bank", "report", "--out", folder, "--data", trained[1][6], "--hw", "loihi2", "--hw", "odin"
    )
    text = sound_page(browser, folder / "report.html")
    assert "4 models trained, and 98 not" in text and "odin has no figure" in text and "ping-seed43" in text
    ping = pd.read_csv(folder / "models.csv").set_index("name").loc["TR01-ping-seed42"]
    assert ping.i_spikes > 0 and ping.i_e_ops == pytest.approx(64 * ping.i_spikes, rel=0.05)
    assert ping.simulated_j == pytest.approx(0.9e-12 * ping.ops)
    assert "no trained model" in cli.refuses("bank", "report", "--out", folder / "none")

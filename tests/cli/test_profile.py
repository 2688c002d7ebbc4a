import csv
import io
import json
from collections import OrderedDict

import numpy as np
import pytest
from spikingjelly.activation_based import neuron
from torch import nn

import spikewatt
from spikewatt.models.builtin import EXAMPLES
from tests.helpers import half, run_listing_imports

DENSITIES = "0.0425,0.0465,0.0658,0.1053,0.2045,0.3313"


def test_the_example(cli):
    text = cli("profile", "--hw", "loihi2", "example", "--limit", 22)
    assert "SIMULATED" in text and "B / A" in text and max(map(len, text.splitlines())) <= 80
    assert sum(path.stat().st_size for path in EXAMPLES.values()) < 2e6
    assert max(map(len, cli("profile", "--hw", "all", "example", "--limit", 2).splitlines())) <= 80


def test_every_format_tells_the_same_figures(cli, tmp_path):
    arguments = "profile", "example", "--limit", 22, "--hw", "loihi2", "--hw", "tde"
    report = json.loads(cli(*arguments, "--format", "json"))
    snn = report["models"][0]
    assert (report["format"], snn["samples"], snn["steps"], snn["executor"]) == (1, 22, 16, "events")
    assert all(model["accuracy"] > 0.9 for model in report["models"])
    assert len({tuple(row) for model in report["models"] for row in model["layers"]}) == 1
    assert snn["energy"]["tde"].keys() == snn["energy"]["loihi2"].keys()
    assert sum(row["dynamic_j"]["loihi2"] for row in snn["layers"]) == pytest.approx(
        snn["energy"]["loihi2"]["dynamic_j"]
    )
    cli(*arguments, "--out", tmp_path / "out.csv")
    whole = next(
        row
        for row in csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
        if row["kind"] == "total"
    )
    assert float(whole["synops_ac"]) * 22 == pytest.approx(sum(row["synops_ac"] for row in snn["layers"]))
    assert float(whole["loihi2_total_j"]) == snn["energy"]["loihi2"]["total_j"] and whole["tde_total_j"] == ""
    assert f"| simulated | {snn['simulated_j'] * 1e6:.2f} µJ |" in cli(*arguments, "--format", "md")


def test_the_published_table_from_its_densities(cli):
    arguments = "profile", "dvsgesture-snn", "dvsgesture-ann", "--steps", 16, "--density", DENSITIES
    snn, twin = json.loads(cli(*arguments, "--format", "json"))["models"]
    assert snn["accounting_j"] == pytest.approx(3302.328e-6, abs=0.2e-6) and snn["parameters"] == 1_698_926
    assert twin["accounting_j"] == pytest.approx(61898.650e-6, abs=1e-9) and snn["simulated_j"] is None
    assert all(figure in cli(*arguments) for figure in ("3.30 mJ", "61.9 mJ", "18.7×", "84.1%"))
    assert "6 layers that read spikes" in cli.refuses(*arguments[:-1], "0.1,0.2")


def test_each_published_layer(cli, shared):
    published = list(csv.DictReader((shared / "pair-results/energy_best.csv").read_text().splitlines()))
    model = spikewatt.profile(
        "dvsgesture-snn", steps=16, density=[float(x) for x in DENSITIES.split(",")]
    ).models[0]
    ours = [row["accounting_j"] * 1e6 for row in model["layers"] if row["reads"]]
    key = next(key for key in published[0] if "snn" in key.lower() and "uj" in key.lower())
    assert ours == pytest.approx([float(row[key]) for row in published[:7]], abs=0.2)


def test_with_no_data_nothing_is_invented(cli):
    model = json.loads(cli("profile", "dvsgesture-snn", "--format", "json"))["models"][0]
    assert (
        sum(row["dense_macs"] for row in model["layers"]) == 841_014_272 and model["energy"]["loihi2"]["fits"]
    )
    assert (
        {row["spikes"] for row in model["layers"]}
        == {model["accounting_j"], model["energy"]["loihi2"]["total_j"]}
        == {None}
    )
    assert "give --data" in " ".join(cli("profile", "dvsgesture-snn").split())
    assert "no weights" in cli.refuses("profile", "dvsgesture-snn", "--data", "simulated-gestures")


def test_saved_counts_are_priced_again_without_torch(cli, tmp_path):
    direct = cli(
        "profile",
        "example",
        "--limit",
        5,
        "--hw",
        "all",
        "--format",
        "json",
        "--save-counts",
        tmp_path / "a.counts",
    )
    done = run_listing_imports("profile", tmp_path / "a.counts", "--hw", "all", "--format", "json")
    assert done.stdout == direct and " torch\n" not in done.stderr and " numba\n" not in done.stderr
    (tmp_path / "cut.counts").write_bytes((tmp_path / "a.counts").read_bytes()[:3000])
    assert "damaged" in cli.refuses("profile", tmp_path / "cut.counts")
    assert "in use" in cli.refuses("profile", tmp_path / "a.counts", "--out", tmp_path / "a.counts")


def test_names_stay_text():
    net = nn.Sequential(OrderedDict([("=SUM(A1)|<b>[red]", half(2, 2)), ("lif", neuron.IFNode())]))
    result = spikewatt.profile(net, np.ones((1, 2, 2)))
    assert list(csv.reader(io.StringIO(result.format("csv"))))[1][1] == "'=SUM(A1)|<b>[red]"
    assert r"=SUM(A1)\|\<b\>\[red\]" in result.format("md") and "=SUM(A1)|<b>[red]" in result.format()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--hw", "loihi3"], "loihi1, loihi2"),
        (["--format", "pdf"], "json"),
        (["--limit", "0"], "above 0"),
        (["--limit", "many"], "--limit"),
        (["--threads", "0"], "--threads"),
        (["--colour"], "--colour"),
        (["--data", "nowhere.npz"], "does not exist"),
        (["--arch", "a", "--arch", "b", "--arch", "c"], "once for each"),
        (["--frame-ms", "1", "--steps", "4"], "--frame-ms"),
    ],
)
def test_a_mistake_gets_one_line(cli, arguments, cause):
    assert cause in cli.refuses("profile", "example", *arguments)


def test_data_of_the_wrong_shape(cli, tmp_path):
    np.savez(tmp_path / "x.npz", x=np.ones((2, 4, 3, 64, 64)))
    assert "[T, 3, 64, 64]" in cli.refuses("profile", "example", "--data", tmp_path / "x.npz")

import json
import re
import subprocess
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from os import environ

import numpy as np
import pandas as pd
import pytest
import torch
from selenium.webdriver.support.ui import Select, WebDriverWait

from spikewatt.data import sources
from spikewatt.data.corruptions import Condition
from spikewatt.data.samples import DataOptions
from spikewatt.data.sparse import dense
from spikewatt.importers.opening import ModelOptions, open_model
from spikewatt.render import demo, study_page
from spikewatt.studies.pair.contestants import Contest
from tests.browser import resize, sound_page

NETS = """
import torch
from torch import nn
from spikingjelly.activation_based import neuron

def snn(inputs=12, classes=3):
    return nn.Sequential(nn.Linear(inputs, classes), neuron.IFNode())

def ann(inputs=12, classes=3):
    return nn.Sequential(nn.Linear(inputs, classes))

class Leaky(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(12, 3))

    def forward(self, x):
        return self[0](x).cumsum(0)
"""
COMMAND = sys.executable, "-m", "spikewatt"


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    out = tmp_path_factory.mktemp("study")
    command = [
        *COMMAND,
        "study",
        "--limit",
        "12",
        "--hw",
        "loihi2",
        "--hw",
        "a10g",
        "--out",
        out,
        "--format",
        "json",
    ]
    return out, json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def test_the_answers_are_torchs_own_on_the_same_damage(example):
    rows = pd.read_csv(example[0] / "samples.csv").query("corruption == 'occlude' and severity == 72")
    samples = sources.load("simulated-gestures", DataOptions(limit=12))
    x = [
        dense(Condition("occlude", 4).applied(0, *own))
        for own in zip(samples.indices, (x() for x in samples), strict=True)
    ]
    for name, own in rows.groupby("model"):
        scores = (
            open_model(name, ModelOptions()).network.eval()(torch.from_numpy(np.stack(x, 1))).mean(0).detach()
        )
        assert own["sample"].tolist() == samples.indices
        assert own.confidence.to_numpy() == pytest.approx(
            (scores.amax(1) / scores.sum(1)).nan_to_num().numpy(), abs=0.02
        )


def test_noise_raises_the_snns_bill_and_leaves_a_dense_twins_alone(cli, example):
    table = pd.DataFrame(example[1]["conditions"]).set_index(["model", "corruption", "severity"]).sort_index()
    for model in json.loads(cli("profile", "example", "--limit", 12, "--format", "json"))["models"]:
        clean = table.loc[model["name"], "clean", 0]
        assert clean.loihi2_j.item() == pytest.approx(model["energy"]["loihi2"]["total_j"])
        assert (clean.accounting_j.item(), clean.accuracy.item()) == pytest.approx(
            (model["accounting_j"], model["accuracy"])
        )
    assert (table.loc["example-snn", "noise"].loihi2_change_lo > 0).all()
    assert not table.loc["example-ann"][["accounting_change", "a10g_change"]].any(axis=None)
    assert [model["control"] is not None for model in example[1]["models"]] == [False, True]


@pytest.mark.parametrize(
    ("low", "high", "words"),
    [
        (-0.1, 0.3, "no difference"),
        (0, 0.3, "no difference"),
        (0.01, 0.3, "a is better"),
        (-0.3, -0.01, "b is better"),
    ],
)
def test_a_sentence_follows_its_interval(low, high, words):
    assert study_page.verdict({"gap_lo": low, "gap_hi": high}, "ab") == words


def test_the_report_in_a_browser(example, browser):
    text = sound_page(browser, example[0] / "report.html")
    assert "SIMULATED" in text and "The shuffle control passed" in text and "nan" not in text.split()


@pytest.fixture
def own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pair_nets.py").write_text(NETS)
    y = np.arange(30) % 3
    np.savez(
        "x.npz", x=np.random.default_rng(0).poisson(0.1 + np.eye(3).repeat(4, 1)[y, None], (30, 8, 12)), y=y
    )
    for name, weight in {
        "=a<b>": torch.eye(3).repeat_interleave(4, 1) / 4,
        "b": torch.randn(3, 12),
        "wide": torch.ones(4, 12),
    }.items():
        torch.save({"0.weight": weight, "0.bias": torch.zeros(len(weight))}, f"{name}.pt")
    return "--data", "x.npz", "--arch", "pair_nets.py:snn", "--arch"


def test_any_two_models_over_seeds_and_an_interrupted_study(cli, own, tmp_path, monkeypatch, browser):
    arguments = (
        "study",
        "=a<b>.pt",
        "b.pt",
        "b.pt",
        "=a<b>.pt",
        *own,
        "pair_nets.py:ann",
        "--format",
        "json",
        "--out",
    )
    whole, answers, calls = cli(*arguments, "whole"), Contest.answers, []

    def counted(*given, **named):
        calls.append(1)
        if len(calls) == 20:
            raise KeyboardInterrupt
        return answers(*given, **named)

    monkeypatch.setattr(Contest, "answers", counted)
    with pytest.raises(AssertionError):
        cli(*arguments, "broken")
    assert cli(*arguments, "broken") == whole and len(calls) == 4 * 33 + 1
    for name in ("samples.csv", "report.html"):
        assert (tmp_path / "whole" / name).read_bytes() == (tmp_path / "broken" / name).read_bytes()
    assert json.loads(whole)["conditions"][1]["ece"] is None  # logits are no rates
    assert set(pd.read_csv("whole/samples.csv").model) == {"'=a<b>", "b"}
    assert "=a<b> against b" in sound_page(browser, tmp_path / "whole/report.html")
    assert "seed was 0 and is now 1" in cli.refuses(*arguments, "broken", "--seed", 1)
    torch.save({"0.weight": torch.ones(3, 12), "0.bias": torch.zeros(3)}, "b.pt")
    assert "model 2 was" in cli.refuses(*arguments, "broken")


def test_the_control_stops_a_twin_that_remembers(cli, own):
    arguments = "study", "b.pt", "b.pt", *own[:3], "pair_nets.py:Leaky", "--layout", "time-first"
    assert "shuffle control failed" in cli.refuses(*arguments)
    assert "no difference" in cli(*arguments, "--no-control", "--limit", 9, "--out", "other")


def test_models_that_differ_are_refused_by_name(cli, own, shared, tmp_path):
    (tmp_path / "wide.py").write_text("from pair_nets import ann\nnet = lambda: ann(classes=4)")
    assert "b.pt has 3 classes, and wide.pt has 4" in cli.refuses(
        "study", "b.pt", "wide.pt", *own, "wide.py:net"
    )
    error = cli.refuses("study", "example-snn", shared / "networks/nir_cnn/cnn_sinabs.nir")
    assert "[2, 64, 64]" in error and "[2, 34, 34]" in error
    assert "in pairs" in cli.refuses("study", "example-snn")


@contextmanager
def served(**variables):
    with subprocess.Popen(
        [*COMMAND, "serve", "--port", "0"], stderr=subprocess.PIPE, text=True, env=environ | variables
    ) as run:
        try:
            yield next(filter(None, (re.search(r"http://\S+", line) for line in run.stderr)))[0]
        finally:
            run.terminate()


@pytest.fixture(scope="module")
def server():
    with served() as address:
        assert address.startswith("http://127.0.0.1:")
        yield address


def get(address, data=None, **headers):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            urllib.request.Request(address, data, headers)
        ) as answer:
            return answer.status, json.load(answer)
    except urllib.error.HTTPError as error:
        return error.code, json.load(error)


def test_twenty_clients_get_the_studys_own_answers(server, example):
    rows = pd.read_csv(example[0] / "samples.csv").query("model == 'example-snn'").sample(40, random_state=0)
    asked = [
        f"{server}api/answer?sample={x.sample}&corruption={x.corruption}&severity={x.severity}&hold={x.hold}"
        for x in rows.itertuples()
    ]
    with ThreadPoolExecutor(20) as clients:
        for row, (status, answer) in zip(rows.itertuples(), clients.map(get, asked), strict=True):
            model = answer["models"][0]
            assert (status, answer["label"], model["prediction"]) == (200, row.label, row.prediction)
            assert (model["confidence"], model["energy_j"]["loihi2"]) == pytest.approx(
                (row.confidence, row.loihi2_j)
            )


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("sample=132", "0 to 131"),
        ("sample=-1", "sample"),
        ("sample=x", "sample"),
        ("corruption=fog", "drop"),
        ("corruption=noise&severity=nan", "0.05"),
        ("severity=3", "severity"),
        ("smaple=1", "smaple"),
        ("pair=1", "pair"),
    ],
)
def test_a_bad_request_gets_a_reason(server, query, cause):
    status, answer = get(f"{server}api/answer?{query}")
    assert status == 400 and cause in answer["error"]
    assert get(f"{server}api/answer")[0] == 200


def test_other_paths_methods_and_names(cli, server):
    assert [get(f"{server}nothing")[0], get(f"{server}api/answer", b"x")[0]] == [404, 405]
    assert get(f"{server}api/options", Host="elsewhere.invalid")[0] == 403
    assert "Cannot listen" in cli.refuses("serve", "--port", server.split(":")[2].strip("/"))


def test_the_key(browser):
    assert [demo.key_for(host, None) for host in ("127.0.0.1", "::1")] == [None, None]
    assert all(len(demo.key_for(host, None)) > 20 for host in ("0.0.0.0", "::", "192.0.2.1"))
    with served(SPIKEWATT_KEY="a b&c") as address:
        root = address.partition("?")[0]
        assert [get(root + path)[0] for path in ("", "api/options", "api/answer?key=%C3%A9")] == [401] * 3
        assert get(f"{root}api/answer", Authorization="Bearer a b&c")[0] == 200
        browser.get(address)
        wait_for(browser, "0 clean")


def wait_for(browser, shown):
    WebDriverWait(browser, 20).until(
        lambda _: browser.execute_script("return document.body.dataset.shown") == shown
    )


def test_the_demo_in_a_browser(server, browser):
    resize(browser, 360)
    browser.get(server)
    wait_for(browser, "0 clean")
    assert browser.find_element("css selector", ".verdict").text == "hand clapping (correct)"
    lit = (
        "const c = document.querySelector('canvas'); return c.getContext('2d').getImageData(0, 0, 64, "
        "64).data.filter((x, i) => i % 4 == 1 && x).length"
    )
    clean = browser.execute_script(lit)
    for menu, value in (("sample", "3"), ("corruption", "persistent"), ("severity", "0.5"), ("hold", "16")):
        Select(browser.find_element("id", menu)).select_by_value(value)
    wait_for(browser, "3 persistent-0.5-16")
    assert 0 < 2 * clean < browser.execute_script(lit)
    assert re.search(
        r"Confidence \d+%.*loihi2\s+[\d.]+ [µm]J", browser.find_element("tag name", "main").text, re.S
    )
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 360
    assert not [entry for entry in browser.get_log("browser") if entry["level"] == "SEVERE"]

"""The bank's YAML and a model's config.json, as people type and save them."""

import json

import pytest

from spikewatt import UserError
from spikewatt.importers import ping_files
from spikewatt.models import bank

BANK = """seeds: 1,2
settings:
  t_ms: 100
  input_rates: [25]
presets:
  later:
families:
  - name: A
    conditions:
      - {name: a, ceiling_hz: 2.5, images: 6000}
"""


def members(tmp_path, old="", new=""):
    (tmp_path / "bank.yaml").write_text(BANK.replace(old, new))
    return bank.members(tmp_path / "bank.yaml")


@pytest.mark.parametrize(
    ("written", "rates"),
    [
        ("[2, 5]", [2, 5]),
        ("[10,25]", [10, 25]),
        ("2; 5", [2, 5]),
        ("[5,10,25]", [5, 10, 25]),
        ("0.5,1", [0.5, 1]),
        ("2.5", [2.5]),
    ],
)
def test_a_list_of_rates(tmp_path, written, rates):
    first, second = members(tmp_path, "[25]", written)
    assert first.spec.input_rates == rates and (first.seed, second.seed) == (1, 2)


def test_a_key_with_no_value_is_left_out(tmp_path):
    assert members(tmp_path, "images: 6000", "t_ms: ")[0].spec.t_ms == 100


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2.5", "2,5", "line 10: '5' is no key: a comma"),
        ("6000", "6,000", "line 10: '000' is no key: a comma"),
        ("6000", "6.000", "line 10.*images: 6.000 could be 6 or 6000"),
        ("100", "100,5", "line 3, settings.t_ms: '100,5' is no number"),
        ("[25]", "[0,5]", "line 4, settings.input_rates: 0,5 could be one number or two"),
        ("[25]", "12,5", "12,5 could be one number or two"),
        ("[25]", "[1, 2,5, 5]", "2,5 could be one number or two"),
        ("images: 6000", "trainloop: ", "line 10.*no such key. Did you mean 'train_loop'"),
        ("t_ms: 100", "tms:", "line 3, settings.tms: no such key"),
        ("images: 6000", "train_loop", "line 10: 'train_loop' is no key"),
    ],
)
def test_a_slip_in_the_banks_file_is_named(tmp_path, old, new, message):
    with pytest.raises(UserError, match=message):
        members(tmp_path, old, new)


def dynamics(tmp_path, text, encoding="utf-8"):
    (path := tmp_path / "config.json").write_bytes(text.encode(encoding))
    return ping_files.dynamics(path, ping_files.config(path))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_as_it_is_saved(tmp_path, encoding):
    text = json.dumps(
        {"spikewatt_format": 1.0, "DT": "0.2", "tau-gaba-ms": 9, "Tau AMPA ms": 3, "seed": 42.0}
    )
    read = dynamics(tmp_path, text, encoding)
    assert (read.dt, read.tau_gaba_ms, read.tau_ampa_ms) == (0.2, 9, 3)
    assert repr(ping_files.config(tmp_path / "config.json")["seed"]) == "42"


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ('"dt": 0.1, "DT": 0.2', "'dt' twice"),
        ('"dt": true', "dt: it should be a number"),
        ('"dt": NaN', "finite"),
        ('"dt": 0,1', "line 1 column"),
        ('"dt": "0,1"', "'0,1' is no number"),
        ('"dt": 0.1, "input_rates": "12,5"', "one number or two"),
    ],
)
def test_a_slip_in_a_config_is_named(tmp_path, entries, message):
    with pytest.raises(UserError, match=message):
        dynamics(tmp_path, f'{{"tau_gaba_ms": 6, {entries}}}')

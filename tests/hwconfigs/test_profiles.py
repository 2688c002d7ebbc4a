import re

import pytest

from spikewatt import UserError
from spikewatt.hwconfigs import catalog, units
from tests.helpers import run_listing_imports

OWN = """format: 1
model: cores
energy:
  synop: {value: 23.6 pJ, grade: measured, source: our bench}
limits:
  cores: 4
  neurons_per_core: 256
"""


def read(tmp_path, text):
    (tmp_path / "mine.yaml").write_bytes(text.encode())
    return catalog.read(tmp_path / "mine.yaml")


def test_every_shipped_constant_has_a_source_and_lies_in_its_range():
    for profile in catalog.load(["all"]):
        for name, constant in profile.constants():
            assert constant.source in profile.sources and "grade" in constant.model_fields_set, (
                profile.name,
                name,
            )
        assert "widened" not in profile.note, profile.name


@pytest.mark.parametrize(
    ("text", "joules"),
    [("23.6 pJ", 23.6e-12), ("23.6e-12", 23.6e-12), ("1e-12", 1e-12), ("23.6pj", 23.6e-12), ("0.5 uJ", 5e-7)],
)
def test_quantities_mean_what_they_say(tmp_path, text, joules):
    assert read(tmp_path, OWN.replace("23.6 pJ", text)).energy.synop.value == joules


def test_a_file_as_people_save_it(tmp_path):
    saved = "\ufeff# My chip\r\n\r\n" + OWN.replace("\n", "  \r\n").replace(
        "neurons_per_core", "Neurons-per-core"
    )
    assert read(tmp_path, saved.replace("measured", "Measured")) == read(tmp_path, OWN)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("synop:", "sinop:", "line 4, energy.sinop: no such key. Did you mean 'synop'"),
        ("23.6 pJ", "23.6 mW", "line 4, energy.synop.value: 'mW' is the wrong unit"),
        ("23.6 pJ", "23.6 MJ", "wrong unit"),
        ("23.6 pJ", "-1 pJ", "line 4, energy.synop.value: -1 pJ is negative"),
        ("23.6 pJ", "'23,6 pJ'", "a point and no commas"),
        ("23.6 pJ", "0,9 pJ", "line 4: '9 pJ' is no key: a comma"),
        ("23.6 pJ", "23,6 pJ, range: [20 pJ, 30 pJ]", "line 4: '6 pJ' is no key: a comma"),
        ("23.6 pJ", "1 pJ, range: [0,9 pJ]", "range: 0,9 could be one number or two"),
        ("23.6 pJ", "1 pJ, range: [1 pJ]", "range: it should be two ends"),
        ("our bench", "Davies, IEEE Micro", "'IEEE Micro' is no key.*in quotes"),
        ("23.6 pJ", "23.6", "value: 23.6 has no unit, and 23.6 J cannot be meant"),
        ("23.6 pJ", "23.6 pJ, range: [20, 30 pJ]", "range: 20 has no unit"),
        ("limits:", "time: {synop: 3.5}\nlimits:", "time.synop.value: 3.5 has no unit"),
        ("limits:", "time: {clock: 75}\nlimits:", "time.clock.value: 75 has no unit"),
        ("limits:", "power: {static: 104}\nlimits:", "power.static.value: 104 has no unit"),
        ("limits:", "power: {static: {value: 9 mW, range: [8, 60 mW]}}\nlimits:", "8 has no unit"),
        ("cores: 4", "cores: 4\n  synapse_memory: 128", "synapse_memory: 128 has no unit"),
        ("cores: 4", "cores: 4.000", "could be 4 or 4000"),
        ("cores: 4", "cores: 4\n  axons:", "line 7, limits.axons: no such key"),
        ("23.6 pJ", ".nan", "no number"),
        ("measured", "guessed", "line 4, energy.synop.grade"),
        ("cores: 4", "cores: 0", "line 6, limits.cores"),
        ("  cores: 4\n", "", "line 5, limits.cores: it is missing"),
        ("cores: 4", "cores: 4\n  cores: 8", "line 7: 'cores' is given twice"),
        ("  cores", "\tcores", "line 6"),
        ("model: cores", "model: chip", "line 2, model: choose from"),
        ("format: 1", "format: 2", "format 2"),
    ],
)
def test_a_mistake_is_named_with_its_place(tmp_path, old, new, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, OWN.replace(old, new))


@pytest.mark.parametrize("name", ["loihi1", "spinnaker2", "tde"])
def test_no_constant_is_misread_with_a_decimal_comma_or_without_its_unit(tmp_path, name):
    text = catalog.locate(name).read_text("utf-8")
    quantities = list(re.finditer(r"(?:value: |\[|[JsW], )([\d.]+) ([pnµmM](?:J|s|W|Hz))", text))
    assert quantities
    for quantity in quantities:
        for slip in (quantity[1], f"{float(quantity[1])} {quantity[2]}".replace(".", ",")):
            with pytest.raises(UserError):
                read(tmp_path, text[: quantity.start(1)] + slip + text[quantity.end() :])


def test_a_blank_key_and_a_bare_number_that_can_be_meant(tmp_path):
    more = "time: {synop: 3.5e-9, tick: 0.001}\npower:\n  static: 0.1\nnote:\nlimits:"
    profile = read(tmp_path, OWN.replace("limits:", more))
    assert [x.value for _, x in profile.constants()] == [23.6e-12, 3.5e-9, 0.001, 0.1]


def test_a_value_past_its_range_stands_and_widens_it(cli, tmp_path):
    profile = read(tmp_path, OWN.replace("23.6 pJ", "10 pJ, range: [20 pJ, 30 pJ]").replace("s: 4", "s: 999"))
    assert [profile.energy.synop.at(bound) for bound in (-1, 0, 1)] == [10e-12, 10e-12, 30e-12]
    page = " ".join(cli("hw", tmp_path / "mine.yaml").split())
    assert "10.0 pJ – 30.0 pJ" in page and "range of energy.synop is widened" in page
    page = " ".join(cli("profile", "example-snn", "--hw", tmp_path / "mine.yaml", "--limit", 1).split())
    assert "range of energy.synop is widened" in page


def test_nested_aliases_are_refused_at_once(tmp_path):
    levels = "".join(f"l{i + 1}: &l{i + 1} [{', '.join([f'*l{i}'] * 9)}]\n" for i in range(12))
    with pytest.raises(UserError, match="past the limit"):
        read(tmp_path, "l0: &l0 [x]\n" + levels)


@pytest.mark.parametrize(
    ("value", "unit", "text"),
    [
        (999.6e-6, "J", "1.00 mJ"),
        (-1.5e-9, "J", "-1.50 nJ"),
        (0, "J", "0 J"),
        (12, "", "12"),
        (1200, "", "1.20 k"),
    ],
)
def test_figures_have_three_digits(value, unit, text):
    assert units.show(value, unit) == text


def test_the_hw_command(cli, tmp_path):
    assert all(name in cli("hw") for name in catalog.names())
    for name in catalog.names():
        assert max(map(len, cli("hw", name).splitlines())) <= 80
    assert "Davies" in cli("hw", "LOIHI2") and "23.6 pJ" in cli("hw", "loihi2")
    cli("hw", "loihi2", "--copy", tmp_path / "mine.yaml")
    own, original = catalog.load([tmp_path / "mine.yaml", "loihi2"])
    assert own.name == "mine" and own.energy == original.energy
    assert "exists already" in cli.refuses("hw", "odin", "--copy", tmp_path / "mine.yaml")
    assert "loihi2" in cli.refuses("hw", "loihi3")


@pytest.mark.parametrize("arguments", [["hw"], ["--help"], ["profile", "--help"]])
def test_light_commands_load_nothing_heavy(arguments):
    done = run_listing_imports(*arguments)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "typer" in loaded and not loaded & {"torch", "numba", "numpy"}

"""Reports and exports stay as they are, key for key and in the same order, unless a change is meant."""

import gzip
import json

import pytest

from tests.deploy.runtimes import needs_lava
from tests.pinned import spread

PINNED = json.loads(gzip.decompress(spread.PINNED.read_bytes()))
EXPORTS = [
    pytest.param(name, to, marks=[needs_lava] if to == "lava" else [])
    for name, (*_, targets) in spread.MODELS.items()
    for to in targets
]


def leaves(data, path=""):
    if not isinstance(data, dict | list) or not data:
        return {path: str(data) if isinstance(data, dict | list) else data}
    items = data.items() if isinstance(data, dict) else enumerate(data)
    return {where: leaf for key, part in items for where, leaf in leaves(part, f"{path}/{key}").items()}


def assert_same(now, pinned):
    assert list(leaves(now)) == list(leaves(pinned))
    near = {
        at: pytest.approx(x, rel=1e-9, abs=0) if type(x) is float else x for at, x in leaves(pinned).items()
    }
    assert leaves(now) == near


@pytest.mark.parametrize("name", spread.MODELS)
def test_a_report(name):
    assert_same(spread.report(name), PINNED[name])


@pytest.mark.parametrize(("name", "to"), EXPORTS)
def test_an_export(name, to, tmp_path):
    assert_same(spread.exported(name, to, tmp_path), PINNED[f"{name}, to {to}"])

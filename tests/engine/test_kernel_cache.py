"""A damaged cache of compiled kernels mends itself."""

import runpy

import pytest

SOURCE = """
from spikewatt.engine.kernels.compiling import compiled

@compiled
def double(x):
    return 2 * x
"""


def flipped(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize(
    ("suffix", "damage"),
    [
        ("nbi", lambda _: b""),
        ("nbi", lambda content: content[:-20]),
        ("nbc", lambda content: bytes(len(content))),
        ("nbc", lambda content: content[:100]),
        ("nbc", flipped),
    ],
)
def test_it_is_compiled_again_once(tmp_path, monkeypatch, suffix, damage):
    def comes_from_the_cache():
        double = runpy.run_path(str(tmp_path / "kernel.py"), run_name="__main__")["double"]
        assert double(21) == 42
        return bool(double.stats.cache_hits)

    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "kernel.py").write_text(SOURCE)
    assert [comes_from_the_cache(), comes_from_the_cache()] == [False, True]
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    assert [comes_from_the_cache(), comes_from_the_cache()] == [False, True]

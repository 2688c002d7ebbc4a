"""The package as a user gets it, away from the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_example_runs_once_installed(tmp_path, source):
    def run(*command, **options):
        return subprocess.run(
            command, cwd=tmp_path, check=True, capture_output=True, text=True, **options
        ).stdout

    pip, alone = (sys.executable, "-m", "pip"), ("--no-deps", "--no-build-isolation")
    if source == "wheel":
        run(*pip, "wheel", *alone, ROOT)
    elif not (ROOT / ".git").exists():
        pytest.skip("this copy is no git checkout")
    run(*pip, "install", *alone, "--target", "site", next(tmp_path.glob("*.whl"), f"git+{ROOT.as_uri()}"))
    apart = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    assert str(tmp_path) in run(
        sys.executable, "-c", "import spikewatt; print(spikewatt.__file__)", env=apart
    )
    table = run(sys.executable, "site/bin/profile", "--hw", "loihi2", "example", "--limit", "3", env=apart)
    assert "SIMULATED" in table and "on the chip" in table

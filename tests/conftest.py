import os
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
os.environ.setdefault("LOGURU_LEVEL", "ERROR")


@pytest.fixture(scope="session", autouse=True)
def own_folders(tmp_path_factory):
    os.environ["SPIKEWATT_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["SPIKEWATT_DATA"] = str(tmp_path_factory.mktemp("data"))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def shared():
    folder = Path(os.environ.get("SPIKEWATT_TEST_DATA") or Path(__file__).parents[2] / "shared" / "data")
    if not folder.is_dir():
        pytest.skip("the real data is absent: put it in ../shared/data, or set SPIKEWATT_TEST_DATA")
    return folder


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs `spikewatt ...` in this process. `cli.refuses` wants one line of error, and returns it."""
    from spikewatt.cli import main
    from spikewatt.engine.kernels.compiling import COMPILING

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["spikewatt", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        return stop.value.code or 0, out, err.replace(f"{COMPILING}\n", "")

    def run(*arguments):
        status, out, err = call(*arguments)
        assert status == 0, err
        return out

    def refuses(*arguments):
        status, out, err = call(*arguments)
        assert status != 0 and out == ""
        assert err.startswith("error: ") and err.count("\n") == 1 and "This is a fault" not in err, err
        return err

    run.refuses = refuses
    return run


@pytest.fixture(scope="session")
def browser():
    from tests.browser import chromium

    with chromium() as own:
        yield own

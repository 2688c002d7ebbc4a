"""The Python 3.10 environment in which exports are run by Lava."""

import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from platformdirs import user_data_path

from spikewatt.errors import UserError
from spikewatt.stopping import clearing

REQUIREMENT = "lava-nc==0.10.0"
NOT_HERE = "spikewatt cannot run Lava on Windows, and can in WSL"


def runs_here() -> bool:
    """Lava is many processes, which only a process group can end together."""
    return hasattr(os, "killpg")


def _default() -> Path:
    return user_data_path("spikewatt") / "lava-0.10.0"


def interpreter() -> Path | None:
    if named := os.environ.get("SPIKEWATT_LAVA_PYTHON"):
        if not (found := shutil.which(named)):
            raise UserError(
                f"SPIKEWATT_LAVA_PYTHON is {named!r}, which is no program. Name a Python that has Lava."
            )
        return Path(found).absolute()
    return _default() / "bin/python" if (_default() / "ready").exists() else None


def call(command: Sequence[object], seconds: float | None = None, **variables: str) -> tuple[int | None, str]:
    """Its status, or None once the time is up, and its last line. None of its processes outlives the call."""

    def kill() -> None:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)

    words, environment, status = list(map(str, command)), os.environ | variables, None
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(words, stdout=log, stderr=log, env=environment, start_new_session=True) as child,
    ):
        with clearing(kill), suppress(subprocess.TimeoutExpired):
            status = child.wait(seconds)
        log.seek(0)
        return status, (log.read().strip().splitlines() or ["no message"])[-1][:200]


def install(folder: Path | None = None) -> Path:
    """Returns the interpreter. An environment that is there already is kept."""
    if not runs_here():
        raise UserError(f"{NOT_HERE}. Run this there.")
    folder = (folder or _default()).absolute()
    python = folder / "bin/python"
    if (folder / "ready").exists():
        return python
    if not python.exists() and folder.exists() and any(folder.iterdir()):
        raise UserError(f"{folder} holds other files. Name a new folder.")
    ways = [["python3.10", "-m", "venv", folder], ["uv", "venv", "--seed", "--python", "3.10", folder]]
    ways += [
        [tool, "create", "-y", "-p", folder, "-c", "conda-forge", "python=3.10", "pip"]
        for tool in ("micromamba", "conda")
    ]
    for command in ways:
        if not python.exists() and shutil.which(str(command[0])):
            call(command, PYENV_VERSION="3.10")
    if not python.exists():
        raise UserError(
            "Lava needs Python 3.10. Install python3.10, uv, micromamba or conda, and run this again."
        )
    status, last = call([python, "-m", "pip", "install", "-q", "--disable-pip-version-check", REQUIREMENT])
    if status:
        raise UserError(f"pip could not install {REQUIREMENT} ({last}). Try again.")
    (folder / "ready").touch()
    return python

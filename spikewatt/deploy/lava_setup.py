"""The Python 3.10 environment in which exports are run by Lava."""

import os
import shutil
import subprocess
from pathlib import Path

from platformdirs import user_data_path

from spikewatt.errors import UserError

REQUIREMENT = "lava-nc==0.10.0"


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


def install(folder: Path | None = None) -> Path:
    """Returns the interpreter. An environment that is there already is kept."""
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
            subprocess.run(
                list(map(str, command)), capture_output=True, env=os.environ | {"PYENV_VERSION": "3.10"}
            )
    if not python.exists():
        raise UserError(
            "Lava needs Python 3.10. Install python3.10, uv, micromamba or conda, and run this again."
        )
    done = subprocess.run([python, "-m", "pip", "install", REQUIREMENT], capture_output=True, text=True)
    if done.returncode:
        raise UserError(
            f"pip could not install {REQUIREMENT} ({done.stderr.strip().splitlines()[-1]}). Try again."
        )
    (folder / "ready").touch()
    return python

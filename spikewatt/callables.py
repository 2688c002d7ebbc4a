"""Users' own code, named on the command line as FILE.py:callable or module:callable."""

import importlib
import importlib.util
import re
import site
import sys
import sysconfig
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from spikewatt.errors import UserError, blame
from spikewatt.files import require


def names_code(text: str) -> bool:
    return re.fullmatch(r".+:[A-Za-z_][\w.]*", text) is not None and not Path(text).exists()


def make_importable(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))


def own_modules() -> list[ModuleType]:
    """The loaded modules that are the user's own files, and belong to no installed package."""
    homes = (*sysconfig.get_paths().values(), site.getusersitepackages(), *site.getsitepackages())
    files = {
        name: str(vars(x).get("__file__")) for name, x in list(sys.modules.items()) if type(x) is ModuleType
    }
    own = (name for name, file in files.items() if file.endswith(".py") and not file.startswith(homes))
    return [
        sys.modules[x] for x in own if x.partition(".")[0] != "spikewatt" and sys.modules[x].__name__ == x
    ]


@cache
def _run(path: Path, _changed: int) -> ModuleType:
    make_importable(path.parent)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(path.stem, module)  # where a pickle of its classes will look
    arguments, sys.argv = sys.argv, [str(path)]  # a training script may parse its own options
    try:
        spec.loader.exec_module(module)
    except SystemExit:
        raise UserError(
            f'{path} exits when imported. Put its script under if __name__ == "__main__".'
        ) from None
    finally:
        sys.argv = arguments
    return module


def load(text: str) -> Callable[..., Any]:
    where, _, name = text.rpartition(":")
    with blame(f"{where} cannot be imported", "Make it importable, or run with --debug for the traceback."):
        if where.endswith(".py"):
            path = Path(where).expanduser()
            require(path, "Name the file that defines it, as FILE.py:callable.")
            found: Any = _run(path.resolve(), path.stat().st_mtime_ns)
        else:
            make_importable(Path.cwd())
            found = importlib.import_module(where)
    for part in name.split("."):
        if not hasattr(found, part):
            raise UserError(f"{where} defines no {name!r}. Name one of its classes or functions.")
        found = getattr(found, part)
    if not callable(found):
        raise UserError(f"{text} cannot be called. Name a class or a function.")
    return found

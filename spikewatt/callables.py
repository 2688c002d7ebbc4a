"""Users' own code, named on the command line as FILE.py:callable or module:callable."""

import ast
import importlib
import importlib.machinery
import importlib.util
import re
import site
import sys
import sysconfig
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from spikewatt.errors import UserError, blame
from spikewatt.files import require

_MOST_FOLDERS_UP = 6  # from a file to its repository's root


def names_code(text: str) -> bool:
    return re.fullmatch(r".+:[A-Za-z_][\w.]*", text) is not None and not Path(text).exists()


def make_importable(folder: Path) -> None:
    """Put a folder first among those that modules are imported from."""
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]


def _library_folders() -> tuple[str, ...]:
    return (*sysconfig.get_paths().values(), site.getusersitepackages(), *site.getsitepackages())


def own_modules() -> list[ModuleType]:
    """The loaded modules that are the user's own files, and belong to no installed package."""
    homes = _library_folders()
    files = {
        name: str(vars(x).get("__file__")) for name, x in list(sys.modules.items()) if type(x) is ModuleType
    }
    own = (name for name, file in files.items() if file.endswith(".py") and not file.startswith(homes))
    return [
        sys.modules[x] for x in own if x.partition(".")[0] != "spikewatt" and sys.modules[x].__name__ == x
    ]


def _imports_of(path: Path) -> tuple[set[str], int]:
    """The top-level names that a file imports, and how many folders its relative imports go up."""
    names, level = set[str](), 0
    for node in ast.walk(ast.parse(path.read_bytes(), path)):
        if isinstance(node, ast.Import):
            names.update(alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level:
            level = max(level, node.level)
        elif isinstance(node, ast.ImportFrom) and node.module:
            names.add(node.module.partition(".")[0])
    return names, level


def _defines(folder: Path, name: str) -> bool:
    return (folder / f"{name}.py").is_file() or any((folder / name).glob("*.py"))


def _forget_namesakes(folder: Path, names: Iterable[str]) -> None:
    """Many repositories have a `models`. One that was imported from elsewhere must not stand in for this."""
    own = {module.__name__: Path(module.__file__ or "") for module in own_modules()}
    for name in names:
        loaded = [file for module, file in own.items() if module.partition(".")[0] == name]
        if any(not file.resolve().is_relative_to(folder) for file in loaded):
            for module in [module for module in sys.modules if module.partition(".")[0] == name]:
                del sys.modules[module]


def _is_installed(name: str) -> bool:
    if name in sys.stdlib_module_names:
        return True
    return importlib.machinery.PathFinder.find_spec(name, list(_library_folders())) is not None


def _name_for(path: Path) -> str:
    """Put on the path the folders that a file's imports need, and return the file's name as a module.

    Those are its own folder, and the nearest one above that holds what it imports: its repository's root.
    """
    imported, level = _imports_of(path)
    folders = list(path.parents)[:_MOST_FOLDERS_UP]
    needed: dict[Path, list[str]] = {path.parent: []}
    for name in sorted(imported):
        home = next((folder for folder in folders if _defines(folder, name)), None)
        if home == path.parent or (home is not None and not _is_installed(name)):
            needed.setdefault(home, []).append(name)
    parts = [path.stem]
    if level:
        while level < len(folders) - 1 and (folders[level] / "__init__.py").is_file():
            level += 1
        parts = list(path.with_suffix("").relative_to(path.parents[level]).parts)
        needed.setdefault(path.parents[level], []).append(parts[0])
    for folder, names in sorted(needed.items()):
        _forget_namesakes(folder, names)
        make_importable(folder)
    return ".".join(parts)


@cache
def _run(path: Path, _changed: int) -> ModuleType:
    name = _name_for(path)
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(name, module)  # where a pickle of its classes will look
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

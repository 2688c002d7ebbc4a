"""Finds and reads profiles."""

import re
from collections.abc import Sequence
from pathlib import Path

from spikewatt import configs
from spikewatt.errors import UserError
from spikewatt.files import write_new
from spikewatt.hwconfigs.schema import FORMAT, MODELS, Profile

FOLDER = Path(__file__).parent


def names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.yaml"))


def read(path: Path) -> Profile:
    found = configs.read(path, FORMAT, "Start one with: spikewatt hw loihi2 --copy FILE.yaml")
    model = found.given["model"] = str(found.given.get("model", "")).lower()
    if model not in MODELS:
        line = found.lines.get(("model",), 1)
        raise UserError(f"{path}, line {line}, model: choose from {', '.join(MODELS)}.")
    return found.as_a(MODELS[model], name=path.stem)


def locate(name: str | Path) -> Path:
    if isinstance(name, str) and name.lower() in names():
        return FOLDER / f"{name.lower()}.yaml"
    path = Path(name).expanduser()
    if path.suffix.lower() not in (".yaml", ".yml") and not path.is_file():
        raise UserError(
            f"There is no hardware {str(name)!r}. Give a YAML file, or one of: {', '.join(names())}."
        )
    return path


def load(wanted: str | Path | Sequence[str | Path]) -> list[Profile]:
    wanted = [wanted] if isinstance(wanted, str | Path) else wanted
    each = [x for name in wanted for x in (names() if str(name).lower() == "all" else [name])]
    found: dict[str, Profile] = {}
    for path in dict.fromkeys(map(locate, each)):
        profile = read(path)
        if found.setdefault(profile.name, profile) is not profile:
            raise UserError(f"Two profiles are named {profile.name!r}. Change the name in {path}.")
    return list(found.values())


def copy(name: str, target: Path) -> None:
    """Start a user's own file. Its name is then the file's."""
    source = locate(name)
    read(source)
    write_new(target, re.sub(rb"(?m)^name:.*\n", b"", source.read_bytes()))

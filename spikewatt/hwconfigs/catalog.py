"""Finds and reads profiles. A mistake in a file is named with its line and key."""

import difflib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError

from spikewatt import limits
from spikewatt.errors import UserError, blame
from spikewatt.files import atomic, require
from spikewatt.hwconfigs.schema import FORMAT, MODELS, Profile

FOLDER = Path(__file__).parent
Place = tuple[str | int, ...]
_ENTRIES = 10_000


def names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.yaml"))


def _plain(root: yaml.Node | None, path: Path, lines: dict[Place, int]) -> Any:
    """Text, lists and dictionaries with keys in lower case. Values stay text, for the schema to read."""

    def convert(node: yaml.Node, place: Place) -> Any:
        lines.setdefault(place, node.start_mark.line + 1)
        limits.check(f"Entries in {path}", len(lines), _ENTRIES, "Write it without aliases.")
        limits.check(f"Levels of nesting in {path}", len(place), limits.NESTING, "Write it without aliases.")
        if isinstance(node, yaml.ScalarNode):
            return node.value
        if isinstance(node, yaml.SequenceNode):
            return [convert(item, (*place, index)) for index, item in enumerate(node.value)]
        found = {}
        for key, item in node.value:
            name = re.sub("[- ]", "_", str(key.value).strip().lower())
            if (*place, name) in lines:
                raise UserError(f"{path}, line {key.start_mark.line + 1}: {name!r} is given twice. Keep one.")
            lines[(*place, name)] = key.start_mark.line + 1
            if not item.tag.endswith(":null"):
                found[name] = convert(item, (*place, name))
        return found

    return root and convert(root, ())


def _keys(kind: Any, place: Place) -> list[str]:
    """The keys that the schema allows at a place."""
    while not (isinstance(kind, type) and issubclass(kind, BaseModel)):
        kind = get_args(kind)[0]
    inner = [key for key in place if isinstance(key, str)]
    return (
        _keys(kind.model_fields[inner[0]].annotation, tuple(inner[1:])) if inner else list(kind.model_fields)
    )


def _explained(kind: type[Profile], errors: Sequence[Any], path: Path, lines: dict[Place, int]) -> UserError:
    error = min(errors, key=lambda error: error["type"] != "extra_forbidden")  # a misspelt key is missing too
    place, message = (
        error["loc"],
        error["msg"].removeprefix("Value error, ").replace("Input should", "it should"),
    )
    if error["type"] == "extra_forbidden":
        known = _keys(kind, place[:-1])
        close = difflib.get_close_matches(place[-1], known, 1)
        message = (
            f"no such key. Did you mean {close[0]!r}?" if close else f"no such key. Use {', '.join(known)}"
        )
    elif error["type"] == "missing":
        message = "it is missing. Add it"
    elif error["type"] == "model_type":
        message = f"it should hold keys: {', '.join(_keys(kind, place))}"
    line = next(lines[place[:length]] for length in range(len(place), -1, -1) if place[:length] in lines)
    return UserError(
        f"{path}, line {line}, {'.'.join(map(str, place))}: {message}{'.' * (message[-1] != '?')}"
    )


def read(path: Path) -> Profile:
    require(path, "Start one with: spikewatt hw loihi2 --copy FILE.yaml")
    limits.check(f"Bytes in {path}", path.stat().st_size, limits.TEXT_BYTES)
    lines: dict[Place, int] = {}
    with blame(f"{path} is not YAML", "Save it as UTF-8 text."):
        try:
            given = _plain(yaml.compose(path.read_bytes(), yaml.SafeLoader), path, lines)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise UserError(
                f"{path}, line {line}: {error.problem}. Indent with spaces; put # before a title."
            ) from None
    if not isinstance(given, dict):
        raise UserError(f"{path} holds no keys. Start one with: spikewatt hw loihi2 --copy FILE.yaml")
    if given.get("format", str(FORMAT)) != str(FORMAT):
        raise UserError(
            f"{path} has format {given['format']}, and this spikewatt reads {FORMAT}. Upgrade spikewatt."
        )
    given["model"] = str(given.get("model", "")).lower()
    if given["model"] not in MODELS:
        raise UserError(f"{path}, line {lines.get(('model',), 1)}, model: choose from {', '.join(MODELS)}.")
    try:
        return MODELS[given["model"]].model_validate({"name": path.stem} | given)
    except ValidationError as error:
        raise _explained(MODELS[given["model"]], error.errors(), path, lines) from None


def locate(name: str | Path) -> Path:
    if isinstance(name, str) and name.lower() in names():
        return FOLDER / f"{name.lower()}.yaml"
    path = Path(name).expanduser()
    if path.suffix.lower() not in (".yaml", ".yml") and not path.is_file():
        raise UserError(
            f"There is no hardware {str(name)!r}. Give a YAML file, or one of: {', '.join(names())}."
        )
    return path


def load(wanted: Sequence[str | Path]) -> list[Profile]:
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
    if target.exists():
        raise UserError(f"{target} exists already. Give another name.")
    with atomic(target) as draft:
        draft.write_bytes(re.sub(rb"(?m)^name:.*\n", b"", source.read_bytes()))

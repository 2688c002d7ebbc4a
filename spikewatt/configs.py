"""Settings from a YAML file or from options, checked by a schema. A mistake is named with its place."""

import difflib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args, get_origin

import yaml
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from spikewatt import limits
from spikewatt.errors import UserError, blame
from spikewatt.files import check_format, require

Place = tuple[str | int, ...]
Item = TypeVar("Item")
Kind = TypeVar("Kind", bound=BaseModel)
_ENTRIES = 10_000
_DECIMAL_COMMA = re.compile(r"(?<![\w.,+-])(\d+),(\d+)(?![\d.]|,\d)")  # not in 1,2,3 or 0.5,1


def lower(value: Any) -> str:
    return str(value).strip().lower()


def normal_key(text: Any) -> str:
    return re.sub("[- ]", "_", lower(text))


class _WrittenList(list[Any]):
    """A list from a file, with the text of its items and the commas between them."""

    written = ""


def refuse_decimal_commas(value: Any) -> Any:
    """In a list of numbers that may have fractions, 2,5 could be one number or two.

    It is two in brackets that space none of their commas, as in [10,25], unless the first is 0.
    """
    written = value if isinstance(value, str) else getattr(value, "written", "")
    pair = _DECIMAL_COMMA.search(written)
    if pair and (isinstance(value, str) or ", " in written.removeprefix(", ") or pair[1] == "0"):
        raise ValueError(
            f"{pair[0]} could be one number or two. Write {pair[1]}.{pair[2]}, or put a space after the comma"
        )
    return value


def refuse_thousands_point(value: Any) -> Any:
    """A whole number written as 1.000 could be one or a thousand."""
    if isinstance(value, str) and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", value):
        raise ValueError(f"{value} could be {float(value):g} or {value.replace('.', '')}. Write one of those")
    return value


def _listed(value: Any) -> Any:
    """One value, or several with commas between them, stand for a list."""
    if isinstance(value, str):
        return re.split(r"\s*[,;]\s*|\s+", value.strip())
    return value if isinstance(value, list | tuple) else [value]


def _without_blanks(entries: Any) -> Any:
    return {key: x for key, x in entries.items() if x is not None} if isinstance(entries, dict) else entries


Several = Annotated[list[Item], BeforeValidator(_listed)]
Reals = Annotated[list[Item], BeforeValidator(_listed), BeforeValidator(refuse_decimal_commas)]
Named = Annotated[dict[str, Item], BeforeValidator(_without_blanks)]  # under keys of the user's choice


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _filled_in(cls, entries: Any) -> Any:
        return _filled(cls, entries) if isinstance(entries, dict) else entries

    @field_validator("*", mode="before")
    @classmethod
    def _plain_number(cls, value: Any, field: ValidationInfo) -> Any:
        kind = cls.model_fields[str(field.field_name)].annotation
        if kind in (int, float) and isinstance(value, bool):
            raise ValueError("it should be a number")
        return refuse_thousands_point(value) if kind is int else value


def _filled(kind: type[BaseModel], entries: Mapping[str, Any]) -> dict[str, Any]:
    """A key with no value counts as left out. One that is unknown stays, so that it is refused."""
    return {key: x for key, x in entries.items() if x is not None or key not in kind.model_fields}


def _spaced_as_written(node: yaml.SequenceNode) -> str:
    text, end = "", -1
    for item in node.value:
        text += "," if item.start_mark.index == end + 1 else ", "
        text += item.value if isinstance(item, yaml.ScalarNode) else ""
        end = item.end_mark.index
    return text


def _plain(root: yaml.Node | None, path: Path, lines: dict[Place, int]) -> Any:
    """Text, lists and dictionaries with keys in lower case. Values stay text, for the schema to read."""

    def convert(node: yaml.Node, place: Place) -> Any:
        lines.setdefault(place, node.start_mark.line + 1)
        limits.check(f"Entries in {path}", len(lines), _ENTRIES, "Write it without aliases.")
        limits.check(f"Levels of nesting in {path}", len(place), limits.NESTING, "Write it without aliases.")
        if isinstance(node, yaml.ScalarNode):
            return node.value
        if isinstance(node, yaml.SequenceNode):
            items = _WrittenList(convert(item, (*place, index)) for index, item in enumerate(node.value))
            items.written = _spaced_as_written(node)
            return items
        assert isinstance(node, yaml.MappingNode)
        entries = {}
        for key, item in node.value:
            name, line = normal_key(key.value), key.start_mark.line + 1
            if (*place, name) in lines:
                raise UserError(f"{path}, line {line}: {name!r} is given twice. Keep one.")
            lines[(*place, name)] = line
            blank = item.tag.endswith(":null")
            no_colon = item.end_mark.index == key.end_mark.index
            if blank and node.flow_style and (no_colon or name[:1].isdigit()):
                raise UserError(
                    f"{path}, line {line}: {str(key.value)[:40]!r} is no key: a comma ends an entry in "
                    "{ }. Write numbers with a point and no commas, and put text with commas in quotes."
                )
            entries[name] = None if blank else convert(item, (*place, name))
        return entries

    return root and convert(root, ())


def _keys(kind: Any, place: Place) -> list[str]:
    """The keys that the schema allows at a place."""
    while not (isinstance(kind, type) and issubclass(kind, BaseModel)):
        place, kind = place[get_origin(kind) in (list, dict) :], get_args(kind)[get_origin(kind) is dict]
    return _keys(kind.model_fields[str(place[0])].annotation, place[1:]) if place else list(kind.model_fields)


def _mistake(kind: type[BaseModel], errors: ValidationError) -> tuple[Place, str]:
    error = min(
        errors.errors(), key=lambda x: x["type"] != "extra_forbidden"
    )  # a misspelt key is missing too
    place, message = (
        error["loc"],
        error["msg"].removeprefix("Value error, ").replace("Input should", "it should"),
    )
    if error["type"] == "extra_forbidden":
        known = _keys(kind, place[:-1])
        close = difflib.get_close_matches(str(place[-1]), known, 1)
        message = (
            f"no such key. Did you mean {close[0]!r}?" if close else f"no such key. Use {', '.join(known)}"
        )
    elif error["type"] in ("float_parsing", "int_parsing"):
        number = "whole number" if error["type"] == "int_parsing" else "number"
        message = f"{error['input'][:40]!r} is no {number}. Write it with no commas and no unit"
    elif error["type"] == "missing":
        message = "it is missing. Add it"
    elif error["type"] == "model_type":
        message = f"it should hold keys: {', '.join(_keys(kind, place))}"
    elif error["type"] == "string_pattern_mismatch":
        message = "it names a folder. Use letters, digits, dots and hyphens"
    return place, message + "." * (message[-1] != "?")


@dataclass(frozen=True)
class Document:
    path: Path
    given: dict[str, Any]
    lines: dict[Place, int]

    def as_a(self, kind: type[Kind], **defaults: Any) -> Kind:
        return self.merged(kind, {(): defaults | _filled(kind, self.given)})

    def merged(self, kind: type[Kind], parts: Mapping[Place, Mapping[str, Any]]) -> Kind:
        """Settings from several places in the file, of which the later win."""
        try:
            return kind.model_validate(
                {key: x for part in parts.values() for key, x in _filled(kind, part).items()}
            )
        except ValidationError as errors:
            own, message = _mistake(kind, errors)
        place = (
            *next((at for at in reversed(list(parts)) if own and own[0] in parts[at]), list(parts)[-1]),
            *own,
        )
        lines = [
            f"line {self.lines[place[:end]]}" for end in range(len(place) + 1) if place[:end] in self.lines
        ]
        where = [str(self.path), *lines[-1:], ".".join(map(str, place))]
        raise UserError(f"{', '.join(filter(None, where))}: {message}")


def read(path: Path, latest: int, way_out: str) -> Document:
    """`latest` is the newest format that the caller knows."""
    require(path, way_out)
    limits.check(f"Bytes in {path}", path.stat().st_size, limits.TEXT_BYTES)
    lines: dict[Place, int] = {}
    with blame(f"{path} is not YAML", "Save it as UTF-8 text."):
        try:
            given = _plain(yaml.compose(path.read_bytes(), yaml.SafeLoader), path, lines)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise UserError(
                f"{path}, line {line}: {error.problem}. Indent with plain spaces, put one after each colon, "
                "and put # before a title."
            ) from None
    if not isinstance(given, dict):
        raise UserError(f"{path} holds no keys. {way_out}")
    check_format(path, given.pop("format", None) or latest, latest)
    return Document(path, given, lines)


def overridden(settings: Kind, options: Mapping[str, Any], flag: str = "--") -> Kind:
    """With the command's options, where they are given, in place of its own."""
    given = {normal_key(key): value for key, value in options.items() if value is not None}
    try:
        return settings.model_validate(settings.model_dump() | given)
    except ValidationError as errors:
        place, message = _mistake(type(settings), errors)
    named = f"{flag}{str(place[0]).replace('_', '-')} is {given[str(place[0])]}: " if place else ""
    raise UserError(named + message)

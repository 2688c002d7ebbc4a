"""Hardware profiles as pages: the list of all, and one with its sources."""

from collections.abc import Sequence
from typing import Any

from spikewatt.hwconfigs.schema import GRADES, Profile, Sourced
from spikewatt.hwconfigs.units import show
from spikewatt.render.blocks import Block, Heading, Table


def listing(profiles: Sequence[Profile]) -> list[Block]:
    rows = []
    for profile in profiles:
        priced = getattr(profile, "energy", None) or profile.model in ("dense", "units")
        gives = "fit" if not priced else "energy, latency, fit" if hasattr(profile, "limits") else "energy"
        grades = [x.grade for _, x in profile.constants()] + [
            getattr(profile, "limits", Sourced(grade="measured")).grade
        ]
        grade = max(grades, key=GRADES.index)
        rows.append([profile.name, profile.title, gives, grade])
    return [
        Table(["name", "what it is", "gives", "grade"], rows, range(4)),
        "The grade is that of a profile's weakest constant. See one with: spikewatt hw NAME. "
        "Start your own with: spikewatt hw NAME --copy FILE.yaml",
    ]


def _plain(value: Any) -> str:
    if isinstance(value, list):
        return ("; " if value and hasattr(value[0], "model_dump") else ", ").join(map(_plain, value))
    if hasattr(value, "model_dump"):
        return ", ".join(f"{key} {_plain(x)}" for key, x in value)
    return (
        {True: "yes", False: "no"}[value]
        if isinstance(value, bool)
        else f"{value:,}"
        if isinstance(value, int)
        else str(value)
    )


def details(profile: Profile) -> list[Block]:
    sources: dict[str, int] = {}

    def mark(item: Sourced) -> str:
        return f"[{sources.setdefault(profile.source_of(item), len(sources) + 1)}]"

    rows = [
        [
            name,
            show(x.value, x.unit),
            " – ".join(show(end, x.unit) for end in x.range or ()),
            x.grade,
            mark(x),
        ]
        for name, x in profile.constants()
    ]
    blocks: list[Block] = [
        Heading(f"{profile.name}: {profile.title}"),
        profile.note or "A profile of your own.",
    ]
    blocks.append(Table(["constant", "value", "range", "grade", "source"], rows, (0, 3, 4)))
    if limits := getattr(profile, "limits", None):
        rows = [[key, _plain(x)] for key, x in limits if x is not None and key not in Sourced.model_fields]
        blocks.append(Table(["limit", f"{limits.grade} {mark(limits)}"], rows, (0, 1)))
    return [*blocks, *(f"[{number}] {source}." for source, number in sources.items())]

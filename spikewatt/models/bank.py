"""The bank's file: families of conditions, each trained with several seeds."""

import fnmatch
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from spikewatt import configs, limits
from spikewatt.errors import UserError, choice
from spikewatt.models.ping import Dynamics

FORMAT = 1
BUILT_IN = Path(__file__).with_name("bank.yaml")
PUBLISHED = "published"
_Width = Annotated[int, Field(gt=0, le=16_384, multiple_of=16)]
_Name = Annotated[str, Field(pattern=r"^\w[\w .+-]{0,60}$")]  # it names a folder


class Spec(Dynamics):
    """One network and its training. The defaults are the published PING's."""

    excitatory: _Width = 1024
    inhibitory: _Width = 256
    loop: NonNegativeFloat = 1.0
    train_loop: bool = False
    input_weight: PositiveFloat = 0.9
    input_density: Annotated[float, Field(gt=0, le=1)] = 0.05
    output_mean: NonNegativeFloat = 1.12060546875
    output_sd: NonNegativeFloat = 0.8349609375
    damping: Annotated[float, Field(ge=1)] = 1000.0
    ceiling_hz: NonNegativeFloat = 0.0  # 0 is none
    ceiling_strength: NonNegativeFloat = 0.041
    images: PositiveInt = 7000
    epochs: PositiveInt = 50
    batch: PositiveInt = 256
    learning_rate: PositiveFloat = 4e-4
    clip: PositiveFloat = 1.0

    @model_validator(mode="after")
    def _in_memory(self) -> Self:
        if (
            min(self.batch, self.images) * self.steps * (self.excitatory + self.inhibitory)
            > limits.BATCH_STATES
        ):
            raise ValueError(
                f"batch × steps × cells is past the limit of {limits.BATCH_STATES:,}. Lower the batch"
            )
        return self


class _Family(configs.Settings):
    name: _Name
    title: str = ""
    settings: dict[str, Any] = {}
    conditions: list[dict[str, Any]]


class _Condition(configs.Settings):
    name: _Name


class _File(configs.Settings):
    seeds: configs.Several[Annotated[NonNegativeInt, Field(lt=2**32)]]
    settings: dict[str, Any] = {}
    presets: configs.Named[dict[str, Any]] = {}
    families: list[_Family]


@dataclass(frozen=True)
class Member:
    family: str
    title: str
    condition: str
    seed: int
    preset: str
    spec: Spec

    @property
    def name(self) -> str:
        return f"{self.family}-{self.condition}-seed{self.seed}"


def members(
    path: Path | None = None, preset: str = PUBLISHED, changes: Mapping[str, Any] = {}
) -> list[Member]:
    """A condition's settings win over the preset's, and those over its family's. `changes` win over all."""
    document = configs.read(path or BUILT_IN, FORMAT, "Start one with: spikewatt bank list --copy FILE.yaml")
    file, found, preset = document.as_a(_File), dict[str, Member](), preset.lower()
    choice("--preset", preset, list(dict.fromkeys([PUBLISHED, *file.presets])))
    for at, family in enumerate(file.families):
        for number, condition in enumerate(family.conditions):
            place = "families", at, "conditions", number
            name = document.merged(
                _Condition, {place: {key: x for key, x in condition.items() if key == "name"}}
            ).name
            layers: dict[configs.Place, Any] = {
                ("settings",): file.settings,
                ("families", at, "settings"): family.settings,
                ("presets", preset): file.presets.get(preset, {}),
                place: {key: x for key, x in condition.items() if key != "name"},
            }
            spec = document.merged(Spec, layers)
            changed = configs.overridden(spec, changes, "--set ")
            for seed in file.seeds:
                member = Member(
                    family.name, family.title, name, seed, preset + ", changed" * (changed != spec), changed
                )
                if found.setdefault(member.name.lower(), member) is not member:
                    raise UserError(f"{document.path} names {member.name} twice. Rename one.")
                limits.check(f"Models in {document.path}", len(found), limits.BANK)
    return list(found.values())


def chosen(everyone: Sequence[Member], patterns: Sequence[str], seeds: Sequence[str]) -> list[Member]:
    """A pattern is a family, a family and a condition, or a model's name, and may hold * and ?."""

    def fits(member: Member, pattern: str) -> bool:
        names = member.family, f"{member.family}-{member.condition}", member.name
        return any(fnmatch.fnmatchcase(name.lower(), pattern.lower()) for name in names)

    for pattern in patterns:
        if not any(fits(member, pattern) for member in everyone):
            raise UserError(f"The bank has no {pattern!r}. See its models with: spikewatt bank list")
    for seed in seeds:
        choice("--seeds", seed, list(dict.fromkeys(str(member.seed) for member in everyone)))
    return [
        x
        for x in everyone
        if any(fits(x, own) for own in patterns or "*") and str(x.seed) in (seeds or [str(x.seed)])
    ]

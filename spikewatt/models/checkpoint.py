"""Our own checkpoints: weights that name their architecture and their data. They hold no code."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter

from spikewatt.errors import UserError, blame, choice
from spikewatt.files import atomic
from spikewatt.models.builtin import ARCHITECTURES

FORMAT = 1


@dataclass(frozen=True)
class Card:
    arch: str
    arch_args: dict[str, int]
    data: str  # a data set's name; empty where it was a user's own file
    steps: int | None = None
    bin: str | None = None
    frame_ms: float | None = None
    training: dict[str, float] = field(default_factory=dict)


def save(path: Path, card: Card, module: torch.nn.Module) -> None:
    weights = {key: value.detach().cpu().contiguous() for key, value in module.state_dict().items()}
    with atomic(path) as draft, draft.open("wb") as file:
        torch.save({"spikewatt_format": FORMAT, "card": vars(card), "net": weights}, file)


def card_of(content: Any, path: Path) -> Card | None:
    """The card in a loaded file, or None if the file is not one of ours."""
    if not isinstance(content, dict) or "spikewatt_format" not in content:
        return None
    if content["spikewatt_format"] != FORMAT:
        raise UserError(
            f"{path} has format {content['spikewatt_format']}, from a later spikewatt. Upgrade it."
        )
    with blame(f"{path} is a damaged spikewatt checkpoint", "Copy it again."):
        card = TypeAdapter(Card).validate_python(content["card"])
    choice(f"The architecture in {path}", card.arch, ARCHITECTURES)
    return card

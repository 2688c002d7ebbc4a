"""Our own checkpoints: weights that name their architecture and their data. They hold no code."""

import io
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter

from spikewatt.data import sources
from spikewatt.data.samples import Axes, ClassOrder
from spikewatt.errors import blame, choice
from spikewatt.files import check_format, write
from spikewatt.models.builtin import ARCHITECTURES

FORMAT = 3  # 2 added `encode`, `digest` and arguments that are no whole numbers; 3 `class_order` and `axes`


@dataclass(frozen=True)
class Card:
    arch: str
    arch_args: dict[str, int | float | list[int]]
    data: str  # a data set's name; empty where it was a user's own file
    steps: int | None = None
    bin: str | None = None
    frame_ms: float | None = None
    training: dict[str, float] = field(default_factory=dict)
    encode: str | None = None
    digest: str = ""  # of the samples that it was trained on
    class_order: ClassOrder = "numeric"  # which is what formats 1 and 2 mean
    axes: Axes | None = None


def store(path: Path, content: dict[str, Any]) -> None:
    buffer = io.BytesIO()  # torch's own writer turns a full disk into an obscure error
    torch.save(content, buffer)
    write(path, buffer.getvalue())


def weights_of(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    return {key: value.detach().cpu().contiguous().clone() for key, value in module.state_dict().items()}


def save(path: Path, card: Card, weights: dict[str, torch.Tensor]) -> None:
    store(path, {"spikewatt_format": FORMAT, "card": vars(card), "net": weights})


def card_of(content: Any, path: Path) -> Card | None:
    """The card in a loaded file, or None if the file is not one of ours."""
    if not isinstance(content, dict) or "spikewatt_format" not in content:
        return None
    check_format(path, content["spikewatt_format"], FORMAT)
    with blame(f"{path} is a damaged spikewatt checkpoint", "Restore it, or train it again."):
        card = TypeAdapter(Card).validate_python(content["card"])
    choice(f"The architecture in {path}", card.arch, ARCHITECTURES)
    choice(f"The data set in {path}", card.data, ("", *sources.NAMES))  # never a path, and never code
    return card

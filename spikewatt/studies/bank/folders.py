"""What a bank's folder holds of each model. Reading it takes no torch."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from spikewatt.models.bank import Member
from spikewatt.studies import run_folders

HISTORY = "history.json"


def settings(member: Member) -> dict[str, Any]:
    return {"preset": member.preset, "seed": member.seed, **member.spec.model_dump()}


def started_with(folder: Path) -> dict[str, Any] | None:
    index = folder / run_folders.INDEX
    return run_folders.read_json(index).get("settings") if index.exists() else None


def require_same(folder: Path, now: Mapping[str, Any]) -> None:
    if before := started_with(folder):
        run_folders.require_same(folder, before, now)


def status(folder: Path) -> tuple[str, dict[str, Any]]:
    """The model's state in a word, and its history with the selected epoch."""
    kept = run_folders.read_json(folder / HISTORY) if (folder / HISTORY).exists() else {}
    return "done" if kept and (
        folder / "weights_final.pth"
    ).exists() else "partial" if kept else "untrained", kept


def listing(members: Sequence[Member], out: Path) -> dict[str, Any]:
    """A model that has been started is listed as it was started."""
    rows = []
    for member in members:
        (word, kept), own = status(out / member.name), started_with(out / member.name) or settings(member)
        row = {
            "name": member.name,
            "family": member.family,
            "condition": member.condition,
            "seed": member.seed,
        }
        row |= {"status": word, "preset": own["preset"], "epochs_done": len(kept.get("history", ()))}
        row |= {"accuracy": kept["selected"]["accuracy"] if kept else None}
        rows.append(row | {"settings": {key: own[key] for key in type(member.spec).model_fields}})
    return {"format": run_folders.FORMAT, "models": rows}

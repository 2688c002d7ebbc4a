"""A folder that a long job fills step by step, and can come back to."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from spikewatt.errors import UserError, blame
from spikewatt.files import check_format, write

FORMAT = 1
INDEX = "run.json"


def read_json(path: Path, latest: int = FORMAT) -> dict[str, Any]:
    with blame(f"{path} is damaged", "Restore it, or give another folder."):
        found = json.loads(path.read_bytes())
        check_format(path, found["format"], latest)
    return found


def read_state(path: Path) -> dict[str, Any]:
    """What an unfinished training has stored."""
    from spikewatt.importers import checkpoints

    state = checkpoints.read(path, trust=False)
    with blame(f"{path} is damaged", "Delete it, and that model starts afresh."):
        check_format(path, state["format"], FORMAT)
    return state


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write(path, json.dumps({"format": FORMAT, **content}, indent=1, allow_nan=False) + "\n")


def require_same(where: Path, before: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    now = json.loads(json.dumps(now))
    if changed := [key for key in {**before, **now} if before.get(key) != now.get(key)]:
        shown = [
            f"{key} was {_shown(before.get(key))} and is now {_shown(now.get(key))}" for key in changed[:3]
        ]
        raise UserError(
            f"{where} was started otherwise: {'; '.join(shown)}. Run it as before, or give another --out."
        )


def _shown(value: Any) -> str:
    return "not set" if value is None else str(value)[:120]


@contextmanager
def claimed(folder: Path, job: str, settings: Mapping[str, Any], outputs: tuple[str, ...]) -> Iterator[None]:
    """Hold `folder` for a new job, or for the one with the same settings that was started there.

    `outputs` are patterns for what the job writes, and never writes over in another's folder.
    """
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file. Give a folder as --out.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise UserError(f"Another run is at work in {folder}. Wait for it, or give another --out.") from None
    with lock:
        if (folder / INDEX).exists():
            before = read_json(folder / INDEX)
            if before.get("job") != job:
                raise UserError(
                    f"{folder} holds a run of `spikewatt {before.get('job')}`. Give another --out."
                )
            require_same(folder, before.get("settings", {}), settings)
        elif taken := [path for pattern in outputs for path in folder.glob(pattern)]:
            raise UserError(f"{taken[0]} exists already. Move it, or give another --out.")
        else:
            write_json(folder / INDEX, {"job": job, "settings": settings})
        yield

"""Opening users' files, and writing ours so that nothing is lost."""

import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from spikewatt.errors import UserError
from spikewatt.stopping import clearing


def require(path: Path, way_out: str) -> None:
    """Refuse a path that is not a file with something in it."""
    if not path.exists():
        raise UserError(f"{path} does not exist. {way_out}")
    if not path.is_file():
        raise UserError(f"{path} is not a file. {way_out}")
    if path.stat().st_size == 0:
        raise UserError(f"{path} is empty (0 bytes), as after a failed download or copy. {way_out}")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A draft file or folder to write, which replaces `path` only once it is whole."""
    if path.exists() and not path.is_file() and not path.is_dir():  # a pipe or a device
        yield path
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    old = draft.with_name(f"{draft.name}.old")

    def clear() -> None:
        if old.exists() and not path.exists():  # stopped between the two renames
            os.replace(old, path)
        shutil.rmtree(old, ignore_errors=True)
        shutil.rmtree(draft) if draft.is_dir() else draft.unlink(missing_ok=True)

    with clearing(clear):
        yield draft
        if draft.is_dir() and path.is_dir():
            os.replace(path, old)
        os.replace(draft, path)


def write(path: Path, content: str | bytes) -> None:
    with atomic(path) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)


def write_new(path: Path, content: bytes) -> None:
    if path.exists():
        raise UserError(f"{path} exists already. Give another name.")
    write(path, content)


def check_format(path: Path, found: object, latest: int) -> None:
    """Every format up to the latest stays readable."""
    if str(found).removesuffix(".0") not in map(str, range(1, latest + 1)):
        raise UserError(
            f"{path} has format {str(found)[:20]}, and this spikewatt reads {latest}. Upgrade spikewatt."
        )


def cache_folder() -> Path:
    from platformdirs import user_cache_path

    return Path(os.environ.get("SPIKEWATT_CACHE") or user_cache_path("spikewatt"))


def check_targets(targets: list[Path], inputs: Sequence[str]) -> None:
    """Before the work, so that none of it is lost, and no input is written over."""
    taken = [Path(name).expanduser().resolve() for name in inputs]
    for target in targets:
        if target.is_dir() or target.resolve() in taken:
            what = "a folder" if target.is_dir() else "in use by this command"
            raise UserError(f"{target} is {what}. Name another file.")
        taken.append(target.resolve())

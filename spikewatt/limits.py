"""Limits on the sizes that a file may declare. docs/limits.md lists them for users."""

from pathlib import Path

from spikewatt.errors import UserError

STEPS = 1_000_000  # in one sample
LAYER_SIZE = 2**26  # values in one layer, or one input frame
SAMPLE_SIZE = 2**30  # values in one dense sample
SAMPLES = 10_000_000
CLASSES = 100_000  # to train on
BANK = 10_000  # models
BATCH_STATES = 2**34  # cells × steps × images in one of its batches, of which training keeps 1.3 bytes each
EVENTS = 2**28  # in one recording
STREAMED_EVENTS = 2**33  # in one that egomotion reads in chunks
SECONDS = 7200  # of such a recording
PACKING = 200  # unpacked bytes for each byte of a file of events or of text, past the first 16 MiB
MODEL_BYTES = 2**33  # unpacked
NODES = 100_000
NESTING = 32
DELAY = 10_000  # steps
TEXT_BYTES = 2**20  # a hardware profile or a label table


def check(what: str, size: float, limit: int, way_out: str = "Check that the file is sound.") -> None:
    if size > limit:
        raise UserError(f"{what}: {size:,.0f} is past the limit of {limit:,}. {way_out}")


def check_packing(path: Path, unpacked: int) -> None:
    """Real events pack about tenfold."""
    check(f"Bytes unpacked from {path}", unpacked, 2**24 + PACKING * path.stat().st_size)

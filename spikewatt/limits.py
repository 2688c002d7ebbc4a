"""Limits on the sizes that a file may declare. docs/limits.md lists them for users."""

from spikewatt.errors import UserError

STEPS = 1_000_000  # in one sample
LAYER_SIZE = 2**26  # values in one layer, or one input frame
SAMPLE_SIZE = 2**30  # values in one dense sample
SAMPLES = 10_000_000
CLASSES = 100_000  # to train on
BANK = 10_000  # models
EVENTS = 2**28  # in one recording
STREAMED_EVENTS = 2**33  # in one that egomotion reads in chunks
SECONDS = 7200  # of such a recording
PACKING = 1000  # unpacked bytes for each byte of an event file
MODEL_BYTES = 2**33  # unpacked
NODES = 20_000
NESTING = 32
DELAY = 10_000  # steps
TEXT_BYTES = 2**20  # a hardware profile or a label table


def check(what: str, size: float, limit: int, way_out: str = "Check that the file is sound.") -> None:
    if size > limit:
        raise UserError(f"{what}: {size:,.0f} is past the limit of {limit:,}. {way_out}")

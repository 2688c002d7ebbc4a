"""Puts the commands together, runs one, and turns what it raises into one line."""

import atexit
import gc
import logging
import os
import sys
import warnings
import zipfile

import typer
from zlib_ng import zlib_ng

from spikewatt import heap
from spikewatt.cli import bank, egomotion, export, hw, measure, profile, study, train
from spikewatt.errors import UserError, brief

_ABOUT = "What a spiking network will cost on neuromorphic hardware."
_SETTINGS = {"help_option_names": ["-h", "--help"]}


def _app(about: str, **commands: object) -> typer.Typer:
    app = typer.Typer(
        help=about,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode="rich",
        context_settings=_SETTINGS,
    )
    for name, command in commands.items():
        app.command(name.replace("_", "-"), context_settings=_SETTINGS)(command)  # type: ignore[type-var]
    return app


def _every_command() -> typer.Typer:
    app = _app(
        _ABOUT,
        profile=profile.command,
        export=export.command,
        hw=hw.command,
        train=train.command,
        study=study.command,
        serve=study.serve,
        egomotion=egomotion.command,
        measure=measure.command,
        setup_lava=export.setup_lava,
    )
    about = "Train and compare the COBA and PING networks."
    app.add_typer(_app(about, list=bank.listing, train=bank.train, report=bank.report), name="bank")
    return app


def run(name: str) -> None:
    app = _app(_ABOUT, profile=profile.command) if name == "profile" else _every_command()
    arguments = sys.argv[1:] or ["--help"]
    debug = "--debug" in arguments
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin, and ours need the cores
    gc.set_threshold(100_000)  # loading torch makes a million objects, and no garbage
    atexit.register(gc.freeze)
    heap.keep_freed()
    vars(zipfile).update(zlib=zlib_ng, crc32=zlib_ng.crc32)  # unpacks event frames ten times as fast
    if not debug:
        warnings.simplefilter("ignore")
        on_cluster = any(word.startswith("--cluster") for word in arguments)  # Dask logs what we report
        logging.disable(logging.CRITICAL if on_cluster else logging.WARNING)
        os.environ.setdefault("LOGURU_LEVEL", "ERROR")  # SpikingJelly's notes on GPU libraries
    if hasattr(sys.stdout, "reconfigure"):
        # Into a file or a pipe Windows would write its code page, which has no ≥ and garbles HTML.
        sys.stdout.reconfigure(encoding="utf-8" if sys.platform == "win32" else None, errors="replace")
    try:
        sys.exit(app(arguments, prog_name=name, standalone_mode=False))
    except Exception as error:
        if debug:
            raise
        status, message = (
            1,
            f"{type(error).__name__}: {brief(error)}. This is a fault; --debug shows the traceback.",
        )
        if isinstance(error, UserError):
            message = str(error)
        elif hasattr(error, "format_message"):
            status, message = 2, f"{error.format_message().rstrip('.')}. See {name} --help."
        elif isinstance(error, MemoryError):
            message = "Out of memory. Use fewer --threads, or shorter samples."
        elif isinstance(error, OSError):
            file = error.filename2 or error.filename or "A file"  # of a draft's rename, the user's own name
            message = f"{file}: {error.strerror or brief(error)}. Check path and disk."
        print("error:", *message.split(), file=sys.stderr)
        sys.exit(status)

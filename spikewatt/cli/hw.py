"""`spikewatt hw`"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from spikewatt.cli import options as o
from spikewatt.errors import UserError


def command(
    name: Annotated[
        o.Text, typer.Argument(metavar="[NAME]", help="A profile or a YAML file.", show_default=False)
    ] = None,
    copy: Annotated[
        Path | None, o.option("Options", "Start a file of your own from it.", "FILE.yaml")
    ] = None,
    debug: o.Debug = False,
) -> None:
    """List the hardware profiles, show one with its sources, or start your own."""
    from spikewatt.hwconfigs import catalog
    from spikewatt.render import blocks, hardware_page

    if copy and not name:
        raise UserError("--copy needs a profile to start from, as in: spikewatt hw loihi2 --copy mine.yaml")
    if copy and name:
        catalog.copy(name, copy)
        print(f"Wrote {copy}. Edit it, and use it with --hw {copy}", file=sys.stderr)
    elif name in (None, "all"):
        sys.stdout.write(blocks.terminal(hardware_page.listing(catalog.load(["all"]))))
    else:
        sys.stdout.write(blocks.terminal(hardware_page.details(catalog.load([name or ""])[0])))

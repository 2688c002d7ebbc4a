"""`spikewatt hw`"""

from pathlib import Path
from typing import Annotated

from spikewatt.cli import options as o
from spikewatt.cli import progress
from spikewatt.errors import UserError


@o.taking("copy")
def command(
    name: Annotated[o.Text, o.argument("A profile or a YAML file.", "[NAME]")] = None,
    copy: Path | None = None,
) -> str:
    """List the hardware profiles, show one with its sources, or start your own."""
    from spikewatt.hwconfigs import catalog
    from spikewatt.render import blocks, hardware_page

    if copy and not name:
        raise UserError("--copy needs a profile to start from, as in: spikewatt hw loihi2 --copy mine.yaml")
    if copy and name:
        catalog.copy(name, copy)
        progress.note(f"Wrote {copy}. Edit it, and use it with --hw {copy}")
        return ""
    if name is None or name == "all":
        return blocks.terminal(hardware_page.listing(catalog.load("all")))
    return blocks.terminal(hardware_page.details(catalog.load(name)[0]))

"""`spikewatt bank list`, `train` and `report`"""

from pathlib import Path
from typing import Annotated, Any

from spikewatt.cli import options as o
from spikewatt.cli import progress

_FOLDER = Path("runs/bank")
_Names = Annotated[o.Words, o.argument("Such as TR03, TR01-ping or 'TR02-coba*'. Default: all.", "[NAME]...")]
_Out = Annotated[Path, o.option("The bank's folder. Default: runs/bank.", "PATH")]
_Preset = Annotated[str, o.option("published (default), or reduced: minutes in place of hours.", "NAME")]


def _members(names: o.Words, seeds: o.Words, *arguments: Any) -> Any:
    from spikewatt.models import bank

    return bank.chosen(bank.members(*arguments), o.listed(names), seeds or ())


def _listing(found: dict[str, Any]) -> Any:
    from spikewatt.render.blocks import Table

    rows = [
        [
            x["name"],
            x["status"],
            x["preset"],
            f"{x['epochs_done']} of {x['settings']['epochs']}",
            f"{x['accuracy']:.1%}" if x["accuracy"] is not None else "",
        ]
        for x in found["models"]
    ]
    return [Table(["model", "status", "preset", "epochs", "validation"], rows, (0, 1, 2))]


@o.taking("config", "seeds", "format", "copy")
def listing(
    names: _Names = None,
    out: _Out = _FOLDER,
    config: Path | None = None,
    seeds: o.Words = None,
    preset: _Preset = "published",
    form: str = "table",
    copy: Path | None = None,
) -> str:
    """Show the bank's models, and how far each is trained."""
    from spikewatt.files import write_new
    from spikewatt.models import bank
    from spikewatt.render import blocks
    from spikewatt.studies.bank import folders

    members = _members(names, seeds, config, preset)
    if copy:
        write_new(copy, (config or bank.BUILT_IN).read_bytes())
        progress.note(f"Wrote {copy}. Edit it, and use it with --config {copy}")
        return ""
    return blocks.table_or_json(folders.listing(members, out), _listing, form)


@o.taking("config", "seeds", "epochs", "data", "threads", "cluster")
def train(
    names: _Names = None,
    out: _Out = _FOLDER,
    config: Path | None = None,
    seeds: o.Words = None,
    preset: _Preset = "published",
    epochs: o.Whole = None,
    changes: Annotated[
        o.Words, o.option("Any setting of the bank's file, for all.", "KEY=VALUE", "--set")
    ] = None,
    **options: Any,
) -> str:
    """Train models on MNIST. What is done is skipped, and what was cut off goes on."""
    members = _members(
        names, seeds, config, preset, {"epochs": epochs} | o.assignments(changes or (), "--set")
    )
    from spikewatt.cluster import workers

    with workers(options.get("threads"), options.get("cluster")) as pool:
        from spikewatt.render import blocks
        from spikewatt.studies.bank import folders, training

        training.train(members, options.get("data"), out, pool, progress.note)
    return blocks.terminal(_listing(folders.listing(members, out)))


@o.taking("config", "seeds", "format", "hw", "data", *o.CHIP, "threads", "cluster")
def report(
    names: _Names = None,
    out: _Out = _FOLDER,
    config: Path | None = None,
    seeds: o.Words = None,
    form: str = "table",
    **options: Any,
) -> str:
    """Draw the trained models' learning, rhythms, and accuracy against cost."""
    from spikewatt.cluster import workers
    from spikewatt.hwconfigs import catalog
    from spikewatt.profilers.pricing import ChipOptions
    from spikewatt.render import bank_page, html
    from spikewatt.studies.bank import results

    members, profiles = _members(names, seeds, config), catalog.load(options.pop("hw", "loihi2"))
    with workers(options.pop("threads", None), options.pop("cluster", None)) as pool:
        found = results.collect(
            members, options.pop("data", None), out, profiles, ChipOptions(**options), pool, progress.bar
        )
    progress.note(html.save_folder(out, "The COBA/PING bank", bank_page.page(found), found.tables))
    return html.summary({}, found.tables, bank_page.summary(found), form)

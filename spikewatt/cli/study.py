"""`spikewatt study` and `spikewatt serve`"""

import os
from pathlib import Path
from typing import Annotated, Any

from spikewatt.cli import options as o
from spikewatt.cli import progress

_SHARED = ("hw", *o.MODEL, *o.DATA, *o.CHIP, "threads", "executor")


@o.taking(*_SHARED, "format", "cluster")
def command(
    models: o.Pairs = None,
    out: Annotated[Path, o.option("The study's folder. Default: runs/study.", "PATH")] = Path("runs/study"),
    form: str = "table",
    no_control: Annotated[
        bool, o.option("Let a model with no state depend on the order of frames.", None, "--no-control")
    ] = False,
    **options: Any,
) -> str:
    """Compare two models' accuracy, calibration and energy under corruption. Run it again to resume."""
    from spikewatt.cluster import workers
    from spikewatt.render import html, study_page
    from spikewatt.studies.pair import contestants, findings, reliability

    with workers(options.pop("threads", None), options.pop("cluster", None)) as pool:
        contest = contestants.enter(models or (), pool, **options)
        results = reliability.run(contest, out, not no_control, progress.bar)
    found = findings.found(contest, results, not no_control)
    progress.note(
        html.save_folder(out, " against ".join(contest.names), study_page.page(found), found.tables)
    )
    tables = {key: x for key, x in found.tables.items() if key != "samples"}
    return html.summary(found.about, tables, study_page.summary(found), form)


@o.taking(*_SHARED)
def serve(
    models: o.Pairs = None,
    host: Annotated[
        str, o.option("Default: 127.0.0.1. Any address but loopback takes a key.", "ADDRESS")
    ] = "127.0.0.1",
    port: Annotated[int, o.option("Default: 8000; 0 takes any free one.", "N")] = 8000,
    **options: Any,
) -> str:
    """Show two models' answers to damaged recordings, live in a browser."""
    from spikewatt.cluster import Workers
    from spikewatt.render import demo
    from spikewatt.studies.pair import contestants

    with demo.listening(host, port) as socket:
        contest = contestants.enter(models or (), Workers(options.pop("threads", None)), **options)
        demo.serve(contest, socket, os.environ.get("SPIKEWATT_KEY"), progress.note)
    return ""

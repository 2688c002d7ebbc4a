"""`spikewatt egomotion`"""

import math
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from spikewatt.cli import options as o
from spikewatt.cli import progress
from spikewatt.errors import UserError
from spikewatt.files import check_targets, write

_data = partial(o.option, panel="Data")


def _numbers(flag: str, text: str, form: str) -> tuple[float, ...]:
    try:
        values = tuple(map(float, o.listed([text])))
    except ValueError:
        values = ()
    if len(values) != len(form.split(",")) or not all(map(math.isfinite, values)):
        raise UserError(f"{flag} is {text!r}. Write it as {form}, with points for decimals.")
    return values


def _each(flag: str, given: list[Any] | None, count: int) -> list[Any]:
    if given and len(given) not in (1, count):
        raise UserError(
            f"There are {count} recordings and {len(given)} {flag}. Give it once, or once for each."
        )
    return list(given or [None]) * (count // len(given or [None]))


@o.taking("hw", "format", "sensor")
def command(
    recordings: Annotated[
        list[Path] | None, o.argument("Event files. Default: a simulated drive.", "[RECORDING]...")
    ] = None,
    intrinsics: Annotated[o.Words, _data("In pixels; once, or for each recording.", "FX,FY,CX,CY")] = None,
    fisheye: Annotated[o.Words, _data("An equidistant lens's distortion, as MVSEC's.", "K1,K2,K3,K4")] = None,
    truth: Annotated[
        o.Words, _data("A gyro or poses for each recording, or 'none'. Default: its own.", "PATH")
    ] = None,
    gyro_bias: Annotated[list[float] | None, _data("To take off the truth.", "RAD/S")] = None,
    out: Annotated[Path | None, o.option("Write the yaw rate here.", "FILE.csv")] = None,
    report: Annotated[Path | None, o.option("Write a page with the plots here.", "FILE.html")] = None,
    form: str = "table",
    hw: o.Words = None,
    network: Annotated[str, o.option("full (default), or boxes: 200 units.", "NAME", panel="Model")] = "full",
    fit: Annotated[
        o.Text, o.option("The seconds to fit the frozen gain on. Default: 0,30.", "FROM,TO", panel="Run")
    ] = None,
    interval_ms: Annotated[int, o.option("ARRE's interval. Default: 50.", "MS", panel="Run")] = 50,
    **options: Any,
) -> str:
    """Estimate an event camera's yaw rate, in rad/s, with encoders that are priced on tde too."""
    paths = [path.expanduser() for path in recordings or ()]
    if bool(paths) != bool(intrinsics) or (not paths and (truth or fisheye or gyro_bias or options)):
        raise UserError(
            "Give a recording with its camera's --intrinsics FX,FY,CX,CY, or neither for a simulated drive."
        )
    if interval_ms < 10 or interval_ms % 10:
        raise UserError(f"--interval-ms is {interval_ms}. Give a multiple of 10, the step of the output.")
    if len(set(paths)) < len(paths) or (truth and truth != ["none"] and len(truth) != len(paths)):
        raise UserError("Give each recording once, and a --truth for each of them or for none.")
    check_targets([path for path in (out, report) if path], [*map(str, paths), *(truth or ()), *(hw or ())])
    span: Any = fit and _numbers("--fit", fit, "FROM,TO")
    from spikewatt.data import drives
    from spikewatt.hwconfigs import catalog
    from spikewatt.render import blocks, egomotion_page, html
    from spikewatt.studies.egomotion import job, readings

    def source(path: Path, lens: str, distortion: o.Text, known: o.Text, bias: o.Real) -> job.Source:
        fx, fy, cx, cy = _numbers("--intrinsics", lens, "FX,FY,CX,CY")
        camera = readings.Camera(
            fx, fy, cx, cy, _numbers("--fisheye", distortion, "K1,K2,K3,K4") if distortion else ()
        )
        return job.opened(path, camera, options.get("sensor"), known, bias or 0.0)

    named = {"--intrinsics": intrinsics, "--fisheye": fisheye, "--truth": truth, "--gyro-bias": gyro_bias}
    profiles, given = catalog.load(hw or ["tde", "loihi2"]), [_each(*x, len(paths)) for x in named.items()]
    sources = map(source, paths, *given) if paths else [job.simulated(drives.EXAMPLE)]
    runs = [job.run(own, network, profiles, progress.bar) for own in sources]
    found = job.findings(runs, span, interval_ms / 1000)
    if out:
        html.save_table(out, egomotion_page.table(runs), 15)
    if report:
        write(
            report, html.document("Yaw rate from time-difference encoders", egomotion_page.page(runs, found))
        )
    return blocks.table_or_json(found, partial(egomotion_page.page, runs), form)

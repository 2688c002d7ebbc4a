"""Real energy meters: NVML for an NVIDIA GPU, and Linux's RAPL counters for a CPU."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from spikewatt.errors import UserError, brief

POWERCAP = Path("/sys/class/powercap")
POLL_S = 0.05


@dataclass(frozen=True)
class Meter:
    name: str
    device: str
    joules: Callable[[], float]  # since it was last asked


class NoMeter(UserError):
    def __init__(self, cause: str) -> None:
        super().__init__(
            f"There is no energy meter to read: {cause}. For an estimate, use spikewatt profile."
        )


def rapl() -> Meter:
    """All CPU packages. Their counters are in µJ, and start again at `max_energy_range_uj`."""
    try:
        zones = [
            x for x in sorted(POWERCAP.glob("intel-rapl:*")) if (x / "name").read_text().startswith("package")
        ]
        ranges = [int((zone / "max_energy_range_uj").read_text()) for zone in zones]
        last = [int((zone / "energy_uj").read_text()) for zone in zones]
    except PermissionError as error:
        raise NoMeter(f"only root may read {error.filename}, until it is made readable") from None
    if not zones:
        raise NoMeter("this machine shows no RAPL counters, as most virtual machines do not")

    def joules() -> float:
        before, last[:] = last[:], [int((zone / "energy_uj").read_text()) for zone in zones]
        return sum((now - then) % size for now, then, size in zip(last, before, ranges, strict=True)) / 1e6

    return Meter("RAPL", "the CPU packages", joules)


def nvml(uuid: str) -> Meter:
    """The whole board. Volta and later count energy in mJ; older GPUs give their power in mW."""
    try:
        import pynvml
    except ImportError:
        raise NoMeter("NVML needs: pip install 'spikewatt[gpu]'") from None
    try:
        pynvml.nvmlInit()
        handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
        try:
            last, counts = float(pynvml.nvmlDeviceGetTotalEnergyConsumption(handle)), True
        except pynvml.NVMLError_NotSupported:
            pynvml.nvmlDeviceGetPowerUsage(handle)
            last, counts = time.perf_counter(), False
        name = pynvml.nvmlDeviceGetName(handle)
    except pynvml.NVMLError as error:
        raise NoMeter(f"NVML says {brief(error)!r}") from None

    def joules() -> float:
        nonlocal last
        before, last = (
            last,
            pynvml.nvmlDeviceGetTotalEnergyConsumption(handle) if counts else time.perf_counter(),
        )
        return (last - before) * (1 if counts else pynvml.nvmlDeviceGetPowerUsage(handle)) / 1000

    return Meter("NVML", name, joules)


def window(meter: Meter, work: Callable[[], object]) -> tuple[float, float]:
    """The joules and seconds that `work` takes. The meter is read meanwhile, lest it wrap twice."""
    readings, stop = [], threading.Event()

    def poll() -> None:
        while not stop.wait(POLL_S):
            readings.append(meter.joules())

    reader = threading.Thread(target=poll)
    meter.joules()
    start = time.perf_counter()
    reader.start()
    try:
        work()
    finally:
        stop.set()
        reader.join()
    joules, seconds = sum(readings) + meter.joules(), time.perf_counter() - start
    if joules <= 0:
        raise NoMeter(f"{meter.name} did not move in {seconds:.1f} s")
    return joules, seconds

"""The meters, against fakes that follow the kernel's powercap documentation and NVIDIA's NVML reference."""

import json
import threading
import time

import pynvml
import pytest
import torch

from spikewatt import UserError
from spikewatt.profilers import meters


@pytest.fixture
def powercap(tmp_path, monkeypatch):
    monkeypatch.setattr(meters, "POWERCAP", tmp_path)

    def zone(folder, name, energy):
        (tmp_path / folder).mkdir(exist_ok=True)
        for key, value in {"name": name, "energy_uj": energy, "max_energy_range_uj": 10_000_000}.items():
            (tmp_path / folder / key).write_text(f"{value}\n")

    return zone


def test_rapl_adds_packages_alone_and_survives_a_wrap(powercap):
    names = {
        "intel-rapl:0": "package-0",
        "intel-rapl:0:0": "core",
        "intel-rapl:1": "package-1",
        "intel-rapl:2": "psys",
    }
    for folder, name in names.items():
        powercap(folder, name, 9_000_000)
    meter = meters.rapl()
    for folder, name in names.items():
        powercap(folder, name, 500_000 if name == "package-0" else 9_250_000)
    assert meter.joules() == 1.5 + 0.25 and meter.joules() == 0
    with pytest.raises(UserError, match="did not move"):
        meters.window(meter, lambda: None)


@pytest.mark.parametrize("counts", [True, False])
def test_nvml(monkeypatch, counts):
    readings = []

    def energy(_):
        readings.append(None)
        if not counts:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return int(time.perf_counter() * 250_000)  # mJ

    fakes = {
        "Init": lambda: None,
        "DeviceGetHandleByUUID": {"GPU-1": 7}.get,
        "DeviceGetName": {7: "NVIDIA A10G"}.get,
    }
    for name, fake in (
        fakes | {"DeviceGetTotalEnergyConsumption": energy, "DeviceGetPowerUsage": lambda _: 250_000}
    ).items():
        monkeypatch.setattr(pynvml, f"nvml{name}", fake)
    meter = meters.nvml("GPU-1")
    readings.clear()
    joules, seconds = meters.window(meter, lambda: time.sleep(0.3))
    assert len(readings) == (2 if counts else 0)
    assert meter.device == "NVIDIA A10G" and joules / seconds == pytest.approx(250, rel=0.1)


def test_a_reading_that_fails_midway_gives_no_number():
    failed = threading.Event()

    def joules():
        if threading.current_thread() is not threading.main_thread():
            failed.set()
            raise OSError("gone")
        return 1.0

    with pytest.raises(OSError, match="gone"):
        meters.window(meters.Meter("RAPL", "a fake", joules), failed.wait)


def test_without_a_meter_there_is_no_number(cli, powercap):
    assert "no energy meter" in cli.refuses("measure", "example-snn", "--device", "cpu")


def test_idle_power_is_taken_off(cli, monkeypatch):
    """A machine that idles at 10 W, and spends 2 J on each batch."""
    from spikewatt.importers.torch.tracing.module_copy import ModuleCopy

    spent, drive = [time.perf_counter(), 0], ModuleCopy.drive

    def joules():
        (then, work), spent[:] = spent, [time.perf_counter(), 0]
        return 10 * (spent[0] - then) + work

    def counted(self, *arguments):
        spent[1] += 2
        return drive(self, *arguments)

    monkeypatch.setattr(meters, "POLL_S", 60)
    monkeypatch.setattr(ModuleCopy, "drive", counted)
    monkeypatch.setattr(meters, "rapl", lambda: meters.Meter("RAPL", "a fake", joules))
    arguments = (
        "measure",
        "example-snn",
        "--device",
        "cpu",
        "--limit",
        5,
        "--batch",
        2,
        "--seconds",
        0.2,
        "--hw",
        "a10g",
    )
    result = json.loads(cli(*arguments, "--format", "json"))
    assert result["measured"]["dynamic_j"] == pytest.approx(1, rel=0.1)
    assert result["measured"]["idle_w"] == pytest.approx(10, rel=0.1)
    assert (result["estimate"]["samples"], result["estimate"]["energy"]["a10g"]["batch"]) == (4, 2)
    assert "a10g (estimate)" in cli(*arguments)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
def test_a_real_gpu(cli):
    result = json.loads(cli("measure", "example-ann", "--batch", 64, "--seconds", 3, "--format", "json"))
    assert result["measured"]["total_j"] > result["measured"]["dynamic_j"] > 0

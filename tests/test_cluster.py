"""A real scheduler and two worker processes on loopback. They run in a folder of their own."""

import contextlib
import json
import socket
import subprocess
import sys
import time
from pathlib import Path

import distributed
import numpy as np
import pytest
import torch

import spikewatt
from spikewatt.engine.kernels.compiling import COMPILING
from tests.helpers import TINY_BANK, bars, run_listing_imports

DASK = Path(sys.executable).with_name("dask")


@contextlib.contextmanager
def started(folder, worker_count):
    with contextlib.ExitStack() as stack:

        def start(*arguments):
            local = (
                "--host",
                "127.0.0.1",
                "--no-dashboard",
                "--dashboard-address",
                "127.0.0.1:0",
                "--scheduler-file",
                "s.json",
            )
            process = subprocess.Popen([DASK, *arguments, *local], cwd=folder, stderr=subprocess.DEVNULL)
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        scheduler = start("scheduler", "--port", "0")
        workers = [start("worker", "--no-nanny", "--nthreads", "1") for _ in range(worker_count)]
        with distributed.Client(scheduler_file=folder / "s.json", set_as_default=False) as client:
            client.wait_for_workers(worker_count, 60)
            yield client.scheduler.address, workers, client, scheduler


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with started(tmp_path_factory.mktemp("cluster"), 2) as running:
        yield running


def test_a_model_on_the_torch_executor_needs_no_file_on_the_workers(cli, cluster, tmp_path):
    (tmp_path / "far_net.py").write_text(
        "import torch\nclass Net(torch.nn.Linear):\n"
        "    def __init__(self): super().__init__(6, 3)\n"
        "    def forward(self, x): return (super().forward(x).softmax(-1) > 0.3).float()\n"
    )
    torch.save(torch.nn.Linear(6, 3).state_dict(), tmp_path / "w.pt")
    np.savez(tmp_path / "x.npz", x=np.random.default_rng(0).poisson(0.04, (600, 5, 6)))
    arguments = (
        "profile",
        tmp_path / "w.pt",
        "--arch",
        f"{tmp_path / 'far_net.py'}:Net",
        "--data",
        tmp_path / "x.npz",
        "--format",
        "json",
    )
    here = cli(*arguments)
    assert (
        json.loads(here)["models"][0]["executor"] == "torch"
        and cli(*arguments, "--cluster", cluster[0]) == here
    )


def test_a_study_and_a_bank_equal_local_ones(cli, cluster, tmp_path):
    far = "--cluster", cluster[0]
    study = "study", "--limit", 3, "--format", "json", "--out"
    assert cli(*study, tmp_path / "a") == cli(*study, tmp_path / "b", *far)
    bank = (
        "bank",
        "train",
        "TR01",
        "--seeds",
        42,
        "--preset",
        "reduced",
        "--data",
        bars(tmp_path),
        *TINY_BANK,
        "--out",
    )
    assert cli(*bank, tmp_path / "c") == cli(*bank, tmp_path / "d", *far)
    here, there = (torch.load(tmp_path / x / "TR01-ping-seed42/weights_final.pth") for x in "cd")
    torch.testing.assert_close(here, there, rtol=0, atol=0)


def test_the_counts_are_exact_when_a_worker_is_killed_midway(cluster):
    address, workers, client, _ = cluster
    finished = []

    @contextlib.contextmanager
    def progress(name, total):
        def done(count):
            finished.append(count)
            if sum(finished) > 20:
                workers[0].kill()

        yield done

    here, there = (
        spikewatt.profile("example"),
        spikewatt.profile("example", cluster=address, progress=progress),
    )
    assert len(client.nthreads()) == 1 and there.report == here.report
    for ours, theirs in zip(here.counts, there.counts, strict=True):
        assert np.array_equal(ours.tables(0, 132), theirs.tables(0, 132))


def test_a_cluster_with_no_workers(cli, cluster):
    for worker in cluster[1]:
        worker.kill()
    while cluster[2].nthreads():
        time.sleep(0.1)
    assert "has no workers" in cli.refuses("profile", "example-snn", "--cluster", cluster[0])


KILLING = """
import os, signal, distributed
real = distributed.Client.{method}

def after_a_kill(*arguments, **options):
    os.kill({scheduler}, signal.SIGKILL)
    return real(*arguments, **options)

distributed.Client.{method} = after_a_kill
from spikewatt.cli import main
main()
"""


@pytest.mark.parametrize("method", ["run", "submit"])
def test_a_lost_scheduler_gets_one_line(tmp_path, method):
    """It is lost while the workers are checked, or as the work begins."""
    with started(tmp_path, 1) as (address, _, client, scheduler):
        client.close()
        code = KILLING.format(method=method, scheduler=scheduler.pid)
        command = [sys.executable, "-c", code, "profile", "example-snn", "--cluster", address]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    line = f"error: The cluster at {address} was lost. Check its scheduler, and run again.\n"
    assert (done.returncode, done.stdout, done.stderr.replace(f"{COMPILING}\n", "")) == (1, "", line)


def test_an_unreachable_cluster_gets_one_line(cli, monkeypatch):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unheard.getsockname()[1]}"
        assert f"No Dask scheduler answers at {address}" in cli.refuses("bank", "train", "--cluster", address)
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "'cluster' extra" in cli.refuses("study", "--cluster", address)


def test_dask_is_loaded_only_on_request():
    assert " distributed" not in run_listing_imports("profile", "example-snn", "--limit", "1").stderr.replace(
        "torch.distributed", ""
    )

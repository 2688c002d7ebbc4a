"""What Windows lacks or does otherwise, imitated here."""

import json
import os
import subprocess
import sys

import numpy as np

from tests.helpers import spikes

START = """
import enum, signal, sys
signal.Signals = enum.IntEnum("Signals", dict(SIGINT=2, SIGTERM=15, CTRL_C_EVENT=0, CTRL_BREAK_EVENT=1))
vars(signal).pop("SIGHUP", None)
sys.modules.update(resource=None, fcntl=None)
from spikewatt.cli import main
main()
"""


def test_a_command_starts_with_windows_signals():
    done = subprocess.run([sys.executable, "-c", START, "--help"], capture_output=True)
    assert done.returncode == 0 and b"profile" in done.stdout, done.stderr


def test_without_process_groups_a_lava_export_is_written_unchecked(cli, tmp_path, monkeypatch):
    monkeypatch.delattr(os, "killpg", raising=False)
    arguments = "export", "example-snn", "--limit", 1, "--to", "lava", "--format", "json"
    report = json.loads(cli(*arguments, "--out", tmp_path / "net"))
    assert not report["checked"] and "WSL" in report["notes"][-1] and (tmp_path / "net/run.py").exists()
    assert "WSL" in cli.refuses("setup-lava", "--folder", tmp_path / "lava")


def test_data_whose_path_has_a_drive_is_not_written_over(cli, tmp_path):
    folder = tmp_path if tmp_path.drive else tmp_path / "C:"
    folder.mkdir(exist_ok=True)
    np.savez(data := folder / "x.npz", x=spikes(1, 2, 4))
    assert "in use by this command" in cli.refuses("profile", "example-snn", "--data", data, "--out", data)

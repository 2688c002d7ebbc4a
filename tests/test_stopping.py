"""Ctrl-C and kills. Each signal is sent at a chosen place in the run, so that no test depends on timing."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from spikewatt import files

RUN = """
import os, signal, sys
signal.signal({sent}, signal.{before})

def swallowing(event, given):
    "Like a library that catches all that is raised inside it."
    if event in ("import", "os.rename") and {place!r} in [os.path.basename(str(x)) for x in given[:2]]:
        print("sent", *os.listdir(), file=sys.__stdout__, flush=True)
        try:
            signal.raise_signal({sent})
        except BaseException:
            pass

sys.addaudithook(swallowing)
from spikewatt.cli import main
main()
"""
EXPORT = "export", "example-ann", "--overwrite", "--limit", "1", "--out", "net"


def stopped(folder, sent, place, *arguments, before="SIG_DFL"):
    code = RUN.format(sent=int(sent), place=place, before=before)
    return subprocess.run(
        [sys.executable, "-c", code, *arguments], cwd=folder, capture_output=True, text=True
    )


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_inside_a_library_ends_the_run_and_leaves_no_draft(tmp_path, sent):
    (out := tmp_path / "net").write_text("old")
    done = stopped(tmp_path, sent, "net", *EXPORT, "--to", "onnx")
    assert len(done.stdout.split()) == 3, "the draft was there"
    assert done.returncode == 128 + sent and "Traceback" not in done.stderr
    assert out.read_text() == "old" and list(tmp_path.iterdir()) == [out]


def test_ctrl_c_is_quiet_from_the_start(tmp_path):
    done = stopped(tmp_path, signal.SIGINT, "typer", "hw")
    assert (done.returncode, done.stdout, done.stderr) == (130, "sent\n", "")


def test_an_ignored_signal_stays_ignored(tmp_path):
    done = stopped(tmp_path, signal.SIGHUP, "typer", "hw", before="SIG_IGN")
    assert done.returncode == 0 and "sent" in done.stdout and "loihi2" in done.stdout


def test_a_kill_takes_lava_and_its_files_along(tmp_path):
    """The stand-in for Lava kills the command once that waits for it. The pipe ends with its last process."""
    (work := tmp_path / "work").mkdir()
    os.mkfifo(pipe := tmp_path / "pipe")
    (lava := tmp_path / "python").write_text(
        f'#!/bin/sh\nexec >"{pipe}"\nsleep 60 && echo alive &\nsleep 1\nkill $PPID\nwait\n'
    )
    lava.chmod(0o755)
    variables = os.environ | {"SPIKEWATT_LAVA_PYTHON": str(lava), "TMPDIR": str(work)}
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    done = subprocess.run(
        [sys.executable, "-m", "spikewatt", *EXPORT, "--to", "lava"], cwd=work, env=variables
    )
    os.set_blocking(reader, True)
    with open(reader) as left:
        assert done.returncode == 143 and left.read() == ""
    assert not [path for path in work.rglob("*") if path.is_file()]


def test_a_folder_survives_a_stop_between_its_two_renames(tmp_path, monkeypatch):
    def replace(source, target, real=os.replace):
        if (Path(source) / "new").exists():
            raise KeyboardInterrupt
        real(source, target)

    files.write(tmp_path / "net/old", "old")
    monkeypatch.setattr(os, "replace", replace)
    with pytest.raises(KeyboardInterrupt), files.atomic(tmp_path / "net") as draft:
        draft.mkdir()
        (draft / "new").touch()
    assert sorted(tmp_path.rglob("*")) == [tmp_path / "net", tmp_path / "net/old"]

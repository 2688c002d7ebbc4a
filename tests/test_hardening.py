"""Damaged files, bombs, a full disk, shared caches and awkward names."""

import csv
import gzip
import io
import json
import os
import random
import resource
import shutil
import struct
import subprocess
import sys
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from torch import nn

import spikewatt
from spikewatt import counts_file
from spikewatt.data import aedat3, motion, sources, streams
from spikewatt.data.samples import DataOptions
from spikewatt.engine.kernels.compiling import COMPILING
from spikewatt.hwconfigs import catalog
from spikewatt.importers import ping_files
from spikewatt.models import bank
from spikewatt.studies.pair import training
from tests.helpers import spikes

COMMAND = sys.executable, "-m", "spikewatt"
ROUNDS = int(os.environ.get("SPIKEWATT_FUZZ_ROUNDS", 150))
TOKENS = [
    *(
        x.encode()
        for x in [
            "-",
            "0",
            "-1",
            "1e999",
            "nan",
            "99999999999999999999",
            "[",
            "]",
            "{",
            "}",
            ":",
            ",",
            ";",
            '"',
            "#",
            "&a",
            "*a",
            "~",
            "true",
            ".",
            "µ",
        ]
    ),
    b"\n",
    b" ",
    b"\t",
    b"\0",
    b"\xff" * 4,
    b"\xff\xff\xff\x7f",
]


def npz(**arrays):
    np.savez(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue()


def events(path):
    stream = streams.Stream(streams.chunks(path))
    return list(stream.before([stream.last_us + 1]))


def frames(path):
    return [pending() for pending in sources.load(path, DataOptions(steps=3))]


def saved_counts(path):
    spikewatt.profile(nn.Linear(4, 2), spikes(2, 3, 4)).save_counts(path)
    return path.read_bytes()


WORDS = struct.pack("<6I", 5, 3 | 2 << 14, 9, 1 << 28, 20, 7)
PACKET = struct.pack("<hhiiiiii", 1, 1, 8, 4, 0, 3, 3, 3) + struct.pack("<6I", 5, 3, 9, 7, 21, 9)
PARSERS = {
    "hw.yaml": (catalog.locate("loihi2").read_bytes(), catalog.read),
    "speck.yaml": (catalog.locate("speck").read_bytes(), catalog.read),
    "bank.yaml": (bank.BUILT_IN.read_bytes().partition(b"  - name: TR02")[0], bank.members),
    "train.yaml": (b"seeds: [0, 1]\nepochs: 3\ntau: 2.5\nvalidation: 0.1\n", training.recipe),
    "config.json": (
        b'{"dt": 0.1, "tau_gaba_ms": 6, "input_rates": [1, 2]}',
        lambda x: ping_files.dynamics(x, ping_files.config(x)),
    ),
    "events.csv": (b"# a title\nt_ms,x,y,p\n1.5,2,3,1\n2.5,4,5,0\n9,1,1,1\n", events),
    "events.txt": (b"4 4\n0.5 2 3 1\n0.75 0 1 -1\n0.8 1 1 1\n", frames),
    "labels.csv": (b"class,startTime_usec,endTime_usec\n1,10,20\n2,30,45\n", aedat3.spans),
    "gyro.csv": (b"t_s;gy (deg/s)\n0,5;1,25\n1;2\n2;-3\n", motion.read),
    "poses.txt": (b"0.1 0 0 0 0 0 0 1\n0.2 0 0 0 0 .6 0 .8\n0.3 0 0 0 0 1 0 0\n", motion.read),
    "two.aedat": (b"#!AER-DAT2.0\r\n" + struct.pack(">4I", 0x1203, 5, 0x2301, 9), events),
    "three.aedat": (b"#!AER-DAT3.1\r\n#Format: RAW\r\n#!END-HEADER\r\n" + PACKET * 2, events),
    "a.dat": (b"% Version 2\n% Width 8\n% Height 8\n\x00\x08" + WORDS, frames),
    "a.bin": (bytes([1, 2, 128, 0, 5, 3, 4, 0, 1, 0]), frames),
    "events.npz": (npz(t=[1, 5, 9], x=[1, 2, 3], y=[0, 0, 1], p=[1, 0, 1]), events),
    "frames.npz": (npz(x=spikes(2, 3, 4), y=[0, 1]), frames),
    "run.counts": (saved_counts, lambda x: counts_file.holds_counts(x) and spikewatt.profile(x)),
}


def mutated(content, rng):
    data = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data) + 1)
        new = rng.choice([rng.choice(TOKENS), rng.randbytes(1), b"", data[rng.randrange(at + 1) : at][:30]])
        data[at : at + rng.choice([0, len(new), len(new), rng.randint(1, 12)])] = new
    return data[: rng.randrange(len(data) + 1)] if rng.random() < 0.1 else data


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", PARSERS)
def test_a_damaged_file_is_read_or_refused_in_one_line(tmp_path, name):
    (content, read), path, rng, refused = PARSERS[name], tmp_path / name, random.Random(name), 0
    path.write_bytes(content := content(path) if callable(content) else content)
    assert read(path) is not None
    for _ in range(ROUNDS):
        path.write_bytes(mutated(content, rng))
        try:
            read(path)
        except spikewatt.UserError:
            refused += 1
    assert refused


def declaring(path, shape, zeros=0, keys="x"):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=6) as archive:
        for key in keys:
            with archive.open(f"{key}.npy", "w") as file:
                np.lib.format.write_array_header_1_0(
                    file, {"descr": "|u1", "fortran_order": False, "shape": shape}
                )
                file.write(bytes(zeros))


def hollow(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("davis/left/events", (2**32, 4), "f8", chunks=True)
        file.create_dataset("node/nodes/w/weight", (2**20, 2**20), "f4", chunks=True)


LAUGHS = "a: &a [x, x]\n" + "".join(
    f"{b}: &{b} [{', '.join(['*' + a] * 9)}]\n" for a, b in zip("abcdefghijk", "bcdefghijkl", strict=True)
)
LENS = "--intrinsics", "100,100,5,5"
BOMBS = {
    "shape.npz": (lambda x: declaring(x, (10**6, 10**6, 10**6)), "profile", "tde-full", "--data"),
    "zeros.npz": (lambda x: declaring(x, (2**25,), 2**25, "txyp"), "egomotion", *LENS),
    "lines.csv.gz": (lambda x: x.write_bytes(gzip.compress(b"1,1,1,1\n" * 2**23)), "egomotion", *LENS),
    "pixel.npz": (
        lambda x: np.savez(x, t=[0, 10**6], x=[0, 32000], y=[0, 32000], p=[0, 1]),
        "egomotion",
        *LENS,
    ),
    "hollow.hdf5": (hollow, "egomotion", *LENS),
    "hollow.nir": (hollow, "profile"),
    "laughs.yaml": (lambda x: x.write_text(LAUGHS), "hw"),
    "deep.yaml": (lambda x: x.write_text("seeds: " + "[" * 100_000), "bank", "list", "--config"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
@pytest.mark.parametrize("name", BOMBS)
def test_a_file_past_the_limits_is_refused_under_a_cap(tmp_path, name):
    def capped():
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))

    make, *arguments = BOMBS[name]
    make(tmp_path / name)
    done = subprocess.run(
        [*COMMAND, *arguments, tmp_path / name], capture_output=True, text=True, preexec_fn=capped
    )
    assert done.returncode == 1 and done.stderr.count("\n") == 1, done.stderr
    assert "fault" not in done.stderr and "memory" not in done.stderr


def test_a_full_disk_leaves_the_old_file(tmp_path):
    saved_counts(tmp_path / "run.counts")
    (out := tmp_path / "out.json").write_text("old")
    done = subprocess.run(
        [*COMMAND, "profile", tmp_path / "run.counts", "--out", out],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500)),
    )
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and "disk" in done.stderr
    assert out.read_text() == "old" and sorted(x.name for x in tmp_path.iterdir()) == [
        "out.json",
        "run.counts",
    ]


def test_two_runs_share_a_cache(tmp_path):
    command, apart = (
        [*COMMAND, "profile", "example-snn", "--limit", "30", "--format", "json"],
        os.environ | {"SPIKEWATT_CACHE": str(tmp_path)},
    )
    runs = [subprocess.Popen(command, stdout=subprocess.PIPE, env=apart) for _ in range(2)]
    first, second = (run.communicate()[0] for run in runs)
    assert first == second == subprocess.run(command, capture_output=True, env=apart, check=True).stdout
    assert len(list((tmp_path / "frames").iterdir())) == 30


def test_it_runs_without_avx512_where_nothing_can_be_cached(cli, tmp_path):
    """Files stand where the caches' folders would, since permissions do not stop root."""
    shutil.copytree(
        Path(spikewatt.__file__).parent, tmp_path / "spikewatt", ignore=shutil.ignore_patterns("__pycache__")
    )
    for folder in [*(x for x in tmp_path.rglob("*") if x.is_dir()), tmp_path]:
        (folder / "__pycache__").touch()
    nowhere = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "SPIKEWATT_CACHE"), str(tmp_path / "__pycache__"))
    older = (
        {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi,+bmi2,+popcnt"}
        if os.uname().machine == "x86_64"
        else {}
    )
    arguments = "profile", "example", "--limit", "8", "--format", "json"
    done = subprocess.run(
        [*COMMAND, *arguments],
        cwd=tmp_path,
        env=os.environ | nowhere | older,
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stderr.count(COMPILING) == 1
    for theirs, ours in zip(*(json.loads(x)["models"] for x in (done.stdout, cli(*arguments))), strict=True):
        assert (theirs["accuracy"], theirs["simulated_j"]) == pytest.approx(
            (ours["accuracy"], ours["simulated_j"]), rel=1e-3
        )


NAMES = ["=1+1", "<script>alert(1)</script>", "a_b & 100% #1 $x^2$ {~}", "\\input{nothing}", "[名前] é--*"]


@pytest.fixture(scope="module")
def awkward():
    from spikingjelly.activation_based import neuron

    net = nn.Sequential()
    for at, name in enumerate(NAMES):
        net.add_module(name, neuron.IFNode() if at % 2 else nn.Linear(4, 4))
    result = spikewatt.profile(
        [type(name, (nn.Sequential,), {})(net) for name in NAMES],
        (3 * spikes(6, 5, 4), torch.arange(6) % 4),
        ["loihi2", "a10g", "odin"],
    )
    assert [model["name"] for model in result.models] == NAMES
    return result


def test_names_stay_text_in_a_page_and_in_a_spreadsheet(awkward, browser, tmp_path):
    from tests.browser import sound_page

    awkward.save(tmp_path / "page.html")
    text = sound_page(browser, tmp_path / "page.html")
    assert all(name in text for name in NAMES)
    assert "<script>" not in awkward._repr_html_()
    assert {row["model"] for row in csv.DictReader(io.StringIO(awkward.format("csv")))} == {
        "'=1+1",
        *NAMES[1:],
    }


@pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")),
    reason="pdflatex and pdftotext are not on the PATH",
)
def test_the_latex_compiles_and_names_stay_text(awkward, tmp_path):
    awkward.save(tmp_path / "energy.tex")
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{energy}\end{document}"
    )
    subprocess.run(
        ["pdflatex", "-halt-on-error", "-no-shell-escape", "paper"],
        cwd=tmp_path,
        check=True,
        stdin=subprocess.DEVNULL,
    )
    text = subprocess.run(["pdftotext", tmp_path / "paper.pdf", "-"], capture_output=True, text=True).stdout
    assert all(
        part in text
        for part in ("=1+1", "<script>", "& 100% #1", "input{nothing}", "U+540D", "Horowitz", "assumed")
    )

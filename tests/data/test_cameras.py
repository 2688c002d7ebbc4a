"""Cameras' files: their clocks, their strays, and HDF5. The files are built here from the formats' words."""

import json
import struct
import subprocess
import sys

import faery
import h5py
import hdf5plugin
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import spikewatt
from spikewatt import UserError
from spikewatt.data import sources, streams
from spikewatt.data.recordings import File
from spikewatt.data.samples import DataOptions
from spikewatt.data.sparse import dense

N = np.arange(100)
DVS128 = b"# AEChip: ch.unizh.ini.jaer.chip.retina.DVS128\r\n"
DAVIS346 = b"# AEChip: eu.seebetter.ini.chips.davis.Davis346blue\r\n"


def rows_of(path, sensor=None):
    events = File(path, path, sensor=sensor).events()
    return np.stack([events.t, events.x, events.y, events.p], 1).tolist()


def rows(*columns):
    return np.stack(np.broadcast_arrays(*columns), 1).tolist()


def profiled(path, **options):
    """The events, frames and notes that `profile` sees."""
    model = spikewatt.profile(nn.Conv2d(2, 1, 1), path, layout="step", **options).models[0]
    return model["layers"][0]["units"], model["steps"], "; ".join(model["notes"])


def raw(folder, version, words, header=""):
    dtype = {"2.0": "<u4", "2.1": "<u8", "3.0": "<u2"}[version]
    text = f"% evt {version}\n% geometry 320x240\n{header}% end\n"
    (folder / "a.raw").write_bytes(text.encode() + np.array(words, dtype).tobytes())
    return folder / "a.raw"


def evt2_words(times):
    pairs = [(8 << 28 | t >> 6 & 0xFFFFFFF, 1 << 28 | (t & 63) << 22 | 5 << 11 | 3) for t in times]
    return [word for pair in pairs for word in pair]


def evt3_words(times, lost=()):
    """As a camera writes them: every TIME_HIGH, but for those that are lost."""
    words, high = [], (times[0] >> 12) - 1
    for t in times:
        words += [0x8000 | x & 4095 for x in range(high + 1, (t >> 12) + 1) if x not in lost]
        words += [0x6000 | t & 4095, 3, 0x2805]
        high = t >> 12
    return words


def aedat2(path, chip, addresses, times):
    path.write_bytes(b"#!AER-DAT2.0\r\n" + chip + np.stack([addresses, times], 1).astype(">u4").tobytes())
    return path


@pytest.mark.parametrize("name", ["gen3_evt2.raw", "gen41_evt3.raw"])
@pytest.mark.parametrize("chunk", [2**18, 1001])
def test_real_raw_files_decode_as_faery_decodes_them(shared, monkeypatch, name, chunk):
    monkeypatch.setattr("spikewatt.data.cameras.CHUNK", chunk)
    ours = File(path := shared / "formats" / name, path).events()
    theirs = np.concatenate(list(faery.events_stream_from_file(path)))
    assert np.array_equal([ours.x, ours.y, ours.p], [theirs["x"], theirs["y"], theirs["on"]])
    assert np.abs(ours.t - theirs["t"].astype(int)).max() <= 12  # Faery holds a time that steps back


@given(
    st.sampled_from(["evt2", "evt3"]),
    st.lists(st.tuples(st.sampled_from([0, 0, 0, 1, 3000, 10**7]), st.integers(0, 30)), min_size=1),
    st.integers(1, 20),
)
def test_what_faery_writes_is_read_back_in_chunks_of_any_size(tmp_path_factory, version, steps, chunk):
    events = np.zeros(len(steps), faery.EVENTS_DTYPE)
    events["t"], events["x"] = (np.cumsum(steps, axis=0) + np.array([77, 0])).T
    events["x"] %= 320
    events["y"], events["on"] = np.arange(len(steps)) // 7, np.arange(len(steps)) // 5 % 2
    path = tmp_path_factory.mktemp("raw") / "a.raw"
    faery.events_stream_from_array(events, (320, 240)).to_file(path, version=version)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("spikewatt.data.cameras.CHUNK", chunk)
        assert rows_of(path) == rows(events["t"].astype(int), events["x"], events["y"], events["on"])


@pytest.mark.parametrize("header", ["", "% endianness legacy\n", "% system_ID 49\n"])
def test_evt21(tmp_path, header):
    words, wanted = [], []
    for i, t in enumerate(range(5000, 105_000, 1000)):
        words += [
            8 << 60 | t >> 6 << 32,
            i % 2 << 60 | (t & 63) << 54 | 32 * (i % 10) << 43 | i << 32 | 0x80000009,
        ]
        wanted += [[t, 32 * (i % 10) + bit, i, i % 2] for bit in (0, 3, 31)]
    swapped = [word >> 32 | (word & 0xFFFFFFFF) << 32 for word in words]
    assert rows_of(raw(tmp_path, "2.1", swapped if header else words, header)) == wanted


@pytest.mark.parametrize(
    ("version", "untimed", "words_of"),
    [("2.0", [7 << 22 | 9], evt2_words), ("3.0", [0x6007, 0x2001], evt3_words)],
)
def test_events_before_the_first_time_high_are_dropped_and_counted(tmp_path, version, untimed, words_of):
    path = raw(tmp_path, version, 40 * untimed + words_of(range(3 * 10**9, 3 * 10**9 + 100_000, 1000)))
    events, frames, notes = profiled(path, frame_ms=10)
    assert (events, frames) == (100, 10) and "dropped 40 events from before the first TIME_HIGH" in notes


def test_evt3_events_with_no_address_yet_are_dropped_and_counted(tmp_path):
    path = raw(tmp_path, "3.0", [0x8001, 0x2001, 9, 0x4003, 0x3802, 0x5001, 0x4001])
    assert rows_of(path) == [[4096, 2, 9, 1], [4096, 10, 9, 1]]
    assert sum(File(path, path).events().dropped.values()) == 3


@pytest.mark.parametrize("lost", [(), (4095,), (4096,), (4000,)])
def test_the_evt3_clock_wraps_whatever_word_is_lost(tmp_path, lost):
    dense_times, sparse_times = range(16_300_000, 16_900_000, 100), range(15_000_000, 55_000_000, 10_000)
    assert rows_of(raw(tmp_path, "3.0", evt3_words(dense_times, lost))) == rows(dense_times, 5, 3, 1)
    assert profiled(raw(tmp_path, "3.0", evt3_words(sparse_times, lost)), frame_ms=1000)[:2] == (4000, 40)


def test_silences_with_no_words_in_them(tmp_path):
    times = [1_000_000, 13_000_000, 13_100_000, 18_000_000]  # the last is past the wrap
    words = [word for t in times for word in evt3_words([t])]
    assert rows_of(raw(tmp_path, "3.0", words)) == rows(times, 5, 3, 1)


@pytest.mark.parametrize(
    ("words", "jump"),
    [
        (
            evt3_words(range(15_000_000, 19_000_000, 10_000), range(3900, 4200)),
            "from 15.97.* to 17.20.*missing",
        ),
        ([0x8064, 3, 0x2001, 0x8BB8, 0x2001, 0x8065, 0x2001], "from 0.4096.* to 12.288.*damaged"),
        (evt3_words([5_000_000]) + evt3_words([1_000_000]), "jumps back by 4 s after event 1,"),
    ],
)
def test_an_evt3_time_that_the_words_do_not_decide_is_refused_by_its_jump(tmp_path, words, jump):
    with pytest.raises(UserError, match=jump):
        rows_of(raw(tmp_path, "3.0", words))


def timed_file(folder, kind, times):
    """Events at these times, in one of the formats."""
    zeros = np.zeros_like(times)
    if kind == "raw":
        return raw(folder, "2.0", evt2_words(times.tolist()))
    path = folder / f"a.{kind}"
    if kind == "aedat":
        aedat2(path, DVS128, zeros, times)
    elif kind == "dat":
        path.write_bytes(b"% Version 2\n\0\x08" + np.stack([times, zeros], 1).astype("<u4").tobytes())
    else:
        np.savez(path, t=times, x=zeros, y=zeros, p=zeros)
    return path


@pytest.mark.parametrize("kind", ["aedat", "dat", "raw"])
@pytest.mark.parametrize("earlier_run_us", [500_000_000, 3_000_000_000])
def test_stale_events_are_dropped_and_a_second_run_is_refused(tmp_path, kind, earlier_run_us):
    path = timed_file(tmp_path, kind, np.where(N < 3, earlier_run_us + N, 1000 * N))
    events, frames, notes = profiled(path, frame_ms=10)
    assert (events, frames) == (97, 10) and "dropped 3 events left over from an earlier run" in notes
    assert "dropped 3 events left over" in streams.Stream(streams.chunks(path)).notes[0]
    with pytest.raises(UserError, match=rf"jumps back by {earlier_run_us / 1e6:g} s after event 50,"):
        rows_of(timed_file(tmp_path, kind, np.where(N < 50, earlier_run_us + 50_000, 1000 * N)))


@pytest.mark.parametrize(("kind", "bits"), [("aedat", 32), ("dat", 32), ("raw", 34)])
@pytest.mark.parametrize("chunk", [7, 1000])
def test_a_wrap_and_jitter_are_no_jump(tmp_path, monkeypatch, kind, bits, chunk):
    monkeypatch.setattr("spikewatt.data.cameras.CHUNK", chunk)
    times = 2**bits - 50_000 + 1000 * N + 1500 * (N % 2)
    assert [row[0] for row in rows_of(timed_file(tmp_path, kind, times))] == times.tolist()


def test_a_list_may_be_in_any_order_but_not_on_two_clocks(tmp_path):
    by_polarity = 100_000 * np.concatenate([N[1::2], N[::2]])
    assert profiled(timed_file(tmp_path, "npz", by_polarity), frame_ms=1000)[:2] == (100, 10)
    with pytest.raises(UserError, match=r"jumps back by 499\.997 s after event 3,"):
        rows_of(timed_file(tmp_path, "npz", np.where(N < 3, 500_000_000, 1000 * N)))


def test_aedat2_that_names_no_chip(tmp_path):
    davis = aedat2(
        tmp_path / "a.aedat", b"# simulated\r\n", 2 * N << 22 | 3 * N << 12 | N % 2 << 11, 1000 * N
    )
    assert rows_of(davis, (346, 260)) == rows(1000 * N, 345 - 3 * N, 259 - 2 * N, N % 2)
    assert profiled(davis, frame_ms=10, sensor="346x260")[:2] == (100, 10)
    with pytest.raises(UserError, match="Give --sensor"):
        rows_of(davis)
    with pytest.raises(UserError, match="20 of its 100 events past a sensor of 240x180"):
        profiled(davis, frame_ms=10, sensor="240x180")
    vga = aedat2(tmp_path / "b.aedat2", b"", 4 * N << 11 | 6 * N << 1 | N % 2, 1000 * N)  # as v2e writes it
    assert rows_of(vga, (640, 480)) == rows(1000 * N, 639 - 6 * N, 479 - 4 * N, N % 2)


def test_real_files_of_the_other_formats(shared):
    no_chip = shared / "more_formats/davis240_no_chip_line.aedat"
    assert profiled(no_chip, steps=4, sensor=(240, 180))[0] == 10_000
    assert streams.Stream(streams.chunks(no_chip, (240, 180))).count == 10_000
    assert profiled(shared / "more_formats/raw_events.hdf5", steps=2)[0] == 17


def test_a_few_events_outside_the_sensor_are_dropped_and_counted(tmp_path):
    y = np.where(N == 50, 306, 2 * N)
    stray = aedat2(tmp_path / "a.aedat", DAVIS346, y << 22 | 3 * N << 12, 1000 * N)
    words = raw(tmp_path, "2.0", [8 << 28, *(N << 11 | y)])
    np.savez(listed := tmp_path / "a.npz", t=N, x=N, y=y, p=N % 2)
    for path, sensor in ((stray, None), (words, None), (listed, (100, 200))):
        events, _, notes = profiled(path, steps=2, sensor=sensor)
        assert events == 99 and notes.count("dropped 1 event outside the sensor") == 1
        assert "dropped 1 event outside the sensor" in streams.Stream(streams.chunks(path), sensor).notes
    with pytest.raises(UserError, match="as the model takes"):
        sources.load(listed, DataOptions(steps=2), frame=(2, 200, 100)).first()


def test_a_data_set_counts_the_strays_of_every_file_also_from_the_cache(tmp_path):
    for strays in range(3):
        aedat2(tmp_path / f"{strays}.aedat", DAVIS346, np.where(strays > N, 306, N) << 22, N)
    for _ in range(2):
        samples = sources.load(tmp_path, DataOptions(steps=2))
        assert sum(dense(pending()).sum() for pending in samples) == 297
        assert samples.notes_after_reading()[-1] == "dropped 3 events outside the sensor"
    assert "dropped 3 events outside the sensor" in profiled(tmp_path, steps=2)[2]


def write_hdf5(path, layout, **packing):
    t, x, y, p = 1_500_000_000_000_000 + 1000 * N, 2 * N, N, N % 2
    with h5py.File(path, "w") as file:
        if layout == "mvsec":
            file["davis/left/events"] = np.stack([x, y, t / 1e6, 2 * p - 1], 1)
            file["davis/right/events"] = np.stack([x, y, t / 1e6, 2 * p - 1], 1)[:70]
        elif layout == "dsec":
            for key, column in {"t": t - t[0], "x": x, "y": y, "p": p}.items():
                file.create_dataset(f"events/{key}", data=column.astype("u4"), **packing)
            file["t_offset"], file["ms_to_idx"] = t[0], N
        else:
            events = np.rec.fromarrays([x, y, p, t], [("x", "u2"), ("y", "u2"), ("p", "i2"), ("t", "i8")])
            file["CD/events"], file.attrs["geometry"] = events, "1280x720"
            file["EXT_TRIGGER/events"] = np.zeros(2, [("p", "i2"), ("t", "i8"), ("id", "i2")])
    return rows(t, x, y, p)


@pytest.mark.parametrize(
    ("layout", "sensor"), [("mvsec", (346, 260)), ("dsec", (199, 100)), ("prophesee", (1280, 720))]
)
def test_hdf5_is_read_alike_for_profile_and_egomotion(cli, tmp_path, layout, sensor):
    wanted = write_hdf5(path := tmp_path / "a.h5", layout)
    assert rows_of(path) == wanted
    assert sources.load(path, DataOptions(frame_ms=10)).shape == (2, *sensor[::-1])
    events, frames, notes = profiled(path, frame_ms=10)
    lens = "--intrinsics", "100,100,50,50", "--network", "boxes"
    facts = json.loads(cli("egomotion", path, *lens, "--format", "json"))["recordings"][0]
    assert (events, frames, facts["events"], tuple(facts["sensor"])) == (100, 10, 100, sensor)
    second = "dropped 70 events of a second camera (davis/right/events)"
    assert (second in notes) == (second in facts["notes"]) == (layout == "mvsec")


def test_the_encoders_are_profiled_on_dsecs_packing(tmp_path):
    """In a process of its own, which has not imported the plug-ins yet."""
    write_hdf5(tmp_path / "a.h5", "dsec", **hdf5plugin.Blosc(cname="zstd"))
    arguments = "profile", "tde-boxes", "--hw", "tde", "--format", "json", "--data", tmp_path / "a.h5"
    done = subprocess.run([sys.executable, "-m", "spikewatt", *arguments], capture_output=True, check=True)
    assert json.loads(done.stdout)["models"][0]["steps"] == 991


def test_hdf5_that_cannot_be_read_names_the_cause(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        dtype = [(key, "i8") for key in "xypt"]
        file.create_dataset("CD/events", (9,), dtype, compression=0x8ECF, allow_unknown_filter=True)
    with pytest.raises(UserError, match="ECF codec"):
        rows_of(path)
    with h5py.File(path, "w") as file:
        file["first/events"] = file["second/events"] = np.zeros((3, 4))
    with pytest.raises(UserError, match="several lists of events: 'first/events', 'second/events'"):
        rows_of(path)
    with h5py.File(path, "w") as file:
        file["pictures"] = np.zeros((3, 4))
    with pytest.raises(UserError, match="holds 'pictures', but no events"):
        profiled(path, steps=1)


def test_a_second_camera_in_aedat_is_named(tmp_path):
    def packet(source, count):
        events = np.stack([np.ones(count), np.arange(count)], 1).astype("<i4").tobytes()
        return struct.pack("<hhiiiiii", 1, source, 8, 4, 0, count, count, count) + events

    header = b"#!AER-DAT3.1\r\n#Format: RAW\r\n#!END-HEADER\r\n"
    (tmp_path / "a.aedat").write_bytes(header + packet(1, 60) + packet(2, 70) + packet(1, 40))
    events, _, notes = profiled(tmp_path / "a.aedat", steps=1)
    assert events == 100 and "dropped 70 events of a second camera (source 2)" in notes

    node, attribute = faery.aedat.DescriptionNode, faery.aedat.DescriptionAttribute

    def camera(track, name):
        info = {
            "sizeX": attribute("int", 64),
            "sizeY": attribute("int", 48),
            "source": attribute("string", name),
        }
        kind = {"typeIdentifier": attribute("string", "EVTS")}
        return node(
            str(track), f"/outInfo/{track}/", kind, [node("info", f"/outInfo/{track}/info/", info, [])]
        )

    description = [node("outInfo", "/outInfo/", {}, [camera(0, "L"), camera(1, "R")])]
    with faery.aedat.Encoder(tmp_path / "a.aedat4", description, None) as encoder:
        encoder.write(1, np.zeros(70, faery.EVENTS_DTYPE))
        encoder.write(0, np.zeros(100, faery.EVENTS_DTYPE))
    events, _, notes = profiled(tmp_path / "a.aedat4", steps=1)
    assert events == 100 and "dropped 70 events of a second camera (R)" in notes


@pytest.mark.parametrize(("place", "byte"), [(389, 0x80), (391, 0xF0), (15, 0x7F), (17, 0x01), (6000, 0)])
def test_damage_to_aedat4_gives_one_line_and_no_advice_to_copy(shared, tmp_path, capfd, place, byte):
    content = bytearray((shared / "formats/davis346.aedat4").read_bytes())
    content[place : place + (1 if byte else 400)] = bytes([byte]) * (1 if byte else 400)
    (tmp_path / "a.aedat4").write_bytes(content)
    with pytest.raises(UserError, match="is damaged") as refusal:
        rows_of(tmp_path / "a.aedat4")
    assert "Copy it" not in str(refusal.value) and capfd.readouterr().err == ""


def test_a_panic_in_rust_gives_one_line(tmp_path, capfd, monkeypatch):
    """Faery's EVT 2.1 decoder is a real panic to be had on demand."""
    panicking = faery.events_stream_from_file(raw(tmp_path, "2.1", [0]))
    monkeypatch.setattr(faery, "events_stream_from_file", lambda *_, **__: panicking)
    (tmp_path / "a.es").write_bytes(b"Event Stream")
    with pytest.raises(UserError, match="cannot be decoded") as refusal:
        rows_of(tmp_path / "a.es")
    assert type(refusal.value.__cause__).__name__ == "PanicException" and capfd.readouterr().err == ""


@pytest.mark.parametrize(
    "name", ["formats/davis346.aedat4", "formats/gen3_evt2.raw", "more_formats/raw_events.hdf5"]
)
def test_a_file_that_is_cut_short_is_to_be_copied_again(shared, tmp_path, name):
    (path := tmp_path / (shared / name).name).write_bytes((shared / name).read_bytes()[:-9001])
    with pytest.raises(UserError, match=r"cut short.*Copy it again"):
        rows_of(path)


def test_frames_lie_as_asked_and_raw_cifar_can_lie_as_spikingjellys(tmp_path):
    """SpikingJelly takes x as 127 less bits 8 to 14, y as 127 less bits 1 to 7, and bit 0 as OFF."""
    path = aedat2(tmp_path / "cifar10_cat_0.aedat", b"", N // 2 << 8 | N << 1 | N % 2, 2**31 + N)
    wanted = np.zeros((1, 2, 128, 128))
    wanted[0, 1 - N % 2, 127 - N, 127 - N // 2] = 1
    upright, transposed = (sources.load(path, DataOptions(steps=1, axes=axes)) for axes in (None, "xy"))
    assert np.array_equal(dense(transposed.first()), wanted)
    assert np.array_equal(dense(upright.first()), wanted.swapaxes(2, 3))
    assert "[polarity, y, x], the transpose of SpikingJelly's" in upright.notes[-1]
    assert transposed.notes[-1] == "frames lie as [polarity, x, y]"
    np.savez(tmp_path / "wide.npz", t=[0], x=[4], y=[1], p=[1])
    wide = sources.load(tmp_path / "wide.npz", DataOptions(steps=1, axes="xy"), frame=(2, 5, 3))
    assert wide.shape == (2, 5, 3) and np.argwhere(dense(wide.first())).tolist() == [[0, 1, 4, 1]]

"""Event files and their binning."""

import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import spikewatt
from spikewatt import UserError
from spikewatt.data import sources
from spikewatt.data.recordings import File
from spikewatt.data.samples import DataOptions
from spikewatt.data.sparse import dense
from tests.helpers import half, total

ROWS = [(0.5, 3, 1, 1), (0.75, 0, 2, 0), (1.25, 3, 1, 1), (2.0, 1, 0, 0)]


def frames(path, **options):
    return dense(sources.load(path, DataOptions(**options)).first())


def at_one_pixel(folder, times):
    zeros = np.zeros(len(times), int)
    np.savez(folder / "events.npz", t=times, x=zeros, y=zeros, p=zeros)
    return folder / "events.npz"


@pytest.mark.parametrize(
    ("times", "options", "expected"),
    [
        ([0, 10, 20, 30, 40], {"steps": 2}, [2, 3]),
        ([7], {"steps": 3}, [0, 0, 1]),
        ([5000, 5400, 8100, 8200], {"frame_ms": 1}, [2, 0, 0, 2]),
        ([8200, 5000, 8100, 5400], {"frame_ms": 1}, [2, 0, 0, 2]),
        ([5000, 5400], {"frame_ms": 1}, [2]),
        ([0, 1, 2, 3, 4, 5, 1000], {"steps": 3, "bin": "count"}, [2, 2, 3]),
    ],
)
def test_binning_on_paper(tmp_path, times, options, expected):
    assert frames(at_one_pixel(tmp_path, times), **options).sum(axis=(1, 2, 3)).tolist() == expected


@given(
    st.lists(st.integers(0, 10**6), min_size=1, max_size=50),
    st.sampled_from([{"steps": 7}, {"steps": 7, "bin": "count"}, {"frame_ms": 33.3}, {"steps": 1}]),
)
def test_binning_loses_no_event(tmp_path_factory, times, options):
    assert frames(at_one_pixel(tmp_path_factory.mktemp("events"), times), **options).sum() == len(times)


def test_event_frames_are_counts_and_never_clipped(tmp_path):
    net, path = nn.Sequential(nn.Flatten(), half(2, 4)), at_one_pixel(tmp_path, [0, 1, 2])
    result = spikewatt.profile(net, path, steps=1)
    assert (total(result, "synops_mac"), total(result, "synops_ac")) == (4, 0)
    assert "events counted in 1 frame of equal time" in result.models[0]["notes"]
    assert total(spikewatt.profile(net, path, steps=1, input="spikes"), "synops_ac") == 12
    assert (
        total(spikewatt.profile(net, path, frame_ms=0.001), "synops_mac") == 12
    )  # only 0 and 1, and still counts


@pytest.mark.parametrize(
    ("name", "count", "on", "first"),
    [
        (
            "formats/dvs128_checkerboard.aedat",
            30_350,
            30_350 - 9_130,
            210107982,
        ),  # in AEDAT 2, bit 0 marks OFF
        ("formats/davis346.aedat4", 6_676, 3_563, 1589163147368868),
        ("formats/dvxplorer_320x240.aedat4", 111_954, 55_023, 1605537493718345),
        ("formats/gen3_evt2.raw", 521_252, 185_861, 913716224),
        ("formats/gen41_evt3.raw", 219_596, 115_532, 11718656),
        ("formats/ncars.dat", 2_009, 1_350, 0),
        ("formats/nmnist.bin", 4_325, 2_145, 654),
        ("formats/dvs.es", 473_225, 270_001, 0),
    ],
)
def test_real_camera_files(shared, name, count, on, first):
    assert File(shared / name, shared / name).open().t[0] == first
    binned = frames(shared / name, steps=3)
    assert (binned.sum(dtype=float), binned[:, 1].sum(dtype=float)) == (count, on)


def test_a_davis_recording_equals_its_decoded_copy(shared):
    raw, decoded = (
        frames(shared / f"rotation/IMU_translBoxes.{kind}", frame_ms=100) for kind in ("aedat", "npz")
    )
    assert raw.sum() == 162_771 and np.array_equal(raw, decoded)
    assert frames(shared / "rotation/uzh_excerpts/boxes_rotation_events.txt.gz", frame_ms=1).shape == (
        6,
        2,
        180,
        240,
    )


@pytest.mark.parametrize("name", ["dvs128_checkerboard.aedat", "ncars.dat", "nmnist.bin", "davis346.aedat4"])
def test_a_camera_file_cut_short_is_refused(shared, tmp_path, name):
    content = (shared / "formats" / name).read_bytes()
    (tmp_path / name).write_bytes(content[: len(content) // 80 * 40 + 1])
    with pytest.raises(UserError, match=name):
        frames(tmp_path / name, steps=2)


def written(separator=",", header="t,x,y,p", end="\n", above="", number=str):
    lines = [separator.join(map(number, row)) for row in ROWS]
    return above + end.join([header.replace(",", separator)] * bool(header) + lines) + end


@pytest.mark.parametrize(
    "text",
    [
        written(";", number=lambda x: str(x).replace(".", ",")),
        written("\t", "T,X,Y,Polarity"),
        written(" ", ""),
        written().replace("\n", ",note\n"),
        written(end="\r\n\r\n"),
        written(above="\ufeffRecording of 3 May\n\n"),
        written(header="# time (s), x, y, pol"),
        written(number=lambda x: f'"{x}"'.replace(".", ",")),
        "x,y,p,t_ms\n" + "".join(f"{x},{y},{2 * p - 1},{t * 1000:.0f},\n" for t, x, y, p in ROWS) + ",,,\n",
    ],
)
def test_text_as_people_save_it(tmp_path, text):
    (tmp_path / "clean.csv").write_text(written())
    (tmp_path / "saved.CSV").write_bytes(text.encode())
    clean = frames(tmp_path / "clean.csv", frame_ms=500)
    assert clean.sum(axis=(1, 2, 3)).tolist() == [2, 1, 0, 1] and clean[0, 1, 1, 3] == 1
    assert np.array_equal(frames(tmp_path / "saved.CSV", frame_ms=500), clean)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("t,x,y,p\n", "no row"),
        ("t,x,y,p\n1,2,3,1\n2,,3,1\n", "unlike its first"),
        ("t,x,y,p\n1,2,3,7\n", "polarities"),
        ("1 1 1 1\n", "order"),
        ("t,x,y,p\n1,2,3,1\n#N/A,2,3,1\n", "#N/A"),
        ("t,x,y,p\n#REF!,2,3,1\n2,2,3,1\n", "broken first row"),
        ("t,x,y,p\n1,2,3,1\n2,5,2,3,1\n", "unlike its first"),
    ],
)
def test_unclear_text_names_the_cause(tmp_path, text, cause):
    (tmp_path / "events.txt").write_text(text)
    with pytest.raises(UserError, match=cause):
        frames(tmp_path / "events.txt", steps=2)


def aedat31(events):
    """By iniVation's specification: a text header, then packets of a 28-byte header and 8-byte events."""
    content = b"#!AER-DAT3.1\r\n#Format: RAW\r\n#Source 1: DVS128\r\n#!END-HEADER\r\n"
    content += struct.pack("<hhiiiiii", 0, 1, 8, 4, 0, 1, 1, 1) + bytes(8)  # a special event
    for part in (events[:3], events[3:]):
        content += struct.pack("<hhiiiiii", 1, 1, 8, 4, 0, len(part), len(part), len(part))
        content += b"".join(struct.pack("<Ii", x << 17 | y << 2 | p << 1 | 1, t) for t, x, y, p in part)
    return content


EVENTS = [(100 + 10 * i, (7 * i) % 128, (3 * i) % 128, i % 2) for i in range(100)]


@pytest.fixture
def gestures(tmp_path):
    folder = tmp_path / "ibm" / "DvsGesture"
    folder.mkdir(parents=True)
    for split, user in (("train", 1), ("test", 24)):
        (folder / f"trials_to_{split}.txt").write_text(f"user{user:02}_led.aedat\r\n\r\n")
        (folder / f"user{user:02}_led.aedat").write_bytes(aedat31(EVENTS))
        (folder / f"user{user:02}_led_labels.csv").write_text(
            "class,startTime_usec,endTime_usec\n2,100,450\n1,500,1000\n"
        )
    return folder


def test_dvs128gesture_as_ibm_spikingjelly_and_tonic_store_it(gestures, tmp_path):
    expected = {}
    for label, part in ((1, EVENTS[:35]), (0, EVENTS[40:90])):
        t, x, y, p = np.array(part).T
        expected[label] = np.zeros((16, 2, 128, 128))
        np.add.at(expected[label], (np.minimum(np.arange(len(t)) // (len(t) // 16), 15), p, y, x), 1)
        paths = [f"sj/events_np/test/{label}/user24_led_0.npz", f"frames/test/{label}/user24_led_0.npz"]
        paths = [tmp_path / name for name in (*paths, f"tonic/ibmGestureTest/user24_led/{label}.npy")]
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(paths[0], t=t, x=x, y=y, p=p)
        np.savez_compressed(paths[1], frames=expected[label])
        np.save(paths[2], np.stack([x, y, p, t / 1000], axis=1))
    for copy in ("ibm", "ibm", "sj", "sj", "frames", "tonic"):  # the second time, from the cache
        samples = sources.load(tmp_path / copy, DataOptions())
        assert sorted(samples.labels) == [0, 1] and not samples.spikes
        for label, pending in zip(samples.labels, samples, strict=True):
            assert np.array_equal(dense(pending()), expected[label]), copy


def test_the_cache_is_used_and_keyed_by_the_settings_and_the_file(gestures, monkeypatch):
    assert [len(frames(gestures, steps=steps)) for steps in (4, 5)] == [4, 5]
    assert not np.array_equal(frames(gestures, steps=4, bin="time"), frames(gestures, steps=4))
    with monkeypatch.context() as patch:
        patch.setattr("spikewatt.data.aedat3.read", lambda path: pytest.fail("decoded again"))
        assert frames(gestures, steps=4).sum() == 35
    (gestures / "user24_led.aedat").write_bytes(aedat31(EVENTS[5:]))
    assert frames(gestures, steps=4).sum() == 30


def test_half_of_dvs128gesture_is_refused(gestures):
    (gestures / "user24_led.aedat").write_bytes(aedat31(EVENTS)[:-5])
    with pytest.raises(UserError, match="cut short"):
        frames(gestures)
    (gestures / "user24_led.aedat").unlink()
    with pytest.raises(UserError, match=r"user24_led\.aedat does not exist"):
        frames(gestures)


def test_a_real_label_file(shared):
    from spikewatt.data.aedat3 import spans

    assert sorted(spans(shared / "dvs_gesture/user01_natural_labels.csv")[:, 0]) == sorted([*range(1, 12), 8])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("t,x,y,p,q\n,1,2,1,5\n9,3,4,0,5\n", "broken first row"),
        ("t,x,y,p\n1,1,2,1\n2,1,2,1\n,3,4,0,1\n", "unlike its first"),
        ('t,x,y,p\n"1,000",1,2,1\n"25,000",3,4,0\n', "thousands"),
        ("t;x;y;p\n1.000;1;2;1\n25.000;3;4;0\n", "thousands"),
    ],
)
def test_a_missing_cell_or_a_grouped_number_is_never_misread(tmp_path, text, cause):
    (path := tmp_path / "e.csv").write_text(text)
    with pytest.raises(spikewatt.UserError, match=cause):
        File(path, path).events()


@pytest.mark.parametrize(
    "text", ["t,,x,y,p\nms,,px,px,\n1,,1,2,1\n2,,3,4,−1\n", "```\nt (ms),x,y,p\n1,1,2,1\n2,3,4,0\n```\n"]
)
def test_units_rows_empty_columns_and_fences(tmp_path, text):
    (path := tmp_path / "e.csv").write_text(text)
    found = File(path, path).events()
    assert [own.tolist() for own in (found.t, found.x, found.p)] == [[1000, 2000], [1, 3], [True, False]]


def test_a_dataset_of_raw_events_as_tonic_gives_them():
    events = np.array([(1, 0, 1, 0), (0, 1, 0, 9)], [(key, int) for key in "xypt"])
    samples = sources.load([(events, 1)], DataOptions(steps=2, sensor=(2, 2)))
    assert np.argwhere(dense(samples.first())).tolist() == [[0, 1, 0, 1], [1, 0, 1, 0]]

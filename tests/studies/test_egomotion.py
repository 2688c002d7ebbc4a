import json
import tracemalloc

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.transform import Rotation

from spikewatt.data import drives, motion, streams
from spikewatt.data.recording import Recording, joined
from spikewatt.data.recordings import File
from spikewatt.studies.egomotion import job, scoring
from spikewatt.studies.egomotion.readings import Camera
from tests.browser import sound_page

LENS = "--intrinsics", "150,150,49.5,9.5"
PAN = "--intrinsics", "243,243,119.5,89.5"


def stripes(angle, seconds=2.0, azimuths=None):
    """An ideal camera before upright stripes, with no code of ours. It has turned right by `angle(t)`."""
    rng, t = np.random.default_rng(0), np.arange(0, seconds, 1e-4)
    azimuths = np.arctan((np.arange(100) - 49.5) / 150) if azimuths is None else azimuths
    edges = np.cumsum(rng.uniform(0.03, 0.1, 200)) - 6
    bright = np.searchsorted(edges, azimuths + angle(t)[:, None]) % 2
    step, x = np.nonzero(np.diff(bright, axis=0))
    columns = (
        t[step] * 1e6 + rng.uniform(0, 200, (20, len(x))),
        x,
        np.arange(20)[:, None],
        bright[step + 1, x],
    )
    t, x, y, p = (own.ravel().astype(int) for own in np.broadcast_arrays(*columns))
    return {key: own[np.argsort(t, kind="stable")] for key, own in zip("txyp", (t, x, y, p), strict=True)}


@pytest.fixture
def yaw(cli, tmp_path):
    def run(events, *options):
        np.savez(tmp_path / "rec.npz", **events)
        cli("egomotion", tmp_path / "rec.npz", *LENS, "--out", tmp_path / "yaw.csv", *options)
        return pd.read_csv(tmp_path / "yaw.csv")

    return run


def swing(t):
    return -0.5 / np.pi * np.cos(np.pi * t)


@pytest.mark.parametrize("rate", [-1, -0.2, 0.05, 0.6])
def test_a_steady_turn_in_real_units(yaw, rate):
    found = yaw(stripes(lambda t: rate * t)).query("t_s > 0.8")
    assert found.yaw_rad_s.to_numpy() == pytest.approx(rate, rel=0.06)
    assert np.sign(found.activity.mean()) == -np.sign(rate)  # a left turn gives the paper's A above 0


def test_a_reversing_turn_and_a_stop(yaw):
    found = yaw(stripes(swing, 4)).query("t_s > 0.5")
    assert np.std(found.yaw_rad_s - 0.5 * np.sin(np.pi * found.t_s)) < 0.15 * 0.5 / 2**0.5
    events = stripes(lambda t: 0.4 * t.clip(0, 1))
    stopped = yaw({key: np.append(x, 2_000_000 * (key == "t")) for key, x in events.items()})
    assert not stopped.query("t_s > 1.2").yaw_rad_s.any()


def test_two_hundred_units_give_a_rough_rate(yaw):
    assert yaw(stripes(lambda t: 0.5 * t), "--network", "boxes").query(
        "t_s > 0.8"
    ).yaw_rad_s.mean() == pytest.approx(0.5, rel=0.1)


def test_noise_alone_is_no_turn(yaw):
    rng = np.random.default_rng(0)
    found = yaw(
        {
            key: np.sort(x) if key == "t" else x
            for key, x in zip("txyp", rng.integers([5e6, 100, 20, 2], size=(10_000, 4)).T, strict=True)
        }
    )
    assert np.abs(found.yaw_rad_s).mean() < 0.005


def test_a_fisheye_lens():
    angles = np.linspace(-1.2, 1.2, 999)
    azimuths = np.interp((np.arange(100) - 49.5) / 60, angles * (1 - 0.05 * angles**2), angles)
    np.testing.assert_allclose(
        Camera(60, 60, 49.5, 0, (-0.05, 0, 0, 0)).angles(np.arange(100), np.zeros(100))[0],
        azimuths,
        atol=1e-4,
    )


def test_no_output_depends_on_a_later_event(yaw):
    events = stripes(swing)
    whole, early = yaw(events), {key: x[events["t"] < 1_234_567] for key, x in events.items()}
    pd.testing.assert_frame_equal(yaw(early), whole.query("t_s < 1.234"))
    wider = {key: np.append(x, {"t": 1_240_000, "x": 150, "y": 40, "p": 1}[key]) for key, x in early.items()}
    pd.testing.assert_frame_equal(yaw(wider).query("t_s < 1.234"), whole.query("t_s < 1.234"))


def test_order_polarity_and_chunks_change_nothing(yaw, monkeypatch):
    events = stripes(swing)
    clean, order = yaw(events), np.random.default_rng(0).permutation(len(events["t"]))
    monkeypatch.setattr("spikewatt.data.recordings.CHUNK", 999)
    pd.testing.assert_frame_equal(yaw(events | {"p": 2 * events["p"] - 1}), clean)
    for own in (order, np.argsort(events["t"] + 5 * order)):
        pd.testing.assert_frame_equal(yaw({key: x[own] for key, x in events.items()}), clean, atol=1e-5)


@pytest.mark.parametrize("texture", drives.TEXTURES)
def test_the_gain_does_not_follow_the_texture(texture):
    run = job.run(
        job.simulated(drives.Drive(lambda t: 0.6 * np.sin(np.pi * t), 2.5, texture, sensor=(200, 48))),
        "full",
        [],
    )
    ours = job.findings([run])["scores"][0]
    assert ours["relative_rmse"] < 0.15 and ours["gain"] == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("texture", ["medium", "dense"])
def test_a_slow_reversal_is_followed(texture):
    drive = drives.Drive(lambda t: 0.1 * np.sin(np.pi * t), 3.5, texture, seed=4)
    assert job.findings([job.run(job.simulated(drive), "full", [])])["scores"][0]["relative_rmse"] < 0.15


def test_a_sudden_start_and_a_sudden_change(yaw):
    found = yaw(stripes(lambda t: np.interp(t, [0, 0.6, 1.6, 2.6], [0, 0.002, 0.202, -0.498]), 2.6))
    assert found.query("1 < t_s < 1.6").yaw_rad_s.to_numpy() == pytest.approx(0.2, rel=0.1)
    assert found.query("t_s > 2").yaw_rad_s.to_numpy() == pytest.approx(-0.7, rel=0.1)


def test_the_real_roll_is_next_to_no_yaw(cli, shared, tmp_path):
    cli("egomotion", shared / "rotation/IMU_rotDisk.npz", *PAN, "--out", tmp_path / "yaw.csv")
    assert abs(pd.read_csv(tmp_path / "yaw.csv").yaw_rad_s.mean()) < 0.02


def test_the_real_pan_with_nothing_fitted(cli, shared, tmp_path):
    gyro = np.radians(np.load(shared / "rotation/IMU_translBoxes.npz")["gyro_dps"][:, 1].mean() - 1.1)
    for kind in ("npz", "aedat"):
        cli("egomotion", shared / f"rotation/IMU_translBoxes.{kind}", *PAN, "--out", tmp_path / "yaw.csv")
        assert pd.read_csv(tmp_path / "yaw.csv").yaw_rad_s.mean() == pytest.approx(gyro, rel=0.15)


def test_every_format_streams_as_it_reads(shared, monkeypatch):
    monkeypatch.setattr("spikewatt.data.cameras.CHUNK", 1000)
    for path in [
        *(shared / "formats").iterdir(),
        shared / "rotation/uzh_excerpts/shapes_rotation_events.txt.gz",
    ]:
        stream, whole = streams.Stream(streams.chunks(path)), File(path, path).events()
        parts = joined("", stream.before(np.linspace(stream.first_us, stream.last_us + 1, 7, dtype=np.int64)))
        for key in "txyp":
            assert np.array_equal(
                getattr(parts, key), getattr(whole, key)[np.argsort(whole.t, kind="stable")]
            ), path


@pytest.mark.parametrize("name", ["rec.npz", "user01_led.npz"])
def test_an_array_of_events_streams_as_it_reads(tmp_path, name):
    """The second is named like Tonic's copy of DVS128Gesture, whose times are in ms."""
    x, y, p, t = np.random.default_rng(0).integers([100, 20, 2, 5000], size=(500, 4)).T
    np.savez(path := tmp_path / name, events=np.stack([x, y, p, np.sort(t)], 1), label=3)
    wanted = np.sort(t) * (1 if name == "rec.npz" else 1000)
    assert np.array_equal(joined("", streams.chunks(path)).t, wanted)
    assert np.array_equal(File(path, path).events().t, wanted)


def test_memory_does_not_follow_the_recording():
    def peak(seconds):
        def chunks():
            for second in range(seconds):
                t, x, y, p = np.random.default_rng(0).integers([1e6, 100, 20, 2], size=(50_000, 4)).T
                yield Recording("noise", np.sort(t) + second * 10**6, x, y, p)

        tracemalloc.start()
        job.run(job.Source(streams.Stream(chunks()), Camera(150, 150, 50, 10), None), "full", [])
        return tracemalloc.get_traced_memory()[1], tracemalloc.stop()

    assert peak(2) and peak(12)[0] < 1.2 * peak(3)[0]


def write_mvsec(folder, name, events, angle, start=1506117898.25):
    """To the layout that MVSEC documents. The camera is tilted in the world, so that axes matter."""
    with h5py.File(folder / f"{name}_data.hdf5", "w") as file:
        file["davis/left/events"] = np.stack(
            [events["x"], events["y"], start + events["t"] / 1e6, 2 * events["p"] - 1], 1
        )
    t, poses = np.arange(0, 4.01, 0.05), np.tile(np.eye(4), (81, 1, 1))
    poses[:, :3, :3] = (
        Rotation.from_euler("x", 70, degrees=True) * Rotation.from_rotvec(np.outer(angle(t), [0, 1, 0]))
    ).as_matrix()
    with h5py.File(folder / f"{name}_gt.hdf5", "w") as file:
        file["davis/left/odometry"], file["davis/left/odometry_ts"] = poses, start + t
    return folder / f"{name}_data.hdf5"


def test_the_reviews_test_on_files_in_mvsecs_layout(cli, tmp_path, browser):
    events = stripes(swing, 4)
    day = write_mvsec(tmp_path, "day", events, swing)
    night = write_mvsec(
        tmp_path, "=<night>", {key: x[events["y"] % 2 == 0] for key, x in events.items()}, swing
    )
    files = "--out", tmp_path / "yaw.csv", "--report", tmp_path / "yaw.html"
    found = json.loads(cli("egomotion", day, night, *LENS, "--fit", "0,2.5", "--format", "json", *files))
    scores = pd.DataFrame(found["scores"]).set_index(["recording", "part", "readout"])
    assert found["recordings"][0]["units"] == 178_880 and found["recordings"][0]["power"]["tde"][
        "total_w"
    ] == pytest.approx(163.5e-6, rel=1e-3)
    assert found["frozen"]["spread"] == pytest.approx(
        2 / 3, rel=0.02
    )  # half the texture takes twice the gain
    assert scores.gain[str(night), "all", "frozen"] == pytest.approx(
        scores.gain[str(day), "held out", "frozen"] / 2, rel=0.15
    )
    assert scores.gain[:, "all", "ours"].to_numpy() == pytest.approx(1, abs=0.06)
    assert scores.seconds[str(day), "held out", "frozen"] == pytest.approx(1.45, abs=0.08)
    assert np.diff(pd.read_csv(tmp_path / "yaw.csv").t_s[:50]) == pytest.approx(0.01, abs=1e-5)
    assert "=<night>" in (text := sound_page(browser, tmp_path / "yaw.html")) and "not causal" in text


def test_the_scores_by_arithmetic():
    found = scoring.errors(np.tile([0.3, 0.1], 50), np.full(100, 0.1), 0.1)
    wanted = {"rmse_rad_s": 0.02**0.5, "gain": 2, "arre_rad": 0.01, "heading_drift_rad": 0.1}
    assert {key: found[key] for key in wanted} == pytest.approx(wanted)


@pytest.mark.parametrize(
    "text",
    [
        "t_s,yaw_rad_s\n0,0.5\n1,0.5\n2,0.5",
        "Gyro log\n\nTime (ms);Gyro X (deg/s);Gyro Y (deg/s)\n0;9;28,64789\n;;\n2000;9;28,64789",
        "0.0 0 0 9.8 0.1 0.5 0.2\n2.5 0 0 9.8 0.1 0.5 0.2",
        "".join(f"{t} 1 2 3 0 {np.sin(t / 4)} 0 {np.cos(t / 4)}\n" for t in (0, 0.5, 1.5, 2.5)),
        "timestamp,wx,wy,wz\n2000000,0,0.5,0\n0,0,0.5,0",
    ],
)
def test_a_truth_as_people_save_it(tmp_path, text):
    (tmp_path / "truth.csv").write_text(text)
    assert motion.read(tmp_path / "truth.csv").at(np.array([1.0, 9.0])) == pytest.approx(
        [0.5, np.nan], nan_ok=True
    )


def test_bad_input_gets_one_line(cli, tmp_path):
    events, path, truth = stripes(lambda t: 0.3 * t), tmp_path / "rec.npz", tmp_path / "truth.csv"

    def refused(*options, **changes):
        np.savez(path, **events | changes)
        return cli.refuses("egomotion", path, *options)

    assert "--intrinsics" in refused()
    assert "FX,FY,CX,CY" in refused("--intrinsics", "150,150,49")
    assert "past a sensor of 50x20" in refused(*LENS, "--sensor", "50x20")
    assert "no pixels" in refused(*LENS, x=events["x"] - 1)
    assert "polarities" in refused(*LENS, p=events["p"] * 2)
    assert "no events" in refused(*LENS, **{key: x[:0] for key, x in events.items()})
    assert "unit of its times" in refused(*LENS, t=events["t"] * 10**6)
    assert "in use" in refused(*LENS, "--out", path)
    for text, cause in [
        ("t_s,yaw_rad_s\n10,1\n11,1", "do not overlap"),
        ("t_s,yaw_rate\n0,17\n2,17", "degrees"),
        ("t_s,yaw\n0,1\n2,1", "no column"),
    ]:
        truth.write_text(text)
        assert cause in refused(*LENS, "--truth", truth)

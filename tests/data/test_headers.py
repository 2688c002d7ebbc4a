"""The names and units of columns, in event lists, truths and label tables."""

import numpy as np
import pytest

import spikewatt
from spikewatt import UserError
from spikewatt.data import aedat3, motion
from spikewatt.data.recordings import File

MS, X, Y, P = np.array([[1, 5, 2, 1], [2, 7, 3, 0], [4, 9, 1, 1]]).T
WANTED = [(1000 * MS).tolist(), X.tolist(), Y.tolist(), P.tolist()]


def columns_of(path):
    events = File(path, path).events()
    return [column.tolist() for column in (events.t, events.x, events.y, events.p)]


def saved(folder, header, *columns, separator=","):
    rows = (separator.join(map(str, row)) for row in zip(*columns, strict=True))
    (folder / "table.csv").write_text("\n".join([header, *rows]), "utf-8")
    return folder / "table.csv"


@pytest.mark.parametrize(
    ("names", "per_ms"),
    [
        ("t_ms|timeMs|t_millis|TIME_MSEC|Time (milliseconds)|tms|timestamp[ms]|t/ms|ms|time in mS", 1),
        ("t_us|t (µs)|t (μs)|timestampUs|t_micros|time_usec|event time (micro-seconds)|ts|Timestamps", 1000),
        ("t_nsec|t_ns|timeNanos|ｔ（ｎｓ）|stamp_ns", 10**6),
        ("t_s|timeS|tsec|seconds|time since start (s)|t (s) [s]", 0.001),
    ],
)
def test_a_time_in_any_spelling(tmp_path, names, per_ms):
    for name in names.split("|"):
        assert columns_of(saved(tmp_path, f"{name},x,y,p", MS * per_ms, X, Y, P)) == WANTED, name


@pytest.mark.parametrize(
    "header",
    [
        "t_ms,y,x,sign",
        "t_ms,row,col,pol",
        "timeMs,yPos,xPos,isOn",
        'T_MS,Y (px),X (px),"Polarity (0=off, 1=on)"',
        "t,y_addr,x_addr,ON/OFF\nmillis,,,",
        "Details,,Values,\nt_ms,y,x,p",
        "# t_ms y x p\n# saved on Monday morning",
        "millis,y,x,p\n# a comment",
        "# t y x p\n# ms px px -",
    ],
)
def test_a_header_gives_the_order_and_the_unit(tmp_path, header):
    assert columns_of(saved(tmp_path, header, MS, Y, X, P)) == WANTED


@pytest.mark.parametrize(
    ("header", "named"),
    [
        ("t_ms,y,x,wobble", "'wobble' is not understood"),
        ("t_ticks,x,y,p", "'t_ticks' is not understood"),
        ("t (10 ms),x,y,p", r"10.ms\)' is not understood"),
        ("t (\ufffds),x,y,p", "s\\)' is not understood"),  # µ, in a file that is not UTF-8
        ("t,x,y,p\nticks,px,px,", r"'t \(ticks\)' is not understood"),
        ("t_ms,x,y,p\ns,,,", r"'t_ms \(s\)' is not understood"),
        ("a,b,c,d", "'a', 'b', 'c', 'd' are not understood"),
        ("a,b,c,d\n# a comment", "'a', 'b', 'c', 'd' are not understood"),
        ("t,x,x,p", "several columns for x"),
        ("t_ms,x,y", "'t_ms,x,y' of .* does not line up"),
        ("# Format: t_ms y x p", "does not line up"),
    ],
)
def test_a_header_that_is_not_understood_is_refused_by_name(tmp_path, header, named):
    with pytest.raises(UserError, match=named):
        columns_of(saved(tmp_path, header, MS, X, Y, P))


def test_arrays_take_the_same_names(tmp_path):
    np.savez(tmp_path / "a.npz", timeMs=MS, col=X, row=Y, sign=2 * P - 1)
    np.save(tmp_path / "b.npy", np.rec.fromarrays([Y, X, P, MS], names="row,col,on,t_millis"))
    assert columns_of(tmp_path / "a.npz") == columns_of(tmp_path / "b.npy") == WANTED
    np.savez(tmp_path / "c.npz", t_ticks=MS, x=X, y=Y, p=P)
    with pytest.raises(UserError, match="'t_ticks' is not understood"):
        spikewatt.profile("example-snn", tmp_path / "c.npz")


@pytest.mark.parametrize(
    "text",
    [
        "t_ms,x,y,p\n1,5,2,True\n2,7,3,False\n4,9,1,True\n",
        ",t_ms,x,y,p\n0,1,5,2,1\n1,2,7,3,0\n2,4,9,1,1\n",
        "cam,t_ms,x,y,p,remark\nleft,1,5,2,1,\nleft,2,7,3,0,take 2\n# left,3,3,3,0,\nleft,4,9,1,1,\n",
        't_ms,x,y,p,remark\n1,5,2,1,"a 5\n2,7,3,0,b\n4,9,1,1,c\n',
        "| t_ms | x | y | p |\n|--|--|--|--|\n| 1 | 5 | 2 | 1 |\n| 2 | 7 | 3 | 0 |\n| 4 | 9 | 1 | 1 |\n",
        "   t (s)   x   y  p\n  0,0010   5   2  1\n  0,0020   7   3  0\n  0,0040   9   1  1\n",
        "sep=;\nExport of 2024-05-01, 10:00\n;;;\nt_ms;x;y;p\n1;5;2;1\n2;7;3;0 # late\n4;9;1;1\n",
        "# Format is time (float s), x, y, polarity (0=off, 1=on) as specified at some other place\n"
        "# Creation time: System.currentTimeMillis() 1714\n# User name: Jo Doe\n"
        "0.001 5 2 1\n0.002 7 3 0\n0.004 9 1 1\n",
    ],
)
def test_more_ways_to_save_a_list(tmp_path, text):
    (tmp_path / "e.txt").write_text(text)
    assert columns_of(tmp_path / "e.txt") == WANTED


def test_a_real_recording_gives_the_same_figures_under_every_header(shared, tmp_path):
    events = File(path := shared / "formats/nmnist.bin", path).events()
    ms, x, y, p = events.t // 1000, events.x, events.y, events.p
    forms = {
        "t_ms,x,y,p": (ms, x, y, p),
        "t_us,row,col,sign": (ms * 1000, y, x, p),
        "t_nsec,x,y,p": (ms * 10**6, x, y, p),
    }
    results = [
        spikewatt.profile(shared / "networks/nir_cnn/cnn_sinabs.nir", saved(tmp_path, a, *b), frame_ms=1)
        for a, b in forms.items()
    ]
    assert [x.models[0]["steps"] for x in results] == [312] * 3
    assert results[0].models[0]["layers"] == results[1].models[0]["layers"] == results[2].models[0]["layers"]


@pytest.mark.parametrize(
    ("header", "rad_s"),
    [
        ("time_millis,yaw_rate_deg_s", np.pi / 180),
        ("timeMs,Yaw rate (degrees per second)", np.pi / 180),
        ("t,gy\nmsec,º/sec", np.pi / 180),
        ("t_ms,yaw_dps", np.pi / 180),
        ("#timestamp [ms],w_RS_S_y [rad s^-1]", 1),
        ("t_ms,angular_velocity.y", 1),
    ],
)
def test_the_units_of_a_truth(tmp_path, header, rad_s):
    truth = motion.read(saved(tmp_path, header, [0.5, 2000.5], [3, 3]))
    assert truth.seconds == pytest.approx([0.0005, 2.0005]) and truth.yaw_rad_s == pytest.approx(3 * rad_s)


@pytest.mark.parametrize(
    ("header", "named"),
    [
        ("time_jiffies,yaw_rate", "time_jiffies"),
        ("t_s,yaw_rate_rpm", "yaw_rate_rpm"),
        ("t_s,gy\n,mdps", "mdps"),
        ("t_s,yaw_rate (%)", "%"),
        ("t_s,yaw_degrees", "yaw_degrees"),
    ],
)
def test_an_unknown_unit_of_a_truth_is_never_the_default(tmp_path, header, named):
    with pytest.raises(UserError, match=named):
        motion.read(saved(tmp_path, header, [0.5, 2000.5], [3, 3]))


def test_the_names_and_units_of_a_label_table(tmp_path):
    for header, *columns in (
        ("class,startTime_usec,endTime_usec", [2], [1500], [4000]),
        ("stop_ms,begin_ms,Label", [4], [1.5], [2]),
        ("gesture,start (s),end", [2], [0.0015], [0.004]),
    ):
        assert aedat3.spans(saved(tmp_path, header, *columns)).tolist() == [[2, 1500, 4000]]
    with pytest.raises(UserError, match="'start_frame' is not understood"):
        aedat3.spans(saved(tmp_path, "class,start_frame,end_us", [2], [15], [40]))


def test_a_trial_list_as_people_save_it(tmp_path):
    wanted = [tmp_path / name for name in ("user01_led.aedat", "user02_led.aedat", "user 3.aedat")]
    for path in wanted:
        path.touch()
    trials = tmp_path / "trials_to_test.txt"
    trials.write_text('Trials\n"USER01_led.aedat",\n# user09_led.aedat\nuser02_led\n\nC:\\a\\user 3.aedat\n')
    assert aedat3.listed(tmp_path, "test") == wanted
    trials.write_text("user01_led.aedat\nuser02_l")
    with pytest.raises(UserError, match="'user02_l', which names no recording"):
        aedat3.listed(tmp_path, "test")

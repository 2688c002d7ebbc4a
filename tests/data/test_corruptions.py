import numpy as np
import pytest

from spikewatt.data.corruptions import GRID, PERSISTENT, Condition
from spikewatt.data.sparse import Sparse, dense

X = np.random.default_rng(0).poisson(2, (16, 2, 128, 128)).astype(np.uint8) + 1


def damaged(*condition, x=X, index=0):
    return dense(Condition(*condition).applied(0, index, x))


def test_drop_is_binomial_and_noise_is_poisson():
    kept = damaged("drop", 2)[X == 5]
    assert (kept.mean(), kept.var()) == pytest.approx((5 * 0.6, 5 * 0.6 * 0.4), rel=0.02)
    added = damaged("noise", 4) - X
    assert (added.mean(), added.var(), (added == 0).mean()) == pytest.approx(
        (0.5, 0.5, np.exp(-0.5)), rel=0.01
    )
    assert abs(np.corrcoef(added[0].ravel(), added[1].ravel())[0, 1]) < 0.02


def test_persistent_noise_stays_for_its_frames():
    added = (damaged("persistent", 3, 4) - X).reshape(4, 4, -1)
    assert (added == added[:, :1]).all() and (added[0] != added[1]).any()
    assert added.mean() == pytest.approx(0.2, rel=0.03)


@pytest.mark.parametrize(
    ("x", "blank"), [(X, 40**2), (X[..., :64, :32], 20 * 10), (X[:, 0, :8].reshape(16, -1), 100)]
)
def test_occlusion_takes_the_same_share_of_any_frame(x, blank):
    first, second = (damaged("occlude", 2, x=x, index=index) for index in (0, 1))
    planes = (first == 0).reshape(-1, np.prod(x.shape[1:][-2:]))
    assert (planes == planes[0]).all() and planes[0].sum() == blank
    assert (first[first > 0] == x[first > 0]).all() and (first != second).any()


def test_a_shuffle_stays_inside_its_windows():
    order = damaged("tshuffle", 2, x=np.arange(1, 15.0)[:, None]).ravel() - 1
    assert (order // 4 == np.arange(14) // 4).all() and sorted(order) == list(range(14)) != list(order)


def test_the_bytes_do_not_depend_on_how_a_sample_is_stored():
    x = X[:, :, :8, :8]
    listed = Sparse.of(x)
    cells = np.concatenate(
        [np.repeat(own.cells, own.values)[::-1] for own in (listed[t : t + 1] for t in range(16))]
    )
    events = Sparse(x.shape[1:], np.append(0, x.sum((1, 2, 3), int).cumsum()), cells, np.ones(len(cells)))
    for condition in (*GRID[1:], *PERSISTENT):
        forms = {dense(condition.applied(0, 7, own)).tobytes() for own in (x, x.astype(np.float32), events)}
        assert len(forms) == 1

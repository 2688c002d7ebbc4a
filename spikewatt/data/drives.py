"""Simulated drives: an event camera that turns, and may move forward, inside a round textured wall."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from spikewatt.data.recording import Recording
from spikewatt.data.simulated import film

TEXTURES = ("sparse", "medium", "dense")
_TEXELS, _WALL_M, _HEIGHT_M, _INTERVAL_US = 2048, 40.0, 1.5, 2000  # texels: once around the wall


def _texture(kind: str, rng: np.random.Generator) -> np.ndarray:
    """Log brightness: a few blocks, patches with sharp edges, or fine clouds."""
    shape = _TEXELS // 2, _TEXELS
    if kind == "sparse":
        picture = np.zeros(shape)
        for top, left, height, width in rng.integers([0, 0, 20, 20], [*shape, 90, 90], (150, 4)):
            picture[top : top + height, left : left + width] = rng.uniform(-0.9, 0.9)
    else:
        clouds = ndimage.gaussian_filter(
            rng.standard_normal(shape), 9 if kind == "medium" else 3, mode="wrap"
        )
        picture = 0.45 * np.sign(clouds) if kind == "medium" else 0.45 * clouds / clouds.std()
    return ndimage.gaussian_filter(picture, 0.9, mode="wrap").astype(np.float32)  # the lens


@dataclass(frozen=True)
class Drive:
    yaw_rate: Callable[[np.ndarray], np.ndarray]  # rad/s, from seconds
    seconds: float
    texture: str = "medium"
    speed: float = 0.0  # m/s; there is a floor only where it moves
    sensor: tuple[int, int] = (240, 100)
    focal: float = 224.0
    noise_hz: float = 0.5  # for each pixel
    seed: int = 0

    @property
    def intrinsics(self) -> tuple[float, float, float, float]:
        return self.focal, self.focal, (self.sensor[0] - 1) / 2, (self.sensor[1] - 1) / 2

    @property
    def times(self) -> np.ndarray:
        return np.arange(round(self.seconds * 1e6 / _INTERVAL_US) + 1) * _INTERVAL_US / 1e6

    def _pictures(self, texture: np.ndarray) -> Iterator[np.ndarray]:
        """Places on the ground are complex: z + ix, so that a positive angle is a turn to the right."""
        _, _, cx, cy = self.intrinsics
        rays = 1 + 1j * (np.arange(self.sensor[0]) - cx) / self.focal
        drop = (np.arange(self.sensor[1])[:, None] - cy) / self.focal / np.abs(rays)  # per metre of ground
        step, scale = _INTERVAL_US / 1e6, _TEXELS / 2 / np.pi
        turns = np.exp(1j * step * np.cumsum(self.yaw_rate(self.times - step / 2)))
        for turn, place in zip(
            turns, 5j + self.speed * step * (np.cumsum(turns) - turns.sum() / 2), strict=True
        ):
            ahead = rays / np.abs(rays) * turn
            along = (place / ahead).real
            reach = np.sqrt(along**2 + _WALL_M**2 - abs(place) ** 2) - along
            at = np.array(
                np.broadcast_arrays(scale * drop * reach / _WALL_M, scale * np.angle(place + reach * ahead))
            )
            if self.speed:
                floor = drop * reach > _HEIGHT_M
                spot = 10 * (place + ahead * _HEIGHT_M / np.where(floor, drop, 1))[floor]  # texels of 10 cm
                at[:, floor] = spot.real, spot.imag
            yield ndimage.map_coordinates(
                texture, at % np.reshape(texture.shape, (2, 1, 1)), order=1, mode="grid-wrap"
            )

    def recording(self) -> Recording:
        rng = np.random.default_rng([2, self.seed])
        events = film(self._pictures(_texture(self.texture, rng)), _INTERVAL_US, rng, self.noise_hz)
        return replace(events, name="a simulated drive", note="SIMULATED data: no real camera")


def bends(seconds: np.ndarray) -> np.ndarray:
    """The example: a left bend, a right bend, and a gentle curve."""
    return np.interp(seconds, [0, 0.8, 1.4, 2.6, 3.2, 4, 5], [-0.15, -0.5, -0.5, 0.6, 0.6, 0.15, 0.15])


EXAMPLE = Drive(bends, 5.0, speed=2.0, sensor=(200, 64))

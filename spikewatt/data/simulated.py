"""A simulated event camera, and eleven drawn gestures for it to film."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from spikewatt.data import cache
from spikewatt.data.recording import Recording, event_samples, lie_of_frames
from spikewatt.data.samples import DataOptions, Samples, by_index
from spikewatt.data.sparse import Sparse

NAME = "simulated-gestures"
GESTURES = (
    "hand clapping",
    "right hand wave",
    "left hand wave",
    "right arm clockwise",
    "right arm counter-clockwise",
    "left arm clockwise",
    "left arm counter-clockwise",
    "arm roll",
    "air drums",
    "air guitar",
    "other",
)
SIZE = 64
PEOPLE = {"train": range(48), "test": range(48, 60)}  # each performs every gesture once
PICTURES, PICTURE_US = 65, 20_000


def film(
    log_brightness: Iterable[np.ndarray],
    interval_us: int,
    rng: np.random.Generator,
    noise_hz: float,
    contrast: float = 0.2,
    mismatch: float = 0.1,
) -> Recording:
    """A pixel reports each time that its log brightness has moved by its threshold since its last report.

    Thresholds vary between pixels by `mismatch`, and each pixel also fires at random at `noise_hz`.
    """
    pictures = iter(log_brightness)
    before = next(pictures)
    height, width = before.shape
    before = before.ravel()
    level = before.copy()
    threshold = contrast * np.exp(mismatch * rng.standard_normal(level.size))
    parts = []
    for index, picture in enumerate(pictures):
        now = picture.ravel()
        crossings = np.trunc((now - level) / threshold).astype(int)
        pixel = np.repeat(np.arange(level.size), np.abs(crossings))
        nth = np.arange(len(pixel)) - np.searchsorted(pixel, pixel) + 1
        crossed = level[pixel] + np.sign(crossings[pixel]) * nth * threshold[pixel]
        parts.append((index + (crossed - before[pixel]) / (now - before)[pixel], pixel, crossings[pixel] > 0))
        noise = rng.poisson(noise_hz * level.size * interval_us / 1e6)
        parts.append(
            (index + rng.random(noise), rng.integers(level.size, size=noise), rng.random(noise) < 0.5)
        )
        level, before = level + crossings * threshold, now
    t, pixel, on = map(np.concatenate, zip(*parts, strict=True))
    events = Recording(
        NAME, (t * interval_us).astype(np.int64), pixel % width, pixel // width, on, (width, height)
    )
    return events[np.argsort(events.t, kind="stable")]


def _hands(gesture: int, phase: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The paths of the right and the left hand, as x + iy from the chest in arm lengths. y points down."""
    swing, turn, rest = np.sin(phase), np.exp(1j * phase), np.full(phase.shape, -0.5 + 0.85j)

    def mirrored(path: np.ndarray) -> np.ndarray:
        return -path.conj()

    wave, circle = -0.7 + 0.35 * swing - 0.6j, -0.55 + 0.42 * turn
    reverse, clap = -0.55 + 0.42 / turn, -0.25 + 0.2 * swing + 0.15j
    paths = [
        (clap, mirrored(clap)),
        (wave, mirrored(rest)),
        (rest, mirrored(wave)),
        (circle, mirrored(rest)),
        (reverse, mirrored(rest)),
        (rest, mirrored(reverse)),
        (rest, mirrored(circle)),
        (
            0.15 + 0.25j + 0.06 * np.cos(phase) + 0.2j * swing,
            -0.15 + 0.25j - 0.06 * np.cos(phase) - 0.2j * swing,
        ),
        (-0.35 + 0.3j + 0.3j * swing, 0.35 + 0.3j - 0.3j * swing),
        (-0.1 + 0.55j + 0.2j * np.sin(1.5 * phase), 0.85 - 0.1j + 0.08 * swing),
    ]
    if gesture < len(paths):
        return paths[gesture]
    right, left = (
        side * 0.45 + 0.4 * np.sin(phase * rng.uniform(0.3, 1)) + 0.6j * np.cos(phase * rng.uniform(0.3, 1))
        for side in (-1, 1)
    )
    return right, left


def _pictures(person: int, gesture: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    body = np.random.default_rng([0, person])
    arm, girth, pace = body.uniform(17, 23), body.uniform(1.6, 2.6), body.uniform(1.0, 2.0)
    shade = body.uniform(0.5, 1.1)  # the figure's log brightness above the wall's
    chest = complex(SIZE / 2 + rng.uniform(-4, 4), SIZE / 2 + rng.uniform(-5, 2))
    seconds = np.arange(PICTURES) * PICTURE_US / 1e6
    phase = 2 * np.pi * (pace * rng.uniform(0.8, 1.25) * seconds + rng.random())
    hands = [
        hand * rng.uniform(0.85, 1.15) + complex(*rng.normal(0, 0.06, 2))
        for hand in _hands(gesture, phase, rng)
    ]
    sway = chest + rng.uniform(0, 0.8) * np.sin(phase / 2)
    flicker = rng.uniform(0, 0.06) * np.sin(2 * np.pi * rng.uniform(3, 12) * seconds)
    pixels = (np.arange(SIZE) + 1j * np.arange(SIZE)[:, None]).astype(np.complex64)
    wall, lighting = 0.1 * rng.standard_normal((SIZE, SIZE)), rng.uniform(0.7, 1.3)

    for index in range(PICTURES):
        limbs = [(0.15j, 1.1j, 0.27 * arm, 0.5), (-0.45j, -0.5j, 0.19 * arm, 1.0)]
        for side, hand in zip((-1, 1), hands, strict=True):
            shoulder, palm = side * 0.35 - 0.05j, hand[index]
            elbow = (shoulder + palm) / 2 + (side * 0.15 + 0.25j) * max(0.1, 1.1 - abs(palm - shoulder))
            limbs += [
                (shoulder, elbow, girth, 0.8),
                (elbow, palm, girth, 1.0),
                (palm, palm + 0.01, 1.5 * girth, 1.3),
            ]
        picture = wall
        for start, end, radius, tone in limbs:
            offset, along = pixels - complex(sway[index] + arm * start), complex(arm * (end - start))
            distance = np.abs(offset - np.clip((offset / along).real, 0, 1) * along)
            picture = picture + np.clip(radius + 0.5 - distance, 0, 1) * (tone * shade * lighting - picture)
        yield picture + flicker[index]


def gesture(person: int, label: int) -> Recording:
    rng = np.random.default_rng([1, person, label])
    return film(_pictures(person, label, rng), PICTURE_US, rng, noise_hz=rng.uniform(0.05, 1.0))


def samples(options: DataOptions) -> Samples:
    clips = [(person, label) for person in PEOPLE[options.split] for label in range(len(GESTURES))]

    def read(index: int) -> Sparse:
        clip = clips[index]
        return cache.cached((NAME, clip), options, lambda: gesture(*clip).binned((SIZE, SIZE), options))

    labels, note = np.array([label for _, label in clips]), "SIMULATED data: drawn figures, no real camera"
    filmed = event_samples(NAME, (2, SIZE, SIZE), len(clips), by_index(read), labels, options, note)
    return replace(filmed.noting(lie_of_frames(options)) if options.axes else filmed, is_split=True)

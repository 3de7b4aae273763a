"""The standard basis functions, and the splines of which revised ones are made."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from pyfh.phase._arrays import Floats

WIDE_NODES = (7.5, 30.0, 60.0, 90.0, 120.0, 150.0)
SURGE_NODES = (0.0, 0.3, 1.0, 2.0, 4.0, 8.0, 12.0, 20.0, 30.0)
# Φ₁ and Φ₂ are straight up to the first wide node, with these slopes per degree.
LINEAR_SLOPES = (-1 / 30, -1 / 100)
_PER_DEGREE = np.pi / 180
# This slope reproduces the table of Penttilä et al. (2016); sbpy 0.6.0 has ten times it.
_SURGE_SLOPE = -0.10630097 * _PER_DEGREE


class Spline:
    """A cubic spline, clamped to two end slopes or else natural.

    Written out because importing scipy.interpolate takes longer than fitting a survey.
    """

    def __init__(
        self, nodes: Sequence[float], values: ArrayLike, slopes: Sequence[float] | None = None
    ) -> None:
        self._nodes = np.array(nodes, dtype=float)
        y = np.asarray(values, dtype=float)
        h = np.diff(self._nodes)
        chords = np.diff(y) / h
        system = np.diag(2 * (np.r_[0, h] + np.r_[h, 0])) + np.diag(h, 1) + np.diag(h, -1)
        if slopes is None:
            system[0, 1] = system[-1, -2] = 0
            slopes = (chords[0], chords[-1])
        bend = np.linalg.solve(system, 6 * np.diff(np.r_[slopes[0], chords, slopes[1]]))
        self._powers = (
            y[:-1],
            chords - h * (2 * bend[:-1] + bend[1:]) / 6,
            bend[:-1] / 2,
            np.diff(bend) / (6 * h),
        )

    def __call__(self, x: Floats) -> Floats:
        piece = np.searchsorted(self._nodes[1:-1], x, side="right")
        t = x - self._nodes[piece]
        c0, c1, c2, c3 = (power[piece] for power in self._powers)
        return c0 + t * (c1 + t * (c2 + t * c3))


class MagnitudeSplines:
    """Φ₁, Φ₂ and Φ₃ in the form of Muinonen et al. (2010), from their free node values."""

    def __init__(
        self,
        wide: Sequence[ArrayLike],
        surge: ArrayLike,
        surge_slope: float,
        far_slopes: Sequence[float] = (0.0, 0.0),
        wide_nodes: Sequence[float] = WIDE_NODES,
        surge_nodes: Sequence[float] = SURGE_NODES,
    ) -> None:
        self._knee, self._surge_end = wide_nodes[0], surge_nodes[-1]
        self._wide = [
            Spline(wide_nodes, np.r_[1 + slope * self._knee, values], (slope, far))
            for values, slope, far in zip(wide, LINEAR_SLOPES, far_slopes, strict=True)
        ]
        self._surge = Spline(surge_nodes, np.r_[1, surge, 0], (surge_slope, 0))

    def __call__(self, alpha: Floats) -> Floats:
        wide = [
            np.where(alpha < self._knee, 1 + slope * alpha, spline(alpha))
            for slope, spline in zip(LINEAR_SLOPES, self._wide, strict=True)
        ]
        return np.stack([*wide, np.where(alpha < self._surge_end, self._surge(alpha), 0)], -1)


@cache
def _published() -> MagnitudeSplines:
    return MagnitudeSplines(
        wide=[
            [0.33486016, 0.13410560, 0.051104756, 0.021465687, 0.0036396989],
            [0.62884169, 0.31755495, 0.12716367, 0.022373903, 0.00016505689],
        ],
        surge=[0.83381185, 0.57735424, 0.42144772, 0.2317423, 0.10348178, 0.061733473, 0.016107006],
        surge_slope=_SURGE_SLOPE,
        far_slopes=(-0.091328612 * _PER_DEGREE, -8.6573138e-8 * _PER_DEGREE),
    )


def hg1g2(alpha: Floats) -> Floats:
    """Φ₁, Φ₂ and Φ₃ of the H,G1,G2 system, along the last axis."""
    return _published()(alpha)


def hg(alpha: Floats) -> Floats:
    """Φ₁ and Φ₂ of the H,G system in its exact form (Bowell et al. 1989), along the last axis."""
    angle = np.radians(alpha)[..., None]
    t, s = np.tan(angle / 2), np.sin(angle)
    near = 1 - np.array([0.986, 0.238]) * s / (0.119 + 1.341 * s - 0.754 * s * s)
    far = np.exp(-np.array([3.332, 1.862]) * t ** np.array([0.631, 1.218]))
    blend = np.exp(-90.56 * t * t)
    return blend * near + (1 - blend) * far


def trigonometric(alpha: Floats) -> Floats:
    """The two functions whose mixtures are the trigonometric curves with c₁ = 0.7, c₂ = 0.35."""
    angle = np.radians(alpha)
    envelope = np.sin(angle) ** 0.7 * np.cos(angle / 2) ** 0.35
    return np.stack([envelope * np.sin(angle), envelope * np.cos(angle)], -1)

"""The phase-curve models: their parameters, ranges and angles."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from itertools import product
from math import inf, isfinite
from numbers import Real

import numpy as np
from numpy.typing import NDArray

from pyfh.errors import InputError, listing
from pyfh.phase import _fitting, functions
from pyfh.phase._arrays import Floats, padded


class Formula(IntEnum):
    """The kernels' number for each formula."""

    HG = 0
    HG1G2 = 1
    HG12 = 2
    HG12STAR = 3
    LINEXP = 4
    LINEXP_FLUX = 5
    POL_LINEXP = 6
    POL_TRIG = 7
    POL_BASIS = 8


@dataclass(frozen=True)
class Parameter:
    """A parameter, with the range that bounds best fits and carries the default prior."""

    name: str
    low: float
    high: float
    start: float
    # An interval wider than this says nothing of use about an asteroid.
    vague: float
    # What the model itself allows; a limit of the range that lies within these is our choice.
    floor: float = -inf
    ceiling: float = inf
    # Trial values of a parameter on which χ² may have several minima.
    grid: tuple[float, ...] = ()
    # The range of an unconstrained fit.
    widest: tuple[float, float] = (-inf, inf)
    # A width, which is sampled in its logarithm and cannot be zero.
    is_scale: bool = False

    @property
    def is_fixed(self) -> bool:
        return self.low == self.high


@dataclass(frozen=True, eq=False)
class Model:
    """A family of phase curves. Angles are in degrees."""

    name: str
    formula: Formula
    parameters: tuple[Parameter, ...]
    terms: Callable[[Floats], Floats]
    # The angles for which the model is meant, and those at which it can still be computed.
    max_angle: float
    last_angle: float = 179.0
    # Whether G1 + G2 ≤ 1, or A/d ≥ k, is part of being admissible.
    tied: bool = False

    @cached_property
    def names(self) -> list[str]:
        return [parameter.name for parameter in self.parameters]

    @property
    def is_polarization(self) -> bool:
        return self.formula >= Formula.POL_LINEXP

    @cached_property
    def free(self) -> list[int]:
        """The positions of the parameters that are not held fixed."""
        return [j for j, parameter in enumerate(self.parameters) if not parameter.is_fixed]

    @cached_property
    def shape(self) -> list[int]:
        """Those of them that do more than shift the curve, as H and m0 do."""
        return [j for j in self.free if j > 0 or self.is_polarization]

    @cached_property
    def varied(self) -> list[int]:
        """Those in which an object's bands may differ a little; they share a width."""
        return [j for j in self.shape if not (self.is_polarization or self.parameters[j].grid)]

    def holding(self, fixed: Mapping[str, float] | None) -> "Model":
        """The model with these parameters held at these values."""
        if not fixed:
            return self
        if not isinstance(fixed, Mapping) or not set(fixed) <= set(self.names):
            raise InputError(
                f"fixed must map parameters of {self.name}, which are {listing(self.names)}, "
                f"to their values, but is {fixed!r}."
            )
        held = [_held(p, fixed[p.name]) if p.name in fixed else p for p in self.parameters]
        # The corner that suits the joint condition best: the largest A, and the others least.
        corner = [p.high if p.name == "A" else p.low for p in held]
        if self.tied and not _fitting.are_allowed(self.formula, padded([corner]))[0]:
            condition = "G1 + G2 ≤ 1" if self.formula is Formula.HG1G2 else "A ≥ kd"
            raise InputError(f"The fixed values {dict(fixed)} break the condition {condition}.")
        return replace(self, parameters=tuple(held))

    def vector(self, params: Mapping[str, float]) -> Floats:
        """Named parameters in the model's order."""
        if set(params) != set(self.names):
            raise InputError(
                f"The parameters of {self.name} are {listing(self.names)}, "
                f"but got {listing(params) or 'none'}."
            )
        return np.array([params[name] for name in self.names], dtype=float)

    def curves(self, params: Floats, alpha: Floats) -> Floats:
        """The curve of each row of `params`, at angles that have been checked."""
        return _fitting.evaluate(self.formula, padded(params), padded(self.terms(alpha)))

    def limits(self, constrained: bool) -> Floats:
        """The bounds of a best fit: ([low, high], parameter)."""
        return np.transpose([(p.low, p.high) if constrained else p.widest for p in self.parameters])

    @property
    def profiled(self) -> NDArray[np.uint8]:
        """Which parameters best fits hold at each value of a grid, before they free them."""
        return padded([bool(p.grid) for p in self.parameters]).astype(np.uint8)

    def starts(self, constrained: bool) -> Floats:
        """Where best fits set out from: (start, [point, low, high], parameter)."""
        low, high = self.limits(constrained)
        points = product(*(p.grid or (p.start,) for p in self.parameters))
        starts = padded([(point, low, high) for point in points])
        if self.formula is Formula.HG12 and self.shape:
            # The curve has a kink and a jump at 0.2, so each side is fitted by itself.
            starts = np.repeat(starts, 2, axis=0)
            starts[0, 0, 1], starts[0, 2, 1] = 0.1, np.nextafter(0.2, 0)
            starts[1, 1, 1] = 0.2
        return starts


def _held(parameter: Parameter, value: float) -> Parameter:
    floor = 1e-12 if parameter.is_scale else parameter.floor
    if not (isinstance(value, Real) and isfinite(value) and floor <= value <= parameter.ceiling):
        raise InputError(
            f"{parameter.name} cannot be fixed at {value!r}: give a number from {floor:g} to "
            f"{parameter.ceiling:g}."
        )
    at = float(value)
    return replace(parameter, low=at, high=at, start=at, grid=(), widest=(at, at))


def _angle_terms(alpha: Floats) -> Floats:
    return alpha[:, None]


def _trigonometric_terms(alpha: Floats) -> Floats:
    # Zero terms give P(0) = 0 whatever the exponents.
    angle = np.radians(np.where(alpha > 0, alpha, 1))
    sine = np.sin(angle)
    terms = np.stack([sine, np.cos(angle), np.log(sine), np.log(np.cos(angle / 2))], -1)
    return terms * (alpha > 0)[:, None]


def _slope(name: str, low: float, high: float, start: float) -> Parameter:
    return Parameter(name, low, high, start, vague=0.5, floor=low, ceiling=high)


def _width(low: float, high: float) -> Parameter:
    grid = tuple(np.geomspace(low, high, 24))
    return Parameter("d", low, high, 2, high / 2, 0, grid=grid, widest=(low, high), is_scale=True)


_H = Parameter("H", -40, 60, 10, vague=1)
_M0 = replace(_H, name="m0")
_AMPLITUDE = Parameter("a", 0, 2, 0.3, vague=0.5, floor=0)

MODELS = {
    model.name: model
    for model in [
        Model("HG", Formula.HG, (_H, _slope("G", -0.253, 1.194, 0.15)), functions.hg, 120, 170),
        Model(
            "HG1G2",
            Formula.HG1G2,
            (_H, _slope("G1", 0, 1, 0.4), _slope("G2", 0, 1, 0.3)),
            functions.hg1g2,
            150,
            150,
            tied=True,
        ),
        Model(
            "HG12",
            Formula.HG12,
            (_H, _slope("G12", -0.0818919, 0.909714, 0.5)),
            functions.hg1g2,
            150,
            150,
        ),
        Model(
            "HG12star", Formula.HG12STAR, (_H, _slope("G12", 0, 1, 0.5)), functions.hg1g2, 150, 150
        ),
        Model(
            "linexp",
            Formula.LINEXP,
            (_M0, _AMPLITUDE, _width(0.01, 20), Parameter("k", 0, 0.1, 0.03, 0.03, floor=0)),
            _angle_terms,
            30,
        ),
        Model(
            "linexp_flux",
            Formula.LINEXP_FLUX,
            (_M0, _AMPLITUDE, _width(0.01, 20), Parameter("k", -0.1, 0, 0, 0.02, ceiling=0)),
            _angle_terms,
            30,
        ),
        Model(
            "pol_linexp",
            Formula.POL_LINEXP,
            (
                Parameter("A", 0, 100, 5, vague=10, floor=0),
                _width(0.1, 50),
                Parameter("k", 0, 2, 0.2, vague=0.3, floor=0),
            ),
            _angle_terms,
            40,
            tied=True,
        ),
        Model(
            "pol_trig",
            Formula.POL_TRIG,
            (
                Parameter("b", 0, 200, 15, vague=30, floor=0),
                Parameter("c1", 0, 3, 0.7, 1, floor=0, grid=(0.2, 0.8, 2), widest=(0, inf)),
                Parameter("c2", 0, 10, 0.35, vague=5, floor=0, grid=(0.35, 6)),
                Parameter("alpha0", 0, 45, 20, vague=10, floor=0, ceiling=180),
            ),
            _trigonometric_terms,
            179,
        ),
    ]
}


def named(name: str) -> Model:
    """The standard model of that name."""
    if not isinstance(name, str) or name not in MODELS:
        raise InputError(f"There is no model {name!r}. The models are {listing(MODELS)}.")
    return MODELS[name]

"""Quantities that follow from a model's parameters, for many rows of parameters at once."""

from collections.abc import Callable

import numpy as np
from scipy.special import lambertw

from pyfh.phase import _fitting
from pyfh.phase._arrays import Floats, padded
from pyfh.phase.functions import LINEAR_SLOPES
from pyfh.phase.models import Formula, Model


def derive(model: Model, params: Floats) -> dict[str, Floats]:
    """Each quantity for each row; NaN where a curve has no such feature."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return _BY_FORMULA.get(model.formula, _three_functions)(model, params)


def _hg(model: Model, params: Floats) -> dict[str, Floats]:
    # The system's own convention, on which published albedos rest.
    return {"phase_integral": 0.290 + 0.684 * params[:, 1]}


def _three_functions(model: Model, params: Floats) -> dict[str, Floats]:
    g1, g2 = _fitting.mixture(model.formula, padded(params)).T
    found = {} if model.formula is Formula.HG1G2 else {"G1": g1, "G2": g2}
    if model.max_angle >= 150:
        step = 0.05
        alpha = np.arange(step / 2, model.max_angle, step)
        q1, q2, q3 = 2 * np.radians(step) * np.sin(np.radians(alpha)) @ model.terms(alpha)
        found["phase_integral"] = g1 * q1 + g2 * q2 + (1 - g1 - g2) * q3
    found["opposition_amplitude"] = (1 - g1 - g2) / (g1 + g2)
    found["slope"] = (LINEAR_SLOPES[0] * g1 + LINEAR_SLOPES[1] * g2) / (g1 + g2)
    return found


def _linexp(model: Model, params: Floats) -> dict[str, Floats]:
    _, a, d, k = params.T
    return {
        "V0": model.curves(params, np.zeros(1))[:, 0],
        "opposition_amplitude": a,
        "opposition_width": d * np.log(2),
        "slope": k,
    }


def _negative_branch(
    present: np.ndarray, inversion: Floats, slope: Floats, angle: Floats, depth: Floats
) -> dict[str, Floats]:
    found = {
        "inversion_angle": inversion,
        "slope": slope,
        "minimum_angle": angle,
        "minimum_polarization": depth,
    }
    return {name: np.where(present, value, np.nan) for name, value in found.items()}


def _pol_linexp(model: Model, params: Floats) -> dict[str, Floats]:
    a, d, k = params.T
    ratio = a / (k * d)
    inversion = d * (ratio + lambertw(-ratio * np.exp(-ratio)).real)
    angle = d * np.log(ratio)
    slope = k - a / d * np.exp(-inversion / d)
    present = (k > 0) & (ratio > 1 + 1e-9)
    return _negative_branch(present, inversion, slope, angle, k * (d + angle) - a)


def _root(rising: Callable[[Floats], Floats], low: Floats, high: Floats) -> Floats:
    for _ in range(40):
        middle = (low + high) / 2
        above = rising(middle) > 0
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    return (low + high) / 2


def _pol_trig(model: Model, params: Floats) -> dict[str, Floats]:
    b, c1, c2, inversion = params.T
    zero = np.radians(inversion)

    def envelope(x: Floats) -> Floats:
        return b * np.sin(x) ** c1 * np.cos(x / 2) ** c2

    def minus_log_slope(x: Floats) -> Floats:
        return c2 / 2 * np.tan(x / 2) - c1 / np.tan(x) - 1 / np.tan(x - zero)

    angle = _root(minus_log_slope, np.zeros_like(zero), zero)
    return _negative_branch(
        (b > 0) & (inversion > 0) & (inversion < 180),
        inversion,
        np.radians(envelope(zero)),
        np.degrees(angle),
        envelope(angle) * np.sin(angle - zero),
    )


def _pol_basis(model: Model, params: Floats) -> dict[str, Floats]:
    def curve(alpha: Floats) -> Floats:
        return (model.terms(alpha) * params).sum(axis=1)

    def slope(alpha: Floats) -> Floats:
        return (curve(alpha + 1e-4) - curve(alpha - 1e-4)) / 2e-4

    first, last = np.full((2, len(params)), [[1e-3], [model.last_angle]])
    inversion = _root(curve, first, last)
    # A spline may dip more than once, so the deepest dip is bracketed on a grid first.
    steps = 64
    depths = [curve(inversion * step / steps) for step in range(1, steps)]
    deepest = np.argmin(depths, axis=0) + 1
    angle = _root(slope, inversion * (deepest - 1) / steps, inversion * (deepest + 1) / steps)
    present = (curve(first) < 0) & (curve(last) > 0)
    return _negative_branch(present, inversion, slope(inversion), angle, curve(angle))


_BY_FORMULA = {
    Formula.HG: _hg,
    Formula.LINEXP: _linexp,
    Formula.LINEXP_FLUX: _linexp,
    Formula.POL_LINEXP: _pol_linexp,
    Formula.POL_TRIG: _pol_trig,
    Formula.POL_BASIS: _pol_basis,
}

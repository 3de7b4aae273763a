"""A Spec's parameters and fields, on the standardised scale.

A *point* is a row of the parameters' coordinates.
"""

from dataclasses import replace
from math import lgamma, log, pi
from typing import NamedTuple

import numpy as np

from pyfh.posterior import Array
from pyfh.sae.core.field import Correlation, Share, Values, constant
from pyfh.sae.core.part import AreaEffect
from pyfh.sae.inputs.panel import areas_of
from pyfh.sae.spec import Spec, once

# An area whose independent parts all have no variance keeps this much, so that it has a precision.
_TRACE = 1e-14
# The own effects take up the curvature of totals, so BYM2's φ must leave them some variance.
_MOST_SHARE = 0.99


class Weights(NamedTuple):
    """By point: the weights of a system's terms, as (term, point), and the log of the constant that
    normalises the effects' prior. If the own effects are t, they have ``df`` and ``scale2``.
    """

    terms: Array
    log_constant: Array
    df: Array | None
    scale2: Array


class Prior:
    """The ``independent`` own fields add up to one node for each cell. The rest are ``fields``."""

    def __init__(self, spec: Spec) -> None:
        scaled, self.parts = spec.scaled, spec.parts
        if not any(part.has_delta2 for part in spec.structures):
            self.parts = (AreaEffect(areas_of(spec.columns)), *self.parts)
        self.parameters = [x for part in self.parts for x in part.parameters(scaled, spec.prior)]
        self.limits = np.array([parameter.limits for parameter in self.parameters]).T
        if spec.region.counted.any() and not spec.gaussian:
            shares = [isinstance(parameter, Share) for parameter in self.parameters]
            self.limits[1, shares] = log(_MOST_SHARE / (1 - _MOST_SHARE))
        self.start = np.array([parameter.start for parameter in self.parameters])
        units = {variable.name: variable.unit for variable in spec.variables}
        self.units = {x.name: units.get(x.name, scaled.scale**2) for x in self.parameters}

        fields = [field for part in self.parts for field in part.fields(scaled)]
        self.independent = [x for x in fields if x.role == "own" and x.variance]
        self.heavy = self._df(self.values(self.start[None])) is not None
        if self.heavy:
            # Only the first has the heavy tails.
            del self.independent[1:]
        self.fields = [
            replace(x, role="shared") if x.variance or self.heavy else x
            for x in fields
            if x not in self.independent
        ]
        self.areas = len(scaled.y)
        self.shapes = np.array([np.ones(self.areas) * x.loading**2 for x in self.independent])
        self.shapes = np.maximum(self.shapes, _TRACE).reshape(-1, self.areas)

    def values(self, points: Array) -> Values:
        return {
            x.name: x.value(column) for x, column in zip(self.parameters, points.T, strict=True)
        }

    def reported(self, points: Array) -> Values:
        """The summary's rows, still standardised."""
        values = self.values(points)
        for part in self.parts:
            values = part.reported(values)
        return values

    def straightened(self, points: Array, back: bool = False) -> Array:
        """In coordinates in which the likelihood has no curved ridge, or ``back`` from those."""
        columns: Values = dict(zip(self.units, points.T, strict=True))
        for part in self.parts[:: 1 if back else -1]:
            columns = part.straightened(columns, back)
        return np.array([*columns.values()]).T

    def smooth(self, points: Array) -> Array:
        """The points on scales on which a log likelihood is close to a polynomial."""
        points = np.clip(points, *self.limits)
        correlations = [isinstance(x, Correlation) for x in self.parameters]
        columns = np.where(correlations, points, self.straightened(points)).T
        return np.array([x.smooth(c) for x, c in zip(self.parameters, columns, strict=True)]).T

    def _df(self, values: Values) -> Array | None:
        return next((df for part in self.parts if (df := part.tails(values)) is not None), None)

    def weights(self, points: Array) -> Weights:
        """The fields' terms, the independent variances, and a 1 for the totals' remainders."""
        values = self.values(np.clip(points, *self.limits))
        precisions, df = [field.precision(values) for field in self.fields], self._df(values)
        # A t is about as wide as a normal whose sd is larger by the factor 1 + 1/df.
        wider = 1 if df is None else (1 + 1 / df) ** 2
        variances = [wider * x.variance(values) for x in self.independent if x.variance]
        scale2 = variances[0] / wider if df is not None else constant(values)
        terms = [*(weight for each, _ in precisions for weight in each), *variances]
        log_constant = sum((determinant / 2 for _, determinant in precisions), 0 * points[:, 0])
        return Weights(np.array([*terms, constant(values)]), log_constant, df, scale2)

    def log_t_constant(self, df: Array) -> Array:
        """The log of the own effects' normalising constants, at a scale of 1."""
        ratios = [lgamma((x + 1) / 2) - lgamma(x / 2) - log(x * pi) / 2 for x in df.tolist()]
        return self.areas * np.array(ratios)

    def log_density(self, points: Array) -> Array:
        """-inf beyond the limits."""
        inside = ((points >= self.limits[0]) & (points <= self.limits[1])).all(axis=1)
        columns = np.clip(points, *self.limits).T
        terms = [x.log_prior(column) for x, column in zip(self.parameters, columns, strict=True)]
        return np.where(inside, np.sum(terms, axis=0), -np.inf)


@once
def prior_of(spec: Spec) -> Prior:
    return Prior(spec)

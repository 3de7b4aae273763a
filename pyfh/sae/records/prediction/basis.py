"""The columns that a learned model adds to the formula's: splines, and the area's context."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pyfh.posterior import Array
from pyfh.sae.core.horseshoe import FEW, Sites, constants, regression, spreads
from pyfh.sae.core.priors import Horseshoe
from pyfh.sae.inputs.columns import Codes
from pyfh.sae.records.mixed import Design

#: The areas' own columns. The second is for a response's positive values.
CONTEXTS = ("area's mean prediction", "area's effect on being positive")
_QUINTILES = np.array([0.2, 0.4, 0.6, 0.8])
# The prediction's own spline has knots in its tails too, where the poor are.
_INDEX_KNOTS = np.array([0.05, *_QUINTILES, 0.95])
# Only so many covariates get a spline, the strongest first, so that wide formulas stay quick.
_MOST_SPLINES = 10
# The prior sd of a standardised covariate's slope, in sds of the response: as weak as that of
# Gelman and others (2008) for a logit, which keeps β finite if a covariate separates the outcomes.
_SLOPE = 1.5
# That of a context's slope, which is seldom as large as that of the units' own prediction.
_CONTEXT = 0.5


def linear_index(X: Array, y: Array, weight: Array) -> Array:
    """Weighted least squares coefficients, scaled so that the records' index has sd 1.

    Many are shrunk, or the index would follow the records' errors.
    """
    rows, free = np.column_stack([X, y]), constants(X)
    if X.shape[1] > FEW + 1:
        products = rows.T * (weight / weight.mean()) @ rows
        *sds, unit = spreads(X[:, free], rows)
        sites = Sites(Horseshoe(), X, free, np.array(sds), unit or 1)
        beta = regression(sites, rows[:0], y[:0], products, len(y)).beta
    else:
        root, norms = np.sqrt(weight), np.linalg.norm(X, axis=0) + 1e-300
        beta = np.linalg.lstsq(X / norms * root[:, None], y * root)[0] / norms
    sd = np.std(X @ beta)
    return beta / sd if sd > 1e-9 * np.std(y) else 0 * beta


@dataclass(frozen=True, eq=False)
class Basis:
    """The formula's columns, then the context, a constant, linear splines and groups' dummies.

    A spline's column is ``X @ directions`` between its knot and its end, less its regression on X,
    so that the formula's coefficients keep their meaning. If there are random effects, X ends with
    a column of codes for each, which has so many ``levels``.
    """

    context: Array
    directions: Array
    knots: Array
    ends: Array
    regression: Array
    blocks: list[slice]
    levels: Sequence[int] = ()

    @classmethod
    def plain(cls, covariates: int, areas: int) -> "Basis":
        nothing = np.empty((covariates, 0))
        return cls(np.empty((areas, 0)), nothing, np.empty(0), np.empty(0), nothing, [])

    @classmethod
    def learned(
        cls, X: Array, index: Array, means: Array, others: Sequence[Array], levels: Sequence[int]
    ) -> "Basis":
        """For records ``X``, an ``index``, and the areas' ``means`` and ``others`` of context."""
        p, sds = X.shape[1], X.std(axis=0)
        context = np.column_stack([(means - X.mean(axis=0)) @ index, *others])
        first = p + context.shape[1] + 1
        curved = [j for j in np.argsort(-np.abs(index) * sds) if len(np.unique(X[:, j])) > 4]
        wanted = [
            [(np.eye(p)[j] / sds[j], _QUINTILES) for j in curved[:_MOST_SPLINES]],
            [(index, _INDEX_KNOTS)] if np.count_nonzero(sds) > 1 else [],
        ]
        columns, blocks = list[tuple[Array, float, float]](), []
        for splines in wanted:
            start = len(columns)
            for direction, chances in splines:
                # Of the distinct values, so that a covariate that is mostly zero has knots too.
                values = np.unique(X @ direction)
                columns += [(direction, k, values[-1]) for k in np.quantile(values, chances)]
            if len(columns) > start:
                blocks.append(slice(first + start, first + len(columns)))
        starts = first + len(columns) + np.cumsum([0, *levels])
        blocks += map(slice, starts[:-1], starts[1:])
        directions = np.reshape([x[0] for x in columns], (-1, p)).T
        knots, ends = (np.array([x[k] for x in columns]) for k in (1, 2))
        bends = np.clip(X @ directions, knots, ends) - knots
        # A regression on many columns would fit the records' bends by chance, and no other unit's.
        lines = np.eye(p)
        if p > FEW + 1:
            lines = np.column_stack(
                [lines[:, constants(X)], *(x for own in wanted for x, _ in own)]
            )
        lines = lines / (np.linalg.norm(X @ lines, axis=0) + 1e-300)
        straight = lines @ np.linalg.lstsq(X @ lines, bends)[0]
        return cls(context, directions, knots, ends, straight, blocks, levels)

    def of(self, X: Array, area: Codes) -> Array:
        if not self.context.size:
            return X
        X, codes = np.split(X, [len(self.directions)], axis=1)
        dummies = [x[:, None] == np.arange(n) for x, n in zip(codes.T, self.levels, strict=True)]
        bends = np.clip(X @ self.directions, self.knots, self.ends) - self.knots
        context = np.broadcast_to(self.context[area], (len(X), self.context.shape[1]))
        return np.hstack([X, context, np.ones((len(X), 1)), bends - X @ self.regression, *dummies])

    def design(self, X: Array, area: Codes, sds: Array, unit: float) -> Design:
        """With priors for covariates that have these ``sds``, and a response whose sd is ``unit``.

        The constant matters only to a formula with no intercept, whose scale is not the user's.
        """
        matrix = self.of(X, area)
        if not self.context.size:
            return Design(matrix, 0 * sds)
        context = np.full(self.context.shape[1], _CONTEXT**-2)
        ridge = np.concatenate(
            [(sds / _SLOPE) ** 2, context, np.ones(1 + len(self.knots) + sum(self.levels))]
        )
        return Design(matrix, ridge / unit**2, self.blocks, unit / 2)

"""How the records scatter about their predictions: the errors' shape, and their sd."""

from collections.abc import Sequence
from typing import Any, Final, NamedTuple

import numpy as np
import pandas as pd
from numpy.polynomial.legendre import legvander
from numpy.typing import NDArray
from scipy.special import erfcx, logit, ndtri

from pyfh.posterior import Array
from pyfh.sae.inputs.columns import Codes, Groups, Mask
from pyfh.sae.records import mixed
from pyfh.sae.records.mixed import Design, Level
from pyfh.sae.records.sample import Sample

#: An error is looked up by a random 16-bit number, among this many quantiles.
QUANTILES = 2**16
#: For places that are known to be in a table, this mode of `take` is twice as fast.
UNCHECKED: Final = "wrap"
Places = NDArray[np.uint16]
_CHANCES = (np.arange(QUANTILES) + 0.5) / QUANTILES
_KNOTS = np.array([0, 0.1, 0.3, 0.5, 0.7, 0.9])
# The scales of the priors on log sds: of their spread among areas or clusters, and of their slope
# on a standardised covariate. Sds that differ by a quarter are nothing unusual.
_AMONG_GROUPS, _SLOPES = 0.25, 0.1
# The prior mean of the correlation in shape: an area's errors are like 50 draws of the common ones.
_ALIKE = 0.02
# A band of predictions needs this many records to show its errors' tails.
_IN_A_BAND, _MOST_BANDS = 300, 6
#: Its multiples, modulo 1, are as evenly spread as those of any number.
GOLDEN = (np.sqrt(5) - 1) / 2


def quantiles(values: NDArray[Any], weight: Array, chances: Array) -> NDArray[Any]:
    """The inverse of the weighted distribution function: always one of the values."""
    order = np.argsort(values)
    ends = np.cumsum(weight[order])
    return values[order][np.searchsorted(ends[:-1], chances * ends[-1])]


def normal_scores(y: Array, weight: Array) -> Array:
    """Φ⁻¹ of each value's weighted mid-rank."""
    place = np.unique(y, return_inverse=True)[1]
    mass = np.bincount(place, weight)
    return ndtri((mass.cumsum() - mass / 2) / mass.sum())[place]


def _likeness(sample: Sample, errors: Array, ranks: Array, weight: Array) -> float:
    """The correlation of two errors of one area, in their shape alone: its posterior mean.

    Shape is Legendre's polynomials 3 to 6 of the ``ranks`` (Neyman's smooth test), less what the
    areas' levels and spreads have taken. An indicator may rest on any one of them, so it is the
    largest of their correlations that counts.
    """
    root = np.sqrt(weight / weight.sum())[:, None]
    columns = [np.ones(len(errors)), errors, np.abs(errors), legvander(2 * ranks - 1, 6)[:, 3:]]
    shapes = np.linalg.qr(np.column_stack(columns) * root).Q[:, 3:] / root * weight[:, None]
    pairs = np.sum(sample.sums(weight) ** 2) - weight @ weight
    if pairs < 1:
        return _ALIKE
    products = np.sum(sample.sums(shapes) ** 2, axis=0) - np.sum(shapes**2, axis=0)
    sd = np.sqrt(2 / pairs)
    # With an exponential prior, the posterior is a normal that is cut at zero.
    z = products.max() / pairs / sd - sd / _ALIKE
    return float(min(sd * (z + np.sqrt(2 / np.pi) / erfcx(-z / np.sqrt(2))), 1))


def _uniform(rng: np.random.Generator, rows: int, columns: int) -> Places:
    """Four from each of the generator's words."""
    words = rng.bit_generator.random_raw(rows * columns // 4 + 1)
    return words.view(np.uint16)[: rows * columns].reshape(rows, columns)


def _mixed(places: Places, own: Codes, concentration: float) -> Places:
    """Uniform ``places``, as those of a mixture in which each of ``own`` has a weight of 1."""
    steps = QUANTILES // 16
    share = round(steps * len(own) / (len(own) + concentration))
    common = (np.arange(steps - share) + 0.5) * QUANTILES / max(steps - share, 1)
    table = np.concatenate([common, own[np.arange(share) * len(own) // max(share, 1)]])
    return np.sort(table.astype(np.uint16)).take(places >> 4, mode=UNCHECKED)


class Regression(NamedTuple):
    """Of a unit's log sd, as in Elbers, Lanjouw and Lanjouw (2003), with shrunken coefficients.

    It is on a spline in the prediction, the prediction's distance from the area's, the covariates,
    and the area's ``traits``. Each stays within its ``limits`` among the records.
    """

    covariates: int
    knots: Array
    traits: Array
    limits: Array
    coefficients: Array
    intercept: float = 0.0

    def columns(self, X: Array, area: Codes, predicted: Array, gaps: Array) -> Array:
        traits = np.broadcast_to(self.traits[area], (len(X), self.traits.shape[1]))
        bends = np.maximum(predicted[:, None] - self.knots, 0)
        return np.column_stack([bends, np.abs(gaps), X[:, : self.covariates], traits]).clip(
            *self.limits
        )

    def of(self, X: Array, area: Codes, predicted: Array, gaps: Array) -> Array:
        return self.columns(X, area, predicted, gaps) @ self.coefficients + self.intercept


class Spread(NamedTuple):
    """A unit's error is one of ``errors``, times any ``regression``'s sd and its area's factor.

    There are `QUANTILES` errors for each band of predictions between the ``edges``, since those
    who are predicted rich can only fall far. ``logs`` is rows of the posterior means and variances
    of the factors' logs, which also share an error with the sd ``common``.

    Each area's errors
    have a shape of their own: a Dirichlet process (Ferguson 1973) about the common one, which is
    worth ``concentration`` records. ``own`` has each area's records' places among the errors.
    """

    errors: Array
    logs: Array
    edges: Array = np.empty(0)
    regression: Regression | None = None
    common: float = 0.0
    concentration: float = np.inf
    own: Sequence[Codes] = ()

    @classmethod
    def logistic(cls, areas: int) -> "Spread":
        return cls(logit(_CHANCES), np.zeros((2, areas)))

    @classmethod
    def normal(cls, areas: int, sd: float, degrees: float) -> "Spread":
        return cls(sd * ndtri(_CHANCES), np.zeros((2, areas)), common=(2 * degrees) ** -0.5)

    @classmethod
    def learned(
        cls,
        sample: Sample,
        errors: Array,
        weight: Array,
        predicted: Array,
        gaps: Array,
        traits: Array,
        levels: Sequence[Level],
        used: Mask,
    ) -> "Spread":
        """From a gamma model of the ``errors``' sizes, which heavy tails upset less than squares.

        The regression is learned from the records that are ``used``.
        """
        usual = float(np.average(np.abs(errors), weights=weight)) + 1e-9
        sizes, rows = np.abs(errors) / usual, (sample.X, sample.area, predicted, gaps)
        levels = [level._replace(scale=_AMONG_GROUPS) for level in levels]
        knots, wide = np.quantile(predicted, _KNOTS), np.array([-np.inf, np.inf])
        regression = Regression(len(sample.names), knots, traits, wide, np.empty(0))
        columns = regression.columns(sample.X[used], sample.area[used], predicted[used], gaps[used])
        # A few far records would decide a slope for all.
        limits = np.quantile(columns, [0.01, 0.99], axis=0)
        columns = columns.clip(*limits)
        centres, sds = columns.mean(axis=0), np.where(limits[1] > limits[0], columns.std(0), np.inf)
        matrix = np.column_stack([np.ones(len(columns)), (columns - centres) / sds])
        design = Design(matrix, np.zeros(len(sds) + 1), [slice(1, None)], _SLOPES)
        some = [x._replace(group=x.group[used], loading=x.loading[used]) for x in levels]
        beta = mixed.fit("gamma", design, some, sizes[used], weight[used]).solution.beta
        slopes = beta[1:] / sds
        regression = regression._replace(
            limits=limits, coefficients=slopes, intercept=beta[0] - centres @ slopes
        )

        logs = mixed.in_pieces(regression.of, *rows)
        fitted = mixed.fit("gamma", Design.empty(len(logs)), levels, sizes, weight, logs)
        areas = fitted.solution
        errors = errors / np.exp(logs + areas.effects[-1][0, sample.area])
        count = int(np.clip(len(errors) // _IN_A_BAND, 1, _MOST_BANDS))
        edges = np.quantile(predicted, np.arange(1, count) / count, method="lower")
        edges = np.unique(edges[edges < predicted.max()])
        band, pools, places = np.searchsorted(edges, predicted), [], np.empty(len(errors), np.intp)
        for k in Groups(band, pd.RangeIndex(len(edges) + 1)).members():
            pool = quantiles(errors[k], weight[k], _CHANCES)
            places[k] = (
                pool.searchsorted(errors[k]) + pool.searchsorted(errors[k], "right") - 1
            ) // 2
            pools.append(pool - pool.mean())
        places = places.clip(0)
        own = []
        for k in Groups(sample.area, pd.RangeIndex(sample.areas)).members():
            # As many equally likely ones as the area's records are worth.
            count = round(weight[k].sum())
            own.append(
                quantiles(places[k], weight[k], (np.arange(count) + 0.5) / count) if count else k
            )
        concentration = 1 / _likeness(sample, errors, _CHANCES[places], weight)
        # The areas' fitted factors are their means, and not their medians.
        means, variances = areas.effects[-1]
        common = np.sqrt(fitted.variance / weight.sum())
        logs = np.array([means - variances / 2, variances])
        return cls(np.concatenate(pools), logs, edges, regression, common, concentration, own)

    def places(
        self,
        area: int | None,
        stands_for: Array,
        draws: int,
        turn: float,
        rng: np.random.Generator,
    ) -> Places:
        """Among the errors, as (draw, unit), for units that each stand for so many of the area's.

        The mean over them varies as it does over all that they stand for. For that only a share of
        them draw an error, and the others' are spread evenly over a lattice; or if the share is
        over 1, several have the same error. The lattice steps by an irrational ``turn``.
        """
        count, own = len(stands_for), np.empty(0, np.intp)
        if area is not None and self.own:
            own = self.own[area]
        known = np.inf if area is None else self.concentration + len(own)
        shares = 1 / stands_for + count / known
        if shares.mean() > 1:
            distinct = max(round(count / shares.mean()), 1)
            places = _uniform(rng, draws, distinct)
            places = places[:, np.arange(count) % distinct]
        else:
            ends = shares.cumsum() + 0.5
            fresh = np.floor(ends) > np.floor(ends - shares)
            turns = np.cumsum(~fresh) * turn % 1
            drawn = _uniform(rng, draws, int(fresh.sum()) + 1)
            places = (turns * QUANTILES).astype(np.uint16) + drawn[:, :1]
            places[:, fresh] = drawn[:, 1:]
        if not len(own):
            return places
        # The area's posterior mixes the common errors with its own, and these are its quantiles.
        return _mixed(places, own, self.concentration)

    def sd(self, X: Array, area: Codes, predicted: Array, gaps: Array) -> Array:
        """Without the area's factor."""
        if self.regression is None:
            return np.ones(len(X))
        return np.exp(self.regression.of(X, area, predicted, gaps))

    def factors(self, draws: int, rng: np.random.Generator) -> Array:
        """As (area, draw)."""
        means, variances = self.logs[..., None]
        logs = means + np.sqrt(variances) * rng.standard_normal((len(means), draws))
        return np.exp(logs + self.common * rng.standard_normal(draws))

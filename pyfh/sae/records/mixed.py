"""A mixed model for records, with nested effects and a normal, logistic or gamma likelihood.

Given the effects' sds the posterior is normal, and nested effects are swept out one level at a
time, so the cost is linear in the records. A logistic likelihood is made normal by expectation
propagation (Minka 2001), and a gamma one by Fisher scoring. The sds are at their posterior mode,
by MacKay's (1992) fixed point.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import logit, ndtr

from pyfh.posterior import Array
from pyfh.sae.core.horseshoe import Sites
from pyfh.sae.inputs.columns import Codes

# The logistic distribution, to within 5e-5, as three normals (Monahan and Stefanski 1992).
_SHARES = np.array([0.252201578098282, 0.585225059235736, 0.162573362665982])
_SLOPES = np.array([[0.907930837449693], [0.577787276140136], [0.364037729479770]])
# Records of one cluster move together, so a whole step of all their sites overshoots.
_STEP = 0.7
# A change of this much in a log sd, or in a prediction over its sd, moves no interval.
_SETTLED, _MOST_ROUNDS = 0.02, 40
# One record this many times its mean would otherwise set the spread of its whole area.
_MOST_RATIO = 8
# On a scale of scores or logs. The covariates may determine the response exactly.
_LEAST_VARIANCE = 1e-8
_PIECE = 20_000


class Level(NamedTuple):
    """An effect for each of so many ``groups``, times ``loading``.

    Their sd has the prior s/(1 + s²)² in s = sd/``scale``, whose mode is never at zero.
    """

    group: Codes
    groups: int
    loading: Array
    scale: float


class Design(NamedTuple):
    """``ridge`` is each coefficient's prior precision, but each of ``blocks`` learns one sd.

    The first coefficients may have the ``sites`` of a horseshoe instead, which give a ``pull`` too.
    """

    matrix: Array
    ridge: Array
    blocks: Sequence[slice] = ()
    scale: float = 1.0
    sites: Sites | None = None
    pull: Array | float = 0.0

    @classmethod
    def empty(cls, records: int) -> "Design":
        return cls(np.empty((records, 0)), np.empty(0))


class Sweep(NamedTuple):
    """A level's effects given all later ones: each is normal, with the precision ``mass + sd⁻²``.

    Its mean is the last of its ``coefficients``, less the others times the later effects and β.
    """

    sd: float
    mass: Array
    coefficients: Array

    @property
    def precision(self) -> Array:
        return self.mass + self.sd**-2


class Solution(NamedTuple):
    """``information`` is β's precision. ``mean`` and ``variance`` are of each record's prediction.

    ``effects`` has, for each level, rows of their posterior means and variances.
    """

    beta: Array
    information: Array
    sweeps: list[Sweep]
    effects: list[Array]
    mean: Array
    variance: Array


def solve(
    design: Design, levels: Sequence[Level], sds: Sequence[float], y: Array, precision: Array
) -> Solution:
    """The posterior at these ``sds``. Each of the ``levels`` lies within the next."""
    X, records = design.matrix, np.arange(len(y) + 1)
    data = np.column_stack([*(level.loading for level in levels), X, y])
    variance, sweeps = np.zeros(len(y)), list[Sweep]()
    # For each level: its effects' own variance, their coefficients, and a record of each.
    earlier: list[tuple[Array, Array, Codes]] = []
    for level, sd in zip(levels, sds, strict=True):
        shape = level.groups, len(y)
        sums = sparse.csc_array((precision * level.loading, level.group, records), shape) @ data
        sweep = Sweep(sd, sums[:, 0], sums[:, 1:] / (sums[:, :1] + sd**-2))
        own, coefficients = 1 / sweep.precision, sweep.coefficients
        for k, (spread, rows, member) in enumerate(earlier):
            parent = level.group[member]
            spread = spread + rows[:, 0] ** 2 * own[parent]
            earlier[k] = spread, rows[:, 1:] - rows[:, :1] * coefficients[parent], member
        member = np.zeros(level.groups, np.intp)
        member[level.group] = records[:-1]
        earlier.append((own, coefficients, member))
        variance += data[:, 0] ** 2 * own[level.group]
        data = data[:, 1:] - data[:, :1] * coefficients[level.group]
        sweeps.append(sweep)
    products = (X.T * precision) @ data
    information = (products[:, :-1] + products[:, :-1].T) / 2 + np.diag(design.ridge)
    root = covariance_root(information)
    beta = root @ (root.T @ (products[:, -1] + design.pull))

    def moments(rows: Array, spread: Array) -> Array:
        whitened = rows[:, :-1] @ root
        spread = spread + np.einsum("ij,ij->i", whitened, whitened)
        return np.array([rows[:, -1] - rows[:, :-1] @ beta, spread])

    residuals, variance = moments(data, variance)
    effects = [moments(rows, spread) for spread, rows, _ in earlier]
    return Solution(beta, information, sweeps, effects, y - residuals, variance)


def in_pieces(function: Callable[..., Array], *arrays: NDArray[Any]) -> Array:
    """A function of rows, without holding a wide matrix for all of them."""
    starts = range(0, len(arrays[0]), _PIECE)
    return np.concatenate([function(*(x[k : k + _PIECE] for x in arrays)) for k in starts])


def covariance_root(information: Array) -> Array:
    """R with RR' its inverse, whatever the units of the columns."""
    norms = np.sqrt(information.diagonal())
    values, vectors = np.linalg.eigh(information / np.outer(norms, norms))
    return vectors / np.sqrt(np.maximum(values, 1e-13)) / norms[:, None]


def _next_sd(sd: float, scale: float, effects: Array) -> float:
    """One step towards the mode of log sd, where Σ means²/sd² - learned + 2 = 4s²/(1 + s²)."""
    means, variances = effects
    learned = max(np.sum(1 - variances / sd**2), 0)
    return float(np.sqrt((means @ means + 2 * sd**2) / (learned + 4 / (1 + (scale / sd) ** 2))))


def logistic_sites(y: Array, mean: Array, variance: Array) -> Array:
    """Rows of precision, and precision times mean, of the normals that stand for outcomes ``y``.

    Each moves the cavity N(mean, variance) to the moments that its logistic likelihood would.
    """
    sign, slopes = 2 * y - 1, _SLOPES / np.sqrt(1 + _SLOPES**2 * variance)
    x = np.maximum(sign * mean * slopes, -30)
    density = slopes * np.exp(-(x**2) / 2) / (np.sqrt(2 * np.pi) * (_SHARES @ ndtr(x)))
    gradient = sign * (_SHARES @ density)
    curvature = np.maximum(gradient**2 + _SHARES @ (slopes * x * density), 1e-8)
    return np.array([curvature, gradient + mean * curvature]) / (1 - variance * curvature)


class Fitted(NamedTuple):
    """A `Solution`, with the normal data that it had. ``variance`` is that of a weight of 1."""

    solution: Solution
    design: Design
    y: Array
    precision: Array
    variance: float


def fit(
    family: Literal["normal", "logistic", "gamma"],
    design: Design,
    levels: Sequence[Level],
    y: Array,
    weight: Array,
    offset: Array | float = 0.0,
    shape: Array | float = 1.0,
) -> Fitted:
    """Learn the sds. ``weight`` multiplies each record's log likelihood.

    A normal error's variance is in proportion to its ``shape``. A gamma has a log link.
    """
    scales = [x.scale for x in levels] + [design.scale] * len(design.blocks)
    sds, mean, ridge = np.array(scales) / 2, np.zeros(len(y)) + offset, design.ridge.copy()
    working, variance = y, float(np.var((y - offset) / np.sqrt(shape))) or 1.0
    if family == "logistic":
        start = mean if np.ndim(offset) else mean + logit(np.average(y, weights=weight))
        sites = weight * logistic_sites(y, start, np.ones(len(y)))
    for _ in range(_MOST_ROUNDS):
        for block, sd in zip(design.blocks, sds[len(levels) :], strict=True):
            ridge[block] = sd**-2
        if (shrunk := design.sites) is not None:
            ridge[: len(shrunk.pull)] = shrunk.precision
            design = design._replace(pull=np.pad(shrunk.pull, (0, len(ridge) - len(shrunk.pull))))
        design, precision = design._replace(ridge=ridge.copy()), weight / (variance * shape)
        if family == "logistic":
            working, precision = sites[1] / sites[0], sites[0]
        elif family == "gamma":
            working = mean + np.minimum(y * np.exp(-mean), _MOST_RATIO) - 1
        found = solve(design, levels, sds[: len(levels)].tolist(), working - offset, precision)
        fitted = Fitted(found, design, working, precision, variance)
        before, mean = mean, found.mean + offset
        if family == "logistic":
            cavity = 1 / np.maximum(1 / found.variance - sites[0], 1e-3 / found.variance)
            centre = (mean / found.variance - sites[1]) * cavity
            sites = sites + _STEP * (weight * logistic_sites(y, centre, cavity) - sites)
        else:
            squares = np.average(((working - mean) ** 2 + found.variance) / shape, weights=weight)
            variance = max(float(squares), _LEAST_VARIANCE)
        spreads = np.square(covariance_root(found.information)).sum(axis=1)
        if shrunk is not None:
            shrunk.update(found.beta, spreads)
        effects = found.effects + [np.array([found.beta, spreads])[:, k] for k in design.blocks]
        new = np.array([_next_sd(*x) for x in zip(sds, scales, effects, strict=True)])
        moved = np.sqrt(np.mean((mean - before) ** 2 / found.variance))
        if max(moved, *np.abs(np.log([*new / sds, variance / fitted.variance]))) < _SETTLED:
            break
        sds = new
    return fitted

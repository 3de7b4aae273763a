"""Decide whether two sets of draws, or two sets of numbers, agree."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import kolmogorov, ndtri

from pyfh.diagnostics import ess_bulk, mcse_mean

# The chance that one check of two correct samplers reports a mismatch.
FALSE_ALARM = 0.001
# With fewer effective draws, agreement would say little.
LEAST_ESS = 200
STATISTICS = ("mean", "sd", "2.5%", "97.5%", "distribution")
_PLOTTED = 8


@dataclass
class Check:
    """One comparison. A control compares things that differ, and passes if that is caught."""

    title: str
    unit: str
    comparisons: int
    worst: float
    where: str
    limit: float
    control: bool = False
    smallest_ess: float | None = None
    quantities: list[dict[str, Any]] = field(default_factory=list)
    densities: list[dict[str, Any]] = field(default_factory=list)

    @property
    def verdict(self) -> str:
        if self.smallest_ess is not None and not self.smallest_ess >= LEAST_ESS:
            return "TOO FEW DRAWS"
        if self.control:
            return "caught" if self.worst > self.limit else "MISSED"
        return "agree" if self.worst <= self.limit else "MISMATCH"

    @property
    def passed(self) -> bool:
        return self.verdict in ("agree", "caught")


def compare_values(
    title: str, ours: Mapping[str, ArrayLike], theirs: Mapping[str, ArrayLike], rtol: float = 1e-6
) -> Check:
    """Compare each of ``theirs`` with ours of the same name. NaN agrees only with NaN."""
    errors = {}
    for name, values in theirs.items():
        a, b = (np.asarray(x, dtype=float).ravel() for x in (ours[name], values))
        if a.shape != b.shape:
            raise ValueError(f"{title}: pyfh has {a.size} values of {name}, and R has {b.size}.")
        # A value that is zero but for rounding is judged against the others of its kind.
        floor = 1e-6 * np.abs(b[np.isfinite(b)]).max(initial=0)
        with np.errstate(divide="ignore", invalid="ignore"):
            error = np.abs(a - b) / np.maximum(np.abs(b), floor)
        error[np.isnan(error)] = np.inf
        error[(a == b) | (np.isnan(a) & np.isnan(b))] = 0
        errors[name] = error
    name = max(errors, key=lambda key: errors[key].max())
    where = f"{name}[{errors[name].argmax()}]" if errors[name].size > 1 else name
    count = sum(error.size for error in errors.values())
    return Check(title, "relative", count, float(errors[name].max()), where, rtol)


def compare_draws(
    title: str,
    ours: Mapping[str, ArrayLike],
    theirs: Mapping[str, ArrayLike],
    *,
    control: bool = False,
) -> Check:
    """Compare each quantity of ``theirs`` with ours, both shaped (chain, draw, ...).

    Each of STATISTICS gives a z: a difference in units of its Monte Carlo error. The limit on the
    largest is Bonferroni's for FALSE_ALARM.
    """
    quantities: list[dict[str, Any]] = []
    densities: list[dict[str, Any]] = []
    for name in sorted(theirs, key=lambda key: np.prod(np.shape(theirs[key])[2:])):
        a, b = (np.asarray(x, dtype=float) for x in (ours[name], theirs[name]))
        a, b = (x.reshape(*x.shape[:2], -1) for x in (a, b))
        if a.shape[2] != b.shape[2]:
            raise ValueError(f"{title}: pyfh has {a.shape[2]} of {name}, and R has {b.shape[2]}.")
        for k in range(a.shape[2]):
            label = f"{name}[{k}]" if a.shape[2] > 1 else name
            pair = np.ascontiguousarray(a[..., k]), np.ascontiguousarray(b[..., k])
            quantities.append({"name": label, **_compare(*pair)})
            if len(densities) < _PLOTTED and quantities[-1]["ess"] is not None:
                densities.append({"name": label, **_densities(*pair)})
    z = np.abs([quantity["z"] for quantity in quantities])
    row, column = np.unravel_index(z.argmax(), z.shape)
    sizes = [quantity["ess"] for quantity in quantities if quantity["ess"] is not None]
    return Check(
        title,
        "z",
        comparisons=z.size,
        worst=float(z.max()),
        where=f"{STATISTICS[column]} of {quantities[row]['name']}",
        limit=float(-ndtri(FALSE_ALARM / 2 / z.size)),
        control=control,
        smallest_ess=min(sizes, default=None),
        quantities=quantities,
        densities=densities,
    )


def _compare(a: np.ndarray, b: np.ndarray) -> dict[str, Any]:
    pooled = np.concatenate([a.ravel(), b.ravel()])
    if not np.isfinite(pooled).all():
        return {"pyfh": None, "r": None, "ess": None, "z": [np.inf] * len(STATISTICS)}
    described = {"pyfh": _describe(a), "r": _describe(b)}
    if np.ptp(pooled) <= 1e-12 * np.abs(pooled).max():
        # The data or the constraints fix this quantity, at the same value on both sides.
        return {**described, "ess": None, "z": [0.0] * len(STATISTICS)}
    sizes = np.array([ess_bulk(a), ess_bulk(b)])
    if np.isnan(sizes).any():
        return {**described, "ess": None, "z": [np.inf] * len(STATISTICS)}
    centre, (low, high) = pooled.mean(), np.quantile(pooled, [0.025, 0.975])
    z = [
        _mean_z(a, b, sizes),
        _mean_z((a - centre) ** 2, (b - centre) ** 2, sizes),
        # A quantile is higher where fewer draws lie below the pooled one.
        _mean_z(a > low, b > low, sizes),
        _mean_z(a > high, b > high, sizes),
        _distribution_z(a, b, np.minimum(sizes, [a.size, b.size])),
    ]
    return {**described, "ess": float(sizes.min()), "z": z}


def _describe(x: np.ndarray) -> list[float]:
    return [float(value) for value in (x.mean(), x.std(ddof=1), *np.quantile(x, [0.025, 0.975]))]


def _mean_z(a: np.ndarray, b: np.ndarray, bulk: np.ndarray) -> float:
    """The difference of two means over its error, with the variance pooled as the null says."""
    if a.mean() == b.mean():
        return 0.0
    sizes = np.array([x.var(ddof=1) / mcse_mean(x) ** 2 for x in (a, b)])
    sizes = np.where(np.isnan(sizes), bulk, sizes)
    variance = np.concatenate([a.ravel(), b.ravel()]).var()
    return float((a.mean() - b.mean()) / np.sqrt(variance * (1 / sizes).sum()))


def _distribution_z(a: np.ndarray, b: np.ndarray, sizes: np.ndarray) -> float:
    """The Kolmogorov-Smirnov test at the effective sizes, as the z that has the same p-value."""
    a, b = np.sort(a, axis=None), np.sort(b, axis=None)
    points = np.concatenate([a, b])
    gap = a.searchsorted(points, "right") / a.size - b.searchsorted(points, "right") / b.size
    p = kolmogorov(np.abs(gap).max() / np.sqrt((1 / sizes).sum()))
    return float(-ndtri(max(p, 1e-300) / 2))


def _densities(a: np.ndarray, b: np.ndarray) -> dict[str, list[float]]:
    low, high = np.quantile(np.concatenate([a.ravel(), b.ravel()]), [0.002, 0.998])
    edges = np.linspace(low, high, 41)
    ours, theirs = (np.histogram(x, edges)[0] / x.size / np.diff(edges) for x in (a, b))
    return {
        "x": ((edges[1:] + edges[:-1]) / 2).tolist(),
        "pyfh": ours.tolist(),
        "r": theirs.tolist(),
    }

"""What a sampler returns, and whether it is fit to publish."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pyfh._schedule import MAX_RHAT, MIN_ESS
from pyfh.posterior import Array, column_blocks, convergence_problem
from pyfh.sae.engines.unseen import draw_unseen
from pyfh.sae.spec import Spec

# R-hat and ESS are computed in full for the areas that look worst on each of three measures.
_SUSPECTS = 4
_SCREENED = 3000
# Chains that need this thinning may stick near a bound, which only ranks show. So many of their
# areas are checked in full, whatever those measures say.
_STICKY, _MOST_CHECKED = 16, 500


def screen(draws: Array, thin: int = 1) -> Array:
    """Three rough rows, by quantity, from every ``thin``-th of (chain, draw, quantity).

    They are the lag-1 autocorrelation, the share of variance that lies between half-chains, and
    how much less than the others the slowest chain moves. All are NaN for a constant.
    """
    some = draws[:, ::thin][:, : draws.shape[1] // (2 * thin) * 2]
    return np.hstack([_screened(some[..., k]) for k in column_blocks(*some.shape[1:])])


def _screened(draws: Array) -> Array:
    chains, half = len(draws), draws.shape[1] // 2
    means, squares, jumps = np.empty((chains, 2, draws.shape[2])), 0, np.empty(draws[:, 0].shape)
    for k, chain in enumerate(draws):
        x = chain - draws[0, 0]
        means[k], own = np.ones(half) @ x.reshape(2, half, -1) / half, np.einsum("ij,ij->j", x, x)
        jumps[k] = 2 * (own - np.einsum("ij,ij->j", x[1:], x[:-1])) - x[0] ** 2 - x[-1] ** 2
        squares += own / (2 * half * chains)
    variance, usual = squares - means.mean(axis=(0, 1)) ** 2, jumps.mean(axis=0)
    with np.errstate(all="ignore"):
        lagged, between = 1 - usual / (4 * half * variance), means.var(axis=(0, 1)) / variance
        return np.array([lagged, between, 1 - jumps.min(axis=0) / usual])


@dataclass(frozen=True, eq=False)
class Draws:
    """``arrays`` are (chain, draw, ...), by name and in the user's units."""

    spec: Spec
    arrays: dict[str, Array]
    info: dict[str, Any]

    @property
    def parameters(self) -> dict[str, Array]:
        """The rows of the summary, as (chain, draw) arrays."""
        beta, names = self.arrays["beta"], self.spec.parameter_names
        coefficients = {names[j]: beta[..., j] for j in range(beta.shape[-1])}
        return coefficients | {name: self.arrays[name] for name in names[len(coefficients) :]}

    @cached_property
    def problem(self) -> str | None:
        """Which quantities have not converged, if any."""
        if "problem" in self.info:  # These draws are made from others, which were judged.
            return self.info["problem"]
        if self.info["method"] == "exact":
            return None
        if "time_limit" in self.info:
            return (
                f"The chains have not converged: they stopped at the time limit of "
                f"{self.info['time_limit']:,g} seconds. Raise time_limit=."
            )
        theta, series = self.arrays["theta"], self.parameters
        if theta.shape[1] > 1:
            # An area that passes on some of a long run's draws passes on all.
            thin = max(1, min(theta[..., 0].size // _SCREENED, theta.shape[1] // 100))
            # Each limit is about half of what would fail: ESS 400, R-hat 1.01, or a stuck chain.
            share = min(1, 2 * MIN_ESS * thin / theta[..., 0].size)
            limits = (1 - share) / (1 + share), MAX_RHAT - 1, 0.3
            measures = screen(theta, thin)
            # NaN is an area that never moves, which the constraints or a transform can cause.
            doubtful = (measures > np.array(limits)[:, None]) & ~self.spec.region.fixed
            suspects = [
                i
                for measure, where in zip(measures, doubtful, strict=True)
                for i in where.nonzero()[0][measure[where].argsort()[-_SUSPECTS:]]
            ]
            if self.info["method"] == "structured" and self.info["thin"] >= _STICKY:
                suspects += np.flatnonzero(~self.spec.region.fixed)[:_MOST_CHECKED].tolist()
            for i in suspects:
                if np.ptp(theta[..., i]) > 1e-13 * abs(theta[0, 0, i]):
                    series[self.spec.columns.name(i)] = theta[..., i]
        return convergence_problem(series)


def user_units(spec: Spec) -> Array:
    """Rows of offset, unit, lower and upper bound, with which a kernel reports θ."""
    return np.array([spec.scaled.offset, spec.scaled.unit, *spec.bounds])


def in_user_units(spec: Spec, theta: Array, rows: Array) -> dict[str, Array]:
    """Name the draws of θ, on the model's scale, and the standardised rows of δ² and values."""
    spec.areas.to_user(theta)
    if not spec.areas.link.linear and spec.region.restricted.any():
        # Only rounding in the transformation can have crossed a bound.
        np.clip(theta, spec.region.lower, spec.region.upper, out=theta)
    return {"theta": theta} | named_parameters(spec, rows)


def finished(
    spec: Spec, theta: Array, rows: Array, seeds: np.random.SeedSequence
) -> dict[str, Array]:
    """The same, with a draw of the unseen units if the population is finite."""
    arrays = in_user_units(spec, theta, rows)
    if spec.areas.finite:
        draw_unseen(spec, theta, seeds.spawn(1)[0])
    return arrays


def named_parameters(spec: Spec, rows: Array) -> dict[str, Array]:
    scaled, p = spec.scaled, len(spec.areas.coefficients)
    arrays = {"beta": scaled.coefficients(rows[..., 1 : 1 + p])}
    if "delta2" in spec.parameter_names:
        arrays["delta2"] = rows[..., 0] * scaled.scale**2
    start = 1 + p
    for variable in spec.variables:
        place = start if variable.labels is None else slice(start, start + variable.size)
        arrays[variable.name] = rows[..., place] * variable.unit
        start += variable.size
    return arrays

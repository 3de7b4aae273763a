"""Whether the constraints contradict the model, judged by the posterior without them."""

from dataclasses import replace
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from pyfh._schedule import Schedule
from pyfh.errors import listing
from pyfh.posterior import Array, column_blocks
from pyfh.sae.engines.exact import independent_draws
from pyfh.sae.region.constraints import Totals
from pyfh.sae.spec import Spec, once

# How often a model that is right may be flagged by its bounds, and again by its totals.
FALSE_ALARMS = 0.005
DRAWS = 400

_REMEDIES = (
    "Estimates forced to meet them can look precise and be wrong. Check that the constraints are "
    "in the units and the year of the estimates. For totals, give statistic='total' with "
    "exposure=. model.conflict() gives the figures."
)


def unconstrained_draws(spec: Spec) -> Array:
    """Of θ on the model's scale, from a fixed seed so that the verdict repeats.

    A model that is not Gaussian is judged by its approximation.
    """
    spec = spec.unconstrained
    schedule = Schedule.checked(
        int(np.clip(4e6 / len(spec.areas), 200, DRAWS)), 1, 0, 0, 1, 1, False
    )
    if not spec.features:
        return independent_draws(spec, schedule)[0][0]
    from pyfh.sae.engines.latent.gaussian import Gaussian
    from pyfh.sae.engines.latent.propagation import rough_marginal

    return Gaussian(spec, schedule, rough_marginal(spec)).keep(schedule.draws, 1, "Checking")[0][0]


class Conflicts:
    """Each constraint's distance z from the unconstrained estimate, positive where it binds.

    ``mean`` and ``sd`` are the areas' without the constraints, on the model's scale. They are
    those of the draws ``theta``, if there are any already.
    """

    def __init__(self, spec: Spec, theta: Array | None = None) -> None:
        # A copy: the Spec keeps this object, and a cycle would delay freeing both.
        self.spec = replace(spec)
        self._parts: list[dict[str, Any]] = []
        self._findings: list[str] = []
        region = spec.region
        one_sided = np.isfinite(spec.bounds).sum(axis=0) == 1
        self._loose = one_sided & ~spec.areas.sampled & ~region.counted & (not spec.linked)
        if spec.constrained:
            theta = unconstrained_draws(spec) if theta is None else theta.copy()
            self.mean = theta.mean(axis=0)
            self._loose_sums = spec.areas.to_user(theta[:, self._loose], self._loose).sum(axis=1)
            for totals in region.sets:
                self._totals(theta, totals)
            self._bounds(theta)

    @property
    def message(self) -> str | None:
        if not self._findings:
            return None
        return f"The constraints conflict with the model: {'; '.join(self._findings)}. {_REMEDIES}"

    def drift(self, theta: Array) -> str | None:
        """Say if bounds on one side have carried the unsampled areas of these draws away."""
        if not self._loose.any():
            return None
        low, middle, high = np.quantile(self._loose_sums, [0.005, 0.5, 0.995])
        moved = np.median(theta[..., self._loose].sum(axis=-1))
        if low <= moved <= high:
            return None
        return (
            f"The bounds move the sum of the unsampled areas from {middle:,.6g} to {moved:,.6g}. "
            "With no total to hold them, bounds on one side push the regression away, and these "
            "estimates are likely to be biased. Add a total, or blank those areas' bounds."
        )

    def _totals(self, theta: Array, totals: Totals) -> None:
        if self.spec.areas.link.linear:
            sums = totals.groups.weighted_sums(theta, totals.weights)
            mean, sd = sums.mean(axis=0), sums.std(axis=0)
        else:
            # Such a sum can be very skewed, so its spread is taken on the side of its total.
            sums = totals.groups.weighted_sums(
                self.spec.areas.to_user(theta.copy()), totals.weights
            )
            low, mean, high = np.quantile(sums, [0.025, 0.5, 0.975], axis=0)
            sd = np.where(totals.amounts < mean, mean - low, high - mean) / 1.96
        if totals.se is not None:
            sd = np.hypot(sd, totals.se)
        varies = totals.groups.sums(totals.weights * ~self.spec.areas.exact) > 0
        z = np.divide(mean - totals.amounts, sd, out=np.zeros_like(sd), where=varies & (sd > 0))
        z, sides = (np.abs(z), 2) if totals.exact else (z, 1)
        found = z > -NormalDist().inv_cdf(FALSE_ALARMS / sides / len(z))
        kind = "total" if totals.exact else "max_total"
        self._add(kind, totals.groups.labels, totals.amounts, mean, z, found, sides)
        if found.any():
            distances = [
                f"{totals.name(g)} is {z[g]:.1f} sd from the model's {mean[g]:,.6g}"
                for g in np.flatnonzero(found)
            ]
            self._findings.append(listing(distances, 3))

    def _bounds(self, theta: Array) -> None:
        spec, areas = self.spec, self.spec.areas
        mean = self.mean
        theta -= mean
        self.sd = sd = np.sqrt(np.einsum("ij,ij->j", theta, theta) / len(theta)) + 1e-300
        for kind, sign in (("lower", 1), ("upper", -1)):
            if (given := getattr(spec.constraints, kind)) is None:
                continue
            bound = areas.bounds(given, given)[int(sign < 0)]
            where = np.flatnonzero(np.isfinite(bound) & ~areas.exact)
            if not where.size:
                continue
            z = (sign * (bound - mean))[where] / sd[where]
            found = z > -NormalDist().inv_cdf(FALSE_ALARMS / 2 / len(z))
            estimate = areas.to_user(mean[where], where)
            self._add(kind, areas.labels[where], given[where], estimate, z, found)

            # Many bounds may each be a little too tight. True bounds overshoot the estimates by
            # no more than the true values do, for which the draws stand.
            scale = np.zeros(len(sd))
            scale[where] = sign / sd[where]
            blocks = (theta[:, k] * scale[k] for k in column_blocks(*theta.shape))
            usual = np.sqrt(sum(np.einsum("ij,ij->i", x, np.maximum(x, 0)) for x in blocks))
            joint = (np.linalg.norm(np.maximum(z, 0)) - usual.mean()) / usual.std()
            together = bool(joint > 4)
            self._add(f"all {kind}", ["all"], np.nan, np.nan, np.array([joint]), together)
            if found.any():
                self._findings.append(
                    f"the {kind} bound of {spec.columns.named(where[found])} is up to "
                    f"{z.max():.1f} sd {'above' if sign > 0 else 'below'} the model's estimate"
                )
            elif together:
                self._findings.append(f"the {kind} bounds together cut off too many estimates")

    def _add(
        self, kind: str, labels: object, value: object, estimate: object, z: Array, found: object,
        sides: int = 1,
    ) -> None:  # fmt: skip
        self._parts.append(
            {"constraint": kind, "where": labels, "value": value, "estimate": estimate}
            | {"z": z, "sides": sides, "conflict": found}
        )

    def table(self) -> pd.DataFrame:
        from scipy.special import ndtr

        if not self._parts:
            names = ["constraint", "where", "value", "estimate", "z", "p", "conflict"]
            return pd.DataFrame(columns=names).astype({"conflict": bool})
        table = pd.concat(map(pd.DataFrame, self._parts), ignore_index=True)
        table.insert(5, "p", table.pop("sides") * ndtr(-table["z"]))
        return table


@once
def conflicts(spec: Spec) -> Conflicts:
    return Conflicts(spec)

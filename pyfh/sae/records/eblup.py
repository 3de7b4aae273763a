"""The textbook EBLUP of the nested-error model, with the MSE of Prasad and Rao (1990)."""

from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar

from pyfh.errors import InputError, warn
from pyfh.posterior import Array
from pyfh.sae.engines.eblup import Predictor, normal_table
from pyfh.sae.records.nested import Nested
from pyfh.sae.records.reduced import Reduced
from pyfh.sae.records.sample import collinear


def _ratio(nested: Nested, restricted: bool) -> float:
    """The likelihood's highest peak, which may be at zero."""

    def deviance(log_ratio: float) -> float:
        return -nested.log_likelihood(np.exp(log_ratio), restricted)

    best = min(np.arange(-22, 14.1, 0.5), key=deviance)
    found = minimize_scalar(deviance, bounds=(best - 0.5, best + 0.5), options={"xatol": 1e-10})
    return float(np.exp(found.x)) if found.fun < deviance(-np.inf) - 1e-9 else 0.0


class NestedEblup(Predictor):
    """``plain`` holds the unweighted sums of the records, and the areas' means and sizes."""

    def __init__(self, plain: dict[str, Any], reduced: Reduced, method: str) -> None:
        self.method = str(method).lower()
        if self.method not in ("reml", "ml"):
            raise InputError(f"method must be 'reml' or 'ml', not {method!r}.")
        nested, population = Nested(**plain["sums"]), plain["population"]
        n, restricted = nested.mass, self.method == "reml"
        if n.max() < 2:
            raise InputError("An EBLUP needs an area with two or more records. Use sample().")
        if nested.records < nested.p + 5 or collinear(nested.products(0)[:-1, :-1]).any():
            raise InputError(
                "The covariates are collinear in the records, or too many for them, and eblup() "
                "does not shrink. Leave some out, or use integrate()."
            )
        beta, covariance, ratio, variance, p = nested.at(_ratio(nested, restricted))
        units = variance * (1 if restricted else 1 - p / nested.records)
        delta2, trust = ratio * units, nested.trust(ratio)
        covariance = covariance * units / variance
        self.notes = []
        if ratio == 0:
            self.notes.append(
                f"{self.method.upper()} estimates δ² = 0: the estimates are the regression alone, "
                "and their MSE may be too small. sample() allows for the uncertainty in δ²."
            )
            warn(self.notes[0])

        k, total = n[n > 0], units + n[n > 0] * delta2
        cross = np.sum(k / total**2)
        information = [
            [np.sum(k**2 / total**2), cross],
            [cross, np.sum((k - 1) / units**2 + total**-2.0)],
        ]
        doubt, direction = 2 * np.linalg.inv(information), np.array([units, -delta2])
        share, centres = n / population, nested.centres
        rest = plain["means"] - share[:, None] * centres[:, :-1]
        lever = rest - ((1 - share) * trust)[:, None] * centres[:, :-1]
        from_variances = n * (direction @ doubt @ direction) / (units + n * delta2) ** 3
        mse = (1 - share) ** 2 * ((1 - trust) * delta2 + 2 * from_variances)
        mse += np.einsum("ij,jk,ik->i", lever, covariance, lever) + units * (1 - share) / population
        own = nested.effects(beta)
        mean = share * centres[:, -1] + rest @ beta + (1 - share) * trust * own
        unit = population if plain["total"] else np.ones(len(n))
        self.theta = unit * np.where(share < 1, mean, centres[:, -1])
        self.rmse = unit * np.sqrt(mse) * (share < 1)
        root = np.linalg.cholesky(covariance)
        self.lever = (unit * (share < 1))[:, None] * (lever @ root)
        self._parameters = np.append(beta, delta2), np.append(covariance.diagonal(), doubt[0, 0])
        #: The same model in the form that the checks take.
        self.reduced = reduced._replace(
            y=np.where(n > 0, plain["means"] @ beta + own, np.nan),
            se=np.where(n > 0, np.sqrt(units / np.maximum(n, 1)), np.nan),
            X=plain["means"],
            offset=0 * n,
            effect_scale=np.ones(len(n)),
            seen=0 * n,
            unseen=unit,
            beta=beta,
            covariance=covariance,
            least=-np.inf,
            counts=None,
        )

    def parameters(self, level: float) -> dict[str, Array]:
        table = normal_table(self._parameters[0], np.sqrt(self._parameters[1]), level)
        table["ci_low"][-1] = max(table["ci_low"][-1], 0)
        return table

"""The fastest samplers of the same models that a competent user would write in a page."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from pyfh.posterior import Array
from pyfh.sae.models import FayHerriot
from r_compare import reference
from r_compare.timing import Contender, InR, Python, smallest_ess


def exact_by_numpy(y: Array, X: Array, s2: Array, draws: int, seed: int) -> dict[str, Array]:
    """pyfh's exact method, with δ² on a grid of 200 points and NumPy's quickest generator."""
    rng = np.random.Generator(np.random.SFC64(seed))
    grid = y.var() * np.geomspace(1e-5, 10, 200)
    w = 1 / (grid[:, None] + s2)
    precision = (X.T * w[:, None]) @ X
    mode = np.linalg.solve(precision, ((w * y) @ X)[..., None])[..., 0]
    fit = np.log(w).sum(1) - np.linalg.slogdet(precision)[1] - (w * (y - mode @ X.T) ** 2).sum(1)
    chances = np.sqrt(grid) * np.exp((fit - fit.max()) / 2)
    k = rng.choice(len(grid), draws, p=chances / chances.sum())
    root = np.linalg.cholesky(np.linalg.inv(precision))[k]
    beta = mode[k] + np.einsum("kij,kj->ki", root, rng.standard_normal((draws, X.shape[1])))
    theta = rng.standard_normal((draws, len(y)))
    theta *= np.sqrt(s2 * (1 - s2 * w))[k]
    theta += y + (s2 * w)[k] * (beta @ X.T - y)
    return {"theta": theta[None], "beta": beta[None], "delta2": grid[k][None]}


def numpy(model: FayHerriot, draws: int) -> Contender:
    data = reference.plain_arguments(model)
    return Python(
        "NumPy", lambda seed: exact_by_numpy(**data, draws=draws, seed=seed), ess=smallest_ess
    )


def _gibbs(
    y: Array, X: Array, s2: Array, draws: int, burn: int, thin: int, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    n, p = X.shape
    covariance = np.linalg.inv(X.T @ X)
    project, root = covariance @ X.T, np.linalg.cholesky(covariance)
    beta, theta, delta2 = project @ y, y.copy(), y.var()
    fitted = X @ beta
    thetas, betas, delta2s = np.empty((draws, n)), np.empty((draws, p)), np.empty(draws)
    for step in range(1 - burn, draws * thin + 1):
        for i in range(n):
            theta[i] = rng.standard_normal()
        for i in range(n):
            share = delta2 / (delta2 + s2[i])
            theta[i] = fitted[i] + share * (y[i] - fitted[i]) + np.sqrt(share * s2[i]) * theta[i]
        np.dot(project, theta, beta)
        for j in range(p):
            noise = np.sqrt(delta2) * rng.standard_normal()
            for k in range(j, p):
                beta[k] += root[k, j] * noise
        np.dot(X, beta, fitted)
        squares = 0.0
        for i in range(n):
            squares += (theta[i] - fitted[i]) ** 2
        delta2 = squares / 2 / rng.standard_gamma((n - 1) / 2)
        if step > 0 and step % thin == 0:
            kept = step // thin - 1
            thetas[kept], betas[kept], delta2s[kept] = theta, beta, delta2
    return thetas, betas, delta2s


@cache
def _compiled_gibbs() -> Callable[..., tuple[Array, Array, Array]]:
    from numba import njit

    return njit(fastmath=True, error_model="numpy", cache=True)(_gibbs)


def numba(model: FayHerriot, draws: int, burn: int, thin: int) -> Contender:
    """The plain model's Gibbs sampler, which Numba compiles for this processor."""
    data = [np.array(x, order="C") for x in reference.plain_arguments(model).values()]

    def sample(seed: int) -> dict[str, Array]:
        rng = np.random.Generator(np.random.SFC64(seed))
        found = _compiled_gibbs()(*data, draws, burn, thin, rng)
        return {name: x[None] for name, x in zip(("theta", "beta", "delta2"), found, strict=True)}

    sample(0)
    return Python("Numba", sample, ess=smallest_ess)


def rcpp(model: FayHerriot, draws: int, burn: int = 200, thin: int = 1) -> InR:
    """Gibbs sampling: plain, with floors and a maximum, estimated variances or districts."""
    given, file, function = model.arguments, "rivals.cpp", "gibbs_cpp"
    more: dict[str, Any] = {}
    if constraints := given["constraints"]:
        function, more = "floors_cpp", {"lower": constraints.lower, "total": constraints.max_total}
    elif given["df"] is not None:
        function, more = "variances_cpp", {"df": given["df"]}
    elif given["nested_in"] is not None:
        function, more = "districts_cpp", {"Z": pd.get_dummies(given["nested_in"]).to_numpy(float)}
    else:
        file = "gibbs.cpp"
    more |= reference.plain_arguments(model) | {"draws": draws, "burn": burn, "thin": thin}
    return InR("Rcpp", file, function, more, ess=reference.ess_in_r)

"""Simulated tables on a map of 3,109 areas, in the sizes of the contiguous US counties."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import spsolve
from scipy.spatial import Delaunay

AREAS, YEARS = 3109, 10
COUNTIES = Path(__file__).resolve().parents[2] / "shared/public-data/structured/us_county_edges.csv"
NOTE = "Simulated data, on " + (
    "the Census Bureau's graph of counties." if COUNTIES.exists() else "a random planar graph."
)
# The arguments of the models of `table` and `panel`.
GAUSSIAN: dict[str, Any] = {"formula": "y ~ x1 + x2", "variance": "var", "area": "area"}
BINOMIAL: dict[str, Any] = {
    "formula": "p ~ x1",
    "size": "n",
    "area": "area",
    "likelihood": "binomial",
}
PANEL = GAUSSIAN | {"formula": "y ~ x1", "time": "year"}


@cache
def pairs() -> np.ndarray:
    """Each pair of neighbours once, by position."""
    if not COUNTIES.exists():
        corners = Delaunay(np.random.default_rng(0).random((AREAS, 2))).simplices
        sides = np.concatenate([corners[:, [0, 1]], corners[:, [1, 2]], corners[:, [0, 2]]])
        return np.unique(np.sort(sides), axis=0)
    ends = np.unique(pd.read_csv(COUNTIES), return_inverse=True)[1].reshape(-1, 2)
    part = connected_components(graph(ends))[1]
    mainland = ends[part[ends[:, 0]] == np.bincount(part).argmax()]
    return np.unique(mainland, return_inverse=True)[1].reshape(-1, 2)


def graph(ends: np.ndarray) -> sparse.csr_array:
    size = int(ends.max()) + 1
    one_way = sparse.csr_array((np.ones(len(ends)), (ends[:, 0], ends[:, 1])), (size, size))
    return sparse.csr_array(one_way + one_way.T)


def car_scale(ends: np.ndarray) -> float:
    """The geometric mean of an intrinsic CAR's variances, on a connected map."""
    neighbours = graph(ends).toarray()
    n = len(neighbours)
    variances = np.linalg.inv(np.diag(neighbours.sum(axis=1)) - neighbours + 1 / n).diagonal()
    return float(np.exp(np.log(variances - 1 / n).mean()))


def lattice(side: int) -> np.ndarray:
    cells = np.arange(side * side).reshape(side, side)
    across, down = ([x[:-1].ravel(), x[1:].ravel()] for x in (cells.T, cells))
    return np.concatenate([across, down], axis=1).T


def table(ends: np.ndarray) -> pd.DataFrame:
    """SAR effects with ρ = 0.7, behind a Gaussian ``y`` and a binomial ``p`` of ``n``."""
    rng, neighbours = np.random.default_rng(1), graph(ends)
    count = neighbours.shape[0]
    W = sparse.diags_array(1 / neighbours.sum(axis=1)) @ neighbours
    u = spsolve(sparse.csc_array(sparse.eye_array(count) - 0.7 * W), rng.normal(0, 0.5, count))
    x1, x2 = rng.standard_normal((2, count))
    n = np.ceil(rng.lognormal(4, 1, count))
    p = rng.binomial(n.astype(int), special.expit(-1.8 + 0.3 * x1 + 0.5 * u)) / n
    y = rng.normal(1 + 0.5 * x1 - 0.3 * x2 + u, np.sqrt(20 / n))
    columns = {"x1": x1, "x2": x2, "u": u, "n": n, "p": p, "y": y, "var": 20 / n}
    return pd.DataFrame({"area": np.arange(count), **columns})


def panel(shock: float = 0.0) -> pd.DataFrame:
    """Those effects, an AR(1) with ρ = 0.7, and a common walk whose steps have the sd ``shock``."""
    rng, single = np.random.default_rng(2), table(pairs())
    course, years = rng.normal(0, 0.3 / np.sqrt(1 - 0.7**2), AREAS), []
    walk = np.random.default_rng(3).normal(0, shock, YEARS).cumsum()
    for year in range(YEARS):
        x1, course = rng.standard_normal(AREAS), rng.normal(0.7 * course, 0.3)
        y = rng.normal(1 + 0.5 * x1 + single["u"] + course + walk[year], np.sqrt(single["var"]))
        years.append(single[["area", "var"]].assign(year=year, x1=x1, y=y))
    return pd.concat(years, ignore_index=True)

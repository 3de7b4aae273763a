"""Every covariate under the horseshoe, against the lasso's choice of them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from pyfh.sae.unit_level import UnitLevel
from r_compare.registry import benchmark
from r_compare.timing import InR, Python, Race, Target

AREAS, UNITS, RECORDS, CANDIDATES = 60, 300, 400, 100
RIVAL = "cv.glmnet, then lmer"


def population() -> pd.DataFrame:
    """The candidates share five factors, and the k-th one's slope is ±1/k."""
    rng, area = np.random.default_rng(1), np.repeat(np.arange(AREAS), UNITS)

    def varying(columns: int) -> np.ndarray:
        return rng.normal(size=(AREAS, columns))[area] + rng.normal(size=(len(area), columns))

    X = varying(CANDIDATES) + varying(5) @ rng.normal(0, 0.5, (5, CANDIDATES))
    slopes = rng.choice([-1, 1], CANDIDATES) / np.arange(1, CANDIDATES + 1)
    y = X @ slopes + rng.normal(0, 0.5, AREAS)[area] + rng.normal(0, 2, len(area))
    return pd.DataFrame(X).add_prefix("x").assign(area=area, y=y)


@benchmark("covariates")
def against_the_lasso(quick: bool) -> Iterator[Race]:
    units, count = population(), 2 if quick else 20
    areas = units.groupby("area", as_index=False).mean().assign(N=UNITS)
    truth = areas.pop("y").to_numpy()
    surveys = [units.sample(RECORDS, random_state=k) for k in range(count)]

    def fit(seed: int) -> np.ndarray:
        models = (UnitLevel("y ~ .", x, area="area", areas=areas, population="N") for x in surveys)
        fits = (model.sample(seed=seed, threads=1, progress=False) for model in models)
        return np.column_stack([x.estimates()["estimate"] for x in fits])

    def error(estimates: Any) -> float:
        return float(np.sqrt(np.mean((estimates - truth[:, None]) ** 2)))

    given = {"surveys": dict(enumerate(surveys)), "areas": areas}
    arguments = given | {"covariates": [f"x{j}" for j in range(CANDIDATES)]}
    yield Race(
        f"{CANDIDATES} candidate covariates for {RECORDS} records in {AREAS} areas",
        [
            Python("pyfh", fit, distance=error, work=count),
            InR(RIVAL, "lasso.R", "lasso_then_lmer", arguments, distance=error, work=count),
        ],
        [Target(RIVAL, 1), Target(RIVAL, 1, "distance")],
        against_truth=True,
        note=f"The error is the root mean squared error of the areas' means, in {count} samples "
        "from a simulated population. pyfh gives intervals too.",
    )

"""The unit-level model, on simulated persons in the numbers of Molina and Rao's (2010) example."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from pyfh.sae.unit_level import UnitLevel
from r_compare import peers
from r_compare.registry import benchmark
from r_compare.timing import Contender, InR, Python, Race, Target

COVARIATES = [f"x{j}" for j in range(9)]
SIDE = " + ".join(COVARIATES)
SHIFT, LINE = 3600, 6500


def persons(count: int, areas: int, seed: int) -> pd.DataFrame:
    """With nine yes-or-no covariates, and an income whose shifted logarithm is normal."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({name: (rng.random(count) < 0.3).astype(np.int8) for name in COVARIATES})
    area = rng.integers(areas, size=count)
    logs = 9.5 + 0.1 * np.sin(area) + 0.4 * rng.standard_normal(count)
    for name, slope in zip(COVARIATES, np.linspace(-0.2, 0.2, 9), strict=True):
        logs += slope * table[name].to_numpy()
    return table.assign(area=area, logs=logs, income=np.exp(logs) - SHIFT)


def whole_fit(formula: str, records: pd.DataFrame, **given: Any) -> Contender:
    def fit(seed: int) -> pd.DataFrame:
        model = UnitLevel(formula, records, area="area", **given)
        return model.sample(seed=seed, threads=1, progress=False).estimates()

    return Python("pyfh", fit)


def poverty_map(records: pd.DataFrame, census: pd.DataFrame) -> Contender:
    given = {"census": census, "indicator": "headcount", "line": LINE, "shift": SHIFT}
    areas = pd.DataFrame({"area": census["area"].unique()})
    return whole_fit(f"income ~ {SIDE}", records, areas=areas, **given)


@benchmark("records")
def against_peers(quick: bool) -> Iterator[Race]:
    records, formula = persons(17_199, 52, 1), f"logs ~ {SIDE}"
    areas = records.groupby("area", as_index=False)[COVARIATES].mean().assign(N=150_000)
    yield Race(
        "Means from 17,199 records in 52 areas",
        [
            whole_fit(formula, records, areas=areas, population="N"),
            InR("lme4::lmer", "nested.R", "lmer_fit", {"records": records, "formula": formula}),
        ],
        [Target("lme4::lmer", 1)],
        note="pyfh goes from the records to estimates and intervals. lmer fits by REML.",
    )
    census = persons(713_301, 5, 2)[["area", *COVARIATES]]
    rivals = [] if quick else peers.svy_sae(records, census, COVARIATES, LINE, SHIFT)
    yield Race(
        "Poverty rates for a census of 713,301",
        [poverty_map(records, census), *rivals],
        [Target(rival.name, 20) for rival in rivals],
        note="From the same records, with intervals. svy-sae races on Python 3.12 or later.",
    )


@benchmark("scaling-records")
def scaling(quick: bool) -> Iterator[Race]:
    for size in [10**4] if quick else [10**4, 10**5, 10**6]:
        census = persons(10 * size, 100, 2)[["area", *COVARIATES]]
        yield Race(
            f"A poverty map from {size:,} records",
            [poverty_map(persons(size, 100, 1), census)],
            note="100 areas, nine covariates, and a census ten times the size of the sample.",
            size=size,
        )

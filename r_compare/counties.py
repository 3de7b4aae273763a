"""The simulated counties on which the Fay-Herriot cases run."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from pyfh import datasets
from pyfh.sae.models import FayHerriot
from pyfh.sae.region.constraints import Constraints

FORMULA = "acres ~ corn + soybeans"
TOTAL = 11_799
FLOORS = {"lower_loose": "Loose", "lower": "Close", "lower_tight": "Tight"}


def illinois(**options: Any) -> FayHerriot:
    """The model of the bundled Illinois table, to which invented sample sizes are added."""
    data = datasets.illinois()
    data["n"] = np.clip(np.round(1200 / data["se"] ** 2), 4, 40)
    data["df"] = data["n"] - 1
    data["share"], data["share_se"] = data["acres"] / 250, data["se"] / 250
    options = {"formula": FORMULA, "se": "se"} | options
    return FayHerriot(data=data, area="county", **options)


def floors_and_total(floors: str = "lower", **options: Any) -> Constraints:
    return Constraints(lower=floors, max_total=TOTAL, **{"restrict": "posterior"} | options)


def simulate(count: int, states: int = 1) -> pd.DataFrame:
    """Any number of counties like those of Illinois, in states of unequal size."""
    rng = np.random.default_rng(1)
    corn, soybeans, wheat = rng.normal(size=(3, count))
    truth = 115 + 20 * corn - 4 * soybeans + 3 * wheat + rng.normal(0, 18, count)
    se = rng.uniform(4, 20, count)
    shares = rng.gamma(3, size=states)
    data = pd.DataFrame(
        {
            "acres": rng.normal(truth, se),
            "se": se,
            "corn": corn,
            "soybeans": soybeans,
            "wheat": wheat,
            "lower": truth - np.abs(truth) * rng.uniform(0, 0.2, count),
            "district": np.arange(count) // 12,
            "state": np.sort(rng.choice(states, count, p=shares / shares.sum())),
        }
    )
    data["state_total"] = pd.Series(truth).groupby(data["state"]).transform("sum")
    return data


def crossed(count: int, groups: int) -> pd.DataFrame:
    """A cell for each county and group, with a Gaussian ``y`` and a binomial ``p`` of ``n``.

    The counties' slopes on x differ in ``y`` only.
    """
    rng, cell = np.random.default_rng(1), np.arange(count * groups)
    county, group = np.divmod(cell, groups)
    x, n = rng.standard_normal(len(cell)), np.ceil(rng.lognormal(3, 1, len(cell)))
    effects = rng.normal(0, 0.4, count)[county] + rng.normal(0, 0.5, groups)[group]
    eta = -1.5 + 0.3 * x + effects + rng.normal(0, 0.3, len(cell))
    p = rng.binomial(n.astype(int), expit(eta)) / n
    y = rng.normal(eta + rng.normal(0, 0.3, count)[county] * x, np.sqrt(2 / n))
    labels = {"cell": cell, "county": county, "group": group}
    return pd.DataFrame(labels | {"x": x, "n": n, "p": p, "y": y, "variance": 2 / n})

"""The simulated counties on which the Fay-Herriot cases run."""

from typing import Any

import numpy as np
import pandas as pd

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

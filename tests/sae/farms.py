"""A simulated crop: two states of unequal counties, some with only one or two farms."""

from functools import cache

import numpy as np
import pandas as pd

import pyfh


def table(crop=0):
    rng, k = np.random.default_rng(crop), np.arange(48)
    farms = np.where(k % 11 == 3, 1 + k % 2, np.exp(rng.uniform(1.5, 6, 48))).round()
    truth = (farms * 150 * np.exp(rng.normal(0, 0.3, 48))).round()
    n = np.where(farms < 3, farms * (k < 30), np.ceil(farms / 10))
    se = np.where(n > 0, 0.4 * truth * np.sqrt(1 / np.maximum(n, 1) - 1 / farms), np.nan)
    share = rng.beta(30, 1, 48)
    data = pd.DataFrame(
        {
            "county": [f"{i:03}" for i in k],
            "district": [f"D{i}" for i in k // 6],
            "state": np.where(k < 24, "north", "south"),
            "soil": k % 3,
            "farms": farms,
            "n": n,
            "truth": truth,
            "acres": np.abs(truth + se * rng.standard_normal(48)),
            "se": se,
            "last": truth * np.exp(rng.normal(0, 0.1, 48)),
            "floor": np.floor(truth * rng.uniform(0.85, 1, 48)),
            "share": (share + rng.normal(0, 0.01, 48)).clip(0.5, 0.995),
            "share_se": 0.01,
            "true_harvest": truth * share,
        }
    )
    sums = data.groupby("state")[["truth", "true_harvest"]].transform("sum")
    return data.assign(total=sums.truth, harvest=sums.true_harvest)


OPTIONS = {"area": "county", "se": "se", "statistic": "total", "exposure": "last", "size": "n"}
OPTIONS |= {"population": "farms", "total_from": "mean"}
LIMITS = pyfh.Constraints(lower="floor", total="total", by="state")


@cache
def planted(crop=0):
    model = pyfh.FayHerriot("acres ~ 1", table(crop), constraints=LIMITS, **OPTIONS)
    return model.sample(seed=1 + crop)


@cache
def share():
    model = pyfh.FayHerriot(
        "share ~ 1", table(), area="county", se="share_se", transform="logit", likelihood="normal"
    )
    return model.sample(seed=9)


@cache
def harvested():
    return pyfh.derive(np.multiply, planted(), share()).benchmark("harvest", by="state")


def theta(fit):
    return fit.arrays["theta"]

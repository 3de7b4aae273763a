"""Simulated tables on a small map, for the tests of space, time and several responses."""

import numpy as np
import pandas as pd

import pyfh

SIDE, YEARS = 5, [2019, 2020, 2021, 2022]
NAMES = [f"{k:05d}" for k in range(1001, 1001 + SIDE * SIDE)]
PAIRS = pd.DataFrame(
    [
        (NAMES[i], NAMES[j])
        for i in range(SIDE * SIDE)
        for j in (i + 1, i + SIDE)
        if j < SIDE * SIDE and (j == i + SIDE or j % SIDE)
    ],
    columns=["from", "to"],
)


def _tables():
    rng, n = np.random.default_rng(0), len(NAMES)
    areas = pd.DataFrame({"area": NAMES, "x": rng.normal(size=n), "N": 400.0, "n": 30.0})
    areas["state"] = np.where(np.arange(n) < 10, "north", "south")
    areas["district"] = np.arange(n) % SIDE
    level = 20 + areas["x"] + 3 * np.sin(np.arange(n) // SIDE) + rng.normal(0, 0.5, n)
    years = []
    for year in YEARS:
        level = level + rng.normal(0.2, 0.4, n)
        se = rng.uniform(0.5, 1.2, n)
        table = areas.assign(year=year, truth=level, se=se, y=rng.normal(level, se))
        table["b_se"] = 100 * rng.uniform(0.5, 1, n)
        table["b"] = rng.normal(100 * (level + rng.normal(0, 1, n)), table["b_se"])
        table["p"], table["floor"] = rng.binomial(30, level / 50) / 30, level - rng.uniform(0, 3, n)
        years.append(table.assign(total=level.groupby(table["state"]).transform("sum")))
    return years[0].drop(columns="year"), pd.concat(years, ignore_index=True)


TABLE, PANEL = _tables()


def spatial(neighbours=PAIRS, data=TABLE, effect=pyfh.BYM2, **options):
    return pyfh.FayHerriot(
        "y ~ x", data, se="se", area="area", effects=[effect(neighbours)], **options
    )


def panel(data=PANEL, **options):
    return pyfh.FayHerriot("y ~ x", data, **{"se": "se", "area": "area", "time": "year"} | options)


def responses(data=TABLE, **options):
    return pyfh.FayHerriot("y + b ~ x", data, **{"se": ["se", "b_se"], "area": "area"} | options)


def records(seed=0):
    """Twelve units for each row of the panel, whose two responses' errors correlate by 0.6."""
    rng, rows = np.random.default_rng(seed), PANEL.loc[PANEL.index.repeat(12)]
    x, first, second = rng.normal(size=(3, len(rows)))
    y = rows["truth"] + x + 3 * first
    other = rows["b"] / 100 + 3 * (0.6 * first + 0.8 * second)
    found = rows[["area", "year"]].assign(x=rows["x"] + x, y=y, other=other, high=1 * (y > 21))
    return found.reset_index(drop=True)

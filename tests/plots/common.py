"""Maps and tables made by hand."""

import numpy as np
import pandas as pd


def square(x, y=0.0, side=3.0):
    return [[x, y], [x + side, y], [x + side, y + side], [x, y + side], [x, y]]


def squares(places, side=1.0):
    """A map from each name's corner."""
    features = [
        {"id": name, "geometry": {"type": "Polygon", "coordinates": [square(*corner, side)]}}
        for name, corner in places.items()
    ]
    return {"type": "FeatureCollection", "features": features}


def grid(names, columns=10):
    return squares({name: (i % columns, i // columns) for i, name in enumerate(names)})


def area_table(index, seed=0):
    """As a fit's, with the columns of its checks."""
    rng, count = np.random.default_rng(seed), len(index)
    estimate, residual = rng.uniform(10, 20, count), rng.normal(size=count)
    columns = {"direct": estimate + residual, "direct_se": 2.0, "estimate": estimate, "sd": 1.0}
    columns |= {"cv": 100 / estimate, "ci_low": estimate - 2, "ci_high": estimate + 2}
    columns |= {"synthetic": estimate, "residual": residual, "outlier": residual > 2}
    columns |= {"direct_cv": 200 / estimate, "cv_gain": 50.0, "lower": np.nan, "upper": np.nan}
    return pd.DataFrame(columns, index)


def panel(areas="ABC", years=(2019, 2021, 2022, 2023)):
    """Shuffled, and with the last year a forecast."""
    table = area_table(pd.MultiIndex.from_product([list(areas), years], names=["area", "year"]))
    unseen = ["direct", "direct_se", "residual", "direct_cv", "cv_gain"]
    table.loc[(slice(None), years[-1]), unseen] = np.nan
    return table.sample(frac=1, random_state=1)

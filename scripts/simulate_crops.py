"""Write pyfh/datasets/crops_simulated.csv: a corn survey of 64 invented counties, over 4 years."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, logit

SIDE, YEARS = 8, range(2021, 2025)

rng, n = np.random.default_rng(2024), SIDE * SIDE
row, column = np.divmod(np.arange(n), SIDE)
distance = np.hypot(row - row[:, None], column - column[:, None])


def regional(sd):
    return rng.multivariate_normal(np.zeros(n), sd**2 * np.exp(-distance / 3), method="cholesky")


cropland, soil = np.round(rng.lognormal(11.8, 0.4, n), -2), np.round(rng.normal(0, 1, n), 2)
planting, keeping, fertility = (
    0.42 + regional(0.05),
    3 + regional(0.5),
    180 + 8 * soil + regional(10),
)
weather, years = rng.normal(0, 5, n), []
for year in YEARS:
    weather = 0.6 * weather + rng.normal(0, 4, n)
    planted = cropland * (planting + rng.normal(0, 0.015, n))
    share, crop = expit(keeping + rng.normal(0, 0.2, n)), fertility + 2 * (year - 2021) + weather
    noise = np.sqrt(np.median(cropland) / cropland) * rng.uniform(0.7, 1.4, n)
    first, second, third = rng.standard_normal((3, n))
    seen_share = expit(logit(share) + 0.4 * noise * second)
    table = {
        "county": [f"C{k:02d}" for k in range(1, n + 1)],
        "year": year,
        "cropland": cropland.astype(int),
        "soil": soil,
        "planted": np.round(planted + 0.05 * cropland * noise * first).astype(int),
        "planted_se": np.round(0.05 * cropland * noise).astype(int),
        "insured": np.round(planted * rng.uniform(0.6, 0.98, n)).astype(int),
        "share": np.round(seen_share, 4),
        "share_se": np.round(0.4 * noise * seen_share * (1 - seen_share), 4),
        "crop_yield": np.round(crop + 9 * noise * third, 1),
        "yield_se": np.round(9 * noise, 1),
        "state_planted": int(np.round(planted.sum(), -3)),
        "state_production": int(np.round(planted @ (share * crop), -4)),
    }
    years.append(pd.DataFrame(table))

path = Path(__file__).parents[1] / "pyfh" / "datasets" / "crops_simulated.csv"
pd.concat(years).to_csv(path, index=False)

"""Write pyfh/datasets/households_simulated.*: an invented country's census, survey and map."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
from scipy.special import expit, softmax

DISTRICTS, HOUSEHOLDS, SAMPLE = 48, 12_000, 1200

rng = np.random.default_rng(2025)

# An island, cut into districts around scattered towns.
angle = np.linspace(0, 2 * np.pi, 60, endpoint=False)
radius = 1 + 0.15 * np.sin(3 * angle) + 0.1 * np.cos(5 * angle + 1) + rng.normal(0, 0.02, 60)
island = shapely.Polygon(np.c_[1.3 * radius * np.cos(angle), radius * np.sin(angle)])
towns = rng.uniform(-1.5, 1.5, (1000, 2))
towns = towns[shapely.contains_xy(island, *towns.T)][:DISTRICTS]
for _ in range(3):
    cells = shapely.voronoi_polygons(shapely.multipoints(towns), extend_to=island, ordered=True)
    shapes = shapely.intersection(shapely.get_parts(cells), island)
    towns = shapely.get_coordinates(shapely.centroid(shapes))
east, north = towns.T
names = np.array([f"D{k:02d}" for k in range(1, DISTRICTS + 1)])
regions = np.char.add(np.where(north > 0, "North", "South"), np.where(east > 0, "east", "west"))

sizes = rng.lognormal(0, 0.5, DISTRICTS)
home = np.sort(rng.choice(DISTRICTS, HOUSEHOLDS, p=sizes / sizes.sum()))


def by_district(sd):
    return rng.normal(0, sd, DISTRICTS)[home]


urban = 1 * (rng.random(HOUSEHOLDS) < expit(east[home] - 0.5 + by_district(0.6)))
school = rng.binomial(16, expit(0.6 * urban - 0.4 * north[home] + by_district(0.15)))
age = rng.integers(3, size=HOUSEHOLDS)
members = 1 + rng.poisson(np.exp(1.5 - 0.07 * school))
logs = 7.9 + 0.1 * school + 0.25 * urban - 0.06 * members + by_district(0.12)
risk = 0.4 - 0.14 * school - 0.35 * age + 0.3 * east[home] + by_district(0.25)
employed = 0.1 * school - 0.7 * age + by_district(0.2)
unemployed = -0.8 - 0.4 * urban + by_district(0.3)
chances = softmax(np.c_[employed, unemployed, 0.4 * age - 1], axis=1)

# Towns are sampled at twice the rate of the countryside, and three districts not at all.
rate = (1 + urban) * ~np.isin(home, rng.choice(DISTRICTS, 3, replace=False))
sampled = rng.random(HOUSEHOLDS) < SAMPLE * rate / rate.sum()
table = pd.DataFrame(
    {
        "district": names[home],
        "region": regions[home],
        "urban": urban,
        "school": school,
        "age": np.array(["18-39", "40-59", "60+"])[age],
        "members": members,
        "income": np.exp(logs + rng.normal(0, 0.5, HOUSEHOLDS)).round(-1).astype(int),
        "smokes": 1 * (rng.random(HOUSEHOLDS) < expit(risk)),
        "status": np.array(["employed", "unemployed", "inactive"])[
            rng.multinomial(1, chances).argmax(axis=1)
        ],
        "weight": np.where(sampled, (rate.sum() / SAMPLE / (1 + urban)).round(2), np.nan),
    }
)

# In metres, so that the island is not taken for a real place.
features = [
    {
        "type": "Feature",
        "properties": {"district": name},
        "geometry": shapely.transform(shape, lambda xy: (1e5 * xy).round()).__geo_interface__,
    }
    for name, shape in zip(names, shapes, strict=True)
]
path = Path(__file__).parents[1] / "pyfh" / "datasets" / "households_simulated"
table.to_csv(path.with_suffix(".csv.gz"), index=False, compression={"method": "gzip", "mtime": 0})
path.with_suffix(".geojson").write_text(
    json.dumps({"type": "FeatureCollection", "features": features})
)

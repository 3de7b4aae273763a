"""How reading and batches scale, on simulated tables."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import pyfh
from pyfh.errors import collected_warnings
from r_compare.registry import benchmark
from r_compare.timing import Python, Race, Target

AREAS = 100
FORMULA = "acres ~ corn + soybeans"


def simulated(tables: int) -> pd.DataFrame:
    """Tables of 100 areas, with floors at 70–100% of the truth and the true total."""
    rng = np.random.default_rng(1)
    shape = (tables, AREAS)
    corn, soybeans = rng.normal(size=(2, *shape))
    truth = rng.normal(130 + 15 * corn + 5 * soybeans, 8)
    se = rng.uniform(6, 14, shape)
    columns = {
        "table": np.arange(tables)[:, None],
        "county": np.array([f"{code:03}" for code in range(AREAS)]),
        "acres": rng.normal(truth, se),
        "se": se,
        "corn": corn,
        "soybeans": soybeans,
        "lower": truth * rng.uniform(0.7, 1, shape),
        "total": truth.sum(axis=1, keepdims=True),
    }
    return pd.DataFrame({k: np.broadcast_to(v, shape).ravel() for k, v in columns.items()}).round(3)


def _batch_race(tables: int, path: Path) -> Race:
    data = simulated(tables)
    pyfh.write_table(data, path)
    constraints = pyfh.Constraints(lower="lower", total="total", restrict="posterior")
    arguments = {"se": "se", "area": "county", "constraints": constraints}
    part = data.head(100 * AREAS).groupby("table")
    models = [pyfh.FayHerriot(FORMULA, rows, **arguments) for _, rows in part]

    def end_to_end(seed: int) -> None:
        with collected_warnings():
            table = pyfh.read_table(path, area="county")
            batch = pyfh.fit_many(
                FORMULA, table, "table", seed=seed, jobs=1, progress=False, **arguments
            )
        if not batch.ok:
            raise RuntimeError(repr(batch))
        batch.write(path.with_name("estimates.csv"))

    def samplers(seed: int) -> None:
        with collected_warnings():
            for model in models:
                model.sample(seed=seed, threads=1, progress=False)

    return Race(
        f"{tables:,} constrained tables of {AREAS} areas",
        [
            Python("pyfh, file to file", end_to_end),
            Python("samplers alone", samplers, work=len(models) / tables, rival=False),
        ],
        [Target("samplers alone", 0.5)],
        note="One process, default settings, floors and an exact total in each table. The batch "
        "reads a CSV file, builds and fits every model and writes the estimates; the samplers "
        "alone are sample() on models that are already built. Memory includes the input table.",
        size=tables,
    )


@benchmark("batches")
def batches(quick: bool) -> Iterator[Race]:
    with TemporaryDirectory() as folder:
        for tables in (10,) if quick else (20, 200):
            yield _batch_race(tables, Path(folder, "tables.csv"))


@benchmark("reading")
def reading(quick: bool) -> Iterator[Race]:
    with TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for rows in (10**4, 10**5) if quick else (10**4, 10**5, 10**6):
            pyfh.write_table(simulated(rows // AREAS), path)
            yield Race(
                f"Reading {rows:,} rows",
                [
                    Python("pyfh", lambda _: pyfh.read_table(path, area="county")),
                    Python("pandas.read_csv", lambda _: pd.read_csv(path)),
                ],
                [Target("pandas.read_csv", 0.5)],
                note="A CSV file of eight columns. pyfh also checks every line's fields and every "
                "number's decimal mark, and looks for totals and notes, which pandas does not.",
                size=rows,
            )

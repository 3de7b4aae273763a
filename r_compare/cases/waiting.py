"""The whole of a user's wait: from a data frame, from a file, and for many small tables."""

import compileall
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

import pyfh
from pyfh.errors import collected_warnings
from r_compare import bridge, counties, reference, rivals
from r_compare.registry import benchmark
from r_compare.timing import Command, InR, Python, Race, Target


def estimates_by_numpy(table: pd.DataFrame, seed: int) -> pd.DataFrame:
    """With no formula and no checks."""
    y, se, corn, soybeans = (table[name].to_numpy() for name in ("acres", "se", "corn", "soybeans"))
    X = np.column_stack([np.ones(len(y)), corn, soybeans])
    theta = rivals.exact_by_numpy(y, X, se**2, 4000, seed)["theta"][0].T.copy()
    theta.sort()
    found = {"estimate": theta.mean(axis=1), "sd": theta.std(axis=1)}
    return pd.DataFrame(found | {"ci_low": theta[:, 99], "ci_high": theta[:, -100]}, table.index)


@benchmark("wait")
def one_table(quick: bool) -> Iterator[Race]:
    data = pyfh.datasets.illinois()

    def estimates(seed: int) -> object:
        model = pyfh.FayHerriot(counties.FORMULA, data, se="se", area="county")
        return model.sample(seed=seed, threads=1).estimates()

    in_r = {"data": data, "sampler": bridge.function("gibbs.cpp", "gibbs_cpp")}
    yield Race(
        "From a data frame to the table of estimates",
        [
            Python("pyfh", estimates),
            Python("NumPy", lambda seed: estimates_by_numpy(data, seed)),
            InR("Rcpp", "estimates.R", "estimates", in_r),
        ],
        note="FayHerriot(...).sample().estimates() on Illinois: the formula, 4,000 draws and each "
        "area's summary. NumPy has no formula and no checks. R takes 4,000 unthinned Gibbs draws.",
    )
    # As pip does on installing, which pandas has had and a checkout may not.
    compileall.compile_dir(Path(pyfh.__file__).parent, quiet=1)
    with TemporaryDirectory() as folder:
        table, out = Path(folder, "counties.csv"), Path(folder, "estimates.csv")
        data.to_csv(table, index=False)
        fit = ["fit", str(table), "--formula", counties.FORMULA, "--se", "se", "--area", "county"]
        pandas = Command("import pandas", [sys.executable, "-c", "import pandas"], rival=False)
        yield Race(
            "From a CSV file to a CSV file, as a whole process",
            [
                Command("pyfh fit", [sys.executable, "-m", "pyfh", *fit, "--out", out]),
                Command(
                    "Rscript", ["Rscript", bridge.SOURCES / "script.R", bridge.SOURCES, table, out]
                ),
                pandas,
            ],
            [Target(pandas.name, 0.77)],
            note="The same job, with start-up. The R script is vectorised and loads no package. "
            "The target is to take at most 1.3 times as long as Python takes to import pandas.",
            seconds=15,
        )


@benchmark("small-tables")
def many_small_tables(quick: bool) -> Iterator[Race]:
    tables = 20 if quick else 5000
    data = counties.simulate(20 * tables)[["acres", "se", "corn", "soybeans"]]
    data["table"], data["county"] = np.divmod(np.arange(len(data)), 20)
    given: dict[str, Any] = {"se": "se", "area": "county", "jobs": 1, "progress": False}

    def batch(seed: int) -> pd.DataFrame:
        with collected_warnings():
            fits = pyfh.fit_many(counties.FORMULA, data, "table", seed=seed, **given)
        if not fits.ok:
            raise RuntimeError(repr(fits))
        return fits.estimates()

    def loop(seed: int) -> pd.DataFrame:
        return pd.concat([estimates_by_numpy(rows, seed) for _, rows in data.groupby("table")])

    one = pyfh.FayHerriot(counties.FORMULA, data.head(20), se="se")
    noise = reference.random_numbers(reference.sampler(one))
    noise.work = 1 / tables
    yield Race(
        f"A batch of {tables:,} tables of 20 areas",
        [Python("pyfh", batch), Python("NumPy", loop), noise],
        note="One process, and 4,000 draws for each table. pyfh also checks each table and "
        "summarises its parameters. NumPy loops over the tables with no formula and no checks.",
    )

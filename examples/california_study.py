"""Do the 95% intervals cover? A design-based study on all of California's schools.

Draws stratified samples of 200 schools, estimates each county's enrolment and mean score in
several ways, and scores them against the truth. The schools come from R's survey package, so this
needs Rscript and that package.

    python examples/california_study.py [--samples 200] [--seed 2] [--only totals means]
"""

import argparse
import io
import shutil
import subprocess
import sys
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd

import pyfh

ALLOCATION = {"E": 100, "M": 50, "H": 50}
COUNTIES = pyfh.datasets.california()[
    ["county", "N", "api99", "api_stu_total", "true_api00", "true_enroll_total"]
]
STATE_TOTAL = COUNTIES["true_enroll_total"].sum()
TESTED = COUNTIES["api_stu_total"].to_numpy()
THIRD = (COUNTIES["N"].rank(method="first").to_numpy() - 1) // 19
SIZES = {"size": "sample_size", "population": "N"}
LIMITS = ["estimate", "ci_low", "ci_high"]

Estimates = Iterator[tuple[str, np.ndarray]]


def load_schools() -> pd.DataFrame:
    code = "data(api, package = 'survey'); write.csv(apipop)"
    run = shutil.which("Rscript") and subprocess.run(["Rscript", "-e", code], capture_output=True)
    if not run or run.returncode:
        sys.exit("This study needs R and its survey package (on Debian: r-cran-survey).")
    schools = pd.read_csv(io.BytesIO(run.stdout), encoding_errors="replace")
    # The true totals leave out the 37 schools with no enrolment figure, so samples must too.
    return schools.rename(columns={"cname": "county"}).fillna({"enroll": 0})


def draw_sample(schools: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    return pd.concat(
        stratum.sample(ALLOCATION[kind], random_state=rng).assign(
            fpc=len(stratum), weight=len(stratum) / ALLOCATION[kind]
        )
        for kind, stratum in schools.groupby("stype")
    )


def by_county(sample: pd.DataFrame, value: str, **options: object) -> pd.DataFrame:
    design = {"area": "county", "weight": "weight", "strata": "stype", "fpc": "fpc"}
    return pyfh.direct_estimates(sample, value, areas=COUNTIES, **design, **options)


def direct(table: pd.DataFrame) -> np.ndarray:
    return table[["direct"]].to_numpy() + np.outer(table["se"], [0, -1.96, 1.96])


def posterior(formula: str, table: pd.DataFrame, seed: int, **options: object) -> np.ndarray:
    model = pyfh.FayHerriot(formula, table, se="se", area="county", **options)
    return model.sample(seed=seed, threads=1).estimates()[LIMITS].to_numpy()


def totals(sample: pd.DataFrame, seed: int) -> Estimates:
    sums = by_county(sample, "enroll", statistic="total")
    yield "Direct", direct(sums)
    yield "Textbook model", posterior("direct ~ api_stu_total", sums, seed, likelihood="normal")
    options = {"statistic": "total", "exposure": "api_stu_total", **SIZES}
    yield "statistic='total'", posterior("direct ~ 1", sums, seed, **options)
    known = pyfh.Constraints(lower=TESTED, total=STATE_TOTAL)
    yield (
        "With floors and a total",
        posterior("direct ~ 1", sums, seed, constraints=known, **options),
    )


def means(sample: pd.DataFrame, seed: int) -> Estimates:
    simple = by_county(sample, "api00")
    regression = by_county(sample, "api00", auxiliary_means="api99")
    yield "Direct", direct(simple)
    for name, table in (("statistic='mean'", simple), ("From regression estimates", regression)):
        yield name, posterior("direct ~ api99", table, seed, statistic="mean", **SIZES)


def score(results: np.ndarray, truth: np.ndarray, unit: np.ndarray | float) -> dict[str, float]:
    """From (sample, county, limit). A county counts only when it has an estimate."""
    estimate, low, high = np.moveaxis(results, -1, 0)
    covered = pd.DataFrame(100.0 * ((low <= truth) & (truth <= high))).where(~np.isnan(low))
    width = pd.DataFrame((high - low) / unit)
    thirds = {name: np.flatnonzero(k == THIRD) for k, name in enumerate(["small", "mid", "large"])}
    return {
        "error": np.nanmean(np.abs(estimate - truth) / unit),
        "cover": covered.mean(axis=None),
        "mcse": covered.mean(axis=1).sem(),
        **{name: covered[columns].mean(axis=None) for name, columns in thirds.items()},
        "worst": covered.mean().min(),
        "width": width.mean(axis=None),
        **{f"w_{name}": width[columns].mean(axis=None) for name, columns in thirds.items()},
    }


def main() -> None:
    schools = load_schools()
    enrolment = COUNTIES["true_enroll_total"].to_numpy()
    studies = {
        "totals": (totals, enrolment, enrolment / 100),
        "means": (means, COUNTIES["true_api00"].to_numpy(), 1.0),
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--samples", type=int, default=200)
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--only", nargs="+", choices=studies, default=list(studies))
    arguments = parser.parse_args()

    for title in arguments.only:
        estimators, truth, unit = studies[title]
        rng, results, warned = np.random.default_rng(arguments.seed), {}, {}
        for seed in range(arguments.samples):
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                for name, estimates in estimators(draw_sample(schools, rng), seed):
                    results.setdefault(name, []).append(estimates)
                    warned.setdefault(name, []).append({w.category.__name__ for w in caught})
                    caught.clear()
        rows = {name: score(np.array(found), truth, unit) for name, found in results.items()}
        print(f"\n{title}: {arguments.samples} samples, seed {arguments.seed}")
        print(pd.DataFrame(rows).T.to_string(float_format="{:.1f}".format, na_rep=""))
        for name, kinds in warned.items():
            for kind in sorted(set().union(*kinds)):
                print(f"{name}: {kind} in {sum(kind in found for found in kinds)} samples")


if __name__ == "__main__":
    main()

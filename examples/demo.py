"""A survey of schools with floors and a state total, and then a national map.

The map and its report go into the folder that is named, by default build/demo.
"""

import sys
from pathlib import Path
from time import perf_counter

import matplotlib
import pandas as pd

import pyfh
from pyfh.sae.fit.sampled import Fit


def timed(model: pyfh.FayHerriot) -> tuple[Fit, str]:
    start = perf_counter()
    fit = model.sample(seed=1)
    return fit, f"Sampled in {perf_counter() - start:.2f} s."


def score(truth: pd.Series, table: pd.DataFrame) -> dict[str, str]:
    """Mean absolute error and interval width, relative to the truth, and coverage."""
    table = table.dropna(subset="estimate")
    truth = truth[table.index]
    row = {"error": f"{(table['estimate'] / truth - 1).abs().mean():.1%}"}
    if "ci_low" in table:
        covered = truth.between(table["ci_low"], table["ci_high"])
        row["95% intervals cover"] = f"{covered.sum()} of {len(truth)} ({covered.mean():.0%})"
        row["width"] = f"{((table['ci_high'] - table['ci_low']) / truth).mean():.0%}"
    return row


def california() -> None:
    print("\nCALIFORNIA: school enrolment in 57 counties, 17 with no sampled school")
    print("Each county enrols at least the students it tested, and the state total is known.\n")
    data = pyfh.datasets.california().set_index("county")
    truth, tested, total = data["true_enroll_total"], data["api_stu_total"], 3_811_472

    def model(constraints: pyfh.Constraints | None) -> pyfh.FayHerriot:
        return pyfh.FayHerriot(
            "direct_enroll_total ~ 1",
            data,
            se="se_enroll_total",
            statistic="total",
            exposure="api_stu_total",
            size="n",
            population="N",
            constraints=constraints,
        )

    fit, time = timed(model(pyfh.Constraints(lower="api_stu_total", total=total)))
    shown = (
        fit.estimates().drop(columns=["direct_se", "sd", "cv"]).assign(floor=tested, truth=truth)
    )
    print(shown.to_string(float_format="{:,.0f}".format, na_rep="", max_rows=10), time, sep="\n")

    direct, margin = data["direct_enroll_total"], 1.96 * data["se_enroll_total"]
    tables = {
        "Direct estimates": pd.DataFrame(
            {"estimate": direct, "ci_low": direct - margin, "ci_high": direct + margin}
        ),
        "Floors raked to the total": pd.DataFrame({"estimate": tested * total / tested.sum()}),
        "Model without constraints": model(None).sample(seed=1).estimates(),
        "Model with floors and total (above)": fit.estimates(),
    }
    scores = pd.DataFrame({name: score(truth, table) for name, table in tables.items()}).T
    print(f"\nAgainst the true enrolments:\n{scores.to_string(na_rep='none')}\n")
    print(
        "The floors and the total carry most of the information: what the model adds to raking is"
    )
    print("intervals. This is one sample: docs/intervals.md measures coverage over many.")


def nation(folder: Path) -> None:
    data, shapes = pyfh.datasets.us_counties()
    print(f"\n\nUNITED STATES: turnout in 1980 in {len(data):,} counties")
    print(f"The survey is simulated, with {data['n'].median():.0f} adults in the median county.")
    print("Fitting a binomial model with a spatial effect ...\n", flush=True)
    model = pyfh.FayHerriot(
        "turnout ~ education + homeowners + income",
        data,
        area="fips",
        statistic="proportion",
        size="n",
        effects=pyfh.BYM2(shapes),
    )
    fit, time = timed(model)
    table, truth = fit.estimates(), data.set_index("fips")["truth"]
    tables = {"Direct estimates": pd.DataFrame({"estimate": table["direct"]}), "Model": table}
    scores = pd.DataFrame({name: score(truth, one) for name, one in tables.items()}).T
    print(fit, time, f"\nAgainst the real turnout:\n{scores.to_string(na_rep='none')}", sep="\n")

    print("\nDrawing the map and writing the report ...", flush=True)
    folder.mkdir(parents=True, exist_ok=True)
    picture, report = folder.resolve() / "turnout.png", folder.resolve() / "turnout.html"
    title = "Turnout in 1980, from a simulated survey"
    figure = fit.plot_map(shapes)
    figure.suptitle(title)
    figure.savefig(picture, dpi=150)
    fit.report(report, title=title, names="county", by="state", geojson=shapes)
    print(f"\nThe map:    {picture}\nThe report: {report.as_uri()}")


if __name__ == "__main__":
    matplotlib.use("Agg")  # The map goes to a file, so no window is needed.
    california()
    nation(Path(sys.argv[1] if len(sys.argv) > 1 else "build/demo"))

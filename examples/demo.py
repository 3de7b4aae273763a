"""Two real surveys: spending on milk, and school enrolment with floors and a state total."""

from time import perf_counter

import pandas as pd

import pyfh
from pyfh.sae.fit.sampled import Fit


def timed(model: pyfh.FayHerriot) -> tuple[Fit, str]:
    start = perf_counter()
    fit = model.sample(seed=1)
    return fit, f"Sampled in {1000 * (perf_counter() - start):,.1f} ms."


def milk() -> None:
    print("MILK: mean spending on fresh milk in 43 areas\n")
    data = pyfh.datasets.milk()
    model = pyfh.FayHerriot("direct_est ~ C(major_area)", data, se="std_error", area="small_area")
    fit, time = timed(model)
    print(fit.estimates().round(3).round({"cv": 1}).to_string(), fit, time, sep="\n\n")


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
    print("\n\nCALIFORNIA: school enrolment in 57 counties, 17 with no sampled school")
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
    print(shown.to_string(float_format="{:,.0f}".format, na_rep=""), fit, time, sep="\n\n")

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


if __name__ == "__main__":
    milk()
    california()

"""Direct estimates from survey records, against R's survey."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from pyfh import datasets
from pyfh.sae.inputs.survey import direct_estimates
from r_compare import bridge
from r_compare.parity import Check, compare_values
from r_compare.registry import parity

DEFAULTS: dict[str, Any] = dict.fromkeys(["strata", "cluster", "fpc", "subset"])
DESIGNS: dict[str, tuple[str, dict[str, Any]]] = {
    "strata": ("apistrat", {"strata": "stype", "fpc": "fpc"}),
    "a subpopulation": ("apistrat", {"strata": "stype", "fpc": "fpc", "subset": "poor"}),
    "clusters within strata": ("apistrat", {"strata": "stype", "cluster": "dnum"}),
    "strata of one unit": ("apistrat", {"strata": "band", "single_unit": "adjust"}),
    "clusters": ("apiclus1", {"cluster": "dnum", "fpc": "fpc"}),
    "two stages": ("apiclus2", {"cluster": ["dnum", "snum"], "fpc": ["fpc1", "fpc2"]}),
}
STATISTICS: dict[str, dict[str, Any]] = {
    "mean": {"value": "api00"},
    "total": {"value": "api.stu", "statistic": "total"},
    "ratio": {"value": "api00", "statistic": "ratio", "denominator": "api99"},
    "regression": {"value": "api00", "auxiliary_means": ["api99", "meals"]},
}


def check_design(name: str) -> Check:
    sample, design = DESIGNS[name]
    records = pd.DataFrame(bridge.call("survey.R", "schools", sample=sample))
    records = records.assign(poor=records.meals > 30, band=records.api99 // 10)
    counties = datasets.california().rename(columns={"county": "cname"})
    r = bridge.call(
        "survey.R", "by_county", records=records, counties=counties, **DEFAULTS | design
    )
    ours, theirs = {}, {}
    for statistic, options in STATISTICS.items():
        table = direct_estimates(
            records, area="cname", weight="pw", areas=counties, **design, **options
        )
        table = table.set_index("cname").loc[r["counties"]]
        expected = {
            "direct": r["direct"][statistic],
            "se": r["se"][statistic],
            "sample_size": r["sample_size"],
            # pyfh allows one degree of freedom to any standard error above zero.
            "df": np.maximum(r["df"], r["se"][statistic] > 1e-9),
        }
        for column, values in expected.items():
            ours[f"{statistic} {column}"], theirs[f"{statistic} {column}"] = table[column], values
    return compare_values(f"Direct estimates against survey: {name}", ours, theirs)


@parity("survey")
def same_direct_estimates(quick: bool) -> Iterator[Check]:
    yield from map(check_design, ["strata", "two stages"] if quick else DESIGNS)

"""How much each covariate matters to the areas' estimates."""

import numpy as np
import pandas as pd

from pyfh.errors import InputError
from pyfh.posterior import Array
from pyfh.sae.inputs.panel import Stacked
from pyfh.sae.spec import Spec


def designs(spec: Spec) -> list[Array]:
    """That of each response, or of each step of shares."""
    if steps := getattr(spec, "steps", None):
        return [step.areas.X for step in steps.values()]
    count = len(spec.columns.slot) if isinstance(spec.columns, Stacked) else 1
    return [X[k::count] for k, X in enumerate(np.array_split(spec.areas.X, count, axis=1))]


def ranking(spec: Spec, summary: pd.DataFrame) -> pd.DataFrame:
    """Each slope times its covariate's sd over the areas, the largest first."""
    if summary.empty:
        raise InputError("This fit has no covariates of its own: ask the fits that it comes from.")
    centre = (
        "mean" if np.isfinite(summary["mean"][: len(spec.areas.coefficients)]).all() else "median"
    )
    slopes, tables = summary[[centre, "ci_low", "ci_high"]].rename(columns={centre: "effect"}), []
    for X in designs(spec):
        own, slopes, sds = slopes.iloc[: X.shape[1]], slopes.iloc[X.shape[1] :], X.std(axis=0)
        table = own.mul(sds, axis=0)[sds > 1e-13 * np.abs(X).max(axis=0)]
        # Responses have their own units, and so their own percentages.
        sizes = table["effect"].abs()
        tables.append(table.assign(importance=100 * sizes / (sizes.sum() or 1)))
    return pd.concat(tables).sort_values("importance", ascending=False).rename_axis("covariate")

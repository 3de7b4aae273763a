"""The default sampler for any density, against posteriordb's reference draws."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from pyfh.diagnostics import ess_bulk, mcse_mean
from r_compare.parity import FALSE_ALARM, Check
from r_compare.registry import parity

REFERENCE_DRAWS = 10_000
QUICK = ("eight_schools, centred", "one_comp", "kidiq")


def compare_summary(title: str, draws: np.ndarray, reference: pd.DataFrame, means: bool) -> Check:
    """Compare (chain, draw, quantity) with a table's q05, q95 and, if wanted, mean."""
    # Each statistic is the mean of some series, whose true mean and variance the table gives.
    statistics: dict[str, tuple[np.ndarray, Any, Any]] = {
        "5%": (draws < reference["q05"].to_numpy(), 0.05, 0.05 * 0.95),
        "95%": (draws > reference["q95"].to_numpy(), 0.05, 0.05 * 0.95),
    }
    if means:
        statistics["mean"] = draws, reference["mean"].to_numpy(), reference["sd"].to_numpy() ** 2
    z = pd.DataFrame(index=reference.index)
    for name, (series, mean, variance) in statistics.items():
        ess = series.var(axis=(0, 1)) / mcse_mean(series) ** 2
        error = np.sqrt(variance * (1 / ess + 1 / REFERENCE_DRAWS))
        z[name] = np.abs(series.mean(axis=(0, 1)) - mean) / error
    # A chain that never reached a tail leaves no error to measure.
    z = z.fillna(np.inf)
    statistic = z.max().idxmax()
    return Check(
        title,
        "z",
        comparisons=z.size,
        worst=float(z[statistic].max()),
        where=f"{statistic} of {z[statistic].idxmax()}",
        limit=float(-ndtri(FALSE_ALARM / 2 / z.size)),
        smallest_ess=float(ess_bulk(draws).min()),
    )


@parity("posteriordb")
def reference_draws(quick: bool) -> Iterator[Check]:
    from r_compare import posteriors

    if not posteriors.FOLDER.is_dir():
        print(f"posteriordb: skipped, as {posteriors.FOLDER} is absent", file=sys.stderr)
        return
    for title in QUICK if quick else posteriors.MODELS:
        name, build = posteriors.MODELS[title]
        model = build(posteriors.data(name))
        result = model.sampler()(1)
        yield compare_summary(
            f"posteriordb's {title}" + ("" if result.converged else " (not converged)"),
            model.reported(result.arrays["x"]),
            pd.read_csv(posteriors.FOLDER / f"{name}.reference.csv", index_col=0),
            means=name != "one_comp",  # whose tails are too heavy for a mean's error
        )

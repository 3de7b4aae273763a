"""What the results of all three ways of fitting have in common."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pyfh.posterior import Array, Displayed
from pyfh.sae.publish import MAX_CV, publication_table
from pyfh.sae.tails import blank_moments

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from pyfh.io.writing import PathLike
    from pyfh.plots.maps import GeoJSON
    from pyfh.sae.checks import Checks
    from pyfh.sae.model import FayHerriot


def estimate_columns(table: dict[str, Array], order: Array) -> dict[str, Array]:
    """The published columns. Where a posterior has no mean, the estimate is its median."""
    blank_moments(table, order)
    estimate = np.where(order > 1, table["mean"], table["median"])
    with np.errstate(all="ignore"):
        cv = np.where(table["sd"] == 0, 0, 100 * table["sd"] / np.abs(estimate))
    limits = {name: table[name] for name in ("ci_low", "ci_high")}
    return {"estimate": estimate, "sd": table["sd"], "cv": cv, **limits}


class AreaResult(Displayed):
    """Estimates for a model's areas. ``info`` records how they were made."""

    model: "FayHerriot"
    info: dict

    def _area_columns(self, level: float) -> dict[str, Array]:
        raise NotImplementedError

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        raise NotImplementedError

    def estimates(self, level: float = 0.95) -> pd.DataFrame:
        """By area, in input order: direct, direct_se, estimate, sd, cv (%), ci_low and ci_high."""
        areas = self.model.areas
        given = {"direct": areas.direct, "direct_se": areas.direct_se}
        return pd.DataFrame(given | self._area_columns(level), index=areas.labels)

    def check(self) -> "Checks":
        """Outliers, tests of fit, the gain in CV and conflict with constraints, in sentences."""
        from pyfh.sae.checks import check

        return check(self)

    def plot(self, kind: str | None = None) -> "Figure":
        """``"direct"``, ``"intervals"``, ``"cv"`` or ``"residuals"``; by default all four."""
        from pyfh.plots.areas import plot

        return plot(self, kind)

    def plot_map(
        self, geojson: "GeoJSON", key: str | None = None, column: str = "estimate"
    ) -> "Figure":
        """Map a column of ``estimates()`` or ``check().areas``; ``key`` is the areas' property."""
        from pyfh.plots.areas import plot_map

        return plot_map(self, geojson, key, column)

    def report(
        self,
        path: "PathLike",
        *,
        title: str | None = None,
        geojson: "GeoJSON | None" = None,
        key: str | None = None,
        level: float = 0.95,
    ) -> None:
        """Write one self-contained HTML page: checks, plots, estimates and how they were made."""
        from pyfh.report import write_report

        write_report(self, path, title, geojson, key, level)

    def publish(
        self, max_cv: float = MAX_CV, round_to: float | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """``estimates`` with a flag, ``publish``: the CV is at most ``max_cv`` and all converged.

        ``round_to`` is a unit such as 100 or 0.1. Rounded estimates keep their bounds and totals.
        """
        return publication_table(self, max_cv, round_to, level)

    def save(self, path: "PathLike", data: bool = True) -> None:
        """Write a file for `pyfh.load`. With ``data`` it holds the model's whole table."""
        from pyfh.sae.storage import save

        save(self, path, data)

    def _parameter_table(self, table: dict[str, Array]) -> pd.DataFrame:
        """The summary of a posterior, without the moments that do not exist."""
        orders, names = self.model.orders, self.model.parameter_names
        order = np.append(orders.beta, [orders.delta2, orders.tau2])[: len(names)]
        blank_moments(table, order, positive=np.arange(len(names)) >= len(orders.beta))
        return pd.DataFrame(table, index=names)

    def _moment_notes(self) -> list[str]:
        orders = self.model.orders
        if min(orders.delta2, orders.tau2, orders.beta.min(), orders.theta.min()) > 2:
            return []
        return [
            "A mean or sd shown as inf or NaN does not exist in this model: use the median and "
            "the interval. An area without a mean has its median as its estimate."
        ]

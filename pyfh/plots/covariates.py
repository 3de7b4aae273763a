"""The covariates that matter most, from the table of ``fit.covariates()``."""

import pandas as pd
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pyfh.errors import InputError
from pyfh.plots import shortened

MOST_SHOWN = 20


def height(table: pd.DataFrame) -> float:
    """In inches."""
    return 1.3 + 0.22 * min(len(table), MOST_SHOWN)


def plot(table: pd.DataFrame) -> Figure:
    if table.empty:
        raise InputError("The model has no covariate that differs between the areas.")
    figure = plt.figure(figsize=(7.0, height(table)), layout="constrained")
    draw(figure.add_subplot(), table)
    return figure


def draw(axes: Axes, table: pd.DataFrame) -> None:
    shown = table.head(MOST_SHOWN)
    places = range(len(shown))
    axes.axvline(0, color="0.55", linewidth=0.8)
    axes.hlines(places, shown["ci_low"], shown["ci_high"], color="C0", alpha=0.45, linewidth=2)
    axes.plot(shown["effect"], places, "o", color="C0", markersize=4)
    axes.set_yticks(places, [shortened(name, 36) for name in shown.index], fontsize=8)
    axes.set(xlabel="effect of one sd of the covariate", ylim=(len(shown) - 0.4, -0.6))
    axes.spines[["top", "right"]].set_visible(False)
    count = f": the first {len(shown)} of {len(table):,}" * (len(shown) < len(table))
    axes.set_title(f"Covariates, by how much they matter{count}")

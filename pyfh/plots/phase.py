"""Pictures of phase curves and of basis functions."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pyfh.plots import literal, panels

_ANGLE = "phase angle (degrees)"


Curve = Callable[[np.ndarray], np.ndarray]


class Data(NamedTuple):
    title: str
    is_polarization: bool
    alpha: np.ndarray
    values: np.ndarray
    errors: np.ndarray | None
    residuals: np.ndarray
    notes: list[str]


def best_fit(data: Data, predict: Curve) -> Figure:
    """The data and the best curve, over the residuals."""
    figure, top, _ = _data_and_residuals(data)
    alpha = _angles(data.alpha.max())
    top.plot(alpha, predict(alpha), color="C0", label="best fit")
    top.legend()
    return figure


def posterior(data: Data, predict: Callable[[np.ndarray], pd.DataFrame], level: float) -> Figure:
    """The data, the median curve and its band, over the residuals."""
    figure, top, bottom = _data_and_residuals(data)
    alpha = _angles(data.alpha.max())
    band = predict(alpha)
    low, median, high = (band[name].to_numpy() for name in ("ci_low", "median", "ci_high"))
    shade = {"color": "C0", "alpha": 0.25, "linewidth": 0}
    top.plot(alpha, median, color="C0", label="posterior median")
    top.fill_between(alpha, low, high, label=f"{100 * level:g}% band", **shade)  # type: ignore[arg-type]
    # The band may flare where there are no data; the residuals set the scale.
    limits = bottom.get_ylim()
    bottom.fill_between(alpha, low - median, high - median, **shade)  # type: ignore[arg-type]
    bottom.set_ylim(limits)
    top.legend()
    return figure


def bases(
    first: Curve,
    others: Sequence[Curve],
    standard: Curve,
    own_nodes: Sequence[Sequence[float]],
    max_angle: float,
    magnitude: bool,
) -> Figure:
    """The first system's functions, with the others' faintly, against the standard ones."""
    figure, grid = panels(2, size=(5.0, 3.8))
    for axes, last in zip(grid, (min(30.0, max_angle / 2), max_angle), strict=True):
        alpha = _angles(last)
        nodes = np.unique(np.concatenate(own_nodes))
        for f, values in enumerate(first(alpha).T):
            colour, symbol = f"C{f}", ("Φ" if magnitude else "Ψ") + "₁₂₃"[f]
            own = nodes if not magnitude else np.array(own_nodes[f // 2])
            own = own[own <= last]
            axes.plot(alpha, values, "--", color=colour, linewidth=1)
            axes.plot(own, first(own)[:, f], "o", color=colour, label=f"{symbol}, revised")
        for other in others:
            for f, values in enumerate(other(alpha).T):
                axes.plot(alpha, values, color=f"C{f}", linewidth=0.6, alpha=0.2)
        name = "H,G" if magnitude else "trigonometric"
        for f, values in enumerate(standard(alpha).T):
            axes.plot(alpha, values, color=f"C{f}", linewidth=2, label=f"{name}, function {f + 1}")
        axes.set_xlabel(_ANGLE)
    grid[0].set_ylabel("basis function")
    grid[1].legend(fontsize="small")
    return figure


def _angles(last: float) -> np.ndarray:
    # Closer together near opposition, where curves bend.
    return last * np.linspace(0, 1, 200) ** 2


def _data_and_residuals(data: Data) -> tuple[Figure, Axes, Axes]:
    figure, (top, bottom) = plt.subplots(
        2, sharex=True, height_ratios=(3, 1), figsize=(6.4, 5.2), layout="constrained"
    )
    for axes, values in ((top, data.values), (bottom, data.residuals)):
        label = "observed" if axes is top else None
        axes.errorbar(
            data.alpha, values, data.errors, fmt="ko", ms=3.5, elinewidth=0.8, label=label
        )
    bottom.axhline(0, color="C0", linewidth=1)
    bottom.set(xlabel=_ANGLE, ylabel="residual")
    if data.is_polarization:
        top.axhline(0, color="0.7", linewidth=0.8, zorder=0)
        top.set_ylabel("polarization (%)")
    else:
        top.set_ylabel("reduced magnitude")
        top.invert_yaxis()
        bottom.invert_yaxis()
    figure.suptitle(literal(data.title))
    top.set_title(literal("\n".join(data.notes)), fontsize="small", wrap=True)
    return figure, top, bottom

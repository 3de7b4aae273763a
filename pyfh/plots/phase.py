"""Pictures of phase curves and of basis functions."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pyfh.phase import functions
from pyfh.plots import literal, panels

if TYPE_CHECKING:
    from pyfh.phase import Basis, PhaseCurve, PhaseFit, PhasePosterior

_ANGLE = "phase angle (degrees)"


def best_fit(fit: "PhaseFit") -> Figure:
    """The data and the best curve, over the residuals."""
    figure, top, _ = _data_and_residuals(fit.curve, fit.residuals, fit.curve.errors, fit.notes)
    alpha = _angles(fit.curve.alpha.max())
    top.plot(alpha, fit.predict(alpha), color="C0", label="best fit")
    top.legend()
    return figure


def posterior(post: "PhasePosterior", level: float = 0.95) -> Figure:
    """The data, the median curve and its band, over the residuals."""
    curve = post.curve
    errors = curve.errors
    if "sigma" in post.arrays:
        errors = np.median(post.arrays["sigma"]) / np.sqrt(curve.observations.weights)
    figure, top, bottom = _data_and_residuals(curve, post.residuals, errors, post.notes)
    alpha = _angles(curve.alpha.max())
    band = post.predict(alpha, level)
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


def bases(systems: "Sequence[Basis]") -> Figure:
    """The first system's functions, with the others' faintly, against the standard ones."""
    first = systems[0]
    magnitude = first.system == "magnitude"
    figure, grid = panels(2, size=(5.0, 3.8))
    standard = functions.hg if magnitude else functions.trigonometric
    for axes, last in zip(grid, (min(30.0, first.max_angle / 2), first.max_angle), strict=True):
        alpha = _angles(last)
        nodes = np.unique(np.concatenate(first.nodes))
        for f, values in enumerate(first(alpha).T):
            colour, symbol = f"C{f}", ("Φ" if magnitude else "Ψ") + "₁₂₃"[f]
            own = nodes if not magnitude else np.array(first.nodes[f // 2])
            own = own[own <= last]
            axes.plot(alpha, values, "--", color=colour, linewidth=1)
            axes.plot(own, first(own)[:, f], "o", color=colour, label=f"{symbol}, revised")
        for other in systems[1:]:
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


def _data_and_residuals(
    curve: "PhaseCurve", residuals: np.ndarray, errors: np.ndarray | None, notes: list[str]
) -> tuple[Figure, Axes, Axes]:
    figure, (top, bottom) = plt.subplots(
        2, sharex=True, height_ratios=(3, 1), figsize=(6.4, 5.2), layout="constrained"
    )
    for axes, values in ((top, curve.values), (bottom, residuals)):
        label = "observed" if axes is top else None
        axes.errorbar(curve.alpha, values, errors, fmt="ko", ms=3.5, elinewidth=0.8, label=label)
    bottom.axhline(0, color="C0", linewidth=1)
    bottom.set(xlabel=_ANGLE, ylabel="residual")
    if curve.model.is_polarization:
        top.axhline(0, color="0.7", linewidth=0.8, zorder=0)
        top.set_ylabel("polarization (%)")
    else:
        top.set_ylabel("reduced magnitude")
        top.invert_yaxis()
        bottom.invert_yaxis()
    figure.suptitle(literal(curve.model.name))
    top.set_title(literal("\n".join(notes)), fontsize="small", wrap=True)
    return figure, top, bottom

"""The axes of the small area plots."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, NullFormatter


def scale_for(values: np.ndarray) -> dict[str, Any]:
    """For ``set_xscale``. Totals of very unequal areas would crowd one end of a linear scale."""
    positive = values[np.isfinite(values) & (values > 0)]
    if positive.size <= 0.8 * values.size:
        return {"value": "linear"}
    low, middle, high, most = np.quantile(positive, [0.05, 0.5, 0.95, 1])
    if most < 50 * positive.min() or (high < 20 * low and most < 30 * middle):
        return {"value": "linear"}
    if positive.size == values.size:
        return {"value": "log"}
    return {"value": "symlog", "linthresh": 10 ** np.ceil(np.log10(low))}


def tidy(axes: Axes, named_x: bool = True) -> None:
    """Open the frame, and write numbers as a table would: in full, with no offset or power."""
    axes.spines[["top", "right"]].set_visible(False)
    if not named_x and axes.get_xscale() == "linear":
        axes.locator_params("x", nbins=5)
    for axis in [axes.yaxis] if named_x else [axes.xaxis, axes.yaxis]:
        axis.set_major_formatter(FuncFormatter(_number))
        axis.set_minor_formatter(NullFormatter())


def _number(value: float, _: int) -> str:
    return f"{value:z,.12g}".replace("-", "−")

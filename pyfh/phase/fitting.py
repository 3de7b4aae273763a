"""Least-squares fits: the arrays for many objects, and the result for one."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import chdtrc, stdtrit

from pyfh.errors import listing
from pyfh.phase import _fitting
from pyfh.phase._arrays import WIDTH, Floats, padded
from pyfh.phase.derived import derive
from pyfh.phase.models import Formula, Model
from pyfh.phase.observations import Observations, ObservedCurve, checked_angles

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Objects for each call of the kernel, between which Ctrl-C is heard.
_CHUNK = 2000


@dataclass(frozen=True)
class BestFits:
    """A row for each object."""

    params: Floats
    se: Floats
    chi2: Floats
    rms: Floats
    at_bound: NDArray[np.bool_]
    undetermined: NDArray[np.bool_]


def best_fits(model: Model, data: Observations, constrained: bool = True) -> BestFits:
    """Minimise χ² for each object, whose rows have been checked."""
    size = len(model.parameters)
    params, se = np.zeros((2, len(data), WIDTH))
    chi2, rms = np.empty((2, len(data)))
    starts = model.starts(constrained)
    held = padded([bool(p.grid) for p in model.parameters]).astype(np.uint8)
    tied = model.tied and constrained
    arrays = (padded(model.terms(data.alpha)), data.values, data.weights)
    for first in range(0, len(data), _CHUNK):
        part = slice(first, first + _CHUNK)
        offsets = data.offsets[first : first + _CHUNK + 1]
        results = (params[part], se[part], chi2[part], rms[part])
        _fitting.fit(model.formula, *arrays, offsets, starts, held, tied, *results)
    params, se = params[:, :size], se[:, :size]

    reach = np.array(1.96)
    if data.errors is None:
        spare = np.where(data.counts > size, data.counts - size, np.nan)
        with np.errstate(invalid="ignore"):
            se = se * np.sqrt(chi2 / spare)[:, None]
        distinct, which = np.unique(spare, return_inverse=True)
        reach = stdtrit(distinct, 0.975)[which, None]

    low, high = starts[:, 1, :size].min(axis=0), starts[:, 2, :size].max(axis=0)
    floor, ceiling, vague, is_scale = np.transpose(
        [(p.floor, p.ceiling, p.vague, p.is_scale) for p in model.parameters]
    )
    at_bound = (params <= low) | (params >= high)
    if tied:
        at_bound |= _on_edge(model, params)
    undetermined = (
        ~(2 * reach * se <= vague)
        | ((is_scale > 0) & (reach * se > params))
        | ((params <= low) & (low > floor))
        | ((params >= high) & (high < ceiling))
    )
    return BestFits(params, se, chi2, rms, at_bound, undetermined)


def _on_edge(model: Model, params: Floats) -> NDArray[np.bool_]:
    if model.formula is Formula.HG1G2:
        return np.outer(params[:, 1] + params[:, 2] >= 1 - 1e-12, [False, True, True])
    return np.outer(params[:, 0] <= params[:, 1] * params[:, 2], [True, False, False])


def scatter_note(chi2: float, spare: int) -> list[str]:
    """Say so if the residuals are too large for the error bars, at the 0.1% level."""
    if spare < 1 or chdtrc(spare, chi2) > 1e-3:
        return []
    return [
        f"The scatter is {np.sqrt(chi2 / spare):.1f} times the error bars: the model fits "
        "poorly, or the errors are too small and so are the uncertainties."
    ]


def undetermined_note(names: list[str]) -> list[str]:
    return [f"The data do not constrain {listing(names)}."] if names else []


class PhaseFit:
    """The least-squares fit of one phase curve.

    `params` and `se` map names to values and to linearised standard errors. `at_bound` names
    the parameters on a limit of their range, and `undetermined` those that the data do not
    constrain. `chi2` is the sum of squared residuals, each divided by its error if there is one.
    """

    def __init__(self, curve: ObservedCurve, constrained: bool) -> None:
        fits = best_fits(curve.model, curve.observations, constrained)
        names = np.array(curve.model.names)
        self.curve = curve
        self.params: dict[str, float] = dict(
            zip(curve.model.names, fits.params[0].tolist(), strict=True)
        )
        self.se: dict[str, float] = dict(zip(curve.model.names, fits.se[0].tolist(), strict=True))
        self.chi2, self.rms = float(fits.chi2[0]), float(fits.rms[0])
        self.at_bound: list[str] = names[fits.at_bound[0]].tolist()
        self.undetermined: list[str] = names[fits.undetermined[0]].tolist()
        self._row = fits.params

    @property
    def residuals(self) -> Floats:
        """Observed minus fitted."""
        return self.curve.values - self.predict(self.curve.alpha)

    @property
    def notes(self) -> list[str]:
        """What to know before quoting the fit."""
        notes = undetermined_note(self.undetermined)
        if self.at_bound:
            notes.append(f"The fit lies on the limit of {listing(self.at_bound)}.")
        if self.curve.errors is not None:
            notes += scatter_note(self.chi2, len(self.curve.alpha) - len(self.params))
        return notes

    def summary(self) -> pd.DataFrame:
        """Each parameter's value and standard error, and whether the data constrain it."""
        table = pd.DataFrame({"value": self.params, "se": self.se})
        return table.assign(determined=~table.index.isin(self.undetermined))

    def derived(self) -> dict[str, float]:
        """The derived quantities of the best curve; the posterior gives them with intervals."""
        found = derive(self.curve.model, self._row)
        return {name: float(value[0]) for name, value in found.items()}

    def predict(self, alpha: ArrayLike) -> Floats:
        """The best curve at these angles."""
        angles = checked_angles(alpha, self.curve.model, self.curve.extrapolate)
        return self.curve.model.curves(self._row, angles)[0]

    def plot(self) -> "Figure":
        """The data, the best curve and the residuals."""
        from pyfh.plots.phase import best_fit

        return best_fit(
            self.curve.drawn(self.residuals, self.curve.errors, self.notes), self.predict
        )

    def __repr__(self) -> str:
        title = f"{self.curve.model.name} fit to {len(self.curve.alpha)} points, rms {self.rms:.3g}"
        return "\n".join([title, self.summary().to_string(), *self.notes])

"""Best fits: the arrays for many objects, and the result for one."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtrit

from pyfh.errors import InputError, listing
from pyfh.phase import _fitting
from pyfh.phase._arrays import Floats, Indices, padded
from pyfh.phase.derived import derive
from pyfh.phase.models import Formula, Model
from pyfh.phase.noise import Learned, Survey, admissible, learn, least_squares
from pyfh.phase.notes import noise_notes
from pyfh.phase.observations import Observations, ObservedCurve, checked_angles

if TYPE_CHECKING:
    from matplotlib.figure import Figure


NO_CURVE = "The fixed values give a flux that is not positive at these angles. Change them."


@dataclass(frozen=True)
class BestFits:
    """A row for each curve."""

    params: Floats
    se: Floats
    chi2: Floats
    rms: Floats
    at_bound: NDArray[np.bool_]
    undetermined: NDArray[np.bool_]


def best_fits(model: Model, data: Observations, constrained: bool = True) -> BestFits:
    """Minimise χ² for each curve by itself, whose rows have been checked."""
    terms = padded(model.terms(data.alpha))
    params, se = least_squares(model, terms, data.values, data.weights, data.offsets, constrained)
    return _judged(model, data, terms, params, se, constrained)


def fit_survey(survey: Survey, learned: Learned | None, constrained: bool = True) -> BestFits:
    """Each curve of a survey, from what was learned of its object, or else by least squares."""
    model, data = survey.model, survey.data
    if learned is None:
        return best_fits(model, data, constrained)
    shared = learned.shared[survey.owner]
    low, high = model.limits(constrained)
    params = admissible(model, shared, learned.params, learned.lever, low, high, constrained)
    return _judged(
        model, data, survey.unsorted(survey.terms), params, learned.se, constrained, survey.spare
    )


def _judged(
    model: Model,
    data: Observations,
    terms: Floats,
    params: Floats,
    se: Floats,
    constrained: bool,
    spare: Indices | None = None,
) -> BestFits:
    """`spare` is the degrees of freedom behind standard errors that allow for the noise already."""
    size = len(model.parameters)
    squares = (data.values - _fitting.fitted(model.formula, params, terms, data.offsets)) ** 2
    chi2, total = (np.add.reduceat(x, data.offsets[:-1]) for x in (squares * data.weights, squares))
    params, se = params[:, :size], se[:, :size]

    reach = np.array(1.96)
    if data.errors is None:
        left = data.counts - len(model.free) if spare is None else spare
        freedom = np.where(left > 0, left, np.nan)
        with np.errstate(invalid="ignore"):
            se = se * np.sqrt((chi2 if spare is None else freedom) / freedom)[:, None]
        distinct, which = np.unique(freedom, return_inverse=True)
        reach = stdtrit(distinct, 0.975)[which, None]

    low, high = model.limits(constrained)
    floor, ceiling, vague, is_scale = np.transpose(
        [(p.floor, p.ceiling, p.vague, p.is_scale) for p in model.parameters]
    )
    at_bound = (params <= low) | (params >= high)
    if model.tied and constrained:
        at_bound |= _on_edge(model, params)
    undetermined = (
        ~(2 * reach * se <= vague)
        | ((is_scale > 0) & (reach * se > params))
        | ((params <= low) & (low > floor))
        | ((params >= high) & (high < ceiling))
    )
    free = low < high
    rms = np.sqrt(total / data.counts)
    return BestFits(params, np.where(free, se, 0), chi2, rms, at_bound & free, undetermined & free)


def _on_edge(model: Model, params: Floats) -> NDArray[np.bool_]:
    if model.formula is Formula.HG1G2:
        return np.outer(params[:, 1] + params[:, 2] >= 1 - 1e-12, [False, True, True])
    return np.outer(params[:, 0] <= params[:, 1] * params[:, 2], [True, False, False])


def undetermined_note(names: list[str]) -> list[str]:
    return [f"The data do not constrain {listing(names)}."] if names else []


class PhaseFit:
    """The best fit of one phase curve.

    `params` and `se` map names to values and to linearised standard errors. `at_bound` names
    the parameters on a limit of their range, and `undetermined` those that the data do not
    constrain. `chi2` is the sum of squared residuals, each divided by its error if there is one.
    `outliers` names the rows that were given less than half their weight.
    """

    def __init__(self, curve: ObservedCurve, constrained: bool) -> None:
        survey = Survey.of(curve)
        learned = learn(survey, constrained) if survey.robust else None
        fits = fit_survey(survey, learned, constrained)
        if not np.isfinite(fits.chi2[0]):
            raise InputError(NO_CURVE)
        names = np.array(curve.model.names)
        self.curve = curve
        self.params: dict[str, float] = dict(
            zip(curve.model.names, fits.params[0].tolist(), strict=True)
        )
        self.se: dict[str, float] = dict(zip(curve.model.names, fits.se[0].tolist(), strict=True))
        self.chi2, self.rms = float(fits.chi2[0]), float(fits.rms[0])
        self.at_bound: list[str] = names[fits.at_bound[0]].tolist()
        self.undetermined: list[str] = names[fits.undetermined[0]].tolist()
        self.outliers: list[Any] = (
            [] if learned is None else curve.observations.rows[survey.outliers(learned)].tolist()
        )
        self._row = fits.params
        self._noise_notes = noise_notes(survey, learned, fits.chi2).get(0, [])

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
        return notes + self._noise_notes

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

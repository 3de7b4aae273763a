"""The posterior of one phase curve, and the probabilities of rival models."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pyfh import mcmc
from pyfh.errors import InputError
from pyfh.phase._arrays import Floats
from pyfh.phase.derived import derive
from pyfh.phase.fitting import fit_survey, undetermined_note
from pyfh.phase.models import Parameter
from pyfh.phase.notes import noise_notes
from pyfh.phase.observations import ObservedCurve, checked_angles
from pyfh.phase.priors import NOISE, Fixed, Prior, log_allowed
from pyfh.phase.sampler.chains import Run
from pyfh.posterior import Posterior, column_blocks, describe

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def undetermined(
    parameters: Sequence[Parameter],
    priors: Mapping[str, Prior | Fixed],
    draws: Mapping[str, Floats],
) -> list[str]:
    """The parameters that the data do not constrain.

    Such a parameter's 95% interval is too wide to be of use, or over half as wide as its
    prior's, or runs into a limit that only the prior sets.
    """
    names = []
    tails = np.array([0.025, 0.975])
    for parameter in parameters:
        if parameter.is_fixed:
            continue
        prior = priors[parameter.name]
        found = describe(draws[parameter.name].reshape(1, -1, 1))
        low, high = found["ci_low"][0], found["ci_high"][0]
        width, span = high - low, np.ptp(prior.quantile(tails))
        if parameter is NOISE:
            loose = low < 1.1 * prior.low or high > prior.high / 1.1
        else:
            loose = (
                width > min(parameter.vague, span / 2)
                or (prior.low - parameter.floor > width / 10 > low - prior.low)
                or (parameter.ceiling - prior.high > width / 10 > prior.high - high)
            )
        if loose:
            names.append(parameter.name)
    return names


class PhasePosterior(Posterior):
    """Draws of a model's parameters, and of the scales of the noise that were estimated.

    `undetermined` names the parameters that the data do not constrain, and `outliers` the rows
    that were given less than half their weight.
    """

    def __init__(self, curve: ObservedCurve, run: Run) -> None:
        target, survey = run.target, run.target.survey
        super().__init__({name: x[..., 0].copy() for name, x in run.arrays.items()}, {}, run.info)
        self.curve, self.priors = curve, target.priors
        self.undetermined = undetermined(target.parameters, self.priors, self.arrays)
        self.outliers: list[Any] = curve.observations.rows[survey.outliers(target.learned)].tolist()
        self._rows = np.stack([self.arrays[name].ravel() for name in curve.model.names], axis=1)
        self._integral = run.integral
        chi2 = fit_survey(survey, target.learned).chi2
        self._noise_notes = noise_notes(survey, target.learned, chi2).get(0, [])

    @property
    def notes(self) -> list[str]:
        """What to know before quoting the posterior, convergence aside."""
        return undetermined_note(self.undetermined) + self._noise_notes

    def _monitored(self) -> dict[str, Floats]:
        fixed = [p.name for p in self.curve.model.parameters if p.is_fixed]
        return {name: draws for name, draws in self.arrays.items() if name not in fixed}

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Each parameter's posterior and diagnostics, and whether the data determine it."""
        table = super().summary(level)
        return table.assign(determined=~table.index.isin(self.undetermined))

    @cached_property
    def derived_draws(self) -> dict[str, Floats]:
        """Each derived quantity as a (chain, draw) array; NaN where a curve lacks the feature."""
        shape = next(iter(self.arrays.values())).shape
        return {k: v.reshape(shape) for k, v in derive(self.curve.model, self._rows).items()}

    def derived(self, level: float = 0.95) -> pd.DataFrame:
        """Each derived quantity's posterior, over the `share` of draws that have the feature."""
        rows = {}
        for name, draws in self.derived_draws.items():
            present = np.isfinite(draws)
            found = describe((draws[present] if present.any() else draws).reshape(1, -1, 1), level)
            rows[name] = {key: value[0] for key, value in found.items()} | {"share": present.mean()}
        return pd.DataFrame.from_dict(rows, orient="index")

    def predict(self, alpha: ArrayLike, level: float = 0.95) -> pd.DataFrame:
        """The curve's posterior at these angles: mean, sd, median and the band, ci_low to ci_high.

        The band is that of the curve, without the noise of a new observation.
        """
        model = self.curve.model
        angles = checked_angles(alpha, model, self.curve.extrapolate)
        parts = [
            pd.DataFrame(describe(model.curves(self._rows, angles[block])[None], level))
            for block in column_blocks(len(self._rows), max(len(angles), 1))
        ]
        return pd.concat(parts).set_axis(pd.Index(angles, name="alpha"))

    @cached_property
    def residuals(self) -> Floats:
        """Observed minus the posterior median of the curve."""
        return self.curve.values - self.predict(self.curve.alpha)["median"].to_numpy()

    def evidence(self) -> mcmc.Evidence:
        """The log of the marginal likelihood, by importance sampling, and its Monte Carlo error."""
        self.warn_unless_converged()
        log_integral, error = self._integral
        return mcmc.Evidence(log_integral - log_allowed(self.curve.model, self.priors), error)

    def plot(self, level: float = 0.95) -> "Figure":
        """The data, the median curve with its band, and the residuals."""
        from pyfh.plots.phase import posterior

        curve, errors = self.curve, self.curve.errors
        if "sigma" in self.arrays:
            errors = np.median(self.arrays["sigma"]) / np.sqrt(curve.observations.weights)
        data = curve.drawn(self.residuals, errors, self.notes)
        return posterior(data, lambda alpha: self.predict(alpha, level), level)

    def _shown(self) -> pd.DataFrame:
        shown = super()._shown()
        return shown.assign(determined=~shown.index.isin(self.undetermined))

    def _heading(self) -> str:
        return f"{self.curve.model.name} on {len(self.curve.alpha)} points: {super()._heading()}"

    def _notes(self) -> list[str]:
        return self.notes + super()._notes()


def model_probabilities(
    posteriors: Sequence[PhasePosterior] | Mapping[str, PhasePosterior],
    prior: Mapping[str, float] | None = None,
) -> pd.DataFrame:
    """Each model's log marginal likelihood and probability, with their Monte Carlo errors.

    The posteriors must be of the same observations. `prior` gives the models' prior weights,
    which are equal by default.
    """
    if isinstance(posteriors, Mapping):
        named = dict(posteriors)
    else:
        named = {post.curve.model.name: post for post in posteriors}
    if len(named) != len(posteriors):
        raise InputError("Two models have one name. Give their posteriors as a dict, by name.")
    if len(named) < 2:
        raise InputError("Give two or more models to compare.")
    first, *others = (post.curve for post in named.values())
    for curve in others:
        if curve.model.is_polarization != first.model.is_polarization:
            raise InputError("A brightness model and a polarization model cannot be compared.")
        if not (
            np.array_equal(curve.alpha, first.alpha) and np.array_equal(curve.values, first.values)
        ):
            raise InputError("Models can be compared only on the same observations.")
    return mcmc.model_probabilities({name: post.evidence() for name, post in named.items()}, prior)

"""One object's phase curve."""

from collections.abc import Mapping, Sequence

import pandas as pd
from numpy.typing import ArrayLike

from pyfh._chains import Seed, seed_sequence
from pyfh._schedule import Schedule
from pyfh.errors import InputError
from pyfh.phase._arrays import Floats
from pyfh.phase.basis import Basis, as_model
from pyfh.phase.fitting import PhaseFit
from pyfh.phase.noise import Survey, is_robust
from pyfh.phase.observations import ObservedCurve, checked_angles, one_object
from pyfh.phase.posterior import PhasePosterior, model_probabilities
from pyfh.phase.priors import Priors
from pyfh.phase.sampler.chains import sample


class PhaseCurve(ObservedCurve):
    """Observations of one object in one band, and the model to fit to them.

    Parameters
    ----------
    alpha
        Phase angles, in degrees.
    values
        Reduced magnitudes (for "linexp_flux" too), or polarization in percent.
    errors
        Standard errors: one for each value, or one for all. Without them the noise level is
        estimated.
    model
        "HG", "HG1G2", "HG12", "HG12star", "linexp", "linexp_flux", "pol_linexp", "pol_trig",
        or a `Basis`.
    times
        Julian dates, plain or modified, or calendar dates. The noise then has effects for the
        night and the apparition.
    stations
        The observatory of each value. Each then has an offset, which is learned.
    fixed
        Parameters to hold at given values, as in ``{"G": 0.15}``.
    noise
        "robust" learns any scatter beyond the errors and resists outliers. "gaussian" trusts the
        errors and every row, and uses no times or stations.
    extrapolate
        Accept angles past those for which the model is meant, as far as it can be computed.
    """

    def __init__(
        self,
        alpha: ArrayLike,
        values: ArrayLike,
        errors: ArrayLike | None = None,
        model: str | Basis = "HG1G2",
        *,
        times: ArrayLike | None = None,
        stations: ArrayLike | None = None,
        fixed: Mapping[str, float] | None = None,
        noise: str = "robust",
        extrapolate: bool = False,
    ) -> None:
        is_robust(noise)
        found = as_model(model).holding(fixed)
        observations = one_object(alpha, values, errors, times, stations, found, extrapolate)
        super().__init__(found, observations, extrapolate, noise)

    def fit(self, constrained: bool = True) -> PhaseFit:
        """The best admissible parameters; with `constrained=False`, the best of all."""
        return PhaseFit(self, constrained)

    def sample(
        self,
        draws: int = 1000,
        chains: int = 4,
        seed: Seed = None,
        *,
        priors: Priors | None = None,
        rescale_errors: bool = False,
        burn: int | None = None,
        thin: int | None = None,
        threads: int | None = None,
        progress: bool | None = None,
        warn: bool = True,
    ) -> PhasePosterior:
        """Draw from the posterior.

        `priors` maps parameters to ``(low, high)``, `Uniform`, `LogUniform` or `Normal`; the
        others are uniform over their admissible range. Without errors the noise level `sigma` is
        a parameter too; with `rescale_errors` it is a factor on the errors, in place of the extra
        scatter. The other arguments are those of `pyfh.mcmc.sample`.
        """
        schedule = Schedule.checked(draws, chains, seed, burn, thin, threads, progress)
        post = PhasePosterior(self, sample(Survey.of(self, rescale_errors), priors, schedule))
        if warn:
            post.warn_unless_converged()
        return post

    def compare(
        self,
        models: Sequence[str | Basis],
        draws: int = 2000,
        seed: Seed = None,
        *,
        rescale_errors: bool = False,
    ) -> pd.DataFrame:
        """The probabilities of these models, under their default priors, given these data.

        Each has this curve's kind of noise, and those of its fixed parameters that it knows.
        """
        if isinstance(models, str | Basis):
            raise InputError("Give a list of two or more models to compare.")
        alpha = pd.Series(self.alpha, self.observations.rows)
        held = {p.name: p.low for p in self.model.parameters if p.is_fixed}
        rivals = [
            PhaseCurve(
                alpha,
                self.values,
                self.errors,
                model,
                times=self.observations.times,
                stations=self.observations.stations,
                fixed={name: held[name] for name in as_model(model).names if name in held},
                noise=self.noise,
                extrapolate=self.extrapolate,
            )
            for model in models
        ]
        seeds = seed_sequence(seed).spawn(len(rivals))
        return model_probabilities(
            [
                rival.sample(draws, seed=own, rescale_errors=rescale_errors, warn=False)
                for rival, own in zip(rivals, seeds, strict=True)
            ]
        )

    def __repr__(self) -> str:
        return (
            f"PhaseCurve({len(self.alpha)} points at {self.alpha.min():g}–{self.alpha.max():g}°, "
            f"model={self.model.name!r})"
        )


def evaluate(
    model: str | Basis, alpha: ArrayLike, params: Mapping[str, float], *, extrapolate: bool = False
) -> Floats:
    """A model's curve for given parameters: reduced magnitudes, or polarization in percent."""
    found = as_model(model)
    return found.curves(found.vector(params)[None], checked_angles(alpha, found, extrapolate))[0]

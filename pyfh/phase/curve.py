"""One object's phase curve."""

from collections.abc import Mapping

from numpy.typing import ArrayLike

from pyfh.phase._arrays import Floats
from pyfh.phase.basis import Basis, as_model
from pyfh.phase.fitting import PhaseFit
from pyfh.phase.observations import checked_angles, one_object


class PhaseCurve:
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
        extrapolate: bool = False,
    ) -> None:
        self.model = as_model(model)
        self.extrapolate = extrapolate
        self.observations = one_object(alpha, values, errors, self.model, extrapolate)

    @property
    def alpha(self) -> Floats:
        return self.observations.alpha

    @property
    def values(self) -> Floats:
        return self.observations.values

    @property
    def errors(self) -> Floats | None:
        return self.observations.errors

    def fit(self, constrained: bool = True) -> PhaseFit:
        """The best admissible parameters; with `constrained=False`, the best of all."""
        return PhaseFit(self, constrained)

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

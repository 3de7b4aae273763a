"""Priors on the variances δ² and τ², and on the coefficients β."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pyfh._kernels import log_prior_density
from pyfh.errors import InputError
from pyfh.posterior import Array


def _require_positive(prior: object, **values: object) -> None:
    for name, value in values.items():
        if not (isinstance(value, Real) and 0 < float(value) < np.inf):
            raise InputError(
                f"{type(prior).__name__}'s {name} must be a number above zero, not {value!r}."
            )


@dataclass(frozen=True)
class Shrinkage:
    """The density s/(s + δ²)², uniform on the shrinkage of an area whose sampling variance is s.

    ``scale`` is s, a variance. It defaults to the median of se²/effect_scale².
    """

    scale: float | None = None

    def __post_init__(self) -> None:
        if self.scale is not None:
            _require_positive(self, scale=self.scale)

    def __str__(self) -> str:
        return "Shrinkage()" if self.scale is None else f"Shrinkage({self.scale:.4g})"


@dataclass(frozen=True)
class HalfCauchy:
    """A half-Cauchy prior on the standard deviation δ, with median ``scale``."""

    scale: float

    def __post_init__(self) -> None:
        _require_positive(self, scale=self.scale)

    def __str__(self) -> str:
        return f"HalfCauchy({self.scale:.4g})"


@dataclass(frozen=True)
class InverseGamma:
    """The density (δ²)^(-shape-1) exp(-rate/δ²)."""

    shape: float
    rate: float

    def __post_init__(self) -> None:
        if self.shape == 0 and self.rate == 0:
            raise InputError(_IMPROPER)
        _require_positive(self, shape=self.shape, rate=self.rate)


@dataclass(frozen=True, eq=False)
class Normal:
    """A normal prior on β, in the order of the summary: ``mean`` with ``sd`` or with ``cov``."""

    mean: ArrayLike
    sd: ArrayLike | None = None
    cov: ArrayLike | None = None

    def moments(self, names: list[str]) -> tuple[Array, Array]:
        """The mean, and a matrix R for which R'R is the precision."""
        p = len(names)
        if (self.sd is None) == (self.cov is None):
            raise InputError("Give the Normal prior on β either sd= or cov=.")

        def ordered(values: ArrayLike | None, shape: tuple[int, ...]) -> Array:
            if hasattr(values, "loc"):
                values = values.loc[(names,) * len(shape)]  # type: ignore[union-attr]
            return np.broadcast_to(np.asarray(values, float), shape)

        try:
            mean = ordered(self.mean, (p,))
            if self.sd is not None:
                sd = ordered(self.sd, (p,))
                factor = np.diag(np.where(sd > 0, sd, np.nan))
            else:
                cov = ordered(self.cov, (p, p))
                symmetric = np.asarray(self.cov).ndim == 2 and np.allclose(cov, cov.T, 1e-6, 0)
                factor = np.linalg.cholesky(cov if symmetric else -np.eye(p))
            if np.isfinite(mean).all() and np.isfinite(factor).all():
                return mean, np.linalg.inv(factor)
        except (ValueError, KeyError):
            pass
        raise InputError(
            f"beta_prior needs a finite mean for each of {names}, and a positive sd for each or a "
            "symmetric, positive definite cov."
        )


@dataclass(frozen=True)
class Horseshoe:
    """The regularised horseshoe: weak slopes are shrunk to zero, and strong ones left alone.

    Each standardised slope is normal with the precision 1/(τλ)² + 1/``slab``². Its own λ is
    half-Cauchy(1), and τ is half-Cauchy(``scale``), by default 1/(p - 1) for p slopes. The slab is
    by default 1 sd of the response, or 3 for a record's logit. The intercept is not shrunk.
    """

    scale: float | None = None
    slab: float | None = None

    def __post_init__(self) -> None:
        _require_positive(self, **{k: x for k, x in vars(self).items() if x is not None})

    def __str__(self) -> str:
        given = (f"{name}={x:.4g}" for name, x in vars(self).items() if x is not None)
        return f"Horseshoe({', '.join(given)})"


#: On the log and logit scales, areas that differ by a factor of e^0.5 are nothing unusual.
USUAL_LOG_SD = 0.5


class Shrunken(NamedTuple):
    """The normal that stands for a `Horseshoe`: ``root``'s R'R is its precision.

    ``fit`` is about β's posterior mean. A ``wide`` design has many columns, or collinear ones.
    """

    mean: Array
    root: Array
    fit: Array
    wide: bool

    def moments(self, names: list[str]) -> tuple[Array, Array]:
        return self.mean, self.root

    @classmethod
    def joined(cls, each: "Sequence[Shrunken]") -> "Shrunken":
        """That of several responses."""
        from scipy.linalg import block_diag

        means, roots, fits, wide = zip(*each, strict=True)
        return cls(np.concatenate(means), block_diag(*roots), np.concatenate(fits), any(wide))


Prior = str | Shrinkage | HalfCauchy | InverseGamma

PROPER = "a proper prior such as pyfh.Shrinkage()"

_FLAT = {"flat_sd": -0.5, "flat_variance": -1.0}
_IMPROPER = (
    "The prior 1/δ² gives an improper posterior: its chain can sink to δ² = 0 and report "
    "intervals of no width. Use prior='flat_sd', which has the conditional that is usually "
    "printed for it."
)


@dataclass(frozen=True)
class VariancePrior:
    """Any of the priors, in the one form that the kernels take (see ``_kernels.pxd``).

    The density of log δ² falls as exp(-shape · log δ²) for large δ².
    """

    shape: float
    rate: float = 0.0
    scale: float = 0.0
    #: Below this, the prior has no mass.
    least = 0.0

    @classmethod
    def of(cls, prior: Prior, variances: Array, argument: str = "prior") -> "VariancePrior":
        """``variances`` are the sampled areas' se²/effect_scale²."""
        match prior:
            case str() if prior in _FLAT:
                return cls(_FLAT[prior])
            case Shrinkage(scale=None):
                if not (variances > 0).any():
                    raise InputError("Every standard error is zero: give Shrinkage a scale.")
                return cls(1, scale=float(np.median(variances[variances > 0])))
            case Shrinkage(scale=scale) if scale:
                return cls(1, scale=scale)
            case HalfCauchy():
                return cls(0.5, scale=prior.scale**2)
            case InverseGamma():
                return cls(prior.shape, prior.rate)
            case str() if prior.lower().startswith(("jeffreys", "flat_log", "log", "1/")):
                raise InputError(_IMPROPER)
        raise InputError(
            f"{argument} must be 'flat_sd', 'flat_variance', pyfh.Shrinkage(), "
            f"pyfh.HalfCauchy(scale) or pyfh.InverseGamma(shape, rate), not {prior!r}. {_IMPROPER}"
        )

    @property
    def proper(self) -> bool:
        return self.shape > 0

    @property
    def rise(self) -> float:
        """The density of log δ² grows as exp(rise · log δ²) from δ² = 0."""
        return np.inf if self.rate else abs(self.shape)

    def tapered(self, sd: float) -> "VariancePrior":
        """A flat prior made proper, by falling away beyond this standard deviation."""
        return self if self.proper else VariancePrior(-self.shape, scale=sd**2)

    def standardised(self, unit: float) -> dict[str, float]:
        """For the kernels, which measure δ in multiples of ``unit``."""
        return {"shape": self.shape, "rate": self.rate / unit**2, "scale": self.scale / unit**2}

    def log_density(self, log_variance: Array, unit: float) -> Array:
        """Up to a constant, of the log of a variance in multiples of ``unit`` squared."""
        return log_prior_density(self.standardised(unit), np.ascontiguousarray(log_variance))


@dataclass(frozen=True)
class Rayleigh(VariancePrior):
    """δ has the density δ·exp(-δ²/(2·scale)). Only the latent Gaussian engine takes it.

    It is cut off at 3% of its mode, or δ collapses when shared effects explain the totals exactly.
    """

    shape: float = np.inf

    @property
    def least(self) -> float:  # type: ignore[override]
        return 0.03**2 * self.scale

    def log_density(self, log_variance: Array, unit: float) -> Array:
        return log_variance - np.exp(log_variance) * unit**2 / (2 * self.scale)

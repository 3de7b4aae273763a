"""The Fay-Herriot model: its parts put together, and the ways to fit it."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pyfh._chains import Seed
from pyfh.errors import ConflictWarning, InputError, listing, warn
from pyfh.posterior import Array
from pyfh.sae import formulas, sampling, tails
from pyfh.sae.areas import Options, read_areas, read_design, with_controlled_zeros
from pyfh.sae.columns import Column, Columns
from pyfh.sae.conflict import Conflicts
from pyfh.sae.constraints import Constraints, read_region
from pyfh.sae.fit import Fit
from pyfh.sae.formulas import Design
from pyfh.sae.marginal import Marginal
from pyfh.sae.priors import Normal, Prior, Shrinkage, VariancePrior
from pyfh.sae.scaled import standardise, with_unit_information_prior

if TYPE_CHECKING:
    from pyfh.sae.eblup import EblupFit
    from pyfh.sae.integration import IntegratedFit


class FayHerriot:
    """yᵢ ~ N(θᵢ, seᵢ²) and θᵢ ~ N(xᵢ'β, δ²·effect_scaleᵢ²), for one row of ``data`` per area.

    ``formula`` reads like ``"acres ~ corn + C(region)"``. It is evaluated as Python, so never
    build it from a file's contents. An area whose response is missing is unsampled, and is
    predicted. Each argument that stands for a column takes its name, an array, a Series (matched
    by its index) or one number.

    Parameters
    ----------
    se, variance, cv, moe
        The direct estimates' uncertainty, as exactly one of these. ``cv`` is in percent, and
        ``moe`` is a margin of error at ``moe_level``.
    area
        The areas' names; by default the table's index.
    prior
        On δ²: ``"flat_sd"`` (the default), ``"flat_variance"``, `Shrinkage`, `HalfCauchy` or
        `InverseGamma`. Under ``restrict="prior"`` the default is ``Shrinkage()``.
    beta_prior
        A `Normal`; by default β is flat.
    effect_scale
        How far each area strays from the regression, relative to the others.
    zero_se
        What a standard error of zero means: ``"refuse"`` (the default), ``"exact"`` or
        ``"unsampled"``.
    constraints
        Bounds and totals, as `Constraints`.
    nested_in, tau_prior
        Each area's district, which adds a district effect with variance τ², and τ²'s prior.
    df
        Degrees of freedom of each estimated sampling variance.
    smooth, size
        Smooth the sampling variances: ``"pooled"`` or a right-hand formula. ``size`` is the
        sample sizes.
    transform
        Fit on the ``"log"``, ``"logit"`` or ``"arcsine"`` scale.
    """

    def __init__(
        self,
        formula: str,
        data: pd.DataFrame,
        *,
        se: Column | None = None,
        variance: Column | None = None,
        cv: Column | None = None,
        moe: Column | None = None,
        moe_level: float = 0.90,
        area: Column | None = None,
        prior: Prior | None = None,
        beta_prior: Normal | None = None,
        effect_scale: Column | None = None,
        zero_se: str | None = None,
        constraints: Constraints | None = None,
        nested_in: Column | None = None,
        tau_prior: Prior | None = None,
        df: Column | None = None,
        smooth: str | ArrayLike | None = None,
        size: Column | None = None,
        transform: str | None = None,
    ) -> None:
        if not isinstance(data, pd.DataFrame):
            raise InputError(
                f"data must be a pandas DataFrame, not {type(data).__name__}. For a file use "
                "pyfh.read_table, and for arrays FayHerriot.from_arrays."
            )
        left, right = formulas.split(formula)
        # Columns are looked up later too, and must not follow the caller's later edits.
        columns = Columns.of(len(data), data.index, data.copy(), area)
        options = Options(
            se, variance, cv, moe, moe_level, effect_scale, zero_se,
            nested_in, df, smooth, size, transform,
        )  # fmt: skip
        direct = formulas.response(left, columns, relative_errors=cv is not None)
        design = formulas.covariates(right, columns)
        options = with_controlled_zeros(options, columns, left.strip("`"))
        self._build(
            formula, columns, direct, design, options, constraints, prior, beta_prior, tau_prior
        )

    @classmethod
    def from_arrays(
        cls,
        y: ArrayLike,
        X: ArrayLike,
        *,
        area: ArrayLike | None = None,
        names: Sequence[str] | None = None,
        formula: str | None = None,
        data: pd.DataFrame | None = None,
        constraints: Constraints | None = None,
        prior: Prior | None = None,
        beta_prior: Normal | None = None,
        tau_prior: Prior | None = None,
        **options: Any,
    ) -> "FayHerriot":
        """The model from direct estimates ``y`` and a design ``X`` that holds the intercept.

        The other arguments are the class's. ``names`` are the coefficients'. ``formula`` is only
        a label. ``data``, in the same order as ``y``, is where column names are looked up.
        """
        if np.ndim(y) != 1:
            raise InputError(f"y has shape {np.shape(y)}: give one estimate for each area.")
        count = np.shape(y)[0]
        if data is not None and len(data) != count:
            raise InputError(f"data has {len(data):,} rows, but y has {count:,}.")
        given = (data, y, X, area, *options.values())
        rows = next((v.index for v in given if isinstance(v, pd.Series | pd.DataFrame)), None)
        columns = Columns.of(
            count, rows if rows is None or len(rows) == count else None, data, area
        )
        model = cls.__new__(cls)
        direct, design = columns.numbers(y, "y"), read_design(X, names, columns, "X")
        model._build(
            formula, columns, direct, design, Options(**options), constraints, prior, beta_prior,
            tau_prior,
        )  # fmt: skip
        return model

    def _build(
        self,
        formula: str | None,
        columns: Columns,
        direct: Array,
        design: Design,
        options: Options,
        constraints: Constraints | None,
        prior: Prior | None,
        beta_prior: Normal | None,
        tau_prior: Prior | None,
    ) -> None:
        self.formula, self.columns = formula, columns
        self.areas, resolved = read_areas(columns, direct, design, options)
        self.region, self.constraints = read_region(constraints, columns, self.areas)
        self.restricts_prior = bool(self.constraints and self.constraints.restrict == "prior")
        areas, region = self.areas, self.region
        # Lower and upper bounds on the scale that the model is fitted on.
        self.bounds = np.array(areas.transform.bounds(region.lower, region.upper))
        self.constrained = bool((region.restricted & ~areas.exact).any())
        self.parameter_names = [*design.names, "delta2", *["tau2"] * bool(areas.districts)]
        if len(set(self.parameter_names)) < len(self.parameter_names):
            raise InputError("A covariate shares its name with delta2 or tau2: rename it.")

        self._set_priors(prior, beta_prior, tau_prior)
        tails.require_enough_areas(self)
        self.scaled = standardise(areas, region.restricted, beta_prior)
        if self.restricts_prior and beta_prior is None:
            self.scaled = with_unit_information_prior(self.scaled)
        tails.require_proper(self)
        #: With these, ``FayHerriot.from_arrays`` rebuilds the model without evaluating anything.
        self.arguments: dict[str, Any] = resolved | {
            "y": direct,
            "X": design.matrix,
            "area": columns.labels,
            "names": design.names,
            "formula": formula,
            "constraints": self.constraints,
            "prior": self.prior,
            "beta_prior": beta_prior,
            "tau_prior": tau_prior,
        }

    def _set_priors(
        self, prior: Prior | None, beta_prior: Normal | None, tau_prior: Prior | None
    ) -> None:
        areas = self.areas
        if beta_prior is not None and not isinstance(beta_prior, Normal):
            raise InputError(
                f"beta_prior must be a pyfh.Normal, not {beta_prior!r}. Left out, it is flat, "
                "except under restrict='prior', where a flat β makes the posterior improper."
            )
        if tau_prior is not None and not areas.districts:
            raise InputError("tau_prior= is for district effects: give nested_in= too.")
        default: Prior = Shrinkage() if self.restricts_prior else "flat_sd"
        self.prior = default if prior is None else prior
        self.beta_prior, self.tau_prior = beta_prior, tau_prior or "flat_sd"
        self.flat_beta = beta_prior is None and not self.restricts_prior
        se, spread = areas.se[areas.sampled], areas.effect_scale[areas.sampled]
        self.delta2_prior = VariancePrior.of(self.prior, (se / spread) ** 2)
        self.tau2_prior = VariancePrior.of(self.tau_prior, se**2, "tau_prior")
        if not self.restricts_prior:
            return
        if not self.delta2_prior.proper:
            raise InputError(
                f"restrict='prior' with prior={self.prior!r} has an improper posterior: its "
                "likelihood tends to a constant as δ grows. Leave prior= out, choose a proper one "
                "such as pyfh.Shrinkage(), or use restrict='posterior'."
            )
        if areas.districts or areas.df is not None:
            raise InputError(
                "restrict='prior' does not combine with nested_in= or df=. Use "
                "restrict='posterior', the default."
            )
        self.columns.refuse(
            self.region.fixed,
            "The value is fixed, by a zero standard error or by the constraints,",
            "restrict='prior' needs a region with volume: use restrict='posterior'.",
        )

    @property
    def data(self) -> pd.DataFrame | None:
        """The table that the model was given."""
        return self.columns.data

    @cached_property
    def orders(self) -> tails.Orders:
        return tails.moment_orders(self)

    @cached_property
    def marginal(self) -> Marginal:
        """The posterior of δ² with no constraints, districts or estimated variances."""
        prior = self.delta2_prior.standardised(self.scaled.scale)
        return Marginal(self.scaled, prior, self.orders.delta2)

    @property
    def extensions(self) -> list[str]:
        """The parts of this model that rule out closed-form conditionals given δ²."""
        present = {
            "constraints": self.constrained,
            "nested_in": bool(self.areas.districts),
            "df": self.areas.df is not None,
        }
        return [name for name, used in present.items() if used]

    def sample(
        self,
        draws: int = 1000,
        chains: int = 4,
        seed: Seed = None,
        *,
        method: str | None = None,
        burn: int | None = None,
        thin: int | None = None,
        sweeps: int | None = None,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> Fit:
        """Draw from the posterior: ``draws`` from each of ``chains``.

        ``method`` defaults to ``"exact"`` (independent draws) where that is possible, to
        ``"metropolis"`` under ``restrict="prior"``, and otherwise to ``"gibbs"``. A chain runs
        ``burn + draws × thin`` iterations; left unset, both are chosen to make the draws fit to
        publish. ``sweeps`` has ``"metropolis"`` draw θ by that many Gibbs sweeps, not exactly.
        The same seed gives the same draws on one machine, whatever the number of ``threads``.
        """
        run = sampling.Run.checked(
            self, draws, chains, seed, method, burn, thin, sweeps, threads, progress
        )
        if self.constrained and self.conflicts.message:
            warn(self.conflicts.message, ConflictWarning)
        fit = sampling.sample(self, run)
        if self.constrained and (message := self.conflicts.drift(fit.arrays["theta"])):
            warn(message, ConflictWarning)
        fit.warn_unless_converged()
        return fit

    def integrate(self) -> "IntegratedFit":
        """The posterior by quadrature: no Monte Carlo error, and no draws to keep."""
        from pyfh.sae.integration import IntegratedFit

        self._refuse("integrate()", self.extensions)
        return IntegratedFit(self)

    def eblup(self, method: str = "reml") -> "EblupFit":
        """The EBLUP and its MSE, with δ² by ``"reml"``, ``"ml"`` or moments (``"fh"``)."""
        from pyfh.sae.eblup import EblupFit

        others = {"transform": self.areas.transform.name, "beta_prior": self.beta_prior}
        self._refuse("eblup()", self.extensions + [name for name in others if others[name]])
        return EblupFit(self, method)

    def _refuse(self, what: str, parts: list[str]) -> None:
        if parts:
            raise InputError(f"{what} is not defined with {listing(parts)}. Use sample().")

    @cached_property
    def conflicts(self) -> Conflicts:
        return Conflicts(self)

    def conflict(self) -> pd.DataFrame:
        """How surprising each bound and total is to the model without its constraints.

        A row for each gives its ``value``, the unconstrained ``estimate``, how many sds apart
        they are (``z``), the tail probability ``p``, and whether that is a ``conflict``.
        """
        return self.conflicts.table()

    def __repr__(self) -> str:
        areas = self.areas
        unsampled = len(areas) - int(areas.sampled.sum())
        parts = [
            f"{len(areas):,} areas" + f" ({unsampled:,} unsampled)" * bool(unsampled),
            f"prior {self.prior}",
            *self.extensions,
            *["restrict='prior'"] * self.restricts_prior,
            *[f"{areas.transform.name} scale"] * bool(areas.transform.name),
        ]
        return f"Fay-Herriot {self.formula or 'model'}: {', '.join(parts)}"

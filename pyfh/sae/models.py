"""The models that users build: keywords → Spec → engine → fit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pyfh._chains import Seed
from pyfh._schedule import Schedule
from pyfh.errors import ConflictWarning, InputError, warn
from pyfh.io.frames import takes_tables
from pyfh.posterior import Array
from pyfh.sae.assembly import totals
from pyfh.sae.assembly.effects import with_terms
from pyfh.sae.assembly.responses import options_of_each, require_unitless
from pyfh.sae.assembly.spec import Call, assemble
from pyfh.sae.assembly.table import standard_errors
from pyfh.sae.assembly.vetting import vet
from pyfh.sae.assess.conflict import conflicts
from pyfh.sae.core.areas import Areas
from pyfh.sae.core.part import Effect
from pyfh.sae.engines import choice, shares
from pyfh.sae.engines.draws import Draws
from pyfh.sae.fit.result import AreaResult
from pyfh.sae.fit.sampled import Fit
from pyfh.sae.fit.shares import SharesFit
from pyfh.sae.inputs import candidates, filling, formulas
from pyfh.sae.inputs.columns import Columns
from pyfh.sae.inputs.overlap import overlap_notes
from pyfh.sae.inputs.panel import read_columns, rows_of
from pyfh.sae.inputs.rows import require_areas, require_no_whole
from pyfh.sae.inputs.spelling import variables
from pyfh.sae.inputs.terms import without_terms
from pyfh.sae.region.constraints import Constraints, listed
from pyfh.sae.registry import NAMING, OPTIONS, Options, with_defaults
from pyfh.sae.spec import Spec

if TYPE_CHECKING:
    from pyfh.sae.fit.computed import EblupFit, IntegratedFit

#: In seconds. The largest usual job takes a few minutes.
TIME_LIMIT = 900.0

Result = TypeVar("Result", bound=AreaResult)
_SHARES = ("proportion", "shares")


class Model:
    """What every model can do, given its Spec."""

    spec: Spec
    _repaired: str | None = None
    _refusal: str | None = None

    def vetted(self) -> Spec:
        """The Spec that has a posterior worth reporting; an error if the table rules that out."""
        if self._refusal:
            raise InputError(self._refusal)
        return self.spec

    def _recorded(self, fit: Result, repaired: str | None) -> Result:
        """With how the inputs were read, which a saved fit could not tell again from its arrays."""
        columns, arguments = fit.spec.columns, fit.spec.arguments
        assumed = totals.assumed(arguments) + overlap_notes(columns, arguments)
        found = {"repaired": repaired, "assumed": assumed, "notes": list(rows_of(columns).notes)}
        fit.info |= {key: value for key, value in found.items() if value}
        return fit

    @property
    def data(self) -> pd.DataFrame | None:
        """The table that the model was given."""
        return self.spec.columns.data

    @property
    def areas(self) -> Areas:
        """The areas' data. ``areas.se`` is the standard errors that the model uses."""
        return self.spec.areas

    @property
    def arguments(self) -> dict[str, Any]:
        """What a saved fit keeps of the model: no formula is evaluated to build it again."""
        return self.spec.arguments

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
        time_limit: float = TIME_LIMIT,
    ) -> Fit:
        """Draw from the posterior: ``draws`` from each of ``chains``.

        ``method`` defaults to ``"exact"`` (independent draws) for the plain model, to ``"gibbs"``
        where every conditional is standard, to ``"metropolis"`` under ``restrict="prior"``, and
        otherwise to ``"structured"``, the latent Gaussian engine. A chain runs
        ``burn + draws × thin`` iterations; left unset, both are chosen to make the draws fit to
        publish. Chains that would pass ``time_limit`` seconds stop, and have not converged.
        ``sweeps`` has ``"metropolis"`` draw θ by that many Gibbs sweeps, not exactly. The same seed
        gives the same draws on one machine, whatever the number of ``threads``.
        """
        spec = self.vetted()
        schedule = Schedule.checked(draws, chains, seed, burn, thin, threads, progress, time_limit)
        if isinstance(spec, shares.Shares):
            fit = self.fit_of(shares.sample(spec, schedule, method, sweeps))
            fit.warn_unless_converged()
            return self._recorded(fit, None)
        method = choice.checked(spec, schedule, method, sweeps)
        found = conflicts(spec) if spec.constrained and spec.arguments["constraints"] else None
        if found and found.message:
            warn(found.message, ConflictWarning)
        fit = Fit(choice.sample(spec, schedule, method, sweeps), self)
        if found and (drift := found.drift(fit.arrays["theta"])):
            warn(drift, ConflictWarning)
        fit.warn_unless_converged()
        return self._recorded(self._derived(fit), self._repaired)

    def integrate(self) -> "IntegratedFit":
        """The posterior by quadrature: no Monte Carlo error, and no draws to keep.

        Unless the model is Gaussian, it is that of expectation propagation, which is approximate.
        """
        from pyfh.sae.fit.computed import IntegratedFit

        if isinstance(self.spec, shares.Shares):
            raise InputError("integrate() is not defined with shares. Use sample().")
        choice.require("integrate", self.vetted())
        return self._recorded(IntegratedFit(self.spec, self), self._repaired)

    def conflict(self) -> pd.DataFrame:
        """How surprising each bound and total is to the model without its constraints.

        A row for each gives its ``value``, the unconstrained ``estimate``, how many sds apart
        they are (``z``), the tail probability ``p``, and whether that is a ``conflict``.
        """
        return conflicts(self.vetted()).table()

    def __repr__(self) -> str:
        return str(self.spec)

    def fit_of(self, draws: Draws) -> Fit:
        """The fit that has these draws."""
        return (SharesFit if isinstance(self.spec, shares.Shares) else Fit)(draws, self)

    def _derived(self, fit: Fit) -> Fit:
        """The fit that the user gets, from the one that was sampled."""
        return fit


def _written_out(
    formula: str,
    columns: Columns,
    directs: dict[str, Array],
    constraints: Constraints | None,
    options: Options,
) -> str:
    each, values = options_of_each(list(directs), options), list(directs.values())
    errors = [standard_errors(columns, *pair)[0] for pair in zip(values, each, strict=True)]
    sizes = {x: each[0][x] for x in ("size", "population", "exposure") if each[0][x] is not None}
    found = {name: columns.numbers(x, name) for name, x in sizes.items()}
    survey = candidates.Survey(values, errors, found.get("size"), list(found.values()))
    named = [x for name, x in options.items() if OPTIONS[name].kind in NAMING]
    named += map(vars, listed(constraints))
    return candidates.written_out(formula, columns, named, survey, options["covariate_se"] or ())


class FayHerriot(Model):
    """yᵢ ~ N(θᵢ, seᵢ²) and θᵢ ~ N(xᵢ'β, δ²·effect_scaleᵢ²), for one row of ``data`` per area.

    ``formula`` reads like ``"acres ~ corn + C(region)"``. It is evaluated as Python, so never
    build it from a file's contents. An area whose response is missing is unsampled, and is
    predicted. With ``time``, an area has a row for each time, and ``"a + b ~ x"`` fits several
    responses together; with ``statistic="shares"`` they are categories that add up to one.
    ``constraints`` are bounds and totals, as `Constraints`. A row that looks like a total of the
    others is refused, unless ``keep_totals`` says that it is an area.

    The ``options`` are those of `pyfh.sae.registry.OPTIONS`, such as ``se``, ``area`` and
    ``nested_in``. One that stands for a column takes its name, an array, a Series (matched by its
    index) or one number.

    ``"acres ~ ."`` takes every column that does not give the answer away, and the fit lists them.
    """

    written: Spec | InputError
    # If the slopes were shrunk by default: what builds the model without that, for eblup().
    _flat: Callable[[], Spec] | None = None

    @takes_tables
    def __init__(
        self,
        formula: str,
        data: pd.DataFrame,
        *,
        constraints: Constraints | None = None,
        keep_totals: bool = False,
        **options: Any,
    ) -> None:
        if not isinstance(data, pd.DataFrame):
            raise InputError(
                f"data must be a data frame, not {type(data).__name__}. For a file use "
                "pyfh.read_table, and for arrays FayHerriot.from_arrays."
            )
        # Columns are looked up later too, and must not follow the caller's later edits.
        options, data = with_defaults(options), data.copy()
        columns = read_columns(len(data), data.index, data, options["area"], options["time"])
        staged = any(x.restrict == "prior" for x in listed(constraints))
        if staged and options["beta_prior"] == "flat":
            raise InputError("Under restrict='prior' a flat beta_prior is improper. Leave it out.")
        alone, relative = formulas.by_response(formula), options["cv"] is not None
        directs = {name: formulas.response(one, columns, relative) for name, one in alone.items()}
        for direct in directs.values():
            require_areas(columns, direct, keep_totals)
        if dotted := candidates.has_dot(formula):
            formula = _written_out(formula, columns, directs, constraints, options)
        gaps: dict[str, Any] = {}
        if filling.is_wanted(options["fill"]):
            usual = filling.usual_values(columns, variables(formulas.split(formula)[1]))
            columns, gaps = filling.filled(columns, usual)
        fixed, terms = without_terms(formula)
        design = formulas.covariates(formulas.split(fixed)[1], columns)
        design = replace(
            design, dotted=dotted, filled=filling.in_design(gaps, design.names) if gaps else None
        )
        # The whole's proportion is no sum, and a rare event leaves one area far above the others.
        for direct in [] if keep_totals or options["statistic"] in _SHARES else directs.values():
            require_no_whole(columns, direct, design.matrix, options)
        if len(directs) > 1 and options["statistic"] != "shares":
            require_unitless(options["prior"])
        with_effects = with_terms(options, terms, columns)
        self._build(Call(formula, columns, directs, design, constraints, with_effects))

    @classmethod
    @takes_tables
    def from_arrays(
        cls,
        y: ArrayLike | Mapping[str, ArrayLike],
        X: ArrayLike,
        *,
        names: Sequence[str] | None = None,
        formula: str | None = None,
        data: pd.DataFrame | None = None,
        constraints: Constraints | None = None,
        **options: Any,
    ) -> "FayHerriot":
        """The model from direct estimates ``y`` and a design ``X`` that holds the intercept.

        The other arguments are the class's. ``names`` are the coefficients'. ``formula`` is only
        a label. ``data``, in the same order as ``y``, is where column names are looked up.
        Several responses are a mapping from their names to their estimates.
        """
        several = dict(y) if isinstance(y, Mapping) else {"y": y}
        first: Any = next(iter(several.values()), y)
        if np.ndim(first) != 1:
            raise InputError(f"y has shape {np.shape(first)}: give one estimate for each area.")
        count = len(first)
        if data is not None and len(data) != count:
            raise InputError(f"data has {len(data):,} rows, but y has {count:,}.")
        options = with_defaults(options)
        given = (data, first, X, *options.values())
        rows = next((v.index for v in given if isinstance(v, pd.Series | pd.DataFrame)), None)
        rows = rows if rows is None or len(rows) == count else None
        columns = read_columns(count, rows, data, options["area"], options["time"])
        directs = {str(name): columns.numbers(values, "y") for name, values in several.items()}
        design, model = formulas.from_matrix(X, names, columns, "X"), cls.__new__(cls)
        if options["fill"] is not None and np.shape(options["fill"]) != design.matrix.shape:
            raise InputError("Fill in X yourself. Here fill= marks the entries of X that were.")
        design = replace(design, filled=options["fill"])
        model._build(Call(formula, columns, directs, design, constraints, options))
        return model

    def _build(self, call: Call) -> None:
        if call.options["statistic"] == "shares":
            from pyfh.sae.assembly.shares import assemble_shares

            self.written = self.spec = assemble_shares(call)
            return
        self.written, self.spec, self._repaired, self._refusal = vet(call)
        if call.options["beta_prior"] is None and self.spec.arguments["beta_prior"]:
            self._flat = partial(assemble, call.given(beta_prior="flat"))

    def eblup(self, method: str | None = None) -> "EblupFit":
        """The EBLUP and its MSE, with the variances by ``"reml"``, ``"ml"`` or moments (``"fh"``).

        The default is REML, or with ``covariate_se`` the moments of Ybarra and Lohr. It is always
        the textbook one, to reproduce other software: nothing is repaired or shrunk.
        """
        from pyfh.sae.fit.computed import EblupFit, predictor

        written = self._flat() if self._flat else self.written
        if isinstance(written, InputError):
            raise written
        choice.require("eblup", written)
        # The model of Rao and Yu has no effect that is common to all areas.
        parts = tuple(x for x in written.parts if x.keyword or not isinstance(x, Effect))
        spec = replace(written, parts=parts)
        return self._recorded(EblupFit(spec, self, predictor(spec, method)), None)

"""The models that users build: keywords → Spec → engine → fit."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pyfh._chains import Seed
from pyfh._schedule import Schedule
from pyfh.errors import ConflictWarning, InputError, warn
from pyfh.posterior import Array
from pyfh.sae.assembly.spec import assemble
from pyfh.sae.assembly.table import with_controlled_zeros
from pyfh.sae.assembly.vetting import vet
from pyfh.sae.assess.conflict import conflicts
from pyfh.sae.core.areas import Areas
from pyfh.sae.engines import choice
from pyfh.sae.fit.result import AreaResult
from pyfh.sae.fit.sampled import Fit
from pyfh.sae.inputs import formulas
from pyfh.sae.inputs.columns import Columns
from pyfh.sae.inputs.formulas import Design
from pyfh.sae.inputs.rows import require_areas
from pyfh.sae.region.constraints import Constraints
from pyfh.sae.registry import Options, with_defaults
from pyfh.sae.spec import Spec

if TYPE_CHECKING:
    from pyfh.sae.fit.computed import EblupFit, IntegratedFit

Result = TypeVar("Result", bound=AreaResult)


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

    def _recorded(self, fit: Result) -> Result:
        if self._repaired:
            fit.info["repaired"] = self._repaired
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
    ) -> Fit:
        """Draw from the posterior: ``draws`` from each of ``chains``.

        ``method`` defaults to ``"exact"`` (independent draws) where that is possible, to
        ``"metropolis"`` under ``restrict="prior"``, and otherwise to ``"gibbs"``. A chain runs
        ``burn + draws × thin`` iterations; left unset, both are chosen to make the draws fit to
        publish. ``sweeps`` has ``"metropolis"`` draw θ by that many Gibbs sweeps, not exactly.
        The same seed gives the same draws on one machine, whatever the number of ``threads``.
        """
        spec = self.vetted()
        schedule = Schedule.checked(draws, chains, seed, burn, thin, threads, progress)
        fit = Fit(choice.sample(spec, schedule, method, sweeps), self)
        if spec.constrained and spec.arguments["constraints"]:
            found = conflicts(spec)
            for message in filter(None, [found.message, found.drift(fit.arrays["theta"])]):
                warn(message, ConflictWarning)
        fit.warn_unless_converged()
        return self._recorded(self._derived(fit))

    def conflict(self) -> pd.DataFrame:
        """How surprising each bound and total is to the model without its constraints.

        A row for each gives its ``value``, the unconstrained ``estimate``, how many sds apart
        they are (``z``), the tail probability ``p``, and whether that is a ``conflict``.
        """
        return conflicts(self.vetted()).table()

    def __repr__(self) -> str:
        return str(self.spec)

    def _derived(self, fit: Fit) -> Fit:
        """The fit that the user gets, from the one that was sampled."""
        return fit


class FayHerriot(Model):
    """yᵢ ~ N(θᵢ, seᵢ²) and θᵢ ~ N(xᵢ'β, δ²·effect_scaleᵢ²), for one row of ``data`` per area.

    ``formula`` reads like ``"acres ~ corn + C(region)"``. It is evaluated as Python, so never
    build it from a file's contents. An area whose response is missing is unsampled, and is
    predicted. ``constraints`` are bounds and totals, as `Constraints`. A row that looks like a
    total of the others is refused, unless ``keep_totals`` says that it is an area.

    The ``options`` are those of `pyfh.sae.registry.OPTIONS`, such as ``se``, ``area`` and
    ``nested_in``. One that stands for a column takes its name, an array, a Series (matched by its
    index) or one number.
    """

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
                f"data must be a pandas DataFrame, not {type(data).__name__}. For a file use "
                "pyfh.read_table, and for arrays FayHerriot.from_arrays."
            )
        options, response = with_defaults(options), formulas.response_name(formula)
        # Columns are looked up later too, and must not follow the caller's later edits.
        columns = Columns.of(len(data), data.index, data.copy(), options["area"])
        named = [*options.values(), getattr(constraints, "__dict__", None)]
        formula = formulas.written_out(formula, data, named)
        direct = formulas.response(formula, columns, relative_errors=options["cv"] is not None)
        require_areas(columns, direct, keep_totals)
        design = formulas.covariates(formulas.split(formula)[1], columns)
        settled = with_controlled_zeros(options, columns, response)
        self._build(formula, columns, direct, design, constraints, settled)

    @classmethod
    def from_arrays(
        cls,
        y: ArrayLike,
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
        """
        if np.ndim(y) != 1:
            raise InputError(f"y has shape {np.shape(y)}: give one estimate for each area.")
        count = np.shape(y)[0]
        if data is not None and len(data) != count:
            raise InputError(f"data has {len(data):,} rows, but y has {count:,}.")
        options = with_defaults(options)
        given = (data, y, X, *options.values())
        rows = next((v.index for v in given if isinstance(v, pd.Series | pd.DataFrame)), None)
        rows = rows if rows is None or len(rows) == count else None
        columns = Columns.of(count, rows, data, options["area"])
        direct, design = columns.numbers(y, "y"), formulas.from_matrix(X, names, columns, "X")
        model = cls.__new__(cls)
        model._build(formula, columns, direct, design, constraints, options)
        return model

    def _build(
        self,
        formula: str | None,
        columns: Columns,
        direct: Array,
        design: Design,
        constraints: Constraints | None,
        options: Options,
    ) -> None:
        def build(given: Options, design: Design) -> Spec:
            return assemble(formula, columns, direct, design, constraints, given)

        self.written, self.spec, self._repaired, self._refusal = vet(
            build, options, columns, design
        )

    def integrate(self) -> "IntegratedFit":
        """The posterior by quadrature: no Monte Carlo error, and no draws to keep."""
        from pyfh.sae.fit.computed import IntegratedFit

        choice.require("integrate", self.vetted())
        return self._recorded(IntegratedFit(self.spec, self))

    def eblup(self, method: str = "reml") -> "EblupFit":
        """The EBLUP and its MSE, with δ² by ``"reml"``, ``"ml"`` or moments (``"fh"``).

        It is always the textbook one, to reproduce other software: nothing is repaired.
        """
        from pyfh.sae.engines.eblup import Eblup
        from pyfh.sae.fit.computed import EblupFit

        if isinstance(self.written, InputError):
            raise self.written
        choice.require("eblup", self.written)
        return EblupFit(self.written, self, Eblup(self.written, method))

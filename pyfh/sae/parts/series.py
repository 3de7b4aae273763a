"""``effects=[AR1()]`` and ``[RandomWalk()]``: an area's course over time (Rao and Yu 1994)."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from pyfh.errors import InputError, TooLargeError
from pyfh.sae.core.areas import Areas
from pyfh.sae.core.field import Correlation, Field, Parameter, Precision, Values, Variance
from pyfh.sae.core.part import Orders, Part, Structure, Variable
from pyfh.sae.core.priors import VariancePrior
from pyfh.sae.core.scaled import Scaled
from pyfh.sae.inputs.columns import Columns, Mask
from pyfh.sae.inputs.panel import Panel
from pyfh.sae.registry import Options

MOST_NODES = 5_000_000


@dataclass(frozen=True)
class AR1:
    """A stationary autoregression for each area, with the innovation variance ``time2``.

    Its correlation from one step to the next, ``time_rho``, is learned unless ``rho`` gives it.
    """

    rho: float | None = None

    def __post_init__(self) -> None:
        if self.rho is not None and not (isinstance(self.rho, Real) and -1 < self.rho < 1):
            raise InputError(f"AR1's rho must lie between -1 and 1, not {self.rho!r}.")

    def bind(self, options: Options, columns: Columns, areas: Areas) -> Part:
        return _bind(self, self.rho, options, columns, areas)


@dataclass(frozen=True)
class RandomWalk:
    """A random walk for each area, from zero one step before the first time.

    Each step has the variance ``time2``.
    """

    def bind(self, options: Options, columns: Columns, areas: Areas) -> Part:
        return _bind(self, 1.0, options, columns, areas)


def _bind(given: Any, rho: float | None, options: Options, columns: Columns, areas: Areas) -> Part:
    name = type(given).__name__
    if options["time"] is None:
        raise InputError(f"{name}() needs time=, the column that holds each row's time.")
    assert isinstance(columns, Panel)
    if (columns.area.sums(areas.sampled) > 1).sum() == 0:
        raise InputError(
            f"No area has estimates at two times, so {name}() cannot be told from the areas' own "
            "effects. Add other times, or leave time= out."
        )
    if len(columns.area) * (int(columns.steps.max()) + 1) > MOST_NODES:
        raise TooLargeError(
            f"A panel holds at most {MOST_NODES:,} areas × time steps. Fit regions apart."
        )
    return Series(given, rho, columns)


@dataclass(frozen=True, eq=False)
class Series(Structure):
    """``rho`` is None if it is learned, and 1 for a random walk."""

    given: Any
    rho: float | None
    cells: Panel

    @property
    def keyword(self) -> str:  # type: ignore[override]
        return type(self.given).__name__

    def effect(self) -> Any:
        return self.given

    def settings(self) -> dict[str, str]:
        times = self.cells.slot.labels[np.argsort(self.cells.steps)]
        course = self.given if self.rho not in (None, 1) else self.keyword
        return {
            "Time": f"{course}, in {self.cells.steps.max()} steps from {times[0]} to {times[-1]}"
        }

    def variables(self, scaled: Scaled) -> list[Variable]:
        time2 = Variable("time2", scaled.scale**2)
        return [time2, Variable("time_rho")] if self.rho is None else [time2]

    def parameters(self, scaled: Scaled, prior: VariancePrior) -> list[Parameter]:
        time2 = Variance("time2", prior, scaled.scale)
        return [time2, Correlation("time_rho")] if self.rho is None else [time2]

    def fields(self, scaled: Scaled) -> list[Field]:
        cells, walk = self.cells, self.rho == 1
        areas, length = len(cells.area), int(cells.steps.max()) + 1
        step = np.tile(np.arange(length), areas)
        followed = (step < length - 1) * 1.0
        terms: list[Any] = [
            sparse.eye_array(len(step)),
            sparse.diags_array(np.tile(followed[:-1], (2, 1)), offsets=[-1, 1]).tocsr(),
            sparse.diags_array(followed if walk else followed - (step == 0)),
        ]
        terms[1].eliminate_zeros()

        def precision(values: Values) -> Precision:
            time2, rho = values["time2"], values.get("time_rho", self.rho)
            assert rho is not None
            start = 0 if walk else areas * np.log1p(-(rho**2))
            return [1 / time2, -rho / time2, rho**2 / time2], start - len(step) * np.log(time2)

        nodes = cells.area.codes * length + cells.steps[cells.slot.codes]
        return [Field("own", nodes, terms, precision)]

    def orders(self, orders: Orders, scaled: Scaled, known: Mask) -> Orders:
        spare = (known.sum() - scaled.X.shape[1] * scaled.flat_beta) / 2
        time2 = spare + orders.shape + min(orders.shape, 0)
        return replace(orders, variables=orders.variables | {"time2": time2})

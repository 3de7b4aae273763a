"""``effects=[AR1()]`` and ``[RandomWalk()]``: an area's course over time (Rao and Yu 1994)."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from pyfh._chains import whole_number
from pyfh.errors import InputError, TooLargeError
from pyfh.sae.core.areas import Areas
from pyfh.sae.core.field import (
    Correlation,
    Field,
    Parameter,
    Precision,
    Values,
    Variance,
    independent,
)
from pyfh.sae.core.part import Effect, Orders, Part, Structure, Variable
from pyfh.sae.core.priors import VariancePrior
from pyfh.sae.core.scaled import Scaled
from pyfh.sae.inputs.columns import Codes, Columns, Mask
from pyfh.sae.inputs.overlap import steps_covered
from pyfh.sae.inputs.panel import Panel
from pyfh.sae.registry import Options

MOST_NODES = 5_000_000
# A mean of several steps keeps this share of one step's variance as an effect of its own.
_OWN_SHARE = 0.01


@dataclass(frozen=True, kw_only=True)
class _OverTime:
    common: bool = True
    span: int | None = None


@dataclass(frozen=True)
class AR1(_OverTime):
    """A stationary autoregression for each area, with the innovation variance ``time2``.

    Its correlation from one step to the next, ``time_rho``, is learned unless ``rho`` gives it.
    Unless ``common`` is False, a posterior also has a random walk that all areas share, whose steps
    have the variance ``common2``. Each time is the mean of ``span`` steps: by default 1, or as many
    as periods such as 2014-2018 cover.
    """

    rho: float | None = None

    def __post_init__(self) -> None:
        if self.rho is not None and not (isinstance(self.rho, Real) and -1 < self.rho < 1):
            raise InputError(f"AR1's rho must lie between -1 and 1, not {self.rho!r}.")

    def bind(self, options: Options, columns: Columns, areas: Areas) -> Part:
        return _bind(self, self.rho, options, columns, areas)


@dataclass(frozen=True)
class RandomWalk(_OverTime):
    """A random walk for each area, from zero one step before the first time.

    Each step has the variance ``time2``. ``common`` and ``span`` are as for `AR1`.
    """

    def bind(self, options: Options, columns: Columns, areas: Areas) -> Part:
        return _bind(self, 1.0, options, columns, areas)


def _bind(given: Any, rho: float | None, options: Options, columns: Columns, areas: Areas) -> Part:
    name = type(given).__name__
    if options["time"] is None:
        raise InputError(f"{name}() needs time=, the column that holds each row's time.")
    assert isinstance(columns, Panel)
    sampled = areas.sampled.reshape(len(columns.labels), -1).any(axis=1)
    if (columns.area.sums(sampled) > 1).sum() == 0:
        raise InputError(
            f"No area has estimates at two times, so {name}() cannot be told from the areas' own "
            "effects. Add other times, or leave time= out."
        )
    if len(columns.area) * (int(columns.steps.max()) + 1) > MOST_NODES:
        raise TooLargeError(
            f"A panel holds at most {MOST_NODES:,} areas × time steps. Fit regions apart."
        )
    span = steps_covered(columns) if given.span is None else whole_number("span", given.span)
    return Series(given, rho, columns, span)


@dataclass(frozen=True, eq=False)
class Series(Structure):
    """``rho`` is None if it is learned, and 1 for a random walk."""

    given: Any
    rho: float | None
    cells: Panel
    span: int

    @property
    def keyword(self) -> str:  # type: ignore[override]
        return type(self.given).__name__

    def effect(self) -> Any:
        return self.given

    def settings(self) -> dict[str, str]:
        times = self.cells.slot.labels[np.argsort(self.cells.steps)]
        course = self.keyword + f"(rho={self.rho})" * (self.rho not in (None, 1))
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
        areas, length = len(cells.area), int(cells.steps.max()) + self.span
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
        if self.span == 1:
            return [Field("own", nodes, terms, precision)]
        return [
            Field("shared", nodes[:, None] + np.arange(self.span), terms, precision, 1 / self.span),
            independent("own", np.arange(len(nodes)), lambda values: _OWN_SHARE * values["time2"]),
        ]

    def straightened(self, coordinates: Values, back: bool) -> Values:
        """The data tell how much of a cell lasts to the next time, but not whether it lasts longer.

        With v the series' variance, half a step's is v(1 - ρ), and v(1 + ρ)/2 is *lasting*. That
        trades off against the variance of the area's own effect, so the two give way to their sum
        and their ratio. Each change is from two logs to those of a sum and a ratio, or back.
        """
        if self.rho is not None:
            return coordinates
        whole, time, rho = (coordinates[name] for name in ("delta2", "time2", "time_rho"))
        spatial, own = np.full(len(whole), -np.inf), whole
        if "phi" in coordinates:
            spatial, own = (whole - np.logaddexp(0, k * coordinates["phi"]) for k in (-1, 1))
        if back:
            own, lasting = (own - np.logaddexp(0, k * rho) for k in (2, -2))
            rho = (lasting + np.log(2) - time) / 2
            time = time + np.log(2) - np.logaddexp(0, -2 * rho)
        else:
            time = time - np.log(2) + np.logaddexp(0, -2 * rho)
            lasting = time + 2 * rho - np.log(2)
            own, rho = np.logaddexp(own, lasting), (lasting - own) / 2
        found = {"delta2": np.logaddexp(spatial, own), "time2": time, "time_rho": rho}
        found["phi"] = spatial - own
        return {name: found.get(name, x) for name, x in coordinates.items()}

    def common(self, options: Options, areas: Areas) -> tuple[Part, ...]:
        """The walk that all areas share, unless the covariates give each time its own level."""
        steps = self.cells.steps[self.cells.slot.codes].repeat(len(areas) // len(self.cells.labels))
        level, X = np.sin(1.0 + steps**2), areas.X / np.abs(areas.X).max(axis=0).clip(1e-300)
        explained = np.allclose(X @ np.linalg.lstsq(X, level)[0], level, atol=1e-8)
        # Covariates that are as many as the rows explain anything.
        if (explained and 2 * X.shape[1] < len(X)) or not self.given.common:
            return ()
        return (CommonWalk(*Effect.read_prior(options, areas), steps, self.span),)

    def orders(self, orders: Orders, scaled: Scaled, known: Mask) -> Orders:
        spare = (known.sum() - scaled.X.shape[1] * scaled.flat_beta) / 2
        time2 = spare + orders.shape + min(orders.shape, 0)
        return replace(orders, variables=orders.variables | {"time2": time2})


@dataclass(frozen=True, eq=False)
class CommonWalk(Effect):
    """Without it, whatever moves all areas alike would make them all miss together."""

    # By cell.
    steps: Codes
    span: int

    def settings(self) -> dict[str, str]:
        return {"Common to all areas": "a random walk over time"}

    def variables(self, scaled: Scaled) -> list[Variable]:
        return [Variable("common2", scaled.effect_unit**2)]

    def parameters(self, scaled: Scaled, prior: VariancePrior) -> list[Parameter]:
        return [Variance("common2", self.prior, scaled.effect_unit)]

    def fields(self, scaled: Scaled) -> list[Field]:
        """It adds up to zero over the times that have data, which leaves β its meaning."""
        nodes, size = self.steps[:, None] + np.arange(self.span), int(self.steps.max()) + self.span
        differences = sparse.eye_array(size - 1, size, k=1) - sparse.eye_array(size - 1, size)
        seen = sparse.csr_array(1.0 * np.isin(np.arange(size), nodes[scaled.sampled])[None])
        terms = [differences.T @ differences + 1e-10 * sparse.eye_array(size)]

        def precision(values: Values) -> Precision:
            return [1 / values["common2"]], (1 - size) * np.log(values["common2"])

        loading = scaled.loading[:, None] / self.span
        return [Field("shared", nodes, terms, precision, loading, constraints=seen)]

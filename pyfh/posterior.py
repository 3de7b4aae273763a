"""Draws and their summary, shared by every sampler."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pyfh import diagnostics
from pyfh._schedule import MAX_RHAT, MIN_ESS
from pyfh.diagnostics._summaries import summaries
from pyfh.errors import ConvergenceWarning, InputError, listing, warn

if TYPE_CHECKING:
    import xarray
    from matplotlib.figure import Figure

Array = NDArray[np.float64]

BLOCK_VALUES = 1 << 17


def tail_probabilities(level: float) -> tuple[float, float]:
    """The quantiles that bound a central interval."""
    if not 0 < level < 1:
        raise InputError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    return (1 - level) / 2, (1 + level) / 2


def column_blocks(rows: int, columns: int) -> Iterator[slice]:
    """Slices of columns that are small enough to copy and to stay in the cache."""
    width = max(8, BLOCK_VALUES // max(rows, 1))
    return (slice(start, start + width) for start in range(0, columns, width))


def shortest(limits: Array, bounds: Array) -> Array:
    """The central interval, or one that starts at a bound if that is shorter.

    ``limits`` are the central one's, and then the far ends of those from above and from below.
    """
    choices = np.array([limits[:2], [bounds[0], limits[3]], [limits[2], bounds[1]]])
    best = (choices[:, 1] - choices[:, 0]).argmin(axis=0)
    return choices[best, :, np.arange(len(best))].T


def describe(draws: Array, level: float = 0.95, bounds: Array | None = None) -> dict[str, Array]:
    """Mean, sd, median and central interval of each quantity in (chain, draw, quantity).

    Given rows of lower and upper ``bounds``, an interval starts at one if that makes it shorter.
    """
    flat = np.asarray(draws, float).reshape(draws.shape[0] * draws.shape[1], -1)
    shares = [0.5, *tail_probabilities(level), *([] if bounds is None else [1 - level, level])]
    out = summaries(flat, shares)
    if bounds is not None:
        out[3:5] = shortest(out[3:], bounds)
    return dict(zip(("mean", "sd", "median", "ci_low", "ci_high"), out[:5], strict=True))


@lru_cache(maxsize=64)
def _names(names: tuple[str, ...]) -> pd.Index:
    return pd.Index(names)


def frame(columns: Mapping[str, Array], rows: pd.Index | Sequence[str]) -> pd.DataFrame:
    """A table of floats. In a batch the same names recur, and pandas is slow to index them."""
    index = rows if isinstance(rows, pd.Index) else _names(tuple(rows)).copy()
    values = np.array(list(columns.values()), float).T
    return pd.DataFrame(values, index, _names(tuple(columns)).copy(), copy=False)


def _stacked(series: Mapping[str, Array]) -> Array:
    """As (chain, draw, quantity), with each quantity's draws together in memory."""
    return np.array(list(series.values())).transpose(1, 2, 0)


def summary_columns(series: Mapping[str, Array], level: float = 0.95) -> dict[str, Array]:
    """The columns of the posterior table of some (chain, draw) arrays."""
    draws = _stacked(series)
    rhat, ess = diagnostics.rhat_ess(draws)
    columns = {"geweke_p": diagnostics.geweke_p(draws), "ess": ess, "rhat": rhat}
    return describe(draws, level) | columns


def summarise(series: Mapping[str, Array], level: float = 0.95) -> pd.DataFrame:
    """That table, with a row for each array."""
    return frame(summary_columns(series, level), list(series))


def convergence_problem(series: Mapping[str, Array]) -> str | None:
    """Say which quantities miss R-hat ≤ 1.01 or ESS ≥ 400; one that never moves misses both."""
    if not series:
        return None
    rhat, ess = diagnostics.rhat_ess(_stacked(series))
    failing = (~((rhat <= MAX_RHAT) & (ess >= MIN_ESS))).nonzero()[0]
    if not failing.size:
        return None
    names = list(series)
    worst_first = failing[np.argsort(np.nan_to_num(ess[failing]))]
    details = [
        f"{names[i]} (R-hat {rhat[i]:.3f}, ESS {ess[i]:,.0f})"
        if np.isfinite(rhat[i] + ess[i])
        else f"{names[i]} (too few distinct draws to judge)"
        for i in worst_first
    ]
    return (
        f"The chains have not converged for {listing(details, most=4)}; "
        f"publishable draws have R-hat ≤ {MAX_RHAT} and ESS ≥ {MIN_ESS}."
    )


class Displayed:
    """A result that shows as a heading, its summary table and its notes."""

    def summary(self) -> pd.DataFrame:
        raise NotImplementedError

    def _heading(self) -> str:
        raise NotImplementedError

    def _notes(self) -> list[str]:
        return []

    def _shown(self) -> pd.DataFrame:
        formats = {"ess": "{:,.0f}", "rhat": "{:.3f}", "geweke_p": "{:.2f}"}
        return self.summary().apply(
            lambda column: column.map(formats.get(str(column.name), "{:.6g}").format)
        )

    def __repr__(self) -> str:
        return "\n".join([self._heading(), self._shown().to_string(max_rows=40), *self._notes()])

    def _repr_html_(self) -> str:
        notes = "".join(f"<p>{escape(note)}</p>" for note in self._notes())
        return f"<p><b>{escape(self._heading())}</b></p>{self._shown().to_html(max_rows=40)}{notes}"


class Posterior(Displayed):
    """Draws from one or more chains.

    ``arrays`` maps each variable to a (chain, draw) or (chain, draw, k) array, and ``labels``
    gives each of the latter its dimension's name and k labels. ``info`` records the run (seed,
    burn, thin, ...) in plain numbers and text. A subclass overrides ``parameters`` to choose the
    rows of the summary.
    """

    remedy = "Ask for more draws, or a larger burn and thin."

    def __init__(
        self,
        arrays: Mapping[str, Array],
        labels: Mapping[str, tuple[str, Sequence[Any] | pd.Index]],
        info: Mapping[str, Any],
    ) -> None:
        self.arrays = dict(arrays)
        self.labels = dict(labels)
        self.info = dict(info)

    @cached_property
    def draws(self) -> "xarray.Dataset":
        """Every variable, as (chain, draw, ...), ready for ArviZ."""
        import xarray

        chains, draws = next(iter(self.arrays.values())).shape[:2]
        coords = {dimension: np.asarray(names) for dimension, names in self.labels.values()}
        return xarray.Dataset(
            {
                name: (("chain", "draw", *self.labels.get(name, ())[:1]), values)
                for name, values in self.arrays.items()
            },
            {"chain": np.arange(chains), "draw": np.arange(draws), **coords},
        )

    def _series(self, variables: Iterable[str]) -> dict[str, Array]:
        """Some variables as (chain, draw) arrays, by label."""
        series: dict[str, Array] = {}
        for name in variables:
            values = self.arrays[name]
            if name in self.labels:
                series |= {str(k): values[..., i] for i, k in enumerate(self.labels[name][1])}
            else:
                series[name] = values
        return series

    def parameters(self) -> dict[str, Array]:
        """The (chain, draw) arrays that the summary and the plots show."""
        return self._series(self.arrays)

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Mean, sd, median, central interval, Geweke's p, bulk ESS and R-hat of each parameter.

        ``geweke_p`` is the smallest two-sided p of the chains, times their number.
        """
        return summarise(self.parameters(), level)

    def _monitored(self) -> dict[str, Array]:
        """The (chain, draw) arrays that decide convergence."""
        return self.parameters()

    @cached_property
    def convergence_problem(self) -> str | None:
        """Why the draws are not fit to publish and what to do, or None."""
        problem = convergence_problem(self._monitored())
        return problem and f"{problem} {self.remedy}"

    @property
    def converged(self) -> bool:
        """Whether R-hat ≤ 1.01 and ESS ≥ 400."""
        return self.convergence_problem is None

    def warn_unless_converged(self) -> None:
        if self.convergence_problem:
            warn(self.convergence_problem, ConvergenceWarning)

    def _plot(self, kind: str, names: str | Sequence[str] | None) -> "Figure":
        from pyfh.plots import chains

        series = self.parameters()
        if names is not None:
            known = self._series(self.arrays) | series
            wanted = [names] if isinstance(names, str) else [str(name) for name in names]
            if unknown := [name for name in wanted if name not in known]:
                raise InputError(f"No draws of {listing(unknown)}; choose from {listing(known)}.")
            series = {name: known[name] for name in wanted}
        return getattr(chains, kind)(series)

    def plot_trace(self, names: str | Sequence[str] | None = None) -> "Figure":
        """Each chain's draws in order, for the parameters or for ``names``."""
        return self._plot("trace", names)

    def plot_density(self, names: str | Sequence[str] | None = None) -> "Figure":
        """Marginal densities."""
        return self._plot("density", names)

    def plot_autocorrelation(self, names: str | Sequence[str] | None = None) -> "Figure":
        """Autocorrelation against lag."""
        return self._plot("autocorrelation", names)

    def plot_running_mean(self, names: str | Sequence[str] | None = None) -> "Figure":
        """Each chain's mean so far."""
        return self._plot("running_mean", names)

    def plot_pairs(self, names: str | Sequence[str] | None = None) -> "Figure":
        """Every pair of parameters against each other."""
        return self._plot("pairs", names)

    def _heading(self) -> str:
        chains, draws = next(iter(self.arrays.values())).shape[:2]
        return f"{chains} chain{'s' * (chains > 1)} of {draws:,} draws"

    def _notes(self) -> list[str]:
        return [self.convergence_problem] if self.convergence_problem else []

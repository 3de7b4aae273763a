"""Pictures of Markov chains. `series` maps a label to an array of shape (chain, draw)."""

from collections.abc import Callable, Mapping

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from pyfh.errors import InputError, TooLargeError
from pyfh.plots import literal, panels

Series = Mapping[str, ArrayLike]

MOST_PANELS = 60
MOST_PAIRED = 12
# More points than these in a panel cost time and show nothing new.
_LINE_POINTS = 4000
_SCATTER_POINTS = 4000
_BINS = 256


def trace(series: Series) -> Figure:
    """Each chain's draws in order. Chains that have mixed overlap in one even band."""

    def draw(axes: Axes, chains: np.ndarray) -> None:
        for chain in chains:
            shown = _extremes(chain)
            axes.plot(shown + 1, chain[shown], linewidth=0.5, alpha=0.75)

    return _panel_each(series, draw, "draw")


def density(series: Series) -> Figure:
    """A kernel density estimate for each chain. Chains that have mixed agree."""

    def draw(axes: Axes, chains: np.ndarray) -> None:
        # A few far draws would squeeze the bulk into one bin.
        low, high = np.quantile(chains, [0.0005, 0.9995])
        for i, chain in enumerate(chains):
            if np.ptp(chain) > 0 and high - low > _BINS * np.spacing(max(-low, high)):
                axes.plot(*_smoothed(chain, low, high), color=f"C{i}", linewidth=1)
            else:
                axes.axvline(np.median(chain), color=f"C{i}", linewidth=1)
        axes.set_ylim(bottom=0)
        axes.set_yticks([])

    return _panel_each(series, draw, "")


def autocorrelation(series: Series, lags: int = 50) -> Figure:
    """Each chain's autocorrelation up to `lags`. It falls to zero fast when mixing is good."""
    if lags < 1:
        raise InputError(f"lags must be at least 1, not {lags}")

    def draw(axes: Axes, chains: np.ndarray) -> None:
        axes.axhline(0, color="0.6", linewidth=0.8)
        for chain in chains:
            axes.plot(_autocorrelation(chain)[: lags + 1], linewidth=1)
        axes.set_ylim(min(axes.get_ylim()[0], -0.1), 1.05)

    return _panel_each(series, draw, "lag")


def running_mean(series: Series) -> Figure:
    """Each chain's mean so far, against the mean of all draws."""

    def draw(axes: Axes, chains: np.ndarray) -> None:
        axes.axhline(chains.mean(), color="0.4", linewidth=0.8, linestyle="--")
        count = np.arange(1, chains.shape[1] + 1)
        for means in chains.cumsum(axis=1) / count:
            shown = _extremes(means)
            axes.plot(count[shown], means[shown], linewidth=1)

    return _panel_each(series, draw, "draw")


def pairs(series: Series) -> Figure:
    """A scatter plot of every pair, coloured by chain, with histograms on the diagonal."""
    arrays = _checked(series, MOST_PAIRED)
    if len({chains.shape for chains in arrays.values()}) > 1:
        raise InputError("a pair plot needs the same number of chains and draws in every series")
    count = len(arrays)
    side = max(4.0, 1.9 * count)
    figure = plt.figure(figsize=(side, side), layout="constrained")
    for row, (y_label, y) in enumerate(arrays.items()):
        step = max(1, y.size // _SCATTER_POINTS)
        for column, (x_label, x) in enumerate(list(arrays.items())[: row + 1]):
            axes = figure.add_subplot(count, count, row * count + column + 1)
            if row == column:
                edges = np.unique(np.linspace(x.min(), x.max(), 41))
                axes.hist(x.ravel(), bins=edges.tolist() if len(edges) > 1 else 1, color="0.55")
                axes.set_yticks([])
            else:
                for xs, ys in zip(x[:, ::step], y[:, ::step], strict=True):
                    axes.plot(xs, ys, ".", markersize=2, alpha=0.4, rasterized=True)
                axes.tick_params(labelleft=column == 0)
                axes.set_ylabel(y_label if column == 0 else "")
            axes.tick_params(labelbottom=row == count - 1)
            axes.set_xlabel(x_label if row == count - 1 else "")
    return figure


def _checked(series: Series, most: int) -> dict[str, np.ndarray]:
    if not series:
        raise InputError("there is nothing to plot: name at least one quantity")
    if len(series) > most:
        raise TooLargeError(f"{len(series):,} quantities do not fit in a figure; choose {most}")
    arrays = {}
    for label, values in series.items():
        chains = np.asarray(values, dtype=float)
        if chains.ndim != 2 or not chains.size:
            raise InputError(f"{label} has shape {chains.shape}; a plot needs (chain, draw)")
        if not np.isfinite(chains).all():
            raise InputError(f"{label} has draws that are missing or infinite; leave it out")
        arrays[literal(label)] = chains
    return arrays


def _panel_each(series: Series, draw: Callable[[Axes, np.ndarray], None], x_label: str) -> Figure:
    arrays = _checked(series, MOST_PANELS)
    figure, grid = panels(len(arrays), columns=2 if len(arrays) == 4 else 3)
    for axes, (label, chains) in zip(grid, arrays.items(), strict=True):
        draw(axes, chains)
        axes.set(title=label, xlabel=x_label)
    return figure


def _extremes(values: np.ndarray) -> np.ndarray:
    """Which points draw a long line: each stretch's lowest and highest, so no excursion is lost."""
    if len(values) <= _LINE_POINTS:
        return np.arange(len(values))
    width = -(-2 * len(values) // _LINE_POINTS)
    stretches = np.pad(values, (0, -len(values) % width), mode="edge").reshape(-1, width)
    first = width * np.arange(len(stretches))
    ends = [0, len(values) - 1]
    return np.unique(np.r_[ends, first + stretches.argmin(1), first + stretches.argmax(1)])


def _smoothed(chain: np.ndarray, low: float, high: float) -> tuple[np.ndarray, np.ndarray]:
    """A binned Gaussian kernel estimate, reflected at the ends so that bounds stay sharp."""
    counts, edges = np.histogram(chain, _BINS, (low, high))
    width = edges[1] - edges[0]
    spread = min(chain.std(), np.ptp(np.quantile(chain, [0.25, 0.75])) / 1.34)
    sd = np.clip(0.9 * spread * len(chain) ** -0.2 / width, 1, _BINS / 4)  # Silverman's rule
    reach = int(4 * sd)
    kernel = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sd) ** 2)
    smooth = np.convolve(np.pad(counts, reach, mode="symmetric"), kernel / kernel.sum(), "valid")
    return edges[:-1] + width / 2, smooth / (len(chain) * width)


def _autocorrelation(chain: np.ndarray) -> np.ndarray:
    if np.ptp(chain) == 0:
        return np.ones(len(chain))
    power = np.abs(np.fft.rfft(chain - chain.mean(), 2 * len(chain))) ** 2
    covariance = np.fft.irfft(power)[: len(chain)]
    return covariance / covariance[0]

"""The rough shape of the posterior of β and δ², from which the general engine proposes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pyfh.posterior import Array
from pyfh.sae.engines._guide import Laplace
from pyfh.sae.engines._leaps import Outline
from pyfh.sae.engines.grid import cover

# A proposal need not reach far, but it must be wider than the posterior.
_NEGLIGIBLE, _FLATTENING, _LIMITS = 9.0, 0.8, (-24.0, 16.0)
_CELLS_PER_NODE = 4
# Refine until importance sampling from the outline is this efficient, or for this many rounds.
_EFFICIENCY, _ROUNDS = 0.4, 4
_DF = 3


@dataclass(frozen=True)
class _Shape:
    """At each node of log δ²: its log density, and β's centre and a root of its covariance."""

    nodes: Array
    heights: Array
    centres: Array
    roots: Array

    def chances(self) -> Array:
        cells = np.arange(_CELLS_PER_NODE * (len(self.nodes) - 1))
        fine = np.interp((cells + 0.5) / _CELLS_PER_NODE, np.arange(len(self.nodes)), self.heights)
        chances = np.exp(np.maximum(_FLATTENING * (fine - fine.max()), -30))
        return chances / chances.sum()


def find_outline(laplace: Laplace, areas: int, p: int, rng: np.random.Generator) -> Outline:
    shape, tilts = _by_laplace(laplace, areas, p)
    rough = False
    for _ in range(_ROUNDS):
        shape, efficiency = _refined(shape, laplace, rng, 2 if rough else 1)
        if not efficiency < _EFFICIENCY:
            break
        rough = True
    # The kernels take the precision's Cholesky factor, with its diagonal inverted.
    inverse = np.linalg.inv(shape.roots)
    factor = np.linalg.qr(inverse).R.swapaxes(1, 2)
    diagonal = np.einsum("kii->ki", factor)
    factor *= np.sign(diagonal)[:, None, :]
    diagonal[:] = 1 / diagonal
    return Outline(shape.nodes, shape.centres, factor.copy(), shape.chances(), tilts, rough)


def _by_laplace(laplace: Laplace, areas: int, p: int) -> tuple[_Shape, Array]:
    """The shape from β's mode and curvature at each node, and the tilts at the highest."""
    modes: dict[float, Array] = {0.0: np.zeros(p)}
    factors: dict[float, Array] = {}

    def climb(nodes: Sequence[float], start: Array) -> Array:
        beta, factor = np.tile(start, (len(nodes), 1)), np.empty((len(nodes), p, p))
        values = laplace.fit(np.exp(nodes), beta, factor)
        sound = np.isfinite(values)
        factor[~sound] = np.eye(p)
        modes.update(zip(nodes, beta, strict=True))
        factors.update(zip(nodes, factor, strict=True))
        return np.where(sound, values, -1e300)

    def evaluate(nodes: Array) -> Array:
        # Outwards from δ² = 1, each node starting from its neighbour's mode.
        values = np.empty(len(nodes))
        for side in (np.flatnonzero(nodes < 0)[::-1], np.flatnonzero(nodes >= 0)):
            if side.size:
                known = np.array(list(modes))
                nearest = known[np.abs(known - nodes[side[0]]).argmin()]
                values[side] = climb(nodes[side].tolist(), modes[nearest])
        return values[None]

    # No posterior of log δ² is narrower than its sd when θ is known.
    finest = np.sqrt(8 / areas)
    nodes, _, (values,) = cover(
        evaluate, -9, 6, widest=0.5, finest=finest, bend=1, negligible=_NEGLIGIBLE, limits=_LIMITS
    )
    centres, factor = (np.array([table[x] for x in nodes]) for table in (modes, factors))
    diagonal = np.einsum("kii->ki", factor)
    diagonal[:] = 1 / diagonal
    shape = _Shape(nodes, values, centres, np.linalg.inv(np.tril(factor)).swapaxes(1, 2))
    climb([nodes[values.argmax()]], centres[values.argmax()])
    return shape, np.nan_to_num(laplace.tilts())


def _refined(
    shape: _Shape, laplace: Laplace, rng: np.random.Generator, effort: int
) -> tuple[_Shape, float]:
    """Match the moments of an importance sample, and give that sample's efficiency.

    Beside a close bound the density of β is a slope that ends in a cliff, and the curvature at its
    mode makes it look far too narrow. Neighbouring nodes share their draws.
    """
    p = shape.centres.shape[1]
    count = effort * (100 + 30 * min(p, 10))
    chances = np.exp(0.5 * (shape.heights - shape.heights.max()))
    node = np.searchsorted(chances.cumsum() / chances.sum(), (np.arange(count) + 0.5) / count)
    df = _DF + p // 2
    z = rng.standard_normal((count, p)) / np.sqrt(rng.chisquare(df, (count, 1)) / df)
    beta = shape.centres[node] + np.einsum("kij,kj->ki", shape.roots[node], z)
    log_weights = laplace.heights(np.exp(shape.nodes[node]), beta) - shape.heights[node]
    log_weights += np.linalg.slogdet(shape.roots)[1][node]
    log_weights += (df + p) / 2 * np.log1p(np.square(z).sum(axis=1) / df)
    if not np.isfinite(log_weights.max()):
        return shape, np.nan
    # Truncation keeps one draw from deciding everything.
    weights = np.exp(log_weights - log_weights.max())
    overall = weights * chances[node]
    efficiency = overall.sum() ** 2 / (overall @ overall) / count
    if efficiency >= _EFFICIENCY:
        return shape, efficiency
    weights = np.minimum(weights, np.sqrt(count) * weights.mean())

    # A node beyond the draws follows the last one that has some.
    gaps = np.clip(np.arange(len(chances)), node[0], node[-1])[:, None] - node
    near = np.exp(-0.5 * (gaps / (0.5 * node.std() + 0.5)) ** 2)
    shares = near * weights + 1e-300
    level = shares.sum(axis=1) / near.sum(axis=1)
    shares /= shares.sum(axis=1, keepdims=True)
    # The old shape counts for a few draws.
    trust = 1 / (1 + (p + 2) * np.square(shares).sum(axis=1))
    mean = trust[:, None] * (shares @ z)
    second = (shares @ (z[:, :, None] * z[:, None]).reshape(count, -1)).reshape(-1, p, p)
    second = np.eye(p) + trust[:, None, None] * (second - np.eye(p))
    root = np.linalg.cholesky(second - mean[:, :, None] * mean[:, None])
    better = replace(
        shape,
        heights=shape.heights + np.log(level),
        centres=shape.centres + np.einsum("kij,kj->ki", shape.roots, mean),
        roots=shape.roots @ root,
    )
    return better, efficiency

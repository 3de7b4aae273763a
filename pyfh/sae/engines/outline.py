"""The rough shape of the posterior of β and δ², from which the general engine proposes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from pyfh.posterior import Array
from pyfh.sae.engines._guide import Laplace
from pyfh.sae.engines._leaps import Outline
from pyfh.sae.engines.grid import cover

# A proposal need not reach far, but it must be wider than the posterior.
_NEGLIGIBLE, _FLATTENING, _LIMITS = 9.0, 0.8, (-24.0, 16.0)
_CELLS_PER_NODE = 4
# Laplace's shape can stand if importance sampling from it is this efficient. Any other is refined
# for several rounds, since the efficiency says little of the tails.
_EFFICIENCY, _ROUNDS = 0.4, 4
_DF = 3
_FAILED = -1e300
# The length of an added tail, in log δ².
_TAIL = 4.0


@dataclass(frozen=True)
class Shape:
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

    def extended(self) -> "Shape":
        """With a longer tail towards δ² = 0. Laplace's method underrates the density there beside
        close bounds, and a chain that strays beyond the nodes cannot leap back.
        """
        step = self.nodes[1] - self.nodes[0]
        places = np.arange(-min(round(_TAIL / step), len(self.nodes)), len(self.nodes))
        nodes, nearest = self.nodes[0] + step * places, np.maximum(places, 0)
        heights = self.heights[nearest] + nodes - self.nodes[nearest]
        return Shape(nodes, heights, self.centres[nearest], self.roots[nearest])


#: The log posterior density, up to a constant, at values of δ² and rows of β.
Heights = Callable[[Array, Array], Array]


def find_outline(
    shape: Shape, heights: Heights, rng: np.random.Generator, *, cheap: bool, bent: bool
) -> Outline:
    """Refine a first shape by importance sampling, with more draws if heights are ``cheap``.

    A ``bent`` posterior is always refined: a sample that misses its arms looks efficient.
    """
    rough, count = False, 100 + 30 * min(shape.centres.shape[1], 10)
    for _ in range(_ROUNDS):
        enough = np.inf if rough or bent else _EFFICIENCY
        better = _refined(shape, heights, rng, count * (1 + rough) * (1 + 2 * cheap), enough)
        if better is None:
            break
        shape, rough = better, True
    shape = shape.extended()
    # The kernels take the precision's Cholesky factor, with its diagonal inverted.
    inverse = np.linalg.inv(shape.roots)
    factor = np.linalg.qr(inverse).R.swapaxes(1, 2)
    diagonal = np.einsum("kii->ki", factor)
    factor *= np.sign(diagonal)[:, None, :]
    diagonal[:] = 1 / diagonal
    return Outline(shape.nodes, shape.centres, factor.copy(), shape.chances(), rough)


def by_laplace(laplace: Laplace, areas: int, p: int) -> tuple[Shape, Array]:
    """The shape from β's mode and curvature at each node, and the tilts at the highest."""
    modes: dict[float, Array] = {0.0: np.zeros(p)}
    factors: dict[float, Array] = {}
    found: list[float] = []

    def climb(nodes: Sequence[float], start: Array) -> Array:
        beta, factor = np.tile(start, (len(nodes), 1)), np.empty((len(nodes), p, p))
        values = laplace.fit(np.exp(nodes), beta, factor)
        sound = np.isfinite(values)
        factor[~sound] = np.eye(p)
        modes.update(zip(nodes, beta, strict=True))
        factors.update(zip(nodes, factor, strict=True))
        found.extend(compress(nodes, sound))
        return np.where(sound, values, _FAILED)

    def nearest(node: float) -> Array:
        return modes[min(found, key=lambda x: abs(x - node), default=0.0)]

    def evaluate(nodes: Array) -> Array:
        # Outwards from δ² = 1, each node starting from its neighbour's mode.
        values = np.empty(len(nodes))
        for side in (np.flatnonzero(nodes < 0)[::-1], np.flatnonzero(nodes >= 0)):
            if side.size:
                values[side] = climb(nodes[side].tolist(), nearest(nodes[side[0]]))
        # The guide can fail at a start that is far from the mode, and cut the outline short.
        for k in np.argsort(np.abs(nodes - nodes[values.argmax()])):
            if values[k] == _FAILED:
                (values[k],) = climb([nodes[k]], nearest(nodes[k]))
        return values[None]

    # No posterior of log δ² is narrower than its sd when θ is known.
    finest = np.sqrt(8 / areas)
    nodes, _, (values,) = cover(
        evaluate, -9, 6, widest=0.5, finest=finest, bend=1, negligible=_NEGLIGIBLE, limits=_LIMITS
    )
    centres, factor = (np.array([table[x] for x in nodes]) for table in (modes, factors))
    diagonal = np.einsum("kii->ki", factor)
    diagonal[:] = 1 / diagonal
    shape = Shape(nodes, values, centres, np.linalg.inv(np.tril(factor)).swapaxes(1, 2))
    climb([nodes[values.argmax()]], centres[values.argmax()])
    return shape, np.nan_to_num(laplace.tilts())


def _refined(
    shape: Shape, heights: Heights, rng: np.random.Generator, count: int, enough: float
) -> Shape | None:
    """Match the moments of an importance sample, unless its efficiency is already ``enough``.

    Beside a close bound the density of β is a slope that ends in a cliff, and the curvature at its
    mode makes it look far too narrow.
    """
    p = shape.centres.shape[1]
    chances = np.exp(0.4 * (shape.heights - shape.heights.max()))
    node = np.searchsorted(chances.cumsum() / chances.sum(), (np.arange(count) + 0.5) / count)
    df = _DF + p // 2
    z = rng.standard_normal((count, p)) / np.sqrt(rng.chisquare(df, (count, 1)) / df)
    beta = shape.centres[node] + np.einsum("kij,kj->ki", shape.roots[node], z)
    volumes = np.linalg.slogdet(shape.roots)[1]
    log_weights = heights(np.exp(shape.nodes)[node], beta) + (volumes - shape.heights)[node]
    log_weights += (df + p) / 2 * np.log1p(np.einsum("ki,ki->k", z, z) / df)
    if not np.isfinite(log_weights.max()):
        return None
    weights = np.exp(log_weights - log_weights.max())
    overall = weights * chances[node] ** 1.5
    if overall.sum() ** 2 / (overall @ overall) / count >= enough:
        return None
    # Truncation keeps one draw from deciding everything.
    weights = np.minimum(weights, np.sqrt(count) * weights.mean()) + 1e-100

    # Neighbouring nodes share their draws. One beyond the draws follows the last that has some.
    drawn, firsts, counts = np.unique(node, return_index=True, return_counts=True)
    within = np.clip(np.arange(len(chances)), node[0], node[-1])
    near = np.exp(-0.5 * ((within[:, None] - drawn) / (0.4 * node.std() + 0.5)) ** 2)
    origin = weights @ beta / weights.sum()
    rows = np.column_stack([np.ones(count), beta - origin])
    sums = np.add.reduceat(np.einsum("k,ki,kj->kij", weights, rows, rows), firsts)
    mass = near @ sums[:, 0, 0]
    shares = near / mass[:, None]
    # β's centre is about a straight line in δ², here relative to each node's own.
    u = np.expm1(np.minimum(shape.nodes[drawn] - shape.nodes[within, None], 10))
    moments = (shares @ sums.reshape(len(drawn), -1)).reshape(-1, p + 1, p + 1)
    mean, with_u = moments[:, 0, 1:], (shares * u) @ sums[:, 0]
    cross = with_u[:, 1:] - with_u[:, :1] * mean
    spread = (shares * u * u) @ sums[:, :1, 0] - with_u[:, :1] ** 2
    slope = cross / (1.02 * np.abs(spread) + 1e-9)
    centres = origin + mean - slope * with_u[:, :1] + shape.centres - shape.centres[within]
    covariance = moments[:, 1:, 1:] - _outer(mean, mean) - _outer(cross, slope)

    # The old shape counts for a few draws.
    doubt = (p + 2) * (shares * shares) @ np.add.reduceat(weights * weights, firsts)
    doubt = (doubt / (1 + doubt))[:, None]
    shift, old = shape.centres - centres, shape.roots @ shape.roots.swapaxes(1, 2)
    covariance += doubt[..., None] * (
        old + (1 - doubt[..., None]) * _outer(shift, shift) - covariance
    )
    try:
        roots = np.linalg.cholesky(covariance)
    except np.linalg.LinAlgError:
        # Draws that lie very far apart leave nothing of the narrowest direction but rounding.
        return shape
    growth = np.linalg.slogdet(roots)[1] - volumes
    level = near @ (sums[:, 0, 0] * np.exp(-growth[drawn])) / (near @ counts)
    return Shape(
        shape.nodes, shape.heights + growth + np.log(level), centres + doubt * shift, roots
    )


def _outer(a: Array, b: Array) -> Array:
    return a[:, :, None] * b[:, None]

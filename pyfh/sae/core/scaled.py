"""The model on a scale where its numbers are near 1 and its design is orthonormal.

θ = offset + unit·θ', β = origin + basis·β' and δ = scale·δ'. The offset is a rough fit, so the
kernels see residuals, and results follow any change of units or shift to rounding error.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from types import SimpleNamespace

import numpy as np

from pyfh._kernels import ROW, aligned
from pyfh.errors import InputError, listing
from pyfh.posterior import Array
from pyfh.sae.core.areas import Areas
from pyfh.sae.core.priors import Normal, Shrunken
from pyfh.sae.inputs.columns import Groups, Mask

# The sampling variance of an area with no direct estimate.
UNSAMPLED = 1e100
# That of an exact area: with any less, rounding in its residual would pass for data.
EXACT = 1e-24
# Below this ratio of singular values, coefficients would keep under half of their digits.
COLLINEAR = 1e-7


@dataclass(frozen=True, eq=False)
class Scaled:
    """``active`` areas inform the parameters: they are sampled or constrained."""

    y: Array
    variance: Array
    X: Array
    active: Mask
    offset: Array
    unit: Array
    origin: Array
    basis: Array
    scale: float
    # The unit of an effect that several areas share.
    effect_unit: float
    # How much of such an effect each standardised area has.
    loading: Array
    # A normal prior on β', as its mean and its precision.
    beta_mean: Array | None
    beta_precision: Array | None
    # Whether X is orthonormal, and whether a horseshoe shrinks many or collinear columns.
    orthonormal: bool = True
    wide: bool = False

    @cached_property
    def determined(self) -> Array:
        """X; or if records or a horseshoe tell β, the combinations that owe most to the areas."""
        if self.orthonormal or self.beta_precision is None:
            return self.X
        information = self.X.T / (1 + self.variance) @ self.X
        root = np.linalg.inv(np.linalg.cholesky(information + self.beta_precision)).T
        shares, axes = np.linalg.eigh(root.T @ information @ root)
        return self.X @ root @ axes[:, shares >= min(0.5, shares[-1])]

    @property
    def flat_beta(self) -> bool:
        return self.beta_precision is None

    @cached_property
    def sampled(self) -> Mask:
        return self.variance < UNSAMPLED

    @cached_property
    def size(self) -> int:
        """The number of areas with padding."""
        return -(-len(self.y) // ROW) * ROW

    def pad(self, values: Array | Mask, fill: float = 0.0) -> Array:
        padded = np.empty((self.size, *values.shape[1:]))
        padded[: len(values)], padded[len(values) :] = values, fill
        return padded

    @cached_property
    def padded(self) -> SimpleNamespace:
        """The arrays of a kernel's state (see ``areas.h``)."""
        mean, precision = self.beta_mean, self.beta_precision
        # A kernel reads the first areas of each column, and then the next.
        design = aligned(self.size, self.X.shape[1]).reshape(-1, self.X.shape[1], ROW)
        design[:] = self.pad(self.X).reshape(-1, ROW, self.X.shape[1]).mT
        rows = aligned(3, self.size)
        rows[1] = UNSAMPLED
        rows[:, : len(self.y)] = self.y, self.variance, self.active
        return SimpleNamespace(
            design=design.ravel(),
            direct=rows[0],
            variance=rows[1],
            active=rows[2],
            beta_precision=None if precision is None else precision.ravel(),
            beta_pull=None if precision is None or mean is None else precision @ mean,
        )

    def standardise(self, theta: Array) -> Array:
        return (theta - self.offset) / self.unit

    def coefficients(self, beta: Array) -> Array:
        """Of β' along the last axis. Each coefficient's values come out together in memory."""
        rows = self.basis @ beta.reshape(-1, len(self.origin)).T
        rows += self.origin[:, None]
        return rows.T.reshape(beta.shape)


def _axes(matrix: Array) -> tuple[Array, Array]:
    """The singular values, largest first, and the right singular vectors as columns."""
    _, singular, rotation = np.linalg.svd(np.linalg.qr(matrix, mode="r"))
    # Rounding must not decide a sign, or a change of units would change the draws.
    signs = np.copysign(1, rotation @ (1 / (np.arange(len(rotation)) + np.pi)))
    return np.append(singular, np.zeros(len(rotation) - len(singular))), rotation.T * signs


def _orthonormaliser(rows: Array) -> Array:
    """The triangular matrix that makes these rows' columns orthonormal."""
    root = np.asarray(np.linalg.qr(rows, mode="r"))
    return np.linalg.inv(root * np.sign(root.diagonal())[:, None]).astype(float)


def _orthonormal_basis(areas: Areas) -> tuple[Array, Array]:
    """X/b made orthonormal over the sampled areas, and the matrix that does so."""
    X, sampled, b = areas.X, areas.sampled, areas.effect_scale
    means, centring = np.zeros(X.shape[1]), np.eye(X.shape[1])
    # Centring first keeps a covariate with a large mean from passing for the intercept.
    for j in np.flatnonzero((X[0] == X).all(axis=0) & (X[0] != 0))[:1]:
        first, weights = X[sampled.argmax()], sampled / b**2
        means = (first + weights @ (X - first) / weights.sum()) * (np.arange(len(means)) != j)
        centring[j] -= means / X[0, j]
    centred = (X - means) / b[:, None]
    varies = np.abs(X[sampled] - means).max(axis=0) > 1e-14 * np.abs(X).max(axis=0)
    norms = np.where(varies, np.linalg.norm(centred[sampled], axis=0), np.inf)
    root = np.asarray(np.linalg.qr(centred[sampled] / norms, mode="r"))
    singular = np.linalg.svd(root, compute_uv=False)
    if len(singular) < len(norms) or singular[-1] <= COLLINEAR * singular[0]:
        singular, vectors = _axes(root)
        null = vectors.T[singular <= COLLINEAR * singular[0]]
        involved = np.abs(null).max(axis=0) > 1e-4
        names = [name for name, used in zip(areas.coefficients, involved, strict=True) if used]
        among = "" if areas.sampled.all() else " among the sampled areas"
        problem = "is constant" if len(names) == 1 else "are collinear, or nearly so,"
        raise InputError(
            f"{listing(names, 20)} {problem}{among or ' here'}, so the data cannot determine every "
            "coefficient. Leave a covariate out, merge categories, or give "
            "beta_prior=pyfh.Horseshoe()."
        )
    basis = np.linalg.inv(root * np.sign(root.diagonal())[:, None]) / norms[:, None]
    return centred @ basis, centring @ basis


def _prior_basis(areas: Areas, root: Array) -> tuple[Array, Array]:
    """The same over the sampled areas and the rows of a prior's root together."""
    X = areas.X / areas.effect_scale[:, None]
    typical = median(areas.variances[areas.variances > 0]) or np.nanvar(areas.y) or 1
    basis = _orthonormaliser(np.vstack([X[areas.sampled], root * np.sqrt(typical)]))
    return X @ basis, basis


def median(values: Array) -> float:
    """Zero of no values. For few, NumPy's own takes ten times as long."""
    rising = np.sort(values)
    return (
        float(rising[(len(rising) - 1) // 2] + rising[len(rising) // 2]) / 2 if len(rising) else 0
    )


def _rough_fit(areas: Areas, X: Array, given: Array | None) -> tuple[Array, float]:
    """Coefficients, unless they are ``given``, and a typical size of the residuals.

    The weights of the fit are those that a δ² of the median variance would give.
    """
    sampled, variances = areas.sampled, areas.variances
    X, y = X[sampled], ((areas.y - areas.offset) / (areas.gain * areas.effect_scale))[sampled]
    typical = median(variances[variances > 0])
    if given is None:
        sd = np.sqrt(1 + variances / (typical or 1))
        given = np.linalg.lstsq(X / sd[:, None], y / sd)[0].astype(float)
    residuals = y - X @ given
    return given, float(np.sqrt(typical + median(residuals**2)) or np.abs(residuals).max() or 1)


def between(groups: Groups, X: Array, known: Mask) -> tuple[int, Array]:
    """The number of groups with a known area, and the directions of β that are constant in them."""
    X = X[known]
    _, first, place = np.unique(groups.codes[known], return_index=True, return_inverse=True)
    singular, axes = _axes(X - X[first][place])
    return len(first), axes.T[singular < 1e-9 * np.linalg.norm(X)]


def standardise(areas: Areas, restricted: Mask, beta_prior: Normal | Shrunken | None) -> Scaled:
    sampled, b = areas.sampled, areas.effect_scale
    wide = isinstance(beta_prior, Shrunken) and beta_prior.wide
    size, given = areas.gain * b, None
    if beta_prior is not None and (wide or areas.within is not None):
        mean, root = beta_prior.moments(areas.coefficients)
        X, basis = _prior_basis(areas, root)
        given = np.linalg.solve(basis, getattr(beta_prior, "fit", mean)).astype(float)
    else:
        X, basis = _orthonormal_basis(areas)
    rough, scale = _rough_fit(areas, X, given)
    offset, unit = areas.offset + X @ rough * size, scale * size
    variance = np.minimum(np.maximum(areas.variances / scale**2, EXACT), UNSAMPLED / 2)
    origin = basis @ rough

    # Orthonormal over the active areas, and then turned to the axes of β's precision as δ² → 0.
    # What grows without limit then keeps to its own axes, and Cholesky factors stay accurate.
    active = sampled | restricted
    # The prior's rows stand in for any direction that the areas leave open.
    spare = (given is not None) * 1e-3 * np.eye(X.shape[1])
    change = _orthonormaliser(np.vstack([X[active], spare]))
    # Unequal spare rows break the ties between axes that equal variances would leave.
    ties = np.diag(1e-3 * np.arange(1, X.shape[1] + 1))
    change = change @ _axes(np.vstack([X[sampled] @ change / np.sqrt(variance)[:, None], ties]))[1]
    basis = basis @ change * scale

    beta_mean = beta_precision = None
    if beta_prior is not None:
        mean, root = beta_prior.moments(areas.coefficients)
        beta_mean = np.linalg.solve(basis, mean - origin).astype(float)
        beta_precision = (root @ basis).T @ (root @ basis)
    all_variances = np.full(len(b), UNSAMPLED)
    all_variances[sampled] = variance
    effect_unit = scale * median(b)
    return Scaled(
        y=np.where(sampled, (areas.y - offset) / unit, 0),
        variance=all_variances,
        X=X @ change,
        active=active,
        offset=offset,
        unit=unit,
        origin=origin,
        basis=basis,
        scale=scale,
        effect_unit=effect_unit,
        loading=effect_unit / (scale * b),
        beta_mean=beta_mean,
        beta_precision=beta_precision,
        orthonormal=given is None,
        wide=wide,
    )


def least_squares(scaled: Scaled, weighted: bool) -> tuple[Array, float]:
    """A fit to the sampled areas, and its residual variance s².

    Weighting keeps a few very noisy areas from deciding either.
    """
    X, y = scaled.determined[scaled.sampled], scaled.y[scaled.sampled]
    root = 1 / np.sqrt(1 + weighted * scaled.variance[scaled.sampled])
    fit = np.linalg.lstsq(X * root[:, None], y * root)[0].astype(float)
    squares = np.average((y - X @ fit) ** 2, weights=root**2) * len(y)
    return fit, float(squares) / max(len(y) - len(fit), 1)


def with_unit_information_prior(scaled: Scaled, mean: Array, variance: float) -> Scaled:
    """β ~ N(mean, n·variance·(X'X)⁻¹): as much information as one area holds."""
    X = scaled.X[scaled.sampled]
    return replace(scaled, beta_mean=mean, beta_precision=X.T @ X / (len(X) * variance))

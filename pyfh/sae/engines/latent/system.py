"""A Spec's effects, coefficients, data and totals as one sparse Gaussian, given the parameters."""

from collections.abc import Iterator
from copy import copy
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pyfh.posterior import Array
from pyfh.sae.core._sparse import Factor, aligned
from pyfh.sae.core.sparse import LANES, Form, Matrix, compute, embedded, in_fours
from pyfh.sae.engines.latent.cells import KNOWN, data
from pyfh.sae.engines.latent.prior import prior_of
from pyfh.sae.engines.latent.totals import sums_of
from pyfh.sae.spec import Spec

# A dense block of fewer totals costs a factor little.
_MANY_TOTALS = 100
# A constraint on late nodes is eliminated before them, so its sum needs a variance, however small.
_CONSTRAINT_VARIANCE = 1e-6


class Coupling(NamedTuple):
    """What correlated errors add to the log likelihood: -(η - centre)'matrix(η - centre)/2."""

    matrix: Matrix
    centre: Array

    @classmethod
    def of(cls, spec: Spec, per_sd: Array, centre: Array) -> "Coupling | None":
        """For standardised errors that are ``per_sd``·(η - ``centre``)."""
        if (precision := spec.error_precision) is None:
            return None
        more = embedded(precision - sparse.eye_array(len(spec.areas)), 0, 0, len(centre))
        return cls(sparse.csr_array(more * per_sd * per_sd[:, None]), centre)


class Sites(NamedTuple):
    """Each cell as a Gaussian. With d = η - ``mean``, its log likelihood is
    ``gradient``·d - ``curvature``·d²/2, and it counts towards totals as ``level`` + ``gain``·d.

    The arrays are by cell, or by cell and lane.
    """

    mean: Array
    gradient: Array
    curvature: Array
    level: Array
    gain: Array
    coupling: Coupling | None = None

    def about(self, mean: Array) -> "Sites":
        """The same sites, measured from other means."""
        d = mean - self.mean
        gradient, level = self.gradient - self.curvature * d, self.level + self.gain * d
        return self._replace(mean=mean, gradient=gradient, level=level)

    def in_lanes(self) -> "Sites":
        if self.mean.ndim == 2:
            return self
        return Sites._make(
            [*np.repeat(np.array(self[:5])[..., None], LANES, axis=2), self.coupling]
        )


def data_sites(spec: Spec, least: float = KNOWN) -> Sites:
    """The direct estimates and the cells that constraints fix, with no variance below ``least``."""
    (y, variance), rooms = data(spec), np.zeros(len(sums_of(spec).lower))
    y, precision = np.append(y, rooms), np.append(1 / np.maximum(variance, least), rooms)
    return Sites(y, 0 * y, precision, y, 1 + 0 * y, Coupling.of(spec, np.sqrt(precision), y))


class Moments(NamedTuple):
    """Of linear functions of x, as (function, point). ``from_beta`` is part of ``variance``."""

    mean: Array
    variance: Array
    from_beta: Array


def _late(counted: Matrix) -> list[int]:
    """The few nodes that are ``counted`` in very many totals, as an age group's is in counties'.

    Eliminated before the totals, one would link them all to each other.
    """
    totals, size = counted.shape
    late = np.flatnonzero((counted != 0).sum(axis=0) > _MANY_TOTALS)
    # As full rows they cost size·late²/2, and a dense block of the totals costs totals³/6.
    return late.tolist() if 3 * size * len(late) ** 2 < totals**3 else []


class System:
    """x is the independent nodes, the fields' nodes, the multipliers and β; then comes a 1.

    The multipliers hold the fields' constraints and the totals. `moments` can be asked about the
    cells, and about the ``contrasts`` of θ that are given here.
    """

    def __init__(self, spec: Spec, sites: Sites, contrasts: Matrix = None) -> None:
        self.prior, self.sums, self.scaled = prior, sums, scaled = (
            prior_of(spec),
            sums_of(spec),
            spec.scaled,
        )
        (n, p), rooms = scaled.X.shape, len(sums.variances)
        own = n * bool(prior.independent)
        #: The variances of the independent nodes, for each of the last weights.
        self.shapes = np.zeros((len(prior.independent) + 1, own + rooms))
        self.shapes[:-1, :own], self.shapes[-1, own:] = prior.shapes[:, :own], sums.variances
        #: Where each field's nodes start, and where the last one's end.
        self.starts = own + rooms + np.cumsum([0, *(field.size for field in prior.fields)])
        fields = list(zip(prior.fields, self.starts.tolist(), strict=False))
        held = [(x.constraints, start) for x, start in fields if x.constraints is not None]
        first_sum = self.starts[-1] + sum(rows.shape[0] for rows, _ in held)
        self.multipliers = slice(first_sum, first_sum + len(sums.amounts))
        self.beta = slice(self.multipliers.stop, self.multipliers.stop + p)
        self.size = size = self.beta.stop + 1

        independent = np.arange(n - own, n + rooms)
        blocks: list[Matrix] = [sparse.eye_array(n + rooms, format="csc")[:, independent]]
        blocks += [embedded(x.loadings(), 0, 0, x.size, n + rooms) for x in prior.fields]
        blocks.append(sparse.csr_array((n + rooms, self.beta.start - self.starts[-1])))
        nodes: Matrix = sparse.hstack(blocks, "csr")
        self._nodes = nodes
        self._X = np.vstack([scaled.X, np.zeros((rooms, p))])
        dense = np.pad(self._X, [(0, 0), (0, 1)])
        #: The rows that give each cell's η from (x, 1).
        self.cells: Matrix = sparse.hstack([nodes, sparse.csr_array(dense)], "csr")

        base, row = [sparse.coo_array((size, size))], int(self.starts[-1])
        if scaled.beta_precision is not None:
            base.append(embedded(scaled.beta_precision, self.beta.start, self.beta.start, size))
            base.append(embedded(-scaled.padded.beta_pull[None], size - 1, self.beta.start, size))
        counted = sums.rows @ abs(nodes)
        self.late = _late(counted)
        for rows, start in held:
            base.append(embedded(rows, row, start, size))
            if any(0 <= node - start < rows.shape[1] for node in self.late):
                variances = _CONSTRAINT_VARIANCE * sparse.eye_array(rows.shape[0])
                base.append(embedded(-variances, row, row, size))
            row += rows.shape[0]
        terms = [self._placed(term, x.size, start) for x, start in fields for term in x.terms]
        joined = [abs(nodes)] + [
            embedded(abs(x), 0, 0, n + rooms, x.shape[0]) @ abs(nodes)
            for x in (contrasts, spec.error_precision)
            if x is not None
        ]
        links = [x.T @ x for x in joined] + [embedded(counted, first_sum, 0, size)]
        multipliers = self.beta.start - int(self.starts[-1])
        self.form = Form(base, terms, multipliers, p + 1, links, self.shapes, self.late)
        self.sites, self.base = sites, self._with(sites)

    def _placed(self, term: Matrix, nodes: int, start: int) -> Matrix:
        """A field's term in the whole form. Any rows beyond its nodes are those of β and the 1."""
        term = sparse.coo_array(term)
        places = np.append(start + np.arange(nodes), np.arange(self.beta.start, self.size))
        return sparse.coo_array((term.data, (places[term.row], places[term.col])), (self.size,) * 2)

    @cached_property
    def theta(self) -> Matrix:
        """The areas' rows of ``cells``."""
        return self.cells[: self.prior.areas]

    def theta_and_beta(self) -> Matrix:
        """The rows of θ, and then those of the user's coefficients less their origin."""
        beta = sparse.eye_array(self.size).tocsr()[self.beta]
        return sparse.vstack([self.theta, sparse.csr_array(self.scaled.basis) @ beta])

    @cached_property
    def crossed(self) -> np.ndarray:
        """Where a factor has each entry of x with each coefficient, and then with the 1."""
        dense = self.size - self.beta.start
        first, second = np.divmod(np.arange(self.beta.stop * dense), dense)
        return self.form.locate(first, self.beta.start + second).reshape(-1, dense)

    @cached_property
    def _spreading(self) -> Matrix:
        """From the sites' curvatures, and then their gains, to the entries that join nodes."""
        sums = sparse.coo_array(self.sums.rows)
        loads = sparse.coo_array(self.cells[sums.col])
        places = self.form.locate(self.multipliers.start + sums.row[loads.row], loads.col)
        entries = sums.data[loads.row] * loads.data, (sums.col[loads.row], places)
        gains = sparse.csr_array(entries, (self.cells.shape[0], len(self.form.base)))
        return sparse.vstack([self.form.pairs(self._nodes, lower=True), gains], "csr").T

    def _with(self, sites: Sites) -> Array:
        """The form's fixed part, with these sites, by entry and by lane if they have lanes."""
        mean, gradient, curvature, level, gain = (x.reshape(len(x), -1) for x in sites[:5])
        coupling, lanes = sites.coupling, mean.shape[1]
        base = self._spreading @ np.vstack([curvature, gain]) + self.form.base[:, None]
        X, crossed, first = self._X, self.crossed, self.beta.start
        pull = gradient + curvature * mean
        if coupling:
            pull = pull + (coupling.matrix @ coupling.centre)[:, None]
            more = sparse.tril(self.cells.T @ coupling.matrix @ self.cells, format="coo")
            base[self.form.locate(more.row, more.col)] += more.data[:, None]
        columns = np.concatenate([X[:, :, None] * curvature[:, None], -pull[:, None]], axis=1)
        columns = columns.reshape(len(X), -1)
        base[crossed[:first]] += (self._nodes.T @ columns).reshape(first, -1, lanes)
        # An entry of β with itself is listed twice, and is added to once.
        base[crossed[first:]] += (X.T @ columns).reshape(X.shape[1], -1, lanes)
        amounts = self.sums.amounts[:, None] - self.sums.rows @ (level - gain * mean)
        base[crossed[self.multipliers, -1]] -= amounts
        return base

    def with_sites(self, sites: Sites) -> "System":
        other = copy(self)
        other.sites, other.base = sites, self._with(sites)
        return other

    def drifting(self, gradient: Array, level: Array) -> "System":
        """With one more term, whose weight times these is added to the sites."""
        other, row = copy(self), -(gradient @ self.cells)
        row[self.multipliers], row[-1] = self.sums.rows @ level, 2 * gradient @ self.sites.mean
        places = self.form.locate(np.arange(self.size), np.full(self.size, self.size - 1))
        other.form = self.form.with_term(places, row)
        return other

    def factor(self) -> Factor:
        return self.form.factor(self.base if self.sites.mean.ndim == 2 else self.base[:, 0])

    def log_likelihoods(self, points: Array, factor: Factor | None = None) -> Array:
        """Rows of the log likelihood with β integrated out, and with β at its best.

        A ``factor`` that is given ends as that of the last four points.
        """
        weights = self.prior.weights(points)
        nodes, beta, least = compute(factor or self.factor(), weights.terms)
        profile = weights.log_constant - (nodes + least) / 2
        found = np.array([profile - beta / 2, profile])
        return np.where(np.isfinite(found), found, -np.inf)

    def log_posterior(self, points: Array) -> Array:
        return self.log_likelihoods(points)[0] + self.prior.log_density(points)

    def factors(self, points: Array) -> Iterator[tuple[slice, Factor]]:
        factor = self.factor()
        for batch in in_fours(len(points)):
            self.log_likelihoods(points[batch], factor)
            yield batch, factor

    def moments(self, points: Array, rows: Matrix, from_beta: bool = False) -> Moments:
        """Of ``rows`` times x. Any two nodes in one row must be those of a cell or a contrast."""
        projection, out = Projection(self, rows), np.zeros((3, rows.shape[0], len(points)))
        for batch, factor in self.factors(points):
            found = projection.moments(factor, projection.means(factor), from_beta)
            out[: len(found), :, batch] = np.array(found)[..., : batch.stop - batch.start]
        return Moments(*out)

    def covariance_times(self, point: Array, rows: Matrix, vectors: Array) -> Array:
        """The covariance of ``rows`` times x at one point, times each column of ``vectors``."""
        ((_, factor),) = self.factors(np.tile(point, (LANES, 1)))
        placed, out, x = self.form.placed(rows), np.empty(vectors.shape), aligned(self.size)
        for batch in in_fours(vectors.shape[1]):
            x[:, : batch.stop - batch.start] = placed.T @ vectors[:, batch]
            factor.pull_back(x)
            factor.colour(x, centred=False)
            out[:, batch] = (placed @ x)[:, : batch.stop - batch.start]
        return out


class Projection:
    """Finds the means and variances of some ``rows`` times x, from one factor after another."""

    def __init__(self, system: System, rows: Matrix) -> None:
        rows, self._first = sparse.csr_array(rows), system.beta.start
        self._nodes, self._X = rows[:, : self._first], rows[:, system.beta].toarray()
        self._placed, self._pairs = system.form.placed(rows), system.form.pairs(self._nodes)
        self._crossed = system.crossed[:, :-1]

    def means(self, factor: Factor) -> Array:
        """Of x itself, in the factor's order."""
        factor.colour(x := aligned(self._placed.shape[1]))
        return x

    def moments(self, factor: Factor, x: Array, from_beta: bool = False) -> list[Array]:
        """The rows of `Moments`, by lane. The factor's entries become those of the inverse."""
        factor.invert()
        X, with_beta = self._X, factor.entries[self._crossed].reshape(len(self._crossed), -1)
        cross = (self._nodes @ with_beta[: self._first]).reshape(*X.shape, LANES)
        whole = cross + (X @ with_beta[self._first :]).reshape(cross.shape)
        variance = self._pairs @ factor.entries + np.einsum("ij,ijk->ik", X, cross + whole)
        found = [self._placed @ x, np.maximum(variance, 0)]
        if from_beta:
            covariance = with_beta[self._first :].reshape(X.shape[1], -1, LANES).transpose(2, 0, 1)
            whole = whole.transpose(2, 0, 1)
            lever = whole @ np.linalg.pinv(covariance, 1e-14, hermitian=True)
            found.append(np.einsum("kij,kij->ik", lever, whole))
        return found

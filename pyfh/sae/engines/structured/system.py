"""A Spec's fields, coefficients and data as one sparse Gaussian, given the parameters.

Everything is on the standardised scale. A *point* is a row of the parameters' coordinates.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pyfh.posterior import Array
from pyfh.sae.core._sparse import Factor, aligned
from pyfh.sae.core.field import Field, Precision, Values
from pyfh.sae.core.sparse import LANES, Form, Matrix, compute, embedded, in_fours
from pyfh.sae.spec import Spec, once

#: The variance of a cell that is known. With any less, rounding would reach the likelihood.
KNOWN = 1e-7


class Sums(NamedTuple):
    """``rows`` times θ is ``amounts``, with an error of this ``variance``."""

    rows: Matrix
    amounts: Array
    variance: Array


class Sites(NamedTuple):
    """Gaussian data: a cell's log likelihood is ``pull·t - precision·t²/2``.

    Here t is θ, plus the cell's shared sampling error, less ``drift`` times a number that the
    caller supplies with the weights.
    """

    precision: Array
    pull: Array
    sums: Sums | None = None
    drift: Array | None = None


class Moments(NamedTuple):
    """Of linear functions of x, as (function, point). ``from_beta`` is part of ``variance``."""

    mean: Array
    variance: Array
    from_beta: Array


class Prior:
    """The parameters and the fields of a Spec's parts."""

    def __init__(self, spec: Spec) -> None:
        scaled = self.scaled = spec.scaled
        self.parts = spec.parts
        self.parameters = [x for part in spec.parts for x in part.parameters(scaled, spec.prior)]
        self.fields = [field for part in spec.parts for field in part.fields(scaled)]
        self.starts = np.cumsum([0, *(field.size for field in self.fields)])
        self.limits = np.array([parameter.limits for parameter in self.parameters]).T
        units = {variable.name: variable.unit for variable in spec.variables}
        self.units = {x.name: units.get(x.name, scaled.scale**2) for x in self.parameters}
        #: The share of each sampling variance that no field holds.
        self.rest = np.prod([np.ones(len(scaled.y)) * field.rest for field in self.fields], axis=0)

    def values(self, points: Array) -> Values:
        return {
            x.name: x.value(column) for x, column in zip(self.parameters, points.T, strict=True)
        }

    def reported(self, points: Array) -> Values:
        """The summary's rows, still standardised."""
        values = self.values(points)
        for part in self.parts:
            values = part.reported(values)
        return values

    def precisions(self, points: Array) -> list[Precision]:
        values = self.values(points)
        return [field.precision(values) for field in self.fields]

    def log_density(self, points: Array) -> Array:
        """-inf beyond the limits."""
        inside = ((points >= self.limits[0]) & (points <= self.limits[1])).all(axis=1)
        columns = np.clip(points, *self.limits).T
        terms = [x.log_prior(column) for x, column in zip(self.parameters, columns, strict=True)]
        return np.where(inside, np.sum(terms, axis=0), -np.inf)

    def loadings(self, *roles: str) -> Matrix:
        """What the nodes of the fields with these roles add to each cell."""
        return sparse.hstack([_loading(field, field.role in roles) for field in self.fields], "csr")


def _loading(field: Field, wanted: bool) -> Matrix:
    cells = np.arange(len(field.nodes) * wanted)
    values = (np.ones(len(field.nodes)) * field.loading)[cells]
    return sparse.csr_array((values, (cells, field.nodes[cells])), (len(field.nodes), field.size))


def weights_of(precisions: Sequence[Precision], *more: Array) -> Array:
    """Of a system's terms, as (term, point)."""
    return np.array([*(weight for each, _ in precisions for weight in each), *more])


@once
def prior_of(spec: Spec) -> Prior:
    return Prior(spec)


def data_sites(spec: Spec, least: float = KNOWN) -> Sites:
    """The direct estimates and the cells that constraints fix, with no variance below ``least``."""
    y, variance = _data(spec)
    precision = (variance < np.inf) / np.maximum(variance * prior_of(spec).rest, least)
    return Sites(precision, precision * y)


def _data(spec: Spec) -> tuple[Array, Array]:
    scaled, (lower, upper) = spec.scaled, spec.bounds
    y = np.where(lower == upper, scaled.standardise(lower), scaled.y)
    return y, np.where(lower == upper, 0, np.where(scaled.sampled, scaled.variance, np.inf))


def model_scale(spec: Spec) -> tuple[Array, Array]:
    """The offset and unit of θ. They undo what `KNOWN` adds to a cell that is all but known."""
    y, variance = _data(spec)
    kept = np.sqrt(np.minimum(variance / KNOWN, 1))
    return spec.scaled.offset + spec.scaled.unit * y * (1 - kept), spec.scaled.unit * kept


class System:
    """x is the nodes, the sums' errors, the constraints' multipliers and β; then comes a 1.

    `moments` can be asked about rows of θ, and about the ``contrasts`` of θ that are given here.
    """

    def __init__(self, spec: Spec, sites: Sites, contrasts: Matrix = None) -> None:
        self.prior, self.sites = prior_of(spec), sites
        prior, scaled, sums = self.prior, spec.scaled, sites.sums
        nodes, self.p = int(prior.starts[-1]), scaled.X.shape[1]
        soft = np.flatnonzero(sums.variance if sums else [])
        held = [(x.constraints, at) for x, at in zip(prior.fields, prior.starts, strict=False)]
        held = [(rows, at) for rows, at in held if rows is not None]
        multipliers = sum(rows.shape[0] for rows, _ in held) + (len(sums.amounts) if sums else 0)
        self.size = size = nodes + len(soft) + multipliers + self.p + 1
        self.beta = slice(size - 1 - self.p, size - 1)
        self._regression = sparse.csr_array(scaled.X)

        #: Rows that give θ, and θ with the shared sampling errors, from (x, 1).
        self.theta = self.rows(prior.loadings("shared", "own"))
        effects = prior.loadings("shared", "own", "error")
        self.seen = self.rows(effects)
        base = [self.seen.T @ (sparse.diags_array(sites.precision) @ self.seen)]
        base.append(self._last_row(-(sites.pull @ self.seen)))
        if scaled.beta_precision is not None:
            base.append(embedded(scaled.beta_precision, self.beta.start, self.beta.start, size))
            base.append(embedded(-scaled.padded.beta_pull[None], size - 1, self.beta.start, size))
        row = nodes + len(soft)
        for rows, start in held:
            base.append(embedded(rows, row, start, size))
            row += rows.shape[0]
        if sums:
            errors = sparse.diags_array(np.sqrt(sums.variance)).tocsc()[:, soft]
            totals = embedded(sums.rows @ self.theta, row, 0, size)
            base += [totals, totals.T, embedded(errors, row, nodes, size)]
            base.append(embedded(sparse.eye_array(len(soft)), nodes, nodes, size))
            base.append(embedded(-sums.amounts[None], size - 1, row, size))

        terms = [
            embedded(term, start, start, size)
            for field, start in zip(prior.fields, prior.starts, strict=False)
            for term in field.terms
        ]
        if sites.drift is not None:
            terms += self._drift_terms(sites.drift, row)
        links = (
            [abs(effects)] if contrasts is None else [abs(effects), abs(contrasts) @ abs(effects)]
        )
        self.form = Form(base, terms, multipliers, self.p + 1, [x.T @ x for x in links])

    def rows(self, loadings: Matrix, regression: bool = True) -> Matrix:
        """Rows for (x, 1), from loadings on the nodes."""
        cells, nodes = loadings.shape
        blocks = [loadings, sparse.csr_array((cells, self.beta.start - nodes))]
        blocks += [self._regression] if regression else [sparse.csr_array((cells, self.p))]
        return sparse.hstack([*blocks, sparse.csr_array((cells, 1))], "csr")

    def theta_and_beta(self) -> Matrix:
        """The rows of θ, and then those of the user's coefficients less their origin."""
        beta = sparse.eye_array(self.size).tocsr()[self.beta]
        return sparse.vstack([self.theta, sparse.csr_array(self.prior.scaled.basis) @ beta])

    def _last_row(self, values: Array, corner: float = 0.0) -> Matrix:
        return embedded(np.append(values[:-1], corner)[None], self.size - 1, 0, self.size)

    def _drift_terms(self, drift: Array, first_sum: int) -> list[Matrix]:
        """The terms of the drift's number, and of its square."""
        sites = self.sites
        row = -((sites.precision * drift) @ self.seen)
        if sites.sums:
            row[first_sum : self.beta.start] = -(sites.sums.rows @ drift)
        square = self._last_row(np.zeros(self.size), float(sites.precision @ drift**2))
        return [self._last_row(row, 2 * float(sites.pull @ drift)), square]

    def factorise(self, factor: Factor, precisions: Sequence[Precision], *more: Array) -> Array:
        """Rows of the log likelihood with β integrated out, and with β at its best."""
        nodes, beta, least = compute(factor, weights_of(precisions, *more))
        profile = (
            np.sum([determinant for _, determinant in precisions], axis=0) - nodes - least
        ) / 2
        return np.nan_to_num(
            [profile - beta / 2, profile], nan=-np.inf, posinf=-np.inf, neginf=-np.inf
        )

    def log_likelihoods(self, points: Array) -> Array:
        precisions = self.prior.precisions(np.clip(points, *self.prior.limits))
        return self.factorise(self.form.factor(), precisions)

    def log_posterior(self, points: Array) -> Array:
        return self.log_likelihoods(points)[0] + self.prior.log_density(points)

    def moments(self, points: Array, rows: Matrix) -> Moments:
        """Of ``rows`` times x. Any two nodes in one row must be those of a cell or a contrast."""
        rows = sparse.csr_array(rows)
        nodes, X = rows[:, : self.beta.start], rows[:, self.beta].toarray()
        pairs, crossed = self._pairs(nodes), self._crossed()
        corner = crossed[self.beta]
        placed, out = self.form.placed(rows), np.empty((3, rows.shape[0], len(points)))
        for batch, factor in self._factors(points):
            x, width = aligned(self.size), batch.stop - batch.start
            factor.colour(x)
            factor.invert()
            out[0, :, batch] = (placed @ x)[:, :width]
            own = pairs @ factor.entries
            for k in range(width):
                with_beta, covariance = factor.entries[crossed, k], factor.entries[corner, k]
                cross = nodes @ with_beta[: self.beta.start]
                whole = cross + X @ covariance
                variance = own[:, k] + np.einsum("ij,ij->i", X, cross + whole)
                lever = whole @ np.linalg.pinv(covariance, 1e-14, hermitian=True)
                out[1, :, batch.start + k] = np.maximum(variance, 0)
                out[2, :, batch.start + k] = np.einsum("ij,ij->i", lever, whole)
        return Moments(*out)

    def _factors(self, points: Array) -> Iterator[tuple[slice, Factor]]:
        factor = self.form.factor()
        for batch in in_fours(len(points)):
            self.factorise(factor, self.prior.precisions(points[batch]))
            yield batch, factor

    def _pairs(self, nodes: Matrix) -> Matrix:
        """The matrix that takes the inverse's entries to the variance of each row of nodes."""
        counts = np.diff(nodes.indptr)
        row = np.repeat(np.arange(len(counts)), counts)
        first = np.repeat(np.arange(nodes.nnz), counts[row])
        ends = np.append(0, np.cumsum(counts**2))
        second = (
            nodes.indptr[row[first]]
            + (np.arange(len(first)) - ends[row[first]]) % counts[row[first]]
        )
        places = self.form.locate(nodes.indices[first], nodes.indices[second])
        shape = len(counts), self.form.pattern.start[-1]
        return sparse.csr_array((nodes.data[first] * nodes.data[second], places, ends), shape)

    def _crossed(self) -> np.ndarray:
        """Where the inverse has each entry of x with each coefficient."""
        first, second = np.divmod(np.arange(self.beta.stop * self.p), self.p)
        return self.form.locate(first, self.beta.start + second).reshape(-1, self.p)

    def covariance_times(self, point: Array, rows: Matrix, vectors: Array) -> Array:
        """The covariance of ``rows`` times x at one point, times each column of ``vectors``."""
        ((_, factor),) = self._factors(np.tile(point, (LANES, 1)))
        placed, out, x = self.form.placed(rows), np.empty(vectors.shape), aligned(self.size)
        for batch in in_fours(vectors.shape[1]):
            x[:, : batch.stop - batch.start] = placed.T @ vectors[:, batch]
            factor.pull_back(x)
            factor.colour(x, centred=False)
            out[:, batch] = (placed @ x)[:, : batch.stop - batch.start]
        return out

"""The part of each cell's prior that is independent of all other cells.

Bounds, totals and counts act on cells that are independent given a mean and a spread. An own field
with precision Q is split to give those. Let D be the diagonal Qᵢᵢ(1 + Σ|rᵢⱼ|), where the r are
the partial correlations. Then D - Q = CC', with a column of C for each linked pair. Given
s = C'z + noise, the nodes z are independent, with the mean D⁻¹Cs and the variances 1/D.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pyfh.posterior import Array
from pyfh.sae.core.field import Precision
from pyfh.sae.core.sparse import LANES, Product
from pyfh.sae.engines.structured.system import System, weights_of


class Parts(NamedTuple):
    """Each cell's ``spread``, each node's 1/D, and C's two entries for each pair; all by lane."""

    spread: Array
    variance: Array
    first: Array
    second: Array


class Split:
    def __init__(self, system: System) -> None:
        prior, form = system.prior, system.form
        self._own = [field.role == "own" for field in prior.fields]
        fields = [field for field in prior.fields if field.role == "own"]
        nodes = np.flatnonzero(np.repeat(self._own, np.diff(prior.starts)))
        starts = np.cumsum([0, *(field.size for field in fields)])
        terms = [sparse.coo_array(term) for field in fields for term in field.terms]
        offsets = np.repeat(starts[:-1], [len(field.terms) for field in fields])
        keys = np.concatenate(
            [(x.row + at) * len(nodes) + x.col + at for x, at in zip(terms, offsets, strict=True)]
        )
        which = np.repeat(np.arange(len(terms)), [term.nnz for term in terms])
        entries, place = np.unique(keys, return_inverse=True)
        by_term = sparse.csr_array((np.concatenate([x.data for x in terms]), (place, which)))
        rows, columns = np.divmod(entries, len(nodes))
        self._diagonal, self._pairs = Product(by_term[rows == columns]), None
        loadings = prior.loadings("own")[:, nodes]
        self._loadings, self._squares = Product(loadings), Product(loadings**2)
        self._shared = Product(form.placed(system.rows(prior.loadings("shared"))))
        errors = system.rows(prior.loadings("error"), regression=False)
        self.errors = Product(form.placed(errors)) if errors.nnz else None
        #: The number of pairs, each of which has a noise.
        self.count = int((below := rows > columns).sum())
        if self.count:
            self._pairs = Product(by_term[below])
            own, every = (sparse.eye_array(n, format="csr") for n in (len(nodes), system.size))
            self._ends = [Product(own[end[below]]) for end in (rows, columns)]
            self._nodes = Product(form.placed(every[nodes]))

    def parts(self, precisions: Sequence[Precision]) -> Parts:
        weights = weights_of([x for x, own in zip(precisions, self._own, strict=True) if own])
        diagonal, a = self._diagonal(weights), np.empty((0, LANES))
        b = a
        if self._pairs:
            (first, second), pairs, root = self._ends, self._pairs(weights), np.sqrt(diagonal)
            ratio = first(root) / second(root)
            a, b = (
                np.sqrt(np.abs(pairs) * ratio),
                np.copysign(np.sqrt(np.abs(pairs) / ratio), -pairs),
            )
            diagonal += first.back(a * a) + second.back(b * b)
        return Parts(self._squares(1 / diagonal), 1 / diagonal, a, b)

    def _across(self, parts: Parts, z: Array) -> Array:
        """C'z."""
        return parts.first * self._ends[0](z) + parts.second * self._ends[1](z)

    def _onto(self, parts: Parts, s: Array) -> Array:
        """Cs."""
        return self._ends[0].back(parts.first * s) + self._ends[1].back(parts.second * s)

    def mean(self, parts: Parts, x: Array, noise: Array) -> Array:
        mean = self._shared(x)
        if self.count:
            s = self._across(parts, self._nodes(x)) + noise
            mean += self._loadings(parts.variance * self._onto(parts, s))
        return mean

    def back(self, parts: Parts, slope: Array) -> tuple[Array, Array]:
        """From a slope in the means to those in x and in the noise."""
        in_x, in_noise = self._shared.back(slope), parts.first
        if self.count:
            in_noise = self._across(parts, parts.variance * self._loadings.back(slope))
            in_x += self._nodes.back(self._onto(parts, in_noise))
        return in_x, in_noise

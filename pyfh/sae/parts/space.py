"""``effects=[BYM2(neighbours)]`` and ``[SAR(neighbours)]``: area effects like their neighbours'."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.fft import dct
from scipy.sparse.csgraph import connected_components

from pyfh.posterior import Array
from pyfh.sae.core.areas import Areas
from pyfh.sae.core.field import Correlation, Field, Parameter, Precision, Share, Values, independent
from pyfh.sae.core.part import AreaEffect, Orders, Part, Variable
from pyfh.sae.core.priors import VariancePrior
from pyfh.sae.core.scaled import Scaled
from pyfh.sae.core.sparse import Form, compute, embedded
from pyfh.sae.inputs.columns import Columns
from pyfh.sae.inputs.neighbours import as_table, mutual, read_weights
from pyfh.sae.inputs.panel import areas_of
from pyfh.sae.registry import Options

# Keeps an intrinsic precision positive definite where a component of the graph has no data.
_RIDGE = 1e-10
# SAR's determinant is found at so many values of ρ. One-way neighbours need the most.
_NODES = 160


@dataclass(frozen=True, eq=False)
class _OnNeighbours:
    neighbours: Any = field(repr=False)
    _: KW_ONLY
    key: str | None = None
    subset: bool = False

    def _weights(self, columns: Columns, unequal: bool = False) -> Any:
        return read_weights(self.neighbours, columns, self.key, self.subset, unequal)


class BYM2(_OnNeighbours):
    """Each area's effect is δ(√(1 - φ) v + √φ u): v is independent, and u a scaled intrinsic CAR.

    ``neighbours`` is a table of pairs, a mapping, a matrix, a map, or a file or object of spdep,
    GeoDa, INLA or libpysal. ``key`` is the map's property that names the areas, or the table's
    column that has the numbers by which the neighbours go. With ``subset``, pairs that name an
    area outside the table are left out.
    """

    def bind(self, options: Options, columns: Columns, areas: Areas) -> Part:
        return Convolution(areas_of(columns), mutual(self._weights(columns)))


class SAR(_OnNeighbours):
    """The effects are u = ρWu + δv, where Wu is the mean of each area's neighbours.

    The arguments are those of `BYM2`. Neighbours may be one-way, as the k nearest are, and may have
    weights that add up to 1.
    """

    def bind(self, options: Options, columns: Columns, areas: Areas) -> Part:
        weights = self._weights(columns, unequal=True)
        graph = mutual(weights)
        if graph.nnz > weights.nnz:
            columns.note(
                f"{graph.nnz - weights.nnz:,} of the {graph.nnz // 2:,} pairs of neighbours are "
                "one-way, and SAR takes them as given."
            )
        return Simultaneous(areas_of(columns), graph, weights)


@dataclass(frozen=True, eq=False)
class Spatial(AreaEffect):
    graph: Any

    @cached_property
    def degree(self) -> Array:
        return self.graph.sum(axis=1)

    @cached_property
    def component(self) -> np.ndarray:
        return connected_components(self.graph, directed=False)[1]

    def neighbours(self) -> Any:
        return self.graph

    def settings(self) -> dict[str, str]:
        islands = int((self.degree == 0).sum())
        return {
            "Area effects": f"{self.keyword}. Pairs of neighbours: {self.graph.nnz // 2:,}. "
            f"Connected parts: {self.component.max() + 1 - islands:,}. Islands: {islands:,}."
        }


class Convolution(Spatial):
    """Riebler et al. (2016), with the components of Freni-Sterrantino et al. (2018)."""

    keyword, independent_part = "BYM2", True

    def effect(self) -> BYM2:
        return BYM2(as_table(self.graph, self.areas.labels))

    def variables(self, scaled: Scaled) -> list[Variable]:
        return [Variable("phi")]

    def parameters(self, scaled: Scaled, prior: VariancePrior) -> list[Parameter]:
        return [*super().parameters(scaled, prior), Share("phi")]

    def fields(self, scaled: Scaled) -> list[Field]:
        structure, sums = self._scaled_car
        rank = sums.shape[1] - sums.shape[0]

        def precision(values: Values) -> Precision:
            variance = values["delta2"] * values["phi"]
            return [1 / variance], -rank * np.log(variance)

        return [
            Field("shared", self.areas.codes, [structure], precision, constraints=sums),
            independent(self.role, self.areas.codes, lambda v: v["delta2"] * (1 - v["phi"])),
        ]

    @cached_property
    def _scaled_car(self) -> tuple[Any, Any]:
        """The precision of u, and a row for each component in which it sums to zero."""
        n, linked = len(self.areas), np.flatnonzero(self.degree)
        part = np.unique(self.component[linked], return_inverse=True)[1]
        sums = sparse.csr_array((np.ones(len(linked)), (part, linked)), (part.max() + 1, n))
        structure = sparse.diags_array(np.maximum(self.degree, 1) + _RIDGE) - self.graph
        size = n + sums.shape[0] + 1
        form = Form([embedded(sums, n, 0, size)], [embedded(structure, 0, 0, size)], sums.shape[0])
        factor = form.factor()
        compute(factor, np.ones((1, 1)))
        factor.invert()
        logs = np.log(factor.entries[form.locate(np.arange(n), np.arange(n)), 0])
        scale = np.exp(np.bincount(self.component, logs) / np.bincount(self.component))
        return sparse.diags_array(scale[self.component]) @ structure, sums


@dataclass(frozen=True, eq=False)
class Simultaneous(Spatial):
    """W is ``weights``, with each row divided by its sum."""

    weights: Any
    keyword = "SAR"

    def effect(self) -> SAR:
        return SAR(as_table(self.weights, self.areas.labels))

    def variables(self, scaled: Scaled) -> list[Variable]:
        return [Variable("rho")]

    def parameters(self, scaled: Scaled, prior: VariancePrior) -> list[Parameter]:
        return [*super().parameters(scaled, prior), Correlation("rho")]

    def at_limits(self, orders: Orders, scaled: Scaled, reach: Callable[[str], float]) -> Orders:
        """The level of each connected part has an sd in proportion to 1/(1 - |ρ|)."""
        if reach("rho") < 0.99:
            return orders
        part, linked = self.component[self.areas.codes], self.degree[self.areas.codes] > 0
        seen = np.bincount(part, scaled.sampled)[part] > 0
        # Unless an island shows the intercept, only the parts' levels tell it.
        X, beta = scaled.X[scaled.sampled], orders.beta
        level = np.linalg.lstsq(X, 1.0 * linked[scaled.sampled])[0]
        if scaled.flat_beta and np.allclose(X @ level, linked[scaled.sampled]):
            moved = np.abs(scaled.basis @ level) > 1e-7 * np.linalg.norm(scaled.basis, axis=1)
            order = len(np.unique(part[seen & linked]))
            beta = np.where(moved, np.minimum(beta, order), beta)
            loose = ~seen & (np.abs(scaled.X @ level - linked) > 1e-7)
            orders = replace(
                orders, theta=np.where(loose, np.minimum(orders.theta, order), orders.theta)
            )
        theta = np.where(linked & ~seen, np.minimum(orders.theta, 1), orders.theta)
        return replace(orders, theta=theta, beta=beta)

    def fields(self, scaled: Scaled) -> list[Field]:
        n, sums = len(self.areas), self.weights.sum(axis=1)
        sums = np.where(sums > 0, sums, 1)
        W = sparse.diags_array(1 / sums) @ self.weights
        terms = [sparse.eye_array(n), W + W.T, W.T @ W]
        # With symmetric weights A and their sums D, |I - ρW| is proportional to |D - ρA|, which is
        # sparser than (I - ρW)'(I - ρW), whose determinant is its square.
        symmetric = not (self.weights != self.weights.T).nnz
        parts = [sparse.diags_array(sums), self.weights] if symmetric else terms
        base, *others = (embedded(part, 0, 0, n + 1) for part in parts)
        # That is analytic in ρ's coordinate, so Chebyshev's series gives its log to rounding error.
        reach, orders = Correlation.limits[1], np.arange(_NODES)
        angles = np.pi * (orders + 0.5) / _NODES
        at = np.tanh(reach * np.cos(angles))
        logs = compute(Form([base], others).factor(), np.array([-at, at**2])[: len(others)])[0]
        series = dct(logs * (2 if symmetric else 1)) / _NODES

        def precision(values: Values) -> Precision:
            delta2, rho = values["delta2"], values["rho"]
            angle = np.arccos(np.clip(np.arctanh(rho) / reach, -1, 1))
            log_squared = np.cos(np.outer(angle, orders[1:])) @ series[1:] + series[0] / 2
            return [1 / delta2, -rho / delta2, rho**2 / delta2], log_squared - n * np.log(delta2)

        return [Field(self.role, self.areas.codes, terms, precision)]

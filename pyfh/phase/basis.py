"""Systems of spline basis functions: what a search finds, and how it is stored."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from pyfh.errors import InputError, TooLargeError
from pyfh.io.documents import read_json
from pyfh.io.writing import atomic_write
from pyfh.phase import functions
from pyfh.phase._arrays import Floats
from pyfh.phase.models import MODELS, Formula, Model, Parameter, named
from pyfh.phase.observations import checked_angles

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT = "pyfh phase basis"
VERSION = 1
MOST_NODES = 50
# Rounding may lift a flat function by this much from one angle to the next.
SLACK = 1e-12


@dataclass(frozen=True)
class Basis(ABC):
    """Basis functions fixed by their values at nodes. Pass one as the `model` of a curve."""

    values: tuple[float, ...]
    # A little past the data behind the search; further out, the values are a guess.
    max_angle: float
    # Whether fits keep the coefficients in the standard system's admissible region.
    constrained: bool
    nodes: tuple[tuple[float, ...], ...]
    name: str = field(default="basis", compare=False)

    system: ClassVar[str]

    @classmethod
    @abstractmethod
    def initial(cls, nodes: Sequence[Sequence[float]] | None, constrained: bool) -> Self:
        """The standard functions, as splines on these nodes."""

    @abstractmethod
    def terms(self, alpha: Floats) -> Floats:
        """The functions at angles that have been checked, along the last axis."""

    @abstractmethod
    def meets_conditions(self) -> bool:
        """Whether the functions have the shape that the system asks for."""

    @property
    @abstractmethod
    def model(self) -> Model:
        """The curves that are mixtures of these functions."""

    def normalised(self) -> Self:
        """The same curves, with coefficients that mean what they do in the standard system."""
        return self

    def __call__(self, alpha: ArrayLike) -> Floats:
        """The functions at these angles, as (angle, function)."""
        return self.terms(checked_angles(alpha, self.model, extrapolate=True))

    @property
    def grid(self) -> Floats:
        """The angles at which the conditions are enforced."""
        knots = np.unique(np.concatenate([[0.0], *self.nodes]))
        pieces = [np.linspace(a, b, 24, endpoint=False) for a, b in pairwise(knots)]
        return np.concatenate([*pieces, knots[-1:]])

    def save(self, path: str | PathLike[str]) -> None:
        """Write the system as JSON, which `load_basis` reads."""
        stored = {
            "format": FORMAT,
            "version": VERSION,
            "system": self.system,
            "max_angle": self.max_angle,
            "constrained": self.constrained,
            "nodes": self.nodes,
            "values": self.values,
        }
        with atomic_write(path) as temporary:
            temporary.write_text(json.dumps(stored, indent=1) + "\n", encoding="utf-8")

    def plot(self, others: "Sequence[Basis]" = ()) -> "Figure":
        """The functions, against those of H,G or of the trigonometric system, and any `others`."""
        from pyfh.plots.phase import bases

        standard = functions.hg if self.system == "magnitude" else functions.trigonometric
        return bases(self, others, standard, self.nodes, self.max_angle, self.system == "magnitude")


def _checked_nodes(nodes: Sequence[float], first: float | None, last: float | None) -> tuple:
    found = tuple(float(node) for node in nodes)
    if len(found) > MOST_NODES:
        raise TooLargeError(f"A basis function takes at most {MOST_NODES} nodes.")
    if len(found) < 3 or not all(0 <= a < b <= 180 for a, b in pairwise(found)):
        raise InputError(f"Nodes must be three or more rising angles in 0–180°, not {found}.")
    for end, node, wanted in (("start", found[0], first), ("end", found[-1], last)):
        if wanted is not None and node != wanted:
            raise InputError(f"The nodes {found} must {end} at {wanted:g}°.")
    return found


@dataclass(frozen=True)
class MagnitudeBasis(Basis):
    """Φ₁, Φ₂ and Φ₃ for V = H − 2.5 log(G1 Φ₁ + G2 Φ₂ + (1 − G1 − G2) Φ₃).

    `nodes` holds those of Φ₁ and Φ₂, then those of Φ₃. `values` holds Φ₁ and then Φ₂ at each
    of their nodes but the first, Φ₃ at its inner nodes, and the slope of Φ₃ at 0°, per degree.
    """

    system = "magnitude"

    @classmethod
    def initial(cls, nodes: Sequence[Sequence[float]] | None, constrained: bool) -> Self:
        if nodes is None:
            nodes = (functions.WIDE_NODES, functions.SURGE_NODES)
        if len(nodes) != 2 or np.ndim(nodes[0]) != 1:
            raise InputError("Give two lists of nodes: one for Φ₁ and Φ₂, and one for Φ₃.")
        wide, surge = _checked_nodes(nodes[0], None, None), _checked_nodes(nodes[1], 0, None)
        tail = np.exp(-surge[-1] / 4)
        values = np.r_[
            functions.hg(np.array(wide[1:])).T.ravel(),
            (np.exp(-np.array(surge[1:-1]) / 4) - tail) / (1 - tail),
            -1 / (4 * (1 - tail)),
        ]
        return cls(tuple(values.tolist()), wide[-1], constrained, (wide, surge))

    @cached_property
    def _splines(self) -> functions.MagnitudeSplines:
        wide, surge = self.nodes
        n, values = len(wide) - 1, self.values
        return functions.MagnitudeSplines(
            [values[:n], values[n : 2 * n]], values[2 * n : -1], values[-1], (0, 0), wide, surge
        )

    def terms(self, alpha: Floats) -> Floats:
        return self._splines(alpha)

    def meets_conditions(self) -> bool:
        """Each function is non-negative and non-increasing."""
        phi = self.terms(self.grid)
        falling = (np.diff(phi, axis=0) <= 2 * SLACK).all() and self.values[-1] <= 0
        return bool(falling and (phi[-1] >= -2 * SLACK).all())

    @cached_property
    def model(self) -> Model:
        standard = MODELS["HG1G2"]
        magnitude, *slopes = standard.parameters
        if not self.constrained:
            slopes = [Parameter(p.name, -10, 10, p.start, p.vague) for p in slopes]
        return replace(
            standard,
            name=self.name,
            parameters=(magnitude, *slopes),
            terms=self.terms,
            max_angle=self.max_angle,
            last_angle=self.nodes[0][-1],
            tied=self.constrained,
        )


@dataclass(frozen=True)
class PolarizationBasis(Basis):
    """Ψ₁ and Ψ₂ for P = a1 Ψ₁ + a2 Ψ₂: natural splines that are zero at 0° and 180°.

    `values` holds Ψ₁ and then Ψ₂ at the inner nodes.
    """

    system = "polarization"

    @classmethod
    def initial(cls, nodes: Sequence[Sequence[float]] | None, constrained: bool) -> Self:
        if nodes is None:
            nodes = [(0, 2, 5, 10, 15, 22, 30, 50, 80, 120, 180)]
        if len(nodes) != 1:
            raise InputError("Give one list of nodes, as in nodes=[[0, 5, 15, 30, 90, 180]].")
        knots = _checked_nodes(nodes[0], 0, 180)
        values = functions.trigonometric(np.array(knots[1:-1])).T.ravel()
        return cls(tuple(values.tolist()), 179.0, constrained, (knots,))

    @cached_property
    def _splines(self) -> list[functions.Spline]:
        halves = np.reshape(self.values, (2, -1))
        return [functions.Spline(self.nodes[0], np.r_[0, half, 0]) for half in halves]

    def terms(self, alpha: Floats) -> Floats:
        return np.stack([spline(alpha) for spline in self._splines], -1)

    @property
    def grid(self) -> Floats:
        return super().grid[1:-1]

    def meets_conditions(self) -> bool:
        """Ψ₁ is positive and Ψ₂/Ψ₁ falls, so that a curve has at most one inversion."""
        first, second = self.terms(self.grid).T
        return bool((first > 0).all() and (np.diff(second / first) <= 1e-9).all())

    def normalised(self) -> Self:
        # Scaling either function, or adding Ψ₁ to Ψ₂, changes no curve. Matching the
        # trigonometric functions at 7° and 20° keeps −a2/a1 near the tangent of the inversion.
        anchors = np.array([7.0, 20.0])
        ours, theirs = self.terms(anchors), functions.trigonometric(anchors)
        stretch, shift = np.polyfit(ours[:, 1] / ours[:, 0], theirs[:, 1] / theirs[:, 0], 1)
        first, second = np.reshape(self.values, (2, -1)) * theirs[1, 0] / ours[1, 0]
        return replace(self, values=tuple(np.r_[first, stretch * second + shift * first].tolist()))

    @cached_property
    def model(self) -> Model:
        if self.constrained:
            first = Parameter("a1", 0, 200, 15, vague=30, floor=0)
            second = Parameter("a2", -200, 0, -5, vague=10, ceiling=0)
        else:
            first = Parameter("a1", -1000, 1000, 15, vague=30)
            second = Parameter("a2", -1000, 1000, -5, vague=10)
        return Model(self.name, Formula.POL_BASIS, (first, second), self.terms, self.max_angle)


SYSTEMS: dict[str, type[Basis]] = {"magnitude": MagnitudeBasis, "polarization": PolarizationBasis}


def as_model(model: str | Basis) -> Model:
    """The model that a user means."""
    return model.model if isinstance(model, Basis) else named(model)


def load_basis(path: str | PathLike[str]) -> Basis:
    """Read a system that `Basis.save` wrote."""
    path = Path(path)
    stored = read_json(path, "a saved basis", 1, "it is not a saved basis")
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        raise InputError(f'{path} is not a saved basis: it lacks "format": "{FORMAT}".')
    if stored.get("version") != VERSION:
        raise InputError(
            f"{path} has format version {stored.get('version')}, and this pyfh reads version "
            f"{VERSION}. Upgrade pyfh."
        )
    try:
        blank = SYSTEMS[stored["system"]].initial(stored["nodes"], bool(stored["constrained"]))
        values = tuple(float(value) for value in stored["values"])
        basis = replace(blank, values=values, max_angle=float(stored["max_angle"]), name=path.stem)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged: a field is missing or wrong ({error}).") from error
    if len(values) != len(blank.values) or not np.isfinite(values).all():
        raise InputError(f"{path} is damaged: its nodes need {len(blank.values)} finite values.")
    if not (0 < basis.max_angle <= blank.max_angle and basis.meets_conditions()):
        raise InputError(f"{path} is damaged: it breaks the conditions of a {basis.system} basis.")
    return basis

"""A whole model, as arrays and parts. Engines, checks and results see this, and never a model."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pyfh.posterior import Array
from pyfh.sae.core._cells import Curve
from pyfh.sae.core.areas import Areas
from pyfh.sae.core.part import Effect, Likelihood, Part, Structure, Variable
from pyfh.sae.core.priors import VariancePrior
from pyfh.sae.core.scaled import Scaled
from pyfh.sae.inputs.columns import Codes, Columns
from pyfh.sae.inputs.panel import Panel, Stacked
from pyfh.sae.region.constraints import Constraints, Region, normalising_bounds
from pyfh.sae.region.limits import Limits

T = TypeVar("T")
_NONE = Constraints()


class Anchors(NamedTuple):
    """Areas whose standardised prior is fixed. They inform no parameter."""

    areas: Codes
    mean: Array
    spread: Array


NO_ANCHORS = Anchors(np.empty(0, np.intp), np.empty(0), np.empty(0))


def open_region(areas: Areas) -> Region:
    """That of a model with no constraints, where there is nothing to check."""
    lower = np.where(areas.exact, areas.direct, areas.least)
    return Region(lower, np.where(areas.exact, areas.direct, np.inf))


def normalises(constraints: Constraints, areas: Areas) -> bool:
    """Whether any area's prior is normalised over bounds."""
    bounded = constraints.lower is not None or constraints.upper is not None
    if not bounded and isinstance(areas.least, float) and areas.least == -np.inf:
        return False
    return bool(np.isfinite(normalising_bounds(constraints, areas)).any())


@dataclass(frozen=True, eq=False)
class Spec:
    """``arguments`` are those with which ``FayHerriot.from_arrays`` builds the model again."""

    columns: Columns
    areas: Areas
    parts: tuple[Part, ...]
    region: Region
    scaled: Scaled
    prior: VariancePrior
    arguments: dict[str, Any]
    anchors: Anchors = NO_ANCHORS
    cache: dict[Any, Any] = field(default_factory=dict, init=False)

    @property
    def constraints(self) -> Constraints:
        """As the user gave them, with every column made an array."""
        return self.arguments["constraints"] or _NONE

    @cached_property
    def constrained(self) -> bool:
        return bool(np.count_nonzero(self.region.restricted & ~self.areas.exact))

    @property
    def restricts_prior(self) -> bool:
        return self.constraints.restrict == "prior"

    @cached_property
    def bounds(self) -> Array:
        """The region's lower and upper bounds, on the model's scale."""
        return self.areas.bounds(self.region.lower, self.region.upper)

    @cached_property
    def limits(self) -> Limits:
        return Limits.of(self.region, self.bounds, self.scaled, self.areas)

    @cached_property
    def prior_bounds(self) -> Array:
        """The standardised bounds over which each area's prior is normalised."""
        lower, upper = self.scaled.standardise(normalising_bounds(self.constraints, self.areas))
        if self.region.fixed.all():
            # Areas that all sit on their bounds would draw δ² to zero, with nothing to stop it.
            theta = self.scaled.standardise(self.bounds[0])
            on_bound = (theta <= lower) | (theta >= upper)
            lower[on_bound] = upper[on_bound] = theta[on_bound]
        # Equal bounds say nothing of the parameters, and nor does a very narrow interval.
        narrow = upper - lower < 1e-9
        upper[narrow] = lower[narrow] + 1e-9 * (1 + np.abs(lower[narrow]))
        return np.array([self.scaled.pad(lower, -np.inf), self.scaled.pad(upper, np.inf)])

    @cached_property
    def normalised(self) -> bool:
        return normalises(self.constraints, self.areas)

    @cached_property
    def curve(self) -> Curve | None:
        """How the areas enter totals that are not linear on the model's scale."""
        scaled = self.scaled
        if not self.region.counted.any():
            return None
        return self.areas.link.curve(scaled.pad(scaled.offset), scaled.pad(scaled.unit, 1))

    @property
    def likelihood(self) -> Likelihood | None:
        """The likelihood, unless it is Gaussian."""
        return next((part for part in self.parts if isinstance(part, Likelihood)), None)

    @cached_property
    def conjugate(self) -> bool:
        """Whether every conditional is standard, which the fused steps need."""
        in_prior = [part for part in self.parts if part.in_prior]
        plain = not (self.likelihood or self.curve or self.normalised)
        # Those steps also take the design to be orthonormal.
        return plain and self.areas.within is None and in_prior == self.effects[:1]

    @cached_property
    def unconstrained(self) -> "Spec":
        """The same model and priors without bounds or totals. Exact areas stay fixed."""
        areas = replace(self.areas, least=-np.inf)
        region, arguments = open_region(areas), self.arguments | {"constraints": None}
        return replace(self, areas=areas, region=region, arguments=arguments, anchors=NO_ANCHORS)

    @property
    def effects(self) -> list[Effect]:
        return [part for part in self.parts if isinstance(part, Effect)]

    @property
    def structures(self) -> list[Structure]:
        """The parts that make cells depend on each other, which need the structured engines."""
        return [part for part in self.parts if isinstance(part, Structure)]

    @property
    def neighbours(self) -> Any:
        """The areas' sparse matrix of neighbours, if the model has one."""
        return next((x for part in self.structures if (x := part.neighbours()) is not None), None)

    @property
    def error_correlation(self) -> Any:
        """The sparse matrix of the sampling errors' correlations, unless they are independent."""
        found = (part.error_correlation() for part in self.structures)
        return next((matrix for matrix in found if matrix is not None), None)

    @cached_property
    def variables(self) -> list[Variable]:
        """The parts' variables, in the order in which a chain holds them after β."""
        return [variable for part in self.parts for variable in part.variables(self.scaled)]

    @cached_property
    def places(self) -> dict[Part, slice]:
        """Where each part's variables are among a chain's values."""
        places, start = {}, len(self.areas.coefficients)
        for part in self.parts:
            size = sum(variable.size for variable in part.variables(self.scaled))
            places[part], start = slice(start, start + size), start + size
        return places

    @property
    def width(self) -> int:
        """The number of a chain's values."""
        return len(self.areas.coefficients) + sum(variable.size for variable in self.variables)

    @cached_property
    def parameter_names(self) -> list[str]:
        """The rows of the summary."""
        scalars = [variable.name for variable in self.variables if variable.labels is None]
        # Several responses have a δ² each, which are among the variables.
        delta2 = [] if isinstance(self.columns, Stacked) else ["delta2"]
        return [*self.areas.coefficients, *delta2, *scalars]

    @property
    def features(self) -> list[str]:
        """What this model has that the plain one lacks, by keyword. Engines refuse by these."""
        names = []
        if self.constrained:
            names.append("constraints" if self.arguments["constraints"] else "a floor of zero")
        return names + [part.keyword for part in self.parts]

    def __str__(self) -> str:
        areas = self.areas
        count = f"{len(areas):,} areas"
        if isinstance(cells := self.columns, Panel):
            slots = "responses" if isinstance(cells, Stacked) else "times"
            count = (
                f"{len(areas):,} rows for {len(cells.area):,} areas and {len(cells.slot)} {slots}"
            )
        if "derived" in self.arguments:
            return f"Derived {self.arguments['derived'] or 'quantity'}: {count}"
        if unsampled := len(areas) - int(areas.sampled.sum()):
            count += f" ({unsampled:,} unsampled)"
        words = [count, f"prior {self.arguments['prior']}", *self.features]
        words = [word for word in words if word not in ("time", "several responses")]
        kind = "Fay-Herriot" if areas.within is None else "Unit-level"
        if "indicator" in self.arguments:
            words.insert(
                0, f"{self.arguments['indicator']}, from log(y + {self.arguments['shift']:.5g})"
            )
        if self.arguments["statistic"]:
            words.insert(0, f"a {self.arguments['statistic']}")
        if self.constrained and self.constraints.restrict != "bounds":
            words.append(f"restrict={self.constraints.restrict!r}")
        if not areas.link.linear:
            words.append(f"{areas.link.name} scale")
        return f"{kind} {self.arguments['formula'] or 'model'}: {', '.join(words)}"

    def __getstate__(self) -> dict[str, Any]:
        # The curve is compiled, as the cache's objects may be, and so does not pickle.
        return {name: x for name, x in vars(self).items() if name != "curve"} | {"cache": {}}


def once(function: Callable[[Spec], T]) -> Callable[[Spec], T]:
    """Keep a function's result for as long as its Spec lives."""

    @wraps(function)
    def cached(spec: Spec) -> T:
        if function not in spec.cache:
            spec.cache[function] = function(spec)
        return spec.cache[function]

    return cached

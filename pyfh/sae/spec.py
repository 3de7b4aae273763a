"""A whole model, as arrays and parts. Engines, checks and results see this, and never a model."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from textwrap import shorten
from typing import Any, TypeVar

import numpy as np

from pyfh.posterior import Array
from pyfh.sae.core.areas import Areas
from pyfh.sae.core.part import Bounding, Effect, Family, Likelihood, Part, Structure, Variable
from pyfh.sae.core.priors import Horseshoe, VariancePrior
from pyfh.sae.core.scaled import Scaled
from pyfh.sae.inputs.columns import Columns, Mask
from pyfh.sae.inputs.panel import Panel, Stacked
from pyfh.sae.region.constraints import Constraints, Region, link_bounds
from pyfh.sae.region.limits import Limits

T = TypeVar("T")
_NONE = Constraints()
# A heading shows this many characters of a formula.
_LONGEST = 120


def open_region(areas: Areas) -> Region:
    """That of a model with no constraints, where there is nothing to check."""
    lower = np.where(areas.exact, areas.direct, areas.least)
    return Region(lower, np.where(areas.exact, areas.direct, np.inf))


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
    # Over how many standardised units a link bends towards its bound.
    softness: Array | float = 1.0
    cache: dict[Any, Any] = field(default_factory=dict, init=False)

    @property
    def constraints(self) -> Constraints:
        """With every column made an array. Of a list, the first: it has all the bounds."""
        given = self.arguments["constraints"] or _NONE
        return given[0] if isinstance(given, list) else given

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
        return Limits.of(self.region, self.bounds, self.scaled)

    @cached_property
    def link_bounds(self) -> Array:
        """The bounds that act as a link, on the model's scale."""
        return link_bounds(self.constraints, self.areas)

    @cached_property
    def truncated(self) -> Mask:
        """The areas whose bounds cut their posterior instead."""
        return (self.bounds != self.link_bounds).any(axis=0) & ~self.region.fixed

    @cached_property
    def linked(self) -> bool:
        return bool(np.isfinite(self.link_bounds).any())

    @cached_property
    def curved(self) -> bool:
        """Whether there are totals that are not linear on the model's scale."""
        return not self.areas.link.linear and bool(self.region.counted.any())

    @cached_property
    def gaussian(self) -> bool:
        """Whether the posterior is normal given the parameters. It may have totals."""
        bounded = (np.isfinite(self.bounds) & ~self.region.fixed).any()
        capped = any(not totals.exact for totals in self.region.sets)
        return all(part.gaussian for part in self.parts) and not (bounded or capped or self.curved)

    @cached_property
    def family(self) -> Family:
        return next(filter(None, (part.family() for part in self.parts)), Family())

    @property
    def likelihood(self) -> Likelihood | None:
        """The likelihood, unless it is Gaussian."""
        return next((part for part in self.parts if isinstance(part, Likelihood)), None)

    @cached_property
    def unconstrained(self) -> "Spec":
        """The same model without bounds or totals. Exact areas stay fixed."""
        areas = replace(self.areas, least=-np.inf)
        region, arguments = open_region(areas), self.arguments | {"constraints": None}
        spec = replace(self, areas=areas, region=region, arguments=arguments)
        for part in self.parts:
            if isinstance(part, Bounding):
                spec = replace(spec, parts=part.others, prior=part.prior)
        return spec

    @property
    def effects(self) -> list[Effect]:
        return [part for part in self.parts if isinstance(part, Effect)]

    @property
    def structures(self) -> list[Structure]:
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
    def error_precision(self) -> Any:
        found = (part.error_precision() for part in self.structures)
        return next((matrix for matrix in found if matrix is not None), None)

    @cached_property
    def variables(self) -> list[Variable]:
        """The parts' variables, in the order in which a chain holds them after β."""
        return [variable for part in self.parts for variable in part.variables(self.scaled)]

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
        return names + list(dict.fromkeys(part.keyword for part in self.parts if part.keyword))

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
        prior = self.arguments["prior"] or "from the slack within the bounds"
        words = [count, f"prior {prior}", *self.features]
        words = [word for word in words if word not in ("time", "several responses")]
        kind = "Fay-Herriot" if areas.within is None else "Unit-level"
        if "indicator" in self.arguments:
            shift = self.arguments["shift"]
            scale = "normal scores" if shift is None else f"log(y + {shift:.5g})"
            words.insert(0, f"{self.arguments['indicator']}, from {scale}")
        if self.arguments["statistic"]:
            words.insert(0, f"a {self.arguments['statistic']}")
        if self.constrained and self.constraints.restrict != "bounds":
            words.append(f"restrict={self.constraints.restrict!r}")
        if isinstance(self.arguments.get("beta_prior"), Horseshoe):
            words.append("slopes shrunk by a horseshoe")
        if not areas.link.linear:
            words.append(f"{areas.link.name} scale")
        formula = self.arguments["formula"] or "model"
        if len(formula) > _LONGEST:
            formula = shorten(formula, _LONGEST, placeholder=" …")
        return f"{kind} {formula}: {', '.join(words)}"

    def __getstate__(self) -> dict[str, Any]:
        # The cache's objects may be compiled, and so do not pickle.
        return vars(self) | {"cache": {}}


def once(function: Callable[[Spec], T]) -> Callable[[Spec], T]:
    """Keep a function's result for as long as its Spec lives."""

    @wraps(function)
    def cached(spec: Spec) -> T:
        if function not in spec.cache:
            spec.cache[function] = function(spec)
        return spec.cache[function]

    return cached

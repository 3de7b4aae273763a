"""Bounds and totals: what the user asks for, and the region of θ that results."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from pyfh.errors import InfeasibleError, InputError, listing
from pyfh.posterior import Array
from pyfh.sae.core.areas import Areas
from pyfh.sae.inputs.columns import Column, Columns, Groups, Mask
from pyfh.sae.inputs.panel import cell_name
from pyfh.sae.region.feasibility import require_feasible

# Sums that agree to this share of their terms are equal but for rounding.
ROUNDING = 1e-11
# A total that leaves its areas so many times that to move in is met, to nine digits, by the bounds.
_PINNED = 50


@dataclass(frozen=True, eq=False)
class Constraints:
    """What is known for certain about the areas' true values.

    ``lower`` and ``upper`` are a column name, an array or one number; a missing bound means none.
    Σ weights·θ equals ``total``, or is at most ``max_total``. With ``by`` there is one for each
    group: give a mapping from group to amount, or a column that repeats each group's amount.

    A total that is itself an estimate, from another source, has the standard error ``total_se``.

    ``restrict="bounds"`` makes the bounds a link, and a close one a covariate, so that close bounds
    do not pass for evidence that δ is small. ``"posterior"`` conditions the plain posterior on all
    this, and ``"prior"`` normalises the prior over it, as Chen, Nandram and Cruze (2019) do.

    A model takes one of these, or a list: nested levels, crossing margins and maxima all hold.
    """

    _: KW_ONLY
    lower: Column | None = None
    upper: Column | None = None
    total: Any = None
    total_se: Any = None
    max_total: Any = None
    weights: Column | None = None
    by: Column | None = None
    restrict: str = "bounds"

    @property
    def bounded(self) -> bool:
        return self.lower is not None or self.upper is not None

    def __post_init__(self) -> None:
        if self.restrict not in ("bounds", "posterior", "prior"):
            raise InputError(
                f"restrict must be 'bounds', 'posterior' or 'prior', not {self.restrict!r}."
            )
        if self.total is not None and self.max_total is not None:
            raise InputError("Give either an exact total or a max_total, not both.")
        if self.total_se is not None and self.total is None:
            raise InputError("total_se= is the standard error of a total: give total= too.")
        no_total = self.total is None and self.max_total is None
        if no_total and (self.weights is not None or self.by is not None):
            raise InputError("weights= and by= describe a total: give total= or max_total= too.")
        if self.restrict == "prior" and (
            self.max_total is None or self.upper is not None or self.by is not None
        ):
            raise InputError(
                "restrict='prior' takes lower bounds with one max_total. For upper bounds, an "
                "exact total, groups or bounds alone, leave restrict= out."
            )


@dataclass(frozen=True, eq=False)
class Totals:
    """Σ weights·θ over each group equals its amount (``exact``), or is at most that.

    With ``se``, an amount is a measurement of the sum and limits nothing. A time or a response
    may have no total: its ``given_amounts`` are NaN, and its weights and amounts are then zero.
    """

    groups: Groups
    given_weights: Array
    given_amounts: Array
    exact: bool
    se: Array | None = None

    @classmethod
    def read(
        cls, columns: Columns, amounts: Any, weights: Any, by: Any, exact: bool = True
    ) -> "Totals":
        groups = columns.groups(by, "by")
        amounts = columns.totals(amounts, groups, "total" if exact else "max_total")
        return cls(groups, columns.weights(weights), amounts, exact)

    @cached_property
    def weights(self) -> Array:
        return self.given_weights * ~np.isnan(self.given_amounts)[self.groups.codes]

    @cached_property
    def amounts(self) -> Array:
        return np.nan_to_num(self.given_amounts)

    def sums(self, values: Array) -> Array:
        """Each group's weighted sum; the values of areas with no weight may be infinite."""
        return self.groups.sums(self.weights * np.where(self.weights > 0, values, 0))

    @cached_property
    def rows(self) -> Any:
        """A sparse row of weights for each group."""
        from scipy.sparse import csr_array

        cells = np.arange(len(self.weights))
        return csr_array((self.weights, (self.groups.codes, cells)), (len(self.groups), len(cells)))

    @property
    def binding(self) -> bool:
        return self.se is None

    def name(self, group: int | np.integer) -> str:
        kind = "total" if self.exact else "max_total"
        where = (
            f" of group {cell_name(self.groups.labels[int(group)])}" if len(self.groups) > 1 else ""
        )
        return f"the {kind}{where} ({self.amounts[group]:,.12g})"


@dataclass(frozen=True, eq=False)
class Region:
    """The values that θ may take, on the original scale; it is never empty.

    An area that is known exactly, or that the constraints leave no room, has equal bounds.
    """

    lower: Array
    upper: Array
    sets: tuple[Totals, ...] = ()

    @property
    def totals(self) -> Totals | None:
        """The first set of totals."""
        return self.sets[0] if self.sets else None

    def fixing(self, where: Mask, values: Array) -> "Region":
        lower, upper = np.where(where, values, [self.lower, self.upper])
        return Region(lower, upper, self.sets)

    @cached_property
    def fixed(self) -> Mask:
        return self.lower == self.upper

    @cached_property
    def counted(self) -> Mask:
        """The areas that can move and that count towards a total."""
        return ~self.fixed & np.any([totals.weights > 0 for totals in self.sets], axis=0)

    @cached_property
    def restricted(self) -> Mask:
        return np.isfinite(self.lower) | np.isfinite(self.upper) | self.counted


def listed(constraints: Any) -> list[Constraints]:
    """``constraints=`` as a list, which is empty if there are none."""
    each = list(constraints) if isinstance(constraints, list | tuple) else [constraints]
    if constraints is not None and not all(isinstance(given, Constraints) for given in each):
        raise InputError(
            f"constraints must be a pyfh.Constraints, or a list of them, not {constraints!r}."
        )
    each = [given for given in each if given]
    # The default only matters to an entry with bounds.
    kinds = {x.restrict for x in each if x.restrict != "bounds" or x.bounded}
    if len(each) > 1 and (len(kinds) > 1 or "prior" in kinds):
        raise InputError(
            "The entries of constraints= must agree on restrict=, and restrict='prior' takes only "
            "one."
        )
    return [replace(x, restrict=min(kinds)) for x in each] if len(each) > 1 and kinds else each


def _read_totals(given: Constraints, columns: Columns) -> tuple[Totals, Constraints]:
    """With the same constraints, less their bounds, and with every column name made an array."""
    exact = given.total is not None
    amounts = given.total if exact else given.max_total
    totals = Totals.read(columns, amounts, given.weights, given.by, exact)
    if given.total_se is not None:
        totals = replace(totals, se=standard_errors(columns, given.total_se, totals, "total_se"))
    grouped, codes = given.by is not None, totals.groups.codes

    def stored(values: Array) -> Array | float:
        return values[codes] if grouped or len(values) > 1 else float(values[0])

    return totals, Constraints(
        total=stored(totals.given_amounts) if exact else None,
        max_total=None if exact else stored(totals.given_amounts),
        total_se=None if totals.se is None else stored(totals.se),
        weights=None if given.weights is None else totals.given_weights,
        by=totals.groups.by_area() if grouped else None,
        restrict=given.restrict,
    )


def read_region(
    each: list[Constraints], columns: Columns, areas: Areas
) -> tuple[Region, list[Constraints]]:
    """The region, and the constraints as arrays: the first has all the bounds."""
    lower, upper = read_bounds(each, columns)
    read = [
        _read_totals(x, columns) for x in each if x.total is not None or x.max_total is not None
    ]
    sets = tuple(totals for totals, _ in read)
    resolved = [given for _, given in read] or [Constraints(restrict=each[0].restrict)]
    resolved[0] = replace(
        resolved[0],
        lower=lower if any(x.lower is not None for x in each) else None,
        upper=upper if any(x.upper is not None for x in each) else None,
    )

    def refuse(where: Mask, gap: Array, problem: str) -> None:
        if where.any():
            raise InfeasibleError(
                f"{problem} for {columns.named(where)}, by up to {gap[where].max():,.6g}. "
                "Correct the bounds, or blank those that do not apply."
            )

    with np.errstate(invalid="ignore"):
        refuse(lower > upper, lower - upper, "The lower bound is above the upper bound")
        outside = np.maximum(lower - areas.direct, areas.direct - upper)
        refuse(areas.exact & (outside > 0), outside, "The exact estimate is outside its bounds")
        (low, high), (least, most) = areas.bounds(lower, upper), areas.range
        beyond = np.where(areas.exact, 0, np.fmax(lower - most, least - upper))
    refuse(
        (low == np.inf) | (high == -np.inf) | (beyond > 0),
        np.nan_to_num(beyond, posinf=np.inf),
        "A bound excludes every value that the model allows",
    )
    region = Region(np.maximum(lower, areas.least), upper, sets).fixing(areas.exact, areas.direct)
    within = region
    if sets and not areas.link.linear:
        # The link's range limits the sums too, and no draw reaches its ends.
        margin = (
            1e-9
            * areas.unseen
            * (
                1
                if areas.link.high < np.inf
                else np.nanmin(areas.direct[areas.direct > 0], initial=1)
            )
        )
        inside = np.clip([region.lower, region.upper], least + margin, most - margin)
        within = Region(inside[0], inside[1], sets).fixing(areas.exact, areas.direct)
        reduce(_tighten, sets, within)
    region = reduce(_tighten, sets, region)
    if len(sets) > 1:
        require_feasible(within.lower, within.upper, [x for x in sets if x.binding])
    return region, resolved


def standard_errors(columns: Columns, value: Any, totals: Totals, argument: str) -> Array | None:
    """One for each of the totals; None if they are all zero."""
    se = np.nan_to_num(columns.totals(value, totals.groups, argument))
    if (se < 0).any():
        raise InputError(f"{argument} is negative for {listing(totals.groups.labels[se < 0])}.")
    # Among totals with errors, one without is as good as exact.
    return (
        np.maximum(se, 1e-11 * np.maximum(np.abs(totals.amounts), se.max())) if se.any() else None
    )


def read_bounds(each: list[Constraints], columns: Columns) -> tuple[Array, Array]:
    """Each area's highest lower bound, and its lowest upper one."""
    lower = np.max([_bound(columns, x.lower, "lower", -np.inf) for x in each], axis=0)
    upper = np.min([_bound(columns, x.upper, "upper", np.inf) for x in each], axis=0)
    return lower, upper


def _bound(columns: Columns, value: Column | None, argument: str, none: float) -> Array:
    bound = columns.numbers(none if value is None else value, argument, infinite=True)
    return np.where(np.isnan(bound), none, bound)


def _tighten(region: Region, totals: Totals) -> Region:
    """Refuse totals that the bounds cannot meet, and fix the areas that they leave no room."""
    if not totals.binding:
        return region
    lower, upper, codes = region.lower, region.upper, totals.groups.codes
    sides = [(region.lower, 1, "lower", "above"), (region.upper, -1, "upper", "below")]
    for bound, sign, kind, direction in sides[: 1 + totals.exact]:
        sums = totals.sums(bound)
        shortfall = sign * (sums - totals.amounts)
        slack = ROUNDING * totals.sums(np.where(np.isfinite(bound), np.abs(bound), 0))
        if len(failing := np.flatnonzero(shortfall > slack)):
            reasons = [
                f"the {kind} bounds add up to {sums[g]:,.12g}, a shortfall of {shortfall[g]:,.8g} "
                f"{direction} {totals.name(g)}"
                for g in failing
            ]
            raise InfeasibleError(
                f"No estimates can meet the constraints: {listing(reasons, 4)}. Check that bounds, "
                "weights and totals are in the same units, or relax them."
            )
        pinned = (shortfall >= -_PINNED * slack)[codes] & (totals.weights > 0)
        lower, upper = np.where(pinned, bound, [lower, upper])
    region = Region(lower, upper, region.sets)
    if totals.exact:
        counted = ~region.fixed & (totals.weights > 0)
        alone = counted & (totals.groups.sums(counted) == 1)[codes]
        left = totals.amounts - totals.sums(np.where(region.fixed, lower, 0))
        value = np.clip(left[codes] / np.where(alone, totals.weights, 1), lower, upper)
        region = region.fixing(alone, value)
    return region


def link_bounds(constraints: Constraints, areas: Areas) -> Array:
    """The bounds that act as a link, on the model's scale."""
    lower, upper = np.full(len(areas), areas.least), np.full(len(areas), np.inf)
    if constraints.restrict == "bounds" and constraints.lower is not None:
        lower = np.maximum(lower, constraints.lower)
    if constraints.restrict == "bounds" and constraints.upper is not None:
        upper = np.minimum(upper, constraints.upper)
    return areas.bounds(lower, upper)

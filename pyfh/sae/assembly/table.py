"""What a table says of its areas, before any model of it."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from pyfh.errors import InputError
from pyfh.io.columns import match_column
from pyfh.posterior import Array
from pyfh.sae.core.areas import Areas
from pyfh.sae.core.link import Link
from pyfh.sae.core.part import Part
from pyfh.sae.inputs.columns import Columns, Mask, title
from pyfh.sae.inputs.formulas import Design
from pyfh.sae.registry import Options

MEASURES = ("se", "variance", "cv", "moe")
# A standard error this far below its estimate is what rounding leaves of a zero.
ROUNDING_NOISE = 1e-14


class Setup(NamedTuple):
    """A sampling model of a table. ``resolved`` is the options that it read, as arrays."""

    areas: Areas
    parts: tuple[Part, ...]
    resolved: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Table:
    """``se`` is all NaN if the user gave none; ``source`` is what messages call its column."""

    columns: Columns
    direct: Array
    se: Array
    source: str | None
    design: Design
    effect_scale: Array
    sampled: Mask
    # The areas that the user declares to be known.
    exact: Mask

    @classmethod
    def read(cls, columns: Columns, direct: Array, design: Design, options: Options) -> "Table":
        zero_se = options["zero_se"]
        if zero_se not in (None, "refuse", "exact", "unsampled"):
            raise InputError(f"zero_se must be 'refuse', 'exact' or 'unsampled', not {zero_se!r}.")
        if not design.names:
            raise InputError(
                "The model has no covariates: for a common mean, use an intercept (~ 1)."
            )
        se, source = standard_errors(columns, direct, options)
        se = np.where(se < ROUNDING_NOISE * np.abs(direct), 0, se)
        sampled = ~np.isnan(direct)
        if zero_se == "unsampled":
            sampled &= se != 0
        if not np.count_nonzero(sampled):
            raise InputError("No area has a usable direct estimate, so there is nothing to fit.")
        scale = np.ones(len(direct))
        if options["effect_scale"] is not None:
            scale = columns.positive(options["effect_scale"], "effect_scale")
        exact = sampled & (se == 0) if zero_se == "exact" else np.zeros(len(se), bool)
        return cls(columns, direct, se, source, design, scale, sampled, exact)

    @property
    def noisy(self) -> Mask:
        return self.sampled & ~self.exact

    def sizes(self, options: Options) -> tuple[Array | None, Array | None]:
        """The sample sizes, zero where there is no estimate, and the areas' numbers of units."""
        columns, size, population = self.columns, None, None
        if options["size"] is not None:
            size = np.where(self.sampled, columns.positive(options["size"], "size", self.noisy), 0)
            size = np.nan_to_num(size)
        if options["population"] is not None:
            population = columns.positive(options["population"], "population")
        if size is not None and population is not None:
            columns.refuse(
                size > population * (1 + 1e-9),
                f"{title(options['size'], 'size')} is above the population",
                "population= must count all of an area's units, of the kind that size= counts.",
            )
        return size, population

    def per_unit(self, size: Array, population: Array | None) -> Array:
        """1/n - 1/N; zero for an area that is unsampled, exact or fully counted."""
        share = 0 if population is None else size / population
        return np.where(self.noisy & (share < 1 - 1e-9), (1 - share) / np.maximum(size, 1e-300), 0)

    def require_standard_errors(self) -> None:
        if self.source is None:
            raise InputError(_ONE_MEASURE)

    def areas(self, y: Array, se: Array, link: Link, survey_se: Array, **others: Any) -> Areas:
        """The areas of a model that sees these ``y`` and ``se``."""
        zeros, ones = np.zeros(len(y)), np.ones(len(y))
        plain: dict[str, Any] = {
            "offset": zeros,
            "gain": ones,
            "seen": zeros,
            "unseen": ones,
            "survey": self.direct,
        }
        return Areas(
            labels=self.columns.labels,
            direct=self.direct,
            direct_se=self.se,
            y=np.where(self.sampled, y, np.nan),
            se=np.where(self.sampled, se, np.nan),
            X=self.design.matrix,
            coefficients=self.design.names,
            effect_scale=self.effect_scale,
            link=link,
            survey_se=np.where(self.sampled, survey_se, np.nan),
            **plain | others,
        )


_ONE_MEASURE = (
    "The model needs standard errors: give exactly one of se=, variance=, cv= (percent) or moe=."
)


def with_controlled_zeros(options: Options, columns: Columns, response: str) -> Options:
    """Take zeros as exact if the response's flag column, as from an ACS file, vouches for all."""
    given = [kind for kind in MEASURES if isinstance(options[kind], str)]
    flag = match_column(columns.headers, f"{response}_flag")
    if options["zero_se"] or not given or not flag:
        return options
    assert columns.data is not None
    zero = columns.numbers(options[given[0]], given[0]) == 0
    controlled = columns.data[flag].isin(["controlled"]).to_numpy()
    return {**options, "zero_se": "exact"} if zero.any() and controlled[zero].all() else options


def standard_errors(columns: Columns, direct: Array, options: Options) -> tuple[Array, str | None]:
    """The standard errors, from whichever measure was given, and what to call its column."""
    given = [kind for kind in MEASURES if options[kind] is not None]
    if not given:
        return np.full(len(direct), np.nan), None
    if len(given) > 1:
        raise InputError(_ONE_MEASURE)
    kind = given[0]
    source = title(options[kind], kind)
    values = columns.numbers(options[kind], kind)
    columns.refuse(
        values < 0,
        f"{source} is negative",
        "Correct it; if it is a code for a missing value, blank it and the estimate.",
    )
    if kind == "variance":
        return np.sqrt(values), source
    if kind == "cv":
        if (values > 0).any() and np.nanmax(values) < 1:
            raise InputError(
                f"{source} is below 1 everywhere, but cv= is in percent. Multiply fractions by "
                "100. If the CVs really are all under 1%, give se= instead."
            )
        return np.abs(direct) * values / 100, source
    if kind == "moe":
        if not 0.5 <= (level := options["moe_level"]) < 1:
            raise InputError(f"moe_level must be like 0.90 or 0.95, not {level!r}.")
        # The Census Bureau makes its 90% margins with the rounded 1.645.
        z = 1.645 if level == 0.9 else NormalDist().inv_cdf((1 + level) / 2)
        return values / z, source
    return values, source

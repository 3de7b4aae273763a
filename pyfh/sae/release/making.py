"""`pyfh.release`: round, decide what may be published, protect the rest, and lay out the tables."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pyfh import __version__
from pyfh.errors import InputError, listing, warn
from pyfh.sae.fit import disclosure
from pyfh.sae.fit.derivation import paired
from pyfh.sae.fit.naming import area_names
from pyfh.sae.fit.publish import MAX_CV, check_arguments
from pyfh.sae.fit.rounding import Unit
from pyfh.sae.fit.sampled import Fit
from pyfh.sae.fit.settings import inputs, unit_words
from pyfh.sae.fit.suppression import complemented
from pyfh.sae.inputs.columns import Column, Columns, Mask
from pyfh.sae.release.levels import (
    AREA,
    Level,
    Named,
    ancestors,
    others,
    plural,
    read_levels,
    summing,
)
from pyfh.sae.release.quantities import Quantity, Ratio
from pyfh.sae.release.result import SUFFIXES, Release


def release(
    fits: Mapping[str, Fit],
    levels: Sequence[Named] = (),
    *,
    by: Named = (),
    ratios: Mapping[str, str] | None = None,
    weights: Mapping[str, Column] | None = None,
    add: str | Sequence[str] = (),
    round_to: Unit | Mapping[str, Unit] | None = None,
    publish: Column | None = None,
    max_cv: float = MAX_CV,
    level: float = 0.95,
    names: Column | None = None,
    other: str | None = None,
    disclose: bool = False,
) -> Release:
    """Tables of several quantities for the areas and for larger levels, which all add up.

    A row is withheld if it fails ``publish``, has a CV above ``max_cv``, has not converged, or is
    the exact value of one or two units. More rows are withheld until none follows from the others.

    Parameters
    ----------
    fits
        Sampled fits of the same areas, by name. Columns are those of the first one's table.
    levels, by
        Columns of larger areas, from the smallest; ``"all"`` is the whole. And columns, such as
        the crop, across which nothing is added. Times and responses are always kept apart.
    ratios
        Such as ``{"yield": "production / harvested"}``, from the published figures.
    weights, add
        For each quantity that is averaged, its column of weights; and the names of those that are
        added. They are needed where a fit does not say how its areas combine.
    round_to
        A unit, or units by size as ``{0: 10, 1000: 100}``; or either of those for each quantity.
    publish
        A condition on an area's columns and its largest ``cv``, such as ``"n >= 30 or cv < 10"``.
        It is evaluated as Python. Or true or false for each area.
    names, other
        A column of the areas' names, and what to call the sum of the withheld areas of a group.
    disclose
        Show exact values of one or two units, and limits from which a bound can be read.
    """
    if (
        not isinstance(fits, Mapping)
        or not fits
        or not all(isinstance(x, Fit) for x in fits.values())
    ):
        raise InputError('release takes fits from sample() by name, as in {"planted": fit}.')
    ratios, weights = dict(ratios or {}), dict(weights or {})
    add = [add] if isinstance(add, str) else add
    _require_among(weights, fits, "weights=")
    _require_among(add, [name for name in fits if name not in weights], "add=")
    units = _units(round_to, list(fits), list(ratios), max_cv)
    columns = next(iter(fits.values())).spec.columns
    tiers, apart = read_levels(columns, [levels] if isinstance(levels, str) else levels, by)
    quantities = {
        name: Quantity(
            name, fit, turn, columns, weights.get(name), name in add, units[name], level, disclose
        )
        for (name, fit), turn in zip(fits.items(), paired(list(fits.values()))[0], strict=True)
    }
    shown: list[Quantity | Ratio] = [*quantities.values()]
    for name, text in ratios.items():
        parts = [part.strip() for part in str(text).split("/")]
        if len(parts) != 2:
            raise InputError(f"Write the ratio {name} as 'one / another', not as {text!r}.")
        _require_among(parts, fits, f"The ratio {name}")
        shown.append(Ratio(name, quantities[parts[0]], quantities[parts[1]], units[name]))
    headers = [f"{x.name}{end}" for x in shown for end in SUFFIXES.values()]
    headers += [*{name for tier in tiers for name in tier.keys.columns}, "publish", "reason"]
    if twice := {name for name in headers if headers.count(name) > 1}:
        raise InputError(f"The tables would have two columns called {listing(twice)}: rename one.")

    ordered = sorted(quantities.values(), key=lambda x: -x.values.sum())
    for k, quantity in enumerate(ordered):
        if tiers[1:] and not quantity.summable:
            raise InputError(
                f"{quantity.name} is not known to add up over areas. If it is a yield, a mean or a "
                f"rate, say how to average it, as in weights={{{quantity.name!r}: 'population'}}. "
                f"If it does add up, give add={quantity.name!r}."
            )
        quantity.round([tier.groups for tier in tiers[1:]], ordered[:k])
    rows = sparse.vstack([summing(x.groups.codes, len(x.groups)) for x in tiers], "csr")
    count = len(columns.labels)
    figures = _figures(shown, None)
    if tiers[1:]:
        figures = pd.concat([figures, _figures(shown, rows[count:])], ignore_index=True)

    reasons, confidential = _reasons(figures, rows, ordered, columns, publish, max_cv, disclose)
    each = [quantity.figures(confidential) for quantity in ordered]
    withheld, exposed = complemented(reasons != "", rows[count:], each, confidential)
    reasons[withheld & (reasons == "")] = "protects another row"
    if exposed.any():
        keys = [
            ", ".join(map(str, key)) for x in tiers for key in x.keys.to_numpy()[exposed[x.rows]]
        ]
        warn(
            f"A fit's own total gives away {listing(keys)}. The tables withhold that total too, "
            "which protects them only if it is published nowhere else."
        )
    figures.loc[withheld] = np.nan
    figures = figures.assign(publish=~withheld, reason=reasons)

    named = area_names(columns, names).get("name")
    tables = {}
    for tier in tiers:
        own = figures.iloc[tier.rows].reset_index(drop=True)
        if tier.name == AREA and named is not None and "name" not in headers:
            own.insert(0, "name", named.to_numpy())
        label = other if other and tier.name == AREA else f"Other {plural(_own_key(tier, apart))}"
        tables[tier.name] = _table(tier, tiers, own, shown, withheld, label)

    settings = {"Published": f"CV at most {max_cv:g}%, with the error of rounding"}
    if publish is not None:
        settings["Published"] += (
            f"; and of the areas, {publish if isinstance(publish, str) else 'those chosen'}"
        )
    for name in units:
        lines = [ratios[name]] if name in ratios else [fits[name]._heading().replace("\n", ". ")]
        if name in fits:
            lines += [f"{k}: {x}" for k, x in inputs(fits[name].spec, fits[name]._held()).items()]
        if (unit := units[name]) is not None:
            lines.append(f"Rounded {unit_words(unit)}")
        settings[name] = ". ".join(lines)
    return Release(tables, list(units), level, settings | {"Version": f"pyfh {__version__}"})


def _require_among(given: Any, known: Any, argument: str) -> None:
    if unknown := [name for name in given if name not in known]:
        raise InputError(
            f"{argument} names {listing(unknown)}, but takes {listing(known) or 'none'}."
        )


def _units(round_to: Any, fits: list[str], ratios: list[str], max_cv: float) -> dict[str, Any]:
    """One unit for all is not that of the ratios, which are of another size."""
    by_name = isinstance(round_to, Mapping) and any(key in fits + ratios for key in round_to)
    given = round_to if by_name else dict.fromkeys(fits, round_to)
    _require_among(given, fits + ratios, "round_to=")
    for unit in given.values():
        check_arguments(max_cv, unit)
    return {name: given.get(name) for name in fits + ratios}


def _figures(shown: Sequence[Quantity | Ratio], rows: Any) -> pd.DataFrame:
    tables = {x.name: x.of(rows) for x in shown}
    return pd.DataFrame(
        {
            f"{name}{end}": x[column]
            for name, x in tables.items()
            for column, end in SUFFIXES.items()
        }
    )


def satisfied(rule: Column, columns: Columns, **extra: Any) -> Mask:
    """Whether each area meets a condition. A comparison with a missing value is false."""
    if isinstance(rule, str):
        used = {name: columns.values(name, "") for name in columns.headers if str(name) in rule}
        try:
            found = pd.DataFrame(used | extra).eval(rule, local_dict={}, global_dict={})
        except (NameError, SyntaxError, TypeError, ValueError, NotImplementedError) as error:
            raise InputError(
                f"Cannot evaluate {rule!r} ({error}). The columns are "
                f"{listing([*columns.headers, *extra], 30)}."
            ) from None
        rule = np.asarray(found)
    values = columns.values(rule, "The condition")
    if not np.isin(values, (0, 1)).all():
        raise InputError("A condition must be true or false for each area, as 'n >= 30' is.")
    return values.astype(bool)


def _reasons(
    figures: pd.DataFrame,
    rows: Any,
    quantities: Sequence[Quantity],
    columns: Columns,
    rule: Column | None,
    max_cv: float,
    disclose: bool,
) -> tuple[Any, Mask]:
    """Why each row is withheld for its own sake, or nothing; and which areas are confidential."""
    count = len(columns.labels)
    traits = {
        key: np.fmin.reduce([x.traits[key] for x in quantities]) for key in quantities[0].traits
    }
    confidential = (traits["public"] == 0) & (not disclose)
    few = ~(rows @ traits["units"] >= disclosure.FEWEST)
    cvs = figures.iloc[:, list(SUFFIXES).index("cv") :: len(SUFFIXES)]
    cv, failed = cvs.max(axis=1).to_numpy(), np.zeros(len(figures), bool)
    if rule is not None:
        failed[:count] = ~satisfied(rule, columns, cv=cv[:count])
    # That an area has none at all is no estimate, and no secret.
    something = (
        rows @ (1.0 * np.any([x.table["sd"] + abs(x.values) != 0 for x in quantities], 0)) > 0
    )
    unknown = np.any([figures[x.name + SUFFIXES["cv"]].isna() for x in quantities], axis=0)
    conditions = {
        "fewer than three units": (rows @ (1.0 * confidential) > 0) & few,
        "not converged": (rows @ (1 - traits["settled"]) > 0)
        & (figures.filter(regex="_sd$").max(axis=1) > 0).to_numpy(),
        "fails the publication rule": failed & something,
        f"CV above {max_cv:g}%": (cv > max_cv) | unknown,
    }
    return np.select(list(conditions.values()), list(conditions), "").astype(object), confidential


def _own_key(tier: Level, apart: list[str]) -> str:
    """The column that names its rows."""
    return next((name for name in tier.keys.columns if name not in apart), tier.keys.columns[-1])


def _as_they_come(column: pd.Series) -> pd.Series:
    codes = pd.factorize(column)[0]
    return pd.Series(np.where(codes < 0, len(codes), codes))


def _table(
    tier: Level,
    tiers: Sequence[Level],
    figures: pd.DataFrame,
    shown: Sequence[Quantity | Ratio],
    withheld: Mask,
    label: str,
) -> pd.DataFrame:
    """A level's rows under those of the larger levels, each group ending with its withheld sum."""
    chain = ancestors(tier, tiers)

    def keys(levels: Sequence[Level], areas: Any) -> pd.DataFrame:
        each = [x.keys.iloc[x.groups.codes[areas]].reset_index(drop=True) for x in levels[::-1]]
        found = pd.concat(each, axis=1)
        return found.loc[:, ~found.columns.duplicated()]

    # As objects, codes that are whole numbers stay so beside the blanks and the words below.
    parts = [pd.concat([keys([tier, *chain], tier.first).astype(object), figures], axis=1)]
    for k, (larger, codes) in enumerate(others(tier, tiers, withheld)):
        if (groups := np.unique(codes[codes >= 0])).size:
            sums = _figures(shown, summing(codes, len(larger.groups))[groups])
            part = pd.concat([keys(chain[k:], larger.first[groups]), sums], axis=1)
            where = larger.keys.iloc[groups, -1].astype(str).to_numpy()
            text = {
                name: [f"{label} ({x})" for x in where]
                for name in tier.keys.columns
                if name not in part
            }
            parts.append(part.assign(**text, publish=True, reason=""))
    table = pd.concat(parts, ignore_index=True)
    if chain:
        table = table.sort_values(list(keys(chain, [0]).columns), key=_as_they_come, kind="stable")
    return table.set_index(list(tier.keys))

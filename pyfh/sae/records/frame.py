"""The table of areas that a census implies, and the larger levels that it names."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pyfh.errors import listing
from pyfh.io.columns import match_column
from pyfh.sae.assembly.effects import listed_effects
from pyfh.sae.inputs import formulas
from pyfh.sae.inputs.columns import Codes, Columns
from pyfh.sae.inputs.panel import areas_of, read_columns
from pyfh.sae.parts.terms import FormulaTerm
from pyfh.sae.records.sample import has, locate, read_rows
from pyfh.sae.region.constraints import listed

# Most columns of units are seen to vary within this many rows, which spares reading them all.
_FIRST_ROWS = 5000
# Few countries have more tiers above their small areas, and each costs the engine a parameter.
_MOST_LEVELS = 3
# Whole numbers under such a name count an area's units, and are no codes of groups.
_COUNT = re.compile(r"(?i)(?<![a-z])(n|size|count|sampled?|pop|population|units|total)(?![a-z])")


def areas_of_census(census: Columns, keys: list[str]) -> pd.DataFrame:
    """A row for each area, with the census's columns that have one value in each, as a region."""
    assert census.data is not None
    named = pd.DataFrame({name: census.find(name, "the census") for name in keys})
    named = named.reset_index(drop=True)
    areas = named.dropna().drop_duplicates()
    codes = named.groupby(keys, sort=False, observed=True).ngroup().fillna(0).to_numpy(np.intp)
    first = areas.index.to_numpy()
    if areas.empty:
        return areas

    def constant(column: pd.Series, rows: slice) -> bool:
        values = pd.factorize(column.iloc[rows])[0]
        return bool((values == values[first[codes[rows]]]).all())

    own = [census.find(name).name for name in keys]
    for name, column in census.data.items():
        if (
            name not in own
            and constant(column, slice(_FIRST_ROWS))
            and constant(column, slice(None))
        ):
            areas[name] = column.array[first]
    return areas.reset_index(drop=True)


def _with_census_columns(areas: Columns, implied: pd.DataFrame, area: str) -> pd.DataFrame:
    """The areas' table, with those of the columns that the census ``implied`` which it lacks."""
    assert areas.data is not None
    new = [name for name in implied if not has(areas, str(name))]
    if not new or implied.empty:
        return areas.data
    places = locate(read_rows(implied, "census", "census row"), area, areas.labels)
    rows = np.full(len(areas.labels) + 1, -1)
    rows[places] = np.arange(len(places))
    return pd.concat(
        [areas.data, implied[new].reindex(rows[:-1]).set_axis(areas.data.index)], axis=1
    )


def _grouping_columns(
    areas: Columns, count: int, named: Sequence[str], modelled: Sequence[Codes]
) -> list[FormulaTerm]:
    """An effect for each column that groups the areas, unless it is ``named`` or ``modelled``.

    Without one, a region's interval takes its areas' errors to cancel. Names come before codes.
    The model has ``count`` areas, and those beyond the table are each a group.
    """
    assert areas.data is not None
    taken = {match_column(areas.data.columns, name) for name in named}
    own, modelled, found = areas_of(areas), list(modelled), list[FormulaTerm]()
    for name, column in sorted(areas.data.items(), key=lambda x: x[1].dtype.kind in "biuf"):
        if name in taken or column.hasnans or (column.dtype.kind == "f" and (column % 1).any()):
            continue
        if column.dtype.kind in "iuf" and _COUNT.search(str(name)):
            continue
        codes, labels = pd.factorize(column.astype(str))
        nested = len(np.unique(own.codes * len(labels) + codes)) == len(own)
        new = not any(np.array_equal(codes, x) for x in modelled)
        if nested and new and 1 < len(labels) <= len(own) / 2 and len(found) < _MOST_LEVELS:
            others = [f"other {k}" for k in range(count - len(codes))]
            found.append(FormulaTerm(str(name), np.array([*labels[codes], *others], object), None))
            modelled.append(codes)
    return found


def read_areas(areas: Any, census: Columns | None, area: str, time: str | None) -> Columns:
    """Their own table, with any columns of the census that have one value in each area."""

    def read(table: pd.DataFrame) -> Columns:
        rows = read_rows(table, "areas", "area")
        assert rows.data is not None
        return read_columns(len(rows.labels), rows.rows, rows.data.copy(), area, time)

    if census is None:
        return read(areas)
    implied = areas_of_census(census, [*filter(None, [area, time])])
    return read(implied if areas is None else _with_census_columns(read(areas), implied, area))


def unmodelled_levels(
    areas: Columns, count: int, fixed: str, given: dict[str, Any], options: dict[str, Any]
) -> list[FormulaTerm]:
    """Effects for the levels that the model has none for. One in space serves them all."""
    effects = listed_effects(options)
    if any(hasattr(x, "neighbours") for x in effects):
        return []
    modelled = [x.groups for x in effects if isinstance(x, FormulaTerm) and x.covariate is None]
    modelled += [] if options["nested_in"] is None else [options["nested_in"]]
    named = [given[x] for x in ("weight", "count", "line", "persons")] + formulas.variables(fixed)
    for x in listed(given["constraints"]):
        named += [x.lower, x.upper, x.total, x.total_se, x.max_total, x.weights]
    codes = [areas.groups(x, "nested_in").codes for x in modelled]
    return _grouping_columns(areas, count, [x for x in named if isinstance(x, str)], codes)


def with_levels(
    options: dict[str, Any], levels: list[FormulaTerm], areas: Columns
) -> dict[str, Any]:
    if not levels:
        return options
    areas.note(
        f"The areas' groups by {listing(x.name for x in levels)} were given effects of their own, "
        "so that intervals for them hold."
    )
    return options | {"effects": listed_effects(options) + levels}

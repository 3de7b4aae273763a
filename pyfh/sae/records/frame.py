"""The table of areas that a census implies, and the larger levels that it names."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pyfh.errors import listing
from pyfh.io.codes import code_text, match_codes
from pyfh.io.columns import match_column
from pyfh.sae.assembly.effects import listed_effects
from pyfh.sae.inputs import candidates, formulas
from pyfh.sae.inputs.columns import Columns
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


def with_one_area_column(given: dict[str, Any]) -> dict[str, Any]:
    """These arguments, with the ``area``'s several columns as one, such as "county, age".

    Each part is spelt as in the areas' table, or else the census.
    """
    parts, tables = list(given["area"]), {}
    if len(parts) == 1:
        return given | {"area": parts[0]}
    names = [name for name in ("areas", "census", "records") if given[name] is not None]
    each = [read_rows(given[name], name, "row") for name in names]
    known = [each[0].find(part).dropna().unique() for part in parts]
    for name, rows in zip(names, each, strict=True):
        texts: list[Any] = []
        for part, usual in zip(parts, known, strict=True):
            places = match_codes(own := rows.find(part), usual, f"column {part!r}")
            own = own.astype(object).where(places < 0, np.asarray(usual)[places])
            texts.append(own.astype("category").map(code_text).astype(object))
        tables[name] = given[name].assign(**{", ".join(parts): texts[0].str.cat(texts[1:], ", ")})
    formula = candidates.without(given["formula"], each[-1].headers, parts)
    return given | tables | {"formula": formula, "area": ", ".join(parts)}


def read_areas(areas: Any, census: Columns | None, area: str, time: str | None) -> Columns:
    """Their own table or else the census's, with its columns that have one value in each area."""
    if areas is None and census is not None:
        keys = {name: census.find(name, "the census") for name in filter(None, [area, time])}
        areas = pd.DataFrame(keys).dropna().drop_duplicates(ignore_index=True)
    rows, table = read_rows(areas, "areas", "area"), areas.copy()
    found = read_columns(len(rows.labels), rows.rows, table, area, time)
    if census is None:
        return found
    assert census.data is not None
    places = locate(census, area, found.labels)
    inside, member = np.flatnonzero(places >= 0), np.full(len(found.labels), -1)
    member[places[inside]] = inside
    for name, column in census.data.items():
        values, trials = column.array, (inside[:_FIRST_ROWS], inside)
        if not has(rows, str(name)) and all(
            values[k].equals(values[member[places[k]]]) for k in trials
        ):
            table[name] = values.take(member, allow_fill=True)
    return replace(found, data=table)


def with_levels(
    options: dict[str, Any], areas: Columns, count: int, fixed: str, given: dict[str, Any]
) -> dict[str, Any]:
    """With an effect for each column that groups the areas, unless the model has another use of it.

    Without one, a region's interval takes its areas' errors to cancel. One in space serves all
    levels. Names come before codes. Of the model's ``count`` areas, those beyond the table are each
    a group.
    """
    assert areas.data is not None
    effects, own, found = listed_effects(options), areas_of(areas), list[FormulaTerm]()
    if any(hasattr(x, "neighbours") for x in effects):
        return options
    shared = [x.groups for x in effects if isinstance(x, FormulaTerm) and x.covariate is None]
    shared.append(options["nested_in"])
    modelled = [areas.groups(x, "nested_in").codes for x in shared]
    named = [given[x] for x in ("weight", "count", "line", "persons")] + formulas.variables(fixed)
    for x in listed(given["constraints"]):
        named += [x.lower, x.upper, x.total, x.total_se, x.max_total, x.weights]
    taken = {match_column(areas.headers, name) for name in named if isinstance(name, str)}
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
    if not found:
        return options
    areas.note(
        f"The areas' groups by {listing(x.name for x in found)} were given effects of their own, "
        "so that intervals for them hold."
    )
    return options | {"effects": effects + found}

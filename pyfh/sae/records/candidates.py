"""The covariates of unit records: a formula's dot, missing values and a forest's prediction."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from pyfh.errors import InputError, listing
from pyfh.io.columns import match_column, plain
from pyfh.posterior import Array
from pyfh.sae.inputs import candidates, filling, formulas
from pyfh.sae.inputs.columns import Columns, Mask
from pyfh.sae.inputs.spelling import variables
from pyfh.sae.inputs.terms import without_terms
from pyfh.sae.records.sample import MOST_MISSED, locate, read_rows


class Tables(NamedTuple):
    """The notes on what was done to any of them are those of the ``rows`` of records."""

    formula: str
    rows: Columns
    census: Columns | None
    areas: pd.DataFrame | None


@dataclass(frozen=True)
class _Records(Columns):
    """A sample's largest value may stand apart like a code, as 98 can. Its ``census`` tells."""

    census: pd.DataFrame | None = None
    #: The census or the areas, and by column, the rows of it that were filled in.
    gaps: tuple[Columns, dict[str, Mask]] | None = None

    def numbers(self, value: Any, argument: str, infinite: bool = False) -> Array:
        try:
            return super().numbers(value, argument, infinite)
        except InputError:
            if not (isinstance(value, str) and self._as_in_the_census(value)):
                raise
        return super().numbers(self.values(value, argument), argument, infinite)

    def _as_in_the_census(self, name: str) -> bool:
        if self.census is None or name not in self.census or name not in self.headers:
            return False
        ours, theirs = self.find(name), self.census[name]
        if ours.dtype.kind not in "iuf" or theirs.dtype.kind not in "iuf":
            return False
        expected = len(ours) * (theirs >= ours.max()).mean()
        usual = (ours == ours.max()).sum() <= 3 * (1 + expected)
        return bool(expected and usual and ours.min() >= theirs.min())


def prepared(
    given: Tables, area: str, named: Iterable[object], fill: object, forest: bool
) -> Tables:
    """``named`` are the arguments, whose columns are no covariates."""
    formula, rows, census, areas = given
    rows = _Records(**vars(rows), census=census.data if census else None)
    frame = census or read_rows(areas, "areas", "area")
    frame = replace(frame, notes=rows.notes)
    if dotted := candidates.has_dot(formula):
        responses = [_numbers(one, rows) for one in formulas.by_response(formula).values()]
        reason = f"not in {'the census' if census else 'areas'}"
        unknown = dict.fromkeys(_unknown(rows, frame, not census), reason)
        survey = candidates.Survey(responses)
        formula = candidates.written_out(formula, rows, named, survey, unknown=unknown)
    side, headers = formulas.split(without_terms(formula)[0])[1], rows.headers
    names = [name for name in variables(side) if match_column(headers, name)]
    if filling.is_wanted(fill):
        # A census is filled as the records are, and a table of areas from its own means.
        usual = filling.usual_values(rows, names)
        rows = filling.filled(rows, usual)[0]
        if not census:
            usual = filling.usual_values(frame, names)
            frame = replace(frame, labels=pd.Index(frame.find(area, "areas")))
        frame, gaps = filling.filled(frame, usual)
        rows = replace(cast(_Records, rows), gaps=(frame, gaps))
    if dotted and census:
        frame = _without_unseen_categories(rows, frame, names)
    if forest:
        from pyfh.sae.records.forest import with_forest

        if not census:
            raise InputError("forest= needs census= too.")
        formula, rows, frame = with_forest(formula, names, rows, frame, area)
    return (
        Tables(formula, rows, frame, areas) if census else Tables(formula, rows, None, frame.data)
    )


def filled_shares(rows: Columns, area: str, labels: pd.Index, names: list[str]) -> Array | None:
    """By area and coefficient, the share of its rows in the frame that rest on a filled value."""
    if not (isinstance(rows, _Records) and rows.gaps and rows.gaps[1]):
        return None
    frame, gaps = rows.gaps
    places, count = locate(frame, area, labels) + 1, len(labels) + 1
    sizes = np.maximum(np.bincount(places, minlength=count), 1)
    shares = {name: np.bincount(places, x, count) / sizes for name, x in gaps.items()}
    return filling.in_design(shares, names)[1:]


def _numbers(formula: str, rows: Columns) -> Array:
    """The response; or the codes of its categories."""
    name = formulas.response_name(formula)
    if name and (column := rows.find(name)).dtype.kind not in "biuf":
        return pd.factorize(column)[0].astype(float)
    return formulas.response(formula, rows)


def _unknown(rows: Columns, frame: Columns, means: bool) -> Iterator[str]:
    """The columns that the frame lacks. One of ``means`` has a category's shares in its place."""
    assert rows.data is not None
    headers = set(map(plain, frame.headers))
    for name, dtype in rows.data.dtypes.items():
        wanted = [name]
        if means and dtype.kind not in "biuf":
            wanted = [f"{name}_{level}" for level in rows.data[name].unique()]
        if headers.isdisjoint(map(plain, wanted)):
            yield str(name)


def _without_unseen_categories(rows: Columns, census: Columns, names: list[str]) -> Columns:
    """A rare category with no record has no coefficient, and joins the records' commonest."""
    assert census.data is not None
    data = census.data.copy(deep=False)
    for name in names:
        ours, theirs = rows.find(name), census.find(name, "the census")
        if ours.dtype.kind in "biuf":
            continue
        shares = theirs[~theirs.isin(ours.unique())].value_counts() / len(theirs)
        few = shares.index[(shares > 0) & (shares * len(ours) <= MOST_MISSED)]
        seen = set(map(plain, ours.unique()))
        usual = ours.value_counts().index[0]
        if (rare := [x for x in few if plain(x) not in seen]) and theirs.isin([usual]).any():
            data[theirs.name] = theirs.mask(theirs.isin(rare), usual)
            rows.note(f"No record has the {name} {listing(rare)}, which was taken as {usual}.")
    return replace(census, data=data)

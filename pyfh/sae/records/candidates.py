"""The covariates of unit records: a formula's dot, missing values and a forest's prediction."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pyfh.errors import InputError, listing
from pyfh.io.columns import match_column, plain
from pyfh.posterior import Array
from pyfh.sae.inputs import candidates, filling, formulas
from pyfh.sae.inputs.columns import Codes, Columns, Mask
from pyfh.sae.inputs.spelling import variables
from pyfh.sae.inputs.terms import without_terms
from pyfh.sae.records import forest
from pyfh.sae.records.sample import MOST_MISSED, Sample

# The arguments whose columns are no covariates.
_NAMING = (
    "area",
    "population",
    "count",
    "weight",
    "strata",
    "cluster",
    "replicates",
    "line",
    "persons",
    "time",
    "nested_in",
)


@dataclass(frozen=True)
class Records(Columns):
    """A sample's largest value may stand apart like a code, as 98 can. Its ``census`` tells."""

    census: pd.DataFrame | None = None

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
    given: dict[str, Any], rows: Columns, frame: Columns, responses: list[Array]
) -> tuple[str, Columns, Columns, dict[str, Mask]]:
    """The formula, the records and their ``frame``, which is the census or else the areas.

    Last are the frame's rows that were filled in, by column. All notes go to the records.
    """
    formula, area, census = given["formula"], given["area"], given["census"] is not None
    frame, gaps = replace(frame, notes=rows.notes), dict[str, Mask]()
    if dotted := candidates.has_dot(formula):
        reason = f"not in {'the census' if census else 'areas'}"
        unknown = dict.fromkeys(_unknown(rows, frame, not census), reason)
        named, survey = [given.get(x) for x in _NAMING], candidates.Survey(responses)
        formula = candidates.written_out(formula, rows, named, survey, unknown=unknown)
    side, headers = formulas.split(without_terms(formula)[0])[1], rows.headers
    names = [name for name in variables(side) if match_column(headers, name)]
    if filling.is_wanted(given.get("fill")):
        # A census is filled as the records are, and a table of areas from its own means.
        usual = filling.usual_values(rows, names)
        rows = filling.filled(rows, usual)[0]
        if not census:
            usual = filling.usual_values(frame, names)
            frame = replace(frame, labels=pd.Index(frame.find(area, "areas")))
        frame, gaps = filling.filled(frame, usual)
    if dotted and census:
        frame = _without_unseen_categories(rows, frame, names)
    if given["forest"]:
        if len(responses) > 1 or not names:
            raise InputError("forest= needs one response, and a covariate.")
        rows, frame = forest.with_forest(responses[0], names, rows, frame, area)
        formula += f" + {forest.NAME}"
    return formula, rows, frame, gaps


def filled_shares(gaps: dict[str, Mask], places: Codes, sample: Sample) -> Array:
    """By area and coefficient, the share of the frame's rows that rest on a filled value.

    Those rows have these ``places`` among the areas.
    """
    sizes = np.maximum(np.bincount(places + 1, minlength=sample.areas + 1), 1)
    shares = {name: np.bincount(places + 1, x, len(sizes)) / sizes for name, x in gaps.items()}
    return filling.in_design(shares, sample.names)[1:]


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

"""The table of areas that a census implies."""

import numpy as np
import pandas as pd

from pyfh.sae.inputs.columns import Columns

# Most columns of units are seen to vary within this many rows, which spares reading them all.
_FIRST_ROWS = 5000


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

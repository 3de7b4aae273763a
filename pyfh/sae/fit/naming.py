"""What readers call a fit's areas, which the model may know only by their codes."""

from copy import copy
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from pyfh.io.columns import plain
from pyfh.sae.assess.conflict import Conflicts
from pyfh.sae.engines.draws import Draws
from pyfh.sae.inputs.columns import Column, Columns

Result = TypeVar("Result")

_HEADERS = ("name", "areaname", "geoname", "geographicareaname", "namelsad")
_KINDS = {"county", "state", "province", "municipality"}
_CODE_ENDINGS = ("code", "fips", "id", "cd", "ansi")


def area_names(columns: Columns, names: Column | None) -> pd.DataFrame:
    """For each row, its area's ``name`` and a ``label`` that no other area has; or no columns."""
    codes = pd.Series(columns.labels.get_level_values(0))
    given = _evident(columns, codes) if names is None else pd.Series(columns.values(names, "names"))
    if given is None:
        return pd.DataFrame(index=columns.labels)
    text = given.astype("string").str.strip().replace({"": pd.NA})
    # In a panel, the rows of forecasts often have no name, and an area may be renamed.
    name = text.groupby(codes, observed=True).transform("last").fillna(codes.map(str))
    shared = codes.groupby(name).transform("nunique") > 1
    label = name.where(~shared, name + " (" + codes.map(str).astype("string") + ")")
    return pd.DataFrame({"name": name.tolist(), "label": label.tolist()}, columns.labels)


def _evident(columns: Columns, codes: pd.Series) -> pd.Series | None:
    """The one column that is headed as the areas' names, and that tells most of them apart."""
    if columns.data is None:
        return None
    area = stem = plain(columns.labels.names[0])
    for ending in _CODE_ENDINGS:
        stem = stem.removesuffix(ending) or stem
    # Beside areas that are names already, a county or a state is what they lie in.
    kinds = _KINDS if codes.map(str).str.contains(r"\d").all() else set()
    for headers in ({*_HEADERS, f"{area}name", f"{stem}name", stem}, kinds):
        found = [
            column
            for header, column in columns.data.items()
            if plain(header) in headers - {area}
            and column.nunique() > (0.9 if headers is kinds else 0.5) * codes.nunique()
            and pd.to_numeric(column.astype(object), errors="coerce").isna().all()
        ]
        if found:
            values = columns.values(found[0].to_numpy(), "names")
            return pd.Series(values) if len(found) == 1 else None
    return None


def relabelled(fit: Result, labels: pd.Series) -> Result:
    """The same fit with each row's area under its label, so that its sentences use those."""
    twin: Any = copy(fit)
    spec, old = twin.spec, twin.spec.areas.labels
    others = [old.get_level_values(level) for level in range(1, old.nlevels)]
    new = pd.Index(np.asarray(labels), name=old.names[0])
    if others:
        new = pd.MultiIndex.from_arrays([new, *others])
    areas, columns = replace(spec.areas, labels=new), replace(spec.columns, labels=new)
    twin.spec = replace(spec, areas=areas, columns=columns)
    # Only the conflicts with constraints are kept as sentences.
    kept = {key: value for key, value in spec.cache.items() if not isinstance(value, Conflicts)}
    twin.spec.cache.update(kept)
    for name, value in vars(fit).items():
        if isinstance(value, Draws):
            setattr(twin, name, replace(value, spec=twin.spec))
    return twin

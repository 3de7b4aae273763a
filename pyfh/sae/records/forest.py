"""A forest's prediction as one more covariate: extremely randomised trees (Geurts and others 2006).

Trees that have seen an area's records learn part of its effect. The model would then find the
effects too small, and the intervals would be too short. So it is areas that are left out of the
bag: records and census units alike are predicted by the trees that saw none of their area.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from pyfh.errors import InputError
from pyfh.io.codes import match_codes
from pyfh.io.columns import match_column
from pyfh.posterior import Array
from pyfh.sae.inputs import formulas
from pyfh.sae.inputs.columns import Codes, Columns
from pyfh.sae.records.sample import taken

NAME = "forest_prediction"
# Areas are dealt into folds, and each fold has trees that are grown on all the others.
_FOLDS, _TREES = 10, 40
# Breiman's usual settings for regression.
_LEAF, _FEATURES = 5, 1 / 3
_PIECE = 100_000


def with_forest(
    y: Array, names: list[str], rows: Columns, census: Columns, area: str
) -> list[Columns]:
    """Both tables, with the prediction of ``y`` from the columns of these ``names``."""
    try:
        from sklearn.ensemble import ExtraTreesRegressor
    except ImportError:
        raise InputError("forest= needs scikit-learn: pip install 'pyfh[forest]'.") from None
    if match_column([*rows.headers, *census.headers], NAME):
        raise InputError(f"forest= adds a column {NAME!r}: rename the one that is there.")
    ours, theirs = _folds(rows, census, area)
    X = _features(rows, rows, names)
    forests = [
        ExtraTreesRegressor(
            _TREES, min_samples_leaf=_LEAF, max_features=_FEATURES, random_state=k
        ).fit(X[ours != k], y[ours != k])
        for k in range(ours.max() + 1)
    ]

    def predicted(table: Columns, fold: Codes) -> Columns:
        assert table.data is not None
        found, order = np.zeros(len(fold)), np.arange(len(fold))
        for piece in np.split(order, order[_PIECE::_PIECE]):
            X = _features(taken(table, piece), rows, names)
            for k in np.unique(own := fold[piece]):
                found[piece[own == k]] = forests[k].predict(X[own == k])
        return replace(table, data=table.data.assign(**{NAME: found}))

    return [predicted(rows, ours), predicted(census, theirs)]


def _folds(rows: Columns, census: Columns, area: str) -> tuple[Codes, Codes]:
    """Of the records and the census's rows. Sampled areas are dealt in order of their sizes."""
    groups = rows.groups(area, "area")
    if len(groups) < 2:
        raise InputError("forest= needs records from two or more areas.")
    order = np.lexsort((groups.labels.to_numpy(str), np.bincount(groups.codes)))
    fold, theirs = np.argsort(order) % _FOLDS, census.find(area, "the census")
    places, others = match_codes(theirs, groups.labels), pd.factorize(theirs, sort=True)[0]
    return fold[groups.codes], np.where(places < 0, others % (fold.max() + 1), fold[places])


def _features(table: Columns, rows: Columns, names: list[str]) -> Array:
    """A number's rank among the records', which tames its skew; or a category's place."""
    found = np.empty((len(table.labels), len(names)))
    for j, name in enumerate(names):
        ours, theirs = rows.find(name), table.find(name, "the census")
        formulas.require_covariate(theirs.isna().to_numpy(), name, table)
        if ours.dtype.kind in "biuf":
            values = np.unique(ours.to_numpy(float))
            found[:, j] = np.interp(table.numbers(name, name), values, np.arange(len(values)))
        else:
            found[:, j] = pd.Index(ours.astype(str).sort_values().unique()).get_indexer(
                theirs.astype(str)
            )
    return found

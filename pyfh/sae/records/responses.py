"""The records' responses: one, several, or the categories of one."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from pyfh.errors import InputError
from pyfh.io.columns import require_one_spelling
from pyfh.posterior import Array
from pyfh.sae.core.horseshoe import apart_from
from pyfh.sae.inputs import formulas
from pyfh.sae.inputs.columns import Columns, Mask
from pyfh.sae.records.sample import Sample
from pyfh.sae.registry import Options

# Responses that are all but one variable would make the sampling covariance singular.
_SHRINKAGE = 0.999
#: A response with more is hardly one of categories, and each has a model of its own.
MOST_CATEGORIES = 25
_MISSING = "The response is missing", "Fill it in, or remove the record."


def read_responses(formula: str, rows: Columns, kept: Mask, shares: bool) -> dict[str, Array]:
    """By name. For ``shares`` they are categories, and a record has 1 for its own and else 0."""
    alone = formulas.by_response(formula)
    if shares and len(alone) == 1:
        [name] = alone
        column = rows.find(name, "the records")
        rows.refuse(column.isna().to_numpy(), *_MISSING)
        labels = pd.Categorical(column[kept]).remove_unused_categories().categories
        require_one_spelling(labels, name)
        if not 1 < len(labels) <= MOST_CATEGORIES:
            raise InputError(
                f"statistic='shares' needs a response with 2 to {MOST_CATEGORIES} categories, but "
                f"{name!r} has {len(labels):,}. Merge some, or name the column of categories."
            )
        return {str(x): (column == x).to_numpy(float) for x in labels}
    found = {name: formulas.response(one, rows) for name, one in alone.items()}
    values = np.array([*found.values()])
    rows.refuse(np.isnan(values).any(axis=0), *_MISSING)
    if shares:
        rows.refuse(
            (values.sum(axis=0) != 1) | ~np.isin(values, (0, 1)).all(axis=0),
            "The responses do not pick one category",
            "For shares give one column of categories, or columns with one 1 in each row.",
        )
    return found


def with_correlations(options: Options, samples: Sequence[Sample], names: Sequence[str]) -> Options:
    """By default, responses' means correlate as their units' errors do within areas."""
    if not names or options.get("error_correlation") is not None:
        return options
    first = samples[0]
    data = np.column_stack([first.X, *(sample.y for sample in samples)])
    within = data - np.column_stack([first.means(column) for column in data.T])[first.area]
    # Where a column was constant within areas, only rounding is left of it.
    within *= np.linalg.norm(within, axis=0) > 1e-10 * np.linalg.norm(data, axis=0)
    X, y = np.split(within, [first.X.shape[1]], 1)
    errors = apart_from(X, y, first.weight) * np.sqrt(first.weight)[:, None]
    errors /= np.linalg.norm(errors, axis=0) + 1e-300
    found = {
        f"{names[j]}:{names[k]}": _SHRINKAGE * float(errors[:, j] @ errors[:, k])
        for j, k in combinations(range(len(names)), 2)
    }
    return {**options, "error_correlation": found}

"""Each area's change from one time to another, and the difference between two areas."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from pyfh.errors import InputError, listing
from pyfh.io.codes import match_codes
from pyfh.posterior import Array
from pyfh.sae.inputs.columns import Codes, Columns
from pyfh.sae.inputs.panel import Panel, Stacked, areas_of, rows_of
from pyfh.sae.spec import Spec


def change_table(
    spec: Spec, start: object, end: object, estimate: Callable[[Codes, Codes], dict[str, Array]]
) -> pd.DataFrame:
    """``estimate`` gives the published columns of the second cells less the first."""
    columns, areas = spec.columns, spec.areas
    cells = rows_of(columns)
    if not isinstance(cells, Panel):
        raise InputError("change() needs a model with time=.")
    first, second = _cells_at(cells, start), _cells_at(cells, end)
    both = (first >= 0) & (second >= 0)
    if not both.any() or np.array_equal(first, second):
        raise InputError(f"No area has two rows, for {start} and for {end}. Add them, blank.")
    labels = cells.area.labels.rename(cells.labels.names[0])
    if isinstance(columns, Stacked):
        each = np.arange(len(columns.slot))
        first, second = (np.add.outer(x * len(each), each).ravel() for x in (first, second))
        labels = pd.MultiIndex.from_product([labels, columns.slot.labels])
        both = both.repeat(len(each))
    first, second = first[both], second[both]
    a, b, correlation = areas.direct_se[first], areas.direct_se[second], spec.error_correlation
    shared = 0 if correlation is None else correlation[first, second]
    direct = {
        "direct": areas.direct[second] - areas.direct[first],
        "direct_se": np.sqrt(a * a + b * b - 2 * shared * a * b),
    }
    return pd.DataFrame(direct | estimate(first, second), labels[both]).reindex(labels)


def _cells_at(cells: Panel, time: object) -> Codes:
    """Each area's cell at this time, or -1."""
    times = cells.slot.labels
    matches = np.flatnonzero((times == time) | (times.astype(str) == str(time)))
    if len(matches) != 1:
        raise InputError(
            f"The table has no time {time!r}. It has {listing(times[np.argsort(cells.steps)], 40)}."
            " To forecast another, add its rows with a blank estimate."
        )
    found, there = np.full(len(cells.area), -1), np.flatnonzero(cells.slot.codes == matches[0])
    found[cells.area.codes[there]] = there
    return found


def cells_of_two(columns: Columns, first: object, second: object) -> tuple[Codes, Codes, pd.Index]:
    """Two areas' cells at each time or response that both have, and the labels of those."""
    areas, slots = areas_of(columns), columns.groups(None, "by")
    places = match_codes(pd.Index([first, second]), areas.labels)
    if (places < 0).any():
        unknown = [first, second][places.argmin()]
        raise InputError(f"The fit has no area {unknown!r}. It has {listing(areas.labels)}.")
    cells = np.full((2, len(slots)), -1)
    for row, place in zip(cells, places, strict=True):
        own = np.flatnonzero(areas.codes == place)
        row[slots.codes[own]] = own
    if not (both := np.flatnonzero((cells >= 0).all(axis=0))).size:
        raise InputError(f"{first} and {second} have no time in common. Add their rows, blank.")
    labels = slots.labels if isinstance(columns, Panel) else pd.Index([f"{first} - {second}"])
    return cells[0, both], cells[1, both], labels[both]

"""Moran's test: are the residuals of neighbours more alike than the model expects?"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from pyfh.posterior import Array
from pyfh.sae.inputs.columns import Columns
from pyfh.sae.inputs.panel import Panel

# With more cells than this, the null's moments come from as many random vectors of signs.
_PROBES = 128


class Moran(NamedTuple):
    statistic: float
    expected: float
    sd: float


def moran(
    z: Array, graph: Any, columns: Columns, correlation_times: Callable[[Array], Array]
) -> Moran | None:
    """Cells are neighbours if their areas are, at one time. None if too few have residuals."""
    if isinstance(columns, Panel):
        slots = columns.groups(None, "by")
        places = columns.area.codes * len(slots) + slots.codes
        graph = sparse.kron(graph, sparse.eye_array(len(slots)), "csr")[places][:, places]
    used = np.isfinite(z)
    keep = sparse.diags_array(1.0 * used)
    graph, z, n = keep @ graph @ keep, np.where(used, z, 0), used.sum()
    if graph.sum() < 6 or not z.any():
        return None
    graph = graph * (n / graph.sum())
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(z), _PROBES)) / np.sqrt(_PROBES)
    probes = (np.eye(len(z)) if len(z) <= _PROBES else signs) * used[:, None]
    # With C the residuals' correlations, z'Az has the mean tr(AC) and the variance 2 tr((AC)²).
    once = correlation_times(probes) * used[:, None]
    expected = np.sum(probes * (graph @ once)) / n
    centred = graph - expected * keep
    variance = 2 * np.sum(correlation_times(centred @ probes) * (centred @ once))
    return Moran(z @ (graph @ z) / (z @ z), expected, np.sqrt(max(variance, 1e-300)) / n)

"""Lists of each area's neighbours, as spdep, GeoDa, INLA and libpysal keep them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from pyfh.errors import InputError
from pyfh.io.cells import check_size

GRAPHS = (".gal", ".gwt", ".graph", ".adj", ".inla")


@dataclass(frozen=True, eq=False)
class Links:
    """``areas[first[k]]`` has the neighbour ``areas[second[k]]``, and gives it ``weights[k]``."""

    areas: Sequence[Any]
    first: NDArray[np.intp]
    second: NDArray[np.intp]
    weights: NDArray[np.float64]
    #: Whether the areas are only the row numbers that a program gives by default.
    numbered: bool = False
    #: Whether this form lists every area, islands too.
    complete: bool = True
    #: Whether it gives each area's own neighbours, and not just pairs in either direction.
    directed: bool = True

    @classmethod
    def of_lists(cls, lists: Iterable[tuple[Any, Any]], weights: Iterable[Any] = ()) -> "Links":
        """Each area comes with its neighbours' names. ``weights`` has a list for each."""
        pairs = [(area, list(others)) for area, others in lists]
        others = [name for _, names in pairs for name in names]
        codes, areas = pd.factorize(np.array([*(area for area, _ in pairs), *others], object))
        first = np.repeat(codes[: len(pairs)], [len(names) for _, names in pairs])
        given = np.array(list(chain.from_iterable(weights)) or [1] * len(others), float)
        # A blank stands beside an island.
        kept = (first >= 0) & ((second := codes[len(pairs) :]) >= 0)
        return cls(areas.tolist(), first[kept], second[kept], given[kept])

    @classmethod
    def of_matrix(cls, matrix: Any, areas: Sequence[Any], numbered: bool = False) -> "Links":
        try:
            entries: Any = sparse.coo_array(matrix.astype(float))
        except (TypeError, ValueError) as error:
            raise InputError(f"The neighbours' matrix must hold numbers ({error}).") from None
        return cls(areas, entries.row, entries.col, entries.data.astype(float), numbered)


def read_graph(path: Path) -> Links:
    """A GAL or GWT file, as GeoDa writes them, or an INLA graph."""
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    check_size(path.name, size=path.stat().st_size)
    text = re.sub(r"(?m)^\s*#.*", "", path.read_text("utf-8-sig", "replace")).strip()
    if not text:
        raise InputError(f"{path.name} is empty")
    header, _, body = text.partition("\n")
    suffix, words, fields = path.suffix.lower(), body.split(), header.split()
    try:
        # GeoDa's header is: 0, the number of areas, the map's name and its key.
        count = int(fields[suffix in (".gal", ".gwt") and len(fields) > 1])
        if suffix == ".gwt":
            first, second, weights = np.reshape(words, (-1, 3)).T
            codes, areas = pd.factorize(np.concatenate([first, second]))
            first, second = codes.reshape(2, -1)
            return Links(areas.tolist(), first, second, weights.astype(float))
        lists, stream = {}, iter(words if suffix == ".gal" else [*fields[1:], *words])
        for area in stream:
            size = int(next(stream, ""))
            lists[area] = list(islice(stream, size))
            if len(lists[area]) < size:
                raise ValueError(f"it ends within the neighbours of {area}")
        if len(lists) != count:
            raise ValueError(f"it lists {len(lists):,} areas, and its first line says {count:,}")
    except (ValueError, IndexError) as error:
        raise InputError(
            f"{path.name} cannot be read as a {suffix} file ({error}): write it again"
        ) from None
    return Links.of_lists(lists.items())

"""A survey's records and the frame of its areas, checked against each other."""

import re
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from pyfh.errors import InputError, listing
from pyfh.io.codes import match_codes
from pyfh.io.columns import match_column, require_one_spelling
from pyfh.posterior import Array
from pyfh.sae.core.priors import Horseshoe
from pyfh.sae.inputs import formulas
from pyfh.sae.inputs.columns import Codes, Columns, Mask
from pyfh.sae.records.replicates import Replication

#: A sample misses a category in which it expects this many records once in ten million times.
MOST_MISSED = 16
#: Fewer zeros than this share are only the least of the values, and need no model of their own.
MANY = 0.05


def read_rows(table: object, name: str, noun: str) -> Columns:
    if not isinstance(table, pd.DataFrame) or table.empty:
        raise InputError(f"{name} must be a pandas DataFrame with rows. For a file use read_table.")
    return Columns(pd.RangeIndex(1, len(table) + 1), table.index, table, noun=noun)


def has(table: Columns, name: str) -> bool:
    return table.data is not None and match_column(table.data.columns, name) is not None


def taken(table: Columns, rows: Codes | slice) -> Columns:
    """These rows, which keep their numbers for messages."""
    assert table.data is not None
    return replace(table, labels=table.labels[rows], rows=None, data=table.data.iloc[rows])


def crossed(*columns: Codes) -> Codes:
    """A code for each combination of these codes that occurs, in increasing order of them."""
    found = np.zeros(len(columns[0]), np.intp)
    for codes in columns:
        found = pd.factorize(found * (codes.max() + 2) + codes, sort=True)[0]
    return found


def locate(rows: Columns, area: str, labels: pd.Index) -> Codes:
    """Each row's place among the areas, or among a panel's cells; or else -1."""
    if not isinstance(labels, pd.MultiIndex):
        return _places(rows, area, labels)
    names = area, str(labels.names[1])
    keys = [_places(rows, name, level) for name, level in zip(names, labels.levels, strict=True)]
    return pd.MultiIndex.from_arrays(labels.codes).get_indexer(pd.MultiIndex.from_arrays(keys))


def _places(rows: Columns, name: str, known: pd.Index) -> Codes:
    column = rows.find(name)
    rows.refuse(column.isna().to_numpy(), f"Column {name!r} is missing", "Fill it in.")
    return match_codes(column, known, f"column {name!r} of the {rows.noun}s")


def with_other_areas(rows: Columns, area: str, wanted: Columns) -> pd.Index:
    """The ``wanted`` areas, and then the records' other areas, which still inform the model."""
    places = locate(rows, area, wanted.labels)
    others = pd.Index(rows.find(area)[places < 0].unique().tolist())
    require_one_spelling(others, area)
    return wanted.labels.append(others) if len(others) else wanted.labels


def collinear(products: Array) -> Mask:
    """The columns that are zero, or combinations of each other, from their cross-products."""
    norms = np.sqrt(np.where(products.diagonal() > 0, products.diagonal(), 1))
    values, vectors = np.linalg.eigh(products / np.outer(norms, norms))
    return (np.abs(vectors[:, values < 1e-13]) > 1e-4).any(axis=1)


@dataclass(frozen=True, eq=False)
class Sample:
    """The records with a positive weight: the rows of their table that are ``kept``.

    ``cluster`` is None if each unit was drawn alone.
    """

    y: Array
    X: Array
    names: list[str]
    area: Codes
    areas: int
    weight: Array
    cluster: Codes | None
    kept: Mask
    #: The prior on the slopes, unless it is flat.
    horseshoe: Horseshoe | None = None
    replication: Replication | None = None
    #: Each area's group, if groups of them share an effect.
    sharing: Codes | None = None
    #: By area and coefficient, the share of its units whose value was filled in, if any was.
    filled: Array | None = None

    @classmethod
    def read(
        cls,
        formula: str,
        rows: Columns,
        area: str,
        labels: pd.Index,
        weights: Array,
        strata: str | None,
        cluster: str | None,
        replication: Replication | None,
        horseshoe: Horseshoe | None,
    ) -> "Sample":
        """With no response yet: see `with_response`."""
        codes = locate(rows, area, labels)
        if (codes < 0).any():
            keys = [rows.find(str(name))[codes < 0].tolist() for name in (area, *labels.names[1:])]
            absent = list(dict.fromkeys(zip(*keys, strict=True) if keys[1:] else keys[0]))
            raise InputError(
                f"The records have {area!r} {listing(map(repr, absent))}, but the frame lists "
                f"{listing(map(repr, labels.tolist()), 3)}. Add the missing areas, or spell them "
                "alike. To map an indicator for only some areas, list them in areas=."
            )
        design = formulas.covariates(formulas.split(formula)[1], rows)
        used = slice(None) if weights.all() else weights > 0
        stratum, clusters = rows.groups(strata, "strata").codes, None
        if cluster is not None:
            # The same label in two strata is two clusters, and so is one in two areas.
            clusters = crossed(codes, stratum, rows.groups(cluster, "cluster").codes)[used]
        elif replication is not None:
            clusters = replication.clusters(codes[used])
        sample = cls(
            0 * weights[used], design.matrix[used], design.names, codes[used], len(labels),
            weights[used], clusters, weights > 0, horseshoe, replication,
        )  # fmt: skip
        sample._require_information()
        return sample

    def with_response(self, name: str, y: Array) -> "Sample":
        if np.ptp(y := y[self.kept]) == 0:
            raise InputError(f"The model needs a response that varies, but {name} is {y[0]:g}.")
        return replace(self, y=y)

    def of_records(self, which: Mask) -> "Sample":
        if which.all():
            return self
        kept = self.kept.copy()
        kept[kept] = which
        cluster = None if self.cluster is None else self.cluster[which]
        own = {name: getattr(self, name)[which] for name in ("y", "X", "area", "weight")}
        replication = self.replication and self.replication.of_records(which)
        return replace(self, cluster=cluster, kept=kept, replication=replication, **own)

    def _require_information(self) -> None:
        p = min(len(self.names), 2) if self.horseshoe else len(self.names)
        if len(self.y) < p + 5 or not p or (self.size > 0).sum() < 2:
            raise InputError(
                f"The model needs at least {p + 5} records with a positive weight, from two or "
                "more areas, with an intercept or a covariate."
            )
        if not self.horseshoe and (tied := collinear(self.X.T @ self.X)).any():
            names = np.array(self.names)[tied]
            raise InputError(
                f"{listing(names, 20)} are constant or collinear in the records, or nearly so. "
                "Leave a covariate out, merge categories, or subtract a large mean."
            )

    @cached_property
    def size(self) -> Array:
        return np.bincount(self.area, minlength=self.areas).astype(float)

    @cached_property
    def effective_weight(self) -> Array:
        """Scaled to Kish's effective size, weights carry as much information as the design has."""
        return self.weight * self.weight.sum() / (self.weight @ self.weight)

    @cached_property
    def psu(self) -> Codes:
        """What was drawn: each record's cluster, or the record itself."""
        return np.arange(len(self.y)) if self.cluster is None else self.cluster

    @property
    def many_zeros(self) -> bool:
        """And no negative value."""
        return bool(self.y.min() == 0 and np.average(self.y == 0, weights=self.weight) >= MANY)

    def sums(self, values: Array) -> Array:
        """By area, of one column or of several."""
        if values.ndim == 2:
            return np.column_stack([self.sums(column) for column in values.T])
        return np.bincount(self.area, values, self.areas).astype(float)

    def means(self, values: Array) -> Array:
        """Weighted, by area; NaN for an area with no record."""
        with np.errstate(invalid="ignore"):
            return self.sums(self.weight * values) / self.sums(self.weight)


def area_means(sample: Sample, areas: Columns) -> Array:
    """The population mean of each column of the design, from the areas' table."""
    assert areas.data is not None
    means = np.ones((sample.areas, len(sample.names)))
    for j, name in enumerate(sample.names):
        if name == "Intercept":
            continue
        # A category's share may go by the plain name, as `region_north` for `C(region)[T.north]`.
        plain = re.sub(r"(?:C\()?(.*?)\)?\[(?:T\.)?(.*)\]$", r"\1_\2", name)
        column = match_column(areas.data.columns, name) or match_column(areas.data.columns, plain)
        if column is None:
            what = "the share of units in that category" if plain != name else "its mean per unit"
            raise InputError(
                f"areas has no column {plain!r}, which must hold {what} in each area. Add it, or "
                "give census=."
            )
        means[:, j] = areas.numbers(column, column)
        areas.refuse(np.isnan(means[:, j]), f"Column {column!r} is missing", "Fill it in.")
    return means


def require_plausible(
    sample: Sample, areas: Columns, means: Array, population: Array, census: bool = False
) -> None:
    areas.refuse(
        sample.size > population,
        "There are more records than the population has units",
        "population= must count all of an area's units.",
    )
    # Both are means per unit of the areas that were sampled.
    sizes = population * (sample.size > 0)
    theirs = sizes @ means / sizes.sum()
    shares = sample.weight / sample.weight.sum()
    ours = shares @ sample.X
    sd = np.sqrt([shares @ (x - mean) ** 2 for x, mean in zip(sample.X.T, ours, strict=True)])
    varies = sd > 1e-12 * np.abs(ours)
    # A sample may miss a rare category, but not one in which it expects many records.
    missed = ~varies & (np.abs(theirs - ours) * len(shares) > MOST_MISSED * np.fmax(abs(ours), 1))
    if missed.any():
        raise InputError(
            f"{listing(np.array(sample.names)[missed], 20)} are constant in the records, but not "
            "in their areas. Code them alike in both, or leave them out."
        )
    for j in np.flatnonzero(varies):
        gap = abs(theirs[j] - ours[j]) / sd[j]
        scaled = ours[j] > 0 and sample.X[:, j].min() >= 0 and theirs[j] < ours[j] / 20
        far = gap > 1 + 8 * np.sqrt(shares @ shares)
        if far and census:
            # A sample misses the end of a long tail. `Census` compares the medians instead.
            skewness = shares @ ((sample.X[:, j] - ours[j]) / sd[j]) ** 3
            far = skewness * np.sign(theirs[j] - ours[j]) < 1 or len(np.unique(sample.X[:, j])) == 2
        if scaled or far:
            what = "each unit's own value" if census else "means per unit, not totals"
            raise InputError(
                f"Areas' means of {sample.names[j]!r} average {theirs[j]:,.4g}, but the records' "
                f"average {ours[j]:,.4g}. Give {what}, in the records' units."
            )

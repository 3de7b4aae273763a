"""A census of the units' covariates, read in pieces so that memory does not grow with it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from pyfh.errors import InputError, listing, warn
from pyfh.io.codes import match_codes
from pyfh.io.columns import match_column
from pyfh.posterior import Array
from pyfh.sae.inputs import formulas
from pyfh.sae.inputs.columns import Codes, Columns
from pyfh.sae.records.sample import Sample, has, locate

_PIECE = 250_000
# Just under the factors of usual slips: months for years, or tens for units.
_OTHER_SCALE = 8


class Census:
    """``count`` names a column that says how many units each row stands for.

    ``design`` names the records' columns of clusters and of strata, if they have any.
    """

    def __init__(
        self,
        rows: Columns,
        records: Columns,
        formula: str,
        area: str,
        count: str | None,
        design: tuple[str | None, str | None] = (None, None),
    ) -> None:
        assert rows.data is not None and records.data is not None
        self.rows, self.records, self._area, self._count = rows, records, area, count
        self._cluster, self._strata = design
        self._side = formulas.split(formula)[1]
        self._names = [
            n for n in formulas.variables(self._side) if match_column(records.data.columns, n)
        ]
        ours = pd.DataFrame({name: records.find(name).to_numpy() for name in self._names})
        examples = [np.arange(min(len(ours), 20))]
        for name in self._names:
            theirs = rows.find(name, "the census")
            if ours[name].dtype.kind not in "biuf" or formulas.is_categorical(name, self._side):
                _require_same_levels(name, ours[name], theirs)
                examples.append(np.flatnonzero(~ours[name].duplicated()))
            else:
                self._require_same_scale(name)
        # Evaluated with every piece, these records give it all the categories, in the same order.
        self._examples = np.unique(np.concatenate(examples))
        self._known = pd.DataFrame(
            {n: records.find(n).iloc[self._examples].reset_index(drop=True) for n in self._names}
        )
        whole = formulas.covariates(self._side, records)
        self._design = replace(whole, matrix=whole.matrix[self._examples])
        self._expected = self._design.matrix

    def _require_same_scale(self, name: str) -> None:
        """Under a long tail the means cannot tell that the census is in smaller units."""
        ours, theirs = (table.numbers(name, name, True) for table in (self.records, self.rows))
        # Zero is zero on any scale.
        counts, ours = self._sampled_counts * (theirs > 0), ours[ours > 0]
        if not ours.size:
            return
        limit = max(_OTHER_SCALE * np.median(ours), np.quantile(ours, 0.75))
        if counts @ (theirs > limit) > counts.sum() / 2:
            raise InputError(
                f"The median of {name!r} is over {limit:,.4g} in the census, but "
                f"{np.median(ours):,.4g} in the records. Give each unit's own value, on the same "
                "scale in both."
            )

    @cached_property
    def _sampled_counts(self) -> Array:
        """0 in the areas with no record, which may differ from the others as they like."""
        sampled = self.records.find(self._area).dropna().unique()
        counts = self.rows.numbers(self._count or 1.0, "count")
        return np.where(match_codes(self.rows.find(self._area), sampled) < 0, 0, counts.clip(0))

    def note_unmatched(self, wanted: Columns) -> None:
        """Say which areas of the census, and of the records, have no counterpart."""
        areas = wanted.labels.get_level_values(0).unique()
        counted, surveyed = (
            pd.Index(table.find(self._area).unique().tolist())
            for table in (self.rows, self.records)
        )
        if len(left := counted[match_codes(counted, areas) < 0]):
            wanted.note(f"The census also has {listing(left)}, which areas= leaves out.")
        if len(uncounted := surveyed[match_codes(surveyed, counted) < 0]):
            wanted.note(
                f"The records of {listing(uncounted)} are of no area in the census. They only "
                "inform the model."
            )
            if len(unsampled := areas[match_codes(areas, surveyed) < 0]):
                warn(
                    f"The census lacks the records' {listing(uncounted)}, and no record is of "
                    f"{listing(unsampled)}. If those are the same areas, spell them alike."
                )

    def pieces(self, labels: pd.Index) -> Iterator[tuple[Codes, Array, Array]]:
        """Each piece's areas, design and counts. A row of none of these areas has -1."""
        rows = self.rows
        assert rows.data is not None
        for start in range(0, len(rows.labels), _PIECE):
            span = slice(start, start + _PIECE)
            data = rows.data.iloc[span]
            piece = replace(rows, labels=rows.labels[span], rows=None, data=data)
            counts = np.ones(len(piece.labels))
            if self._count is not None:
                counts = piece.numbers(self._count, "count")
                piece.refuse(
                    ~(counts >= 0), f"Column {self._count!r} is missing or negative", "Correct it."
                )
            yield locate(piece, self._area, labels), self._evaluated(piece, start), counts

    def design(self, positions: Codes) -> Array:
        """That of these rows."""
        assert self.rows.data is not None
        names = [self.rows.find(name).name for name in self._names]
        data = self.rows.data[names].iloc[positions]
        piece = replace(self.rows, labels=self.rows.labels[positions], rows=None, data=data)
        return self._evaluated(piece, 0)

    def _evaluated(self, piece: Columns, start: int) -> Array:
        both, known = {name: self._joined(name, piece) for name in self._names}, len(self._examples)
        numbers = pd.RangeIndex(start + 1 - known, start + 1 + len(piece.labels))
        table = replace(piece, labels=numbers, data=pd.DataFrame(both, range(len(numbers))))
        design = formulas.covariates(self._side, table, like=self._design).matrix
        if design[:known].shape != self._expected.shape or not np.allclose(
            design[:known], self._expected
        ):
            raise InputError(
                f"A term of {self._side!r} depends on the whole table, as x.rank() does, so it "
                "would differ between the records and the census. Compute it as a column of both."
            )
        return design[known:]

    def groups(self, names: Sequence[str], sample: Sample) -> tuple[Codes, Codes]:
        """Each row's and each record's combination of these columns. A group may have no record."""
        codes = np.zeros(len(sample.y) + len(self.rows.labels), np.intp)
        for name in names:
            self.rows.find(name, "the census")
            theirs, ours = self.rows.groups(name, name), self.records.find(name, "the records")
            places = match_codes(ours, theirs.labels)
            self.records.refuse(
                sample.kept & (places < 0),
                f"Column {name!r} is missing, or has a category that the census lacks,",
                "Spell the categories alike in both.",
            )
            both = np.concatenate([places[sample.kept], theirs.codes])
            codes = pd.factorize(codes * len(theirs) + both)[0]
        return codes[len(sample.y) :], codes[: len(sample.y)]

    def clusters(
        self, sample: Sample, area: Codes
    ) -> tuple[Codes | None, tuple[Codes, Codes] | None]:
        """Each row's cluster: the sample's code for it, or a negative one if it has no record.

        Then, if every record's cluster is in the census, the rows' and the records' clusters
        in one numbering. There is neither if the census does not tell them.
        """
        if sample.cluster is None or self._cluster is None or not has(self.rows, self._cluster):
            return None, None
        theirs, ours = area + 1, sample.area + 1
        found = np.ones(len(ours), bool)
        for name in (self._strata, self._cluster):
            if name is not None and has(self.rows, name):
                groups = self.rows.groups(name, "cluster")
                places = match_codes(self.records.find(name)[sample.kept], groups.labels)
                theirs, ours = theirs * len(groups) + groups.codes, ours * len(groups) + places
                found &= places >= 0
        known, theirs = np.unique(theirs, return_inverse=True)
        places = np.minimum(np.searchsorted(known, ours), len(known) - 1)
        found &= known[places] == ours
        codes = -1 - np.arange(len(known))
        codes[places[found]] = sample.cluster[found]
        if (codes[places[found]] != sample.cluster[found]).any():
            # One label is several clusters, in strata that the census lacks.
            return None, None
        complete = found[sample.area <= area.max()].all()
        return codes[theirs], (theirs, places) if complete else None

    def _joined(self, name: str, piece: Columns) -> pd.Series:
        ours, theirs = self._known[name], piece.find(name)
        if isinstance(ours.dtype, pd.CategoricalDtype):
            theirs = theirs.astype(object).astype(ours.dtype)
        return pd.concat([ours, theirs], ignore_index=True)

    def means(self, labels: pd.Index) -> tuple[Array, Array]:
        """Each area's number of units, and its means; NaN if it has none."""
        sums = np.zeros((1 + self._expected.shape[1], len(labels)))
        for codes, design, counts in self.pieces(labels):
            sums += [
                np.bincount(codes + 1, x * counts, len(labels) + 1)[1:] for x in (1, *design.T)
            ]
        with np.errstate(invalid="ignore"):
            return sums[0], (sums[1:] / sums[0]).T


def _require_same_levels(name: str, ours: pd.Series, theirs: pd.Series) -> None:
    sampled, counted = set(ours.dropna().unique()), set(theirs.dropna().unique())
    for only, side in ((counted - sampled, "census"), (sampled - counted, "records")):
        if only:
            raise InputError(
                f"Only the {side} has the category {listing(sorted(map(str, only)))} of {name!r}. "
                "Spell the categories alike in both, or merge it with another."
            )

"""A census of the units' covariates, read in pieces so that memory does not grow with it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from pyfh.errors import InputError, listing, warn
from pyfh.io.codes import match_codes
from pyfh.io.columns import match_column
from pyfh.posterior import Array
from pyfh.sae.inputs import formulas
from pyfh.sae.inputs.columns import Codes, Columns
from pyfh.sae.records.sample import Sample, crossed, has, locate, taken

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
        self.rows, self.records, self._area = rows, records, area
        self.count = rows.numbers(count or 1.0, "count")
        rows.refuse(~(self.count >= 0), f"Column {count!r} is missing or negative", "Correct it.")
        self._cluster, self._strata = design
        self._side = formulas.split(formula)[1]
        self._names = [
            n for n in formulas.variables(self._side) if match_column(records.data.columns, n)
        ]
        # Areas with no record may differ from the others as they like.
        sampled = match_codes(rows.find(area), records.find(area).dropna().unique()) >= 0
        examples = np.arange(len(records.labels)) < 20
        for name in self._names:
            ours, theirs = records.find(name), rows.find(name, "the census")
            if ours.to_numpy().dtype.kind not in "biuf" or formulas.is_categorical(
                name, self._side
            ):
                _require_same_levels(name, ours, theirs)
                examples |= ~ours.duplicated().to_numpy()
            else:
                self._require_same_scale(name, self.count * sampled)
        # Evaluated with every piece, these records give it all the categories, in the same order.
        self._examples = taken(records, np.flatnonzero(examples))
        whole = formulas.covariates(self._side, records)
        self._expected = replace(whole, matrix=whole.matrix[examples])

    def _require_same_scale(self, name: str, counts: Array) -> None:
        """Under a long tail the means cannot tell that the census is in smaller units."""
        ours, theirs = (table.numbers(name, name, True) for table in (self.records, self.rows))
        # Zero is zero on any scale.
        counts, ours = counts * (theirs > 0), ours[ours > 0]
        if not ours.size:
            return
        limit = max(_OTHER_SCALE * np.median(ours), np.quantile(ours, 0.75))
        if counts @ (theirs > limit) > counts.sum() / 2:
            raise InputError(
                f"The median of {name!r} is over {limit:,.4g} in the census, but "
                f"{np.median(ours):,.4g} in the records. Give each unit's own value, on the same "
                "scale in both."
            )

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

    def areas(self, labels: pd.Index) -> Codes:
        """Each row's place among these, or -1."""
        return locate(self.rows, self._area, labels)

    def pieces(self) -> Iterator[tuple[slice, Array]]:
        """Runs of rows, and their design."""
        for start in range(0, len(self.count), _PIECE):
            yield (span := slice(start, start + _PIECE)), self.design(span)

    def design(self, positions: Codes | slice) -> Array:
        """That of these rows."""
        expected, both = self._expected.matrix, {}
        for name in self._names:
            ours, theirs = self._examples.find(name), self.rows.find(name).iloc[positions]
            if isinstance(ours.dtype, pd.CategoricalDtype):
                theirs = theirs.astype(object).astype(ours.dtype)
            both[name] = pd.concat([ours, theirs], ignore_index=True)
        numbers = self._examples.labels.append(self.rows.labels[positions])
        data = pd.DataFrame(both, range(len(numbers)))
        table = replace(self.rows, labels=numbers, rows=None, data=data)
        matrix = formulas.covariates(self._side, table, like=self._expected).matrix
        known, design = np.split(matrix, [len(expected)])
        if known.shape != expected.shape or not np.allclose(known, expected):
            raise InputError(
                f"A term of {self._side!r} depends on the whole table, as x.rank() does, so it "
                "would differ between the records and the census. Compute it as a column of both."
            )
        return design

    def _codes(self, name: str) -> tuple[Codes, Codes]:
        """Of the rows' values in this column, and of the records', with -1 if no row has theirs."""
        self.rows.find(name, "the census")
        theirs = self.rows.groups(name, name)
        return theirs.codes, match_codes(self.records.find(name, "the records"), theirs.labels)

    def groups(self, names: Sequence[str], sample: Sample) -> tuple[Codes, Codes]:
        """Each row's and each record's combination of these columns. A group may have no record."""
        pairs = list(map(self._codes, names))
        for name, (_, ours) in zip(names, pairs, strict=True):
            self.records.refuse(
                sample.kept & (ours < 0),
                f"Column {name!r} is missing, or has a category that the census lacks,",
                "Spell the categories alike in both.",
            )
        return together(*((theirs, ours[sample.kept]) for theirs, ours in pairs))

    def clusters(
        self, sample: Sample, area: Codes
    ) -> tuple[Codes | None, tuple[Codes, Codes] | None]:
        """Each row's cluster: the sample's code for it, or a negative one if it has no record.

        Then, if every record's cluster is in the census, the rows' and the records' clusters
        in one numbering. There is neither if the census does not tell them.
        """
        if sample.cluster is None or self._cluster is None or not has(self.rows, self._cluster):
            return None, None
        pairs = [self._codes(x) for x in (self._strata, self._cluster) if x and has(self.rows, x)]
        theirs, ours = together((area, sample.area), *((x, y[sample.kept]) for x, y in pairs))
        codes, found = -1 - np.arange(max(theirs.max(), ours.max()) + 1), np.isin(ours, theirs)
        codes[ours] = sample.cluster
        if (codes[ours] != sample.cluster)[found].any():
            # One label is several clusters, in strata that the census lacks.
            return None, None
        return codes[theirs], (theirs, ours) if found[sample.area <= area.max()].all() else None

    def means(self, labels: pd.Index) -> tuple[Array, Array]:
        """Each area's number of units, and its means; NaN if it has none."""
        area, sums = self.areas(labels) + 1, np.zeros((1 + len(self._expected.names), len(labels)))
        for span, X in self.pieces():
            counts = self.count[span]
            sums += [np.bincount(area[span], x * counts, len(labels) + 1)[1:] for x in (1, *X.T)]
        with np.errstate(invalid="ignore"):
            return sums[0], (sums[1:] / sums[0]).T


def together(*pairs: tuple[Codes, Codes]) -> tuple[Codes, Codes]:
    """`crossed`, for the census's rows and the records in one numbering."""
    codes, rows = crossed(*map(np.concatenate, pairs)), len(pairs[0][0])
    return codes[:rows], codes[rows:]


def _require_same_levels(name: str, ours: pd.Series, theirs: pd.Series) -> None:
    sampled, counted = set(ours.dropna().unique()), set(theirs.dropna().unique())
    for only, side in ((counted - sampled, "census"), (sampled - counted, "records")):
        if only:
            raise InputError(
                f"Only the {side} has the category {listing(sorted(map(str, only)))} of {name!r}. "
                "Spell the categories alike in both, or merge it with another."
            )

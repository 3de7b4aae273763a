"""What a batch returns: how each group fared, and its tables, read from disk when asked for."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pyfh.errors import InputError, listing
from pyfh.io.frames import takes_tables
from pyfh.io.writing import write_table
from pyfh.sae.batch.folder import Folder, Key
from pyfh.sae.derived import combined
from pyfh.sae.fit.sampled import Derived, Fit
from pyfh.sae.storage import load

_ROWS_AT_ONCE = 10_000


@dataclass
class Group:
    """``values`` is the key as in the table, and ``rows`` its rows in the order of their names."""

    values: tuple[Any, ...]
    key: Key
    rows: NDArray[np.intp]
    seed: int = 0
    fingerprint: str = ""
    status: str = "failed"
    reason: str = ""
    resumed: bool = False


class Batch:
    """The fits of `fit_many`.

    ``status`` has a row for each group: ``"ok"``, ``"unconverged"`` or ``"failed"``, the
    ``reason`` or any warnings, the group's own ``seed``, and whether it was ``resumed``.
    """

    def __init__(
        self,
        each: list[str],
        groups: list[Group],
        folder: Folder,
        seed: int,
        data: pd.DataFrame | None,
    ) -> None:
        """``data`` is the input, if its rows are areas and not records."""
        self._data = data
        self.seed, self._each, self._groups, self._folder = seed, each, groups, folder
        keys = pd.MultiIndex.from_tuples([group.values for group in groups], names=each)
        self.status = pd.DataFrame(
            [(g.status, g.reason, len(g.rows), g.seed, g.resumed) for g in groups],
            keys if len(each) > 1 else keys.get_level_values(0),
            ["status", "reason", "records" if data is None else "areas", "seed", "resumed"],
        )

    @property
    def ok(self) -> bool:
        """Whether every group was fitted and converged."""
        return bool((self.status["status"] == "ok").all())

    def estimates(self) -> pd.DataFrame:
        """The estimates of the groups that did not fail, by group and area, with their status."""
        return self._table("estimates")

    def summary(self) -> pd.DataFrame:
        """Their coefficients and variances."""
        return self._table("summary")

    def aggregates(self) -> pd.DataFrame:
        """The sums or averages that ``aggregate=`` asked for."""
        return self._table("aggregates")

    def changes(self) -> pd.DataFrame:
        """The areas' changes between the times that ``change=`` named."""
        return self._table("changes")

    @takes_tables
    def combined(self, draws: int | None = None, zeros: pd.DataFrame | None = None) -> Derived:
        """All the groups as one fit, from those that ``save=`` kept: for a total, or a release.

        It keeps ``draws`` from each chain, by default all. ``zeros`` is as for `pyfh.combine`.
        """
        if failed := [", ".join(g.key) for g in self._groups if g.status == "failed"]:
            raise InputError(f"{listing(failed)} failed, so a sum would lack them: see .status.")
        if "save" not in self._folder.extras:
            raise InputError("A batch drops its draws. To combine its fits, give fit_many save=.")
        fits, tables = [], []
        for group in self._groups:
            self._stored(group, "summary")  # Another run may have replaced the files since.
            fit = load(self._folder.extra(group.key, "save"))
            if not isinstance(fit, Fit):
                raise InputError("Only sampled fits can be combined: leave method= out.")
            fits.append(fit if draws is None else fit.thinned(draws))
            keys = dict(zip(self._each, group.values, strict=True))
            own = fit.spec.columns.data if self._data is None else self._data.take(group.rows)
            tables.append((own, keys))
        return combined(fits, tables, zeros)

    def write(self, path: str | os.PathLike[str], table: str = "estimates") -> None:
        """Write one of these tables as CSV, Excel or Parquet, a few groups at a time."""
        write_table(self._parts(table), path)

    def _table(self, name: str) -> pd.DataFrame:
        return pd.concat(self._parts(name))

    def _parts(self, name: str) -> Iterator[pd.DataFrame]:
        fitted = [group for group in self._groups if group.status != "failed"]
        if not fitted:
            raise InputError(f"Every group failed. The first: {self._groups[0].reason}")
        rows: list[list[Any]] = []
        for group in fitted:
            table = self._stored(group, name)
            own = table["rows"]
            if name == "estimates" and self._data is not None:
                # In the input's order. With several responses, each of its rows has as many here.
                places = group.rows.repeat(len(own) // len(group.rows))
                own = [own[k] for k in np.argsort(places, kind="stable")]
            rows += ([*group.values, *row, group.status] for row in own)
            if len(rows) >= _ROWS_AT_ONCE or group is fitted[-1]:
                part, names = pd.DataFrame(rows), [*self._each, *table["columns"], "status"]
                levels = len(self._each) + table["levels"]
                index = pd.MultiIndex.from_frame(part.iloc[:, :levels], names=names[:levels])
                yield part.iloc[:, levels:].set_axis(names[levels:], axis=1).set_axis(index)
                rows = []

    def _stored(self, group: Group, name: str) -> dict[str, Any]:
        record = self._folder.read(group.key)
        if record.get("fingerprint") != group.fingerprint:
            raise InputError(
                f"{self._folder.path} no longer holds this run's results for "
                f"{', '.join(group.key)}. Give each batch a folder of its own."
            )
        if name not in record["tables"]:
            raise InputError(f"This batch has no {name}, only {', '.join(record['tables'])}.")
        return record["tables"][name]

    def problems(self) -> list[str]:
        """A line for each group that failed, did not converge or gave a warning."""
        return [
            f"{', '.join(g.key)} ({'warning' if g.status == 'ok' else g.status}): {g.reason}"
            for g in self._groups
            if g.reason
        ]

    def heading(self) -> str:
        counts = self.status["status"].value_counts()
        parts = [f"{count:,} {status}" for status, count in counts.items()]
        if resumed := self.status["resumed"].sum():
            parts.append(f"{resumed:,} kept from an earlier run")
        return f"{len(self.status):,} groups, seed {self.seed}: {', '.join(parts)}"

    def __repr__(self) -> str:
        problems = self.problems()
        more = [f"and {len(problems) - 10:,} more: see .status"] * (len(problems) > 10)
        return "\n".join([self.heading(), *problems[:10], *more])

"""What `pyfh.release` returns: its tables, their workbook and page, and their revisions."""

from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import pandas as pd

from pyfh.errors import InputError
from pyfh.io.writing import PathLike, sheet_name, write_workbook

#: What follows a quantity's name in the heading of each of its columns.
SUFFIXES = {"estimate": "", "sd": "_sd", "cv": "_cv", "ci_low": "_low", "ci_high": "_high"}


@dataclass(frozen=True, eq=False, repr=False)
class Release:
    """``tables`` has one for ``"area"`` and one for each level.

    A quantity ``q`` has the columns ``q``, ``q_sd``, ``q_cv``, ``q_low`` and ``q_high``. They are
    blank where ``publish`` is false, and ``reason`` says why.
    """

    tables: dict[str, pd.DataFrame]
    quantities: list[str]
    level: float
    settings: dict[str, str]

    def write(self, path: PathLike) -> None:
        """Write an Excel workbook, with a sheet for each level and one on how it was made."""
        about = pd.Series(self.settings, name="how it was made").rename_axis("item").to_frame()
        write_workbook([*self.tables.items(), ("about this release", about)], path)

    def report(self, path: PathLike, title: str | None = None) -> None:
        """Write one self-contained HTML page of the published figures, to search and sort."""
        from pyfh.report.release import write_release

        write_release(self.tables, self.quantities, self.level, self.settings, title, path)

    def revisions(self, earlier: "Release | PathLike") -> pd.DataFrame:
        """Each figure that differs from that of an earlier release, or of its workbook.

        A figure that only one of them publishes is listed too.
        """
        if isinstance(earlier, Release):
            sheets = {sheet_name(name): x.reset_index() for name, x in earlier.tables.items()}
        else:
            sheets = read_workbook(earlier)
        parts = []
        for name, table in self.tables.items():
            keys = list(map(str, table.index.names))
            now, then = table.reset_index(), sheets.get(sheet_name(name), pd.DataFrame())
            if not set(keys) <= set(then):
                continue
            both = {"earlier": self._long(then, keys), "now": self._long(now, keys)}
            found = pd.concat(both, axis=1).dropna(how="all").reset_index()
            found.insert(0, "level", name)
            parts.append(found[found["earlier"] != found["now"]])
        if not parts:
            raise InputError("The earlier release has none of this one's tables.")
        table = pd.concat(parts, ignore_index=True)
        table["revision"] = (table["now"] - table["earlier"]).round(10)
        table["percent"] = (
            100 * table["revision"] / table["earlier"].where(table["earlier"] != 0)
        ).round(1)
        return table

    def _long(self, table: pd.DataFrame, keys: list[str]) -> pd.Series:
        rows = pd.Index(
            [", ".join(map(str, key)) for key in table[keys].to_numpy(object)], name="row"
        )
        figures = table.reindex(columns=self.quantities).astype(float).set_axis(rows)
        return pd.Series(figures.rename_axis(columns="quantity").stack(future_stack=True))

    def __repr__(self) -> str:
        lines = [f"A release of {', '.join(self.quantities)}"]
        for name, table in self.tables.items():
            reasons = table["reason"][~table["publish"]].value_counts()
            why = "".join(f"; {count:,} withheld: {reason}" for reason, count in reasons.items())
            lines.append(f"{name}: {table['publish'].sum():,} published{why}")
        return "\n".join(lines)


def read_workbook(path: PathLike) -> dict[str, pd.DataFrame]:
    """One that `Release.write` wrote. Its text stays text, even "NA" or "01001"."""
    from openpyxl.utils.exceptions import InvalidFileException

    try:
        return pd.read_excel(
            Path(path).expanduser(),
            None,
            dtype=object,
            keep_default_na=False,
            na_values=[""],
            engine="openpyxl",
        )
    except (BadZipFile, InvalidFileException, KeyError) as error:
        raise InputError(f"{path} is not the workbook of a release ({error}).") from None

"""Turn columns of text into numbers, without guessing what 1,234 means."""

import re
from collections.abc import Collection
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pyfh.errors import InputError, warn
from pyfh.io.cells import SAMPLE, Cells, arrow, bounds, content, is_text, matching

#: In a column of numbers, in any case. The bracketed ones are agencies' marks for a withheld cell.
MISSING = frozenset(
    {"", ".", "..", "...", "-", "--", "–", "—", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null"}
    | {":", "none", "(d)", "(na)", "(s)", "(x)", "(-)"}
)
#: What the Census Bureau puts in place of a value. No measurement is ever one of these.
SENTINELS = [-111_111_111.0 * digit for digit in (2, 3, 5, 6, 8, 9)]


def _pattern(mark: str, groups: str) -> str:
    whole = rf"[0-9]+|[1-9][0-9]{{0,2}}([{groups} '’][0-9]{{3}})+"
    digits = rf"({whole})([{mark}][0-9]*)?|[{mark}][0-9]+"
    # Each pattern here is one group: pandas 2 anchors only the first and last of bare alternatives.
    return rf"([-+−]?([$€£] ?)?({digits})([eE][-+]?[0-9]+)?( ?[%€])?|[-+]?[Ii]nf(inity)?)"


_NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_EITHER = f"({'|'.join(_NUMBER.values())})"


def is_number(text: str) -> bool:
    return re.fullmatch(_EITHER, text) is not None


def truths(values: Any) -> Any:
    """TRUE and FALSE, as R and spreadsheets write them, as 1 and 0; other values as they are."""
    if values.dtype.kind not in "OU" or not len(values):
        return values
    codes, words = pd.factorize(values)
    meanings = {"true": 1.0, "false": 0.0} | dict.fromkeys(MISSING, np.nan)
    found = [meanings.get(str(word).lower()) for word in words[: len(meanings)]]
    if None in found or len(found) < len(words) or not {0, 1} & set(found):
        return values
    return np.array([*found, np.nan])[codes]


def _floats(data: np.ndarray, ends: np.ndarray, present: np.ndarray) -> NDArray[np.float64] | None:
    """The cells that are ``present`` as numbers, if each is one."""
    buffers = np.packbits(present, bitorder="little"), ends - ends[0], data
    cells = pa.Array.from_buffers(pa.large_string(), len(present), [*map(pa.py_buffer, buffers)])
    try:
        cells[:SAMPLE].cast(pa.float64())  # Failing on every cell of a long column is slow.
        return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


class NumberReader:
    """Reads the columns of one table, which inform each other about the decimal mark."""

    def __init__(
        self, cells: Cells, decimal: str | None, missing: Collection[str], codes: Collection[str]
    ) -> None:
        self._cells = cells
        self._decimal = decimal
        self._missing = sorted(MISSING | {code.strip().lower() for code in missing})
        self._missing_numbers = [float(c) for c in missing if re.fullmatch(r"-?\d+(\.\d+)?", c)]
        self._frame, self._codes = cells.frame, codes

    def present(self, column: pd.Series) -> pd.Series:
        """The cells that do not stand for a missing value."""
        return column[~column.str.lower().isin(self._missing)]

    def words(self, column: pd.Series) -> pd.Series:
        """The cells that are neither numbers nor missing."""
        return self.present(column[~column.str.fullmatch(_EITHER)])

    def read(self, column: pd.Series, usual_mark: str | None = None) -> pd.Series:
        """A column as floats. `usual_mark` decides where nothing in the file does."""
        if not is_text(column):
            values = column.astype(float)
        elif (plain := self.plain(column)) is not None:
            return plain
        else:
            values = self._parse(self.present(column), usual_mark).reindex(column.index)
        return values.mask(values.isin(self._missing_numbers))

    def plain(self, column: pd.Series) -> pd.Series | None:
        """The usual column, at speed: bare numbers whose decimal mark is beyond doubt."""
        cells = arrow(column)
        data = content(cells)
        point, comma = ((data == ord(mark)).any() for mark in ".,")
        if (point and comma) or not self._settled(column, cells, point, comma):
            return None
        ends = bounds(cells)
        if comma:
            data = data + (data == ord(",")) * np.uint8(ord(".") - ord(","))
        values = _floats(data, ends, ends[1:] > ends[:-1])
        if values is None:
            absent = pc.is_in(pc.ascii_lower(cells), pa.array(self._missing, cells.type))
            values = _floats(data, ends, ~absent.to_numpy(zero_copy_only=False))
        if values is None:
            return None
        if self._missing_numbers:
            values = np.where(np.isin(values, self._missing_numbers), np.nan, values)
        return pd.Series(values, column.index, name=column.name, copy=False)

    def _settled(self, column: pd.Series, cells: pa.Array, point: bool, comma: bool) -> bool:
        mark = "." if point else ","
        if not (point or comma) or self._decimal == mark:
            return True
        if self._cells.stored is not None:
            return point and self._written(self.present(column)).empty
        if self._decimal:
            return False
        top = (cell.as_py() for cell in cells[:SAMPLE])
        # No separator of thousands follows a zero or four digits, or precedes other than three.
        proof = re.compile(rf"-?((0|\d{{4,}})?[{mark}]\d+|\d+[{mark}](\d\d?|\d{{4,}}))")
        return any(map(proof.fullmatch, top)) or (point and self._has_only_points)

    @cached_property
    def _has_only_points(self) -> bool:
        """Those who write 1.234 for a thousand do not separate their fields by commas."""
        return self._cells.separator == "," and not any(
            (content(cells) == ord(",")).any() and matching(cells, _EITHER).any()
            for cells in (arrow(column) for _, column in self._frame.items() if is_text(column))
        )

    def _parse(self, text: pd.Series, usual_mark: str | None) -> pd.Series:
        written = self._written(text)
        valid = {mark: written.str.fullmatch(pattern) for mark, pattern in _NUMBER.items()}
        neither = ~(valid["."] | valid[","])
        if neither.any():
            line = neither.idxmax()
            raise self._cells.error(
                line,
                f"{written[neither].iloc[0]!r} in column {text.name!r} is not a number. "
                "Correct it; or name it in missing= (--missing) if it means a missing value; or "
                "name the row in leave_out= (--leave-out) if it is no area",
            )
        if self._mark(written, valid, usual_mark) == ",":
            pointed = written.str.replace(".", "", regex=False).str.replace(",", ".", regex=False)
            text = pointed.combine_first(text)
        self._check_percent(text)
        bare = text.str.replace("−", "-", regex=False).str.replace(r"[+, '’$€£%]", "", regex=True)
        return bare.astype("float64[pyarrow]").astype(np.float64)

    def _written(self, text: pd.Series) -> pd.Series:
        stored = self._cells.stored
        return text if stored is None else text[~stored.loc[text.index, str(text.name)]]

    def _mark(self, text: pd.Series, valid: dict[str, pd.Series], usual: str | None) -> str:
        possible = [mark for mark in self._decimal or ".," if valid[mark].all()]
        if not possible:
            common = self._decimal or max(valid, key=lambda mark: valid[mark].sum())
            line = valid[common].idxmin()
            raise self._cells.error(
                line,
                f"{text[~valid[common]].iloc[0]!r} in column {text.name!r} does not have the "
                f"decimal mark {common!r} of the other numbers: write them all one way",
            )
        if len(possible) == 1:
            # Among numbers that all have decimals, a lone 122,560 may be a slip for 122.560.
            whole = text[~text.str.contains(possible[0], regex=False)]
            odd = len(whole) < len(text) / 2 and not (self._decimal or usual or whole.empty)
            if odd and whole.str.fullmatch(r"-?\d+[.,]\d{3}").all():
                raise self._unclear(whole)
            return possible[0]
        unclear = text[text.str.contains("[.,]")]
        if unclear.empty:
            return "."
        separator = self._cells.separator
        if len(self._marks_shown) == 1:
            # 1.200 beside 950 looks like thousands, unless that mark is at home in such a file.
            mark = self._marks_shown[0]
            foreign = (mark == ".") == (separator == ";")
            if foreign and len(unclear) < len(text) and mark in unclear.iloc[0]:
                raise self._unclear(unclear)
            return mark
        if not self._marks_shown and usual and separator != ";":
            return usual
        # Those who write 1.234 for a thousand do not separate their fields by commas or spaces.
        if separator in (",", " ") and not unclear.str.contains(",").any():
            return "."
        raise self._unclear(unclear)

    def _unclear(self, text: pd.Series) -> InputError:
        return self._cells.error(
            text.index[0],
            f"{text.iloc[0]!r} in column {text.name!r} could have a decimal mark or a thousands "
            'separator, and nothing else in the file tells. Give the decimal mark: decimal="." or '
            '"," (--decimal)',
        )

    @cached_property
    def _marks_shown(self) -> list[str]:
        """The decimal marks that the table's columns of numbers cannot do without."""
        marks = set()
        for name, column in self._frame.items():
            if is_text(column) and name not in self._codes:
                text = self._written(column[column.str.fullmatch(_EITHER)])
                fit = [m for m, pattern in _NUMBER.items() if text.str.fullmatch(pattern).all()]
                if len(fit) == 1 and 2 * len(text) > len(self._written(self.present(column))):
                    marks.add(fit[0])
        return sorted(marks)

    def _check_percent(self, text: pd.Series) -> None:
        percent = text.str.endswith("%")
        if not percent.any():
            return
        if not percent.all():
            line = percent.idxmin()
            raise self._cells.error(
                line,
                f"{text[~percent].iloc[0]!r} in column {text.name!r} has no % sign and others do: "
                "write them all one way",
            )
        warn(
            f"{self._cells.source}: column {text.name!r} is read in percent, so that "
            f"{text.iloc[0]} is {text.iloc[0].rstrip('% ')}"
        )

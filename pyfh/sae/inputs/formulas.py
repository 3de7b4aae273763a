"""From a formula to the response and the design matrix, with no row dropped."""

import re
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pyfh.errors import InputError, warn
from pyfh.io.columns import match_column
from pyfh.posterior import Array
from pyfh.sae.inputs.columns import Columns, Mask

_NAME = r"[^\W\d]\w*"
_TERM = rf"(?:{_NAME}|0|1)"
_FUNCTIONS = {"sqrt": np.sqrt, "log1p": np.log1p}
# In backticks, or a word that is not in quotes, called, assigned to or next to a dot.
_VARIABLE = re.compile(rf"""`([^`]+)`|'[^']*'|"[^"]*"|(?<![\w.])({_NAME})\b(?!\s*[(.=])""")
_PLAIN = re.compile(rf"\s*{_TERM}(?:\s*\+\s*{_TERM})*\s*(-\s*1\s*)?")


@dataclass(frozen=True)
class Design:
    matrix: Array
    names: list[str]


def split(formula: str) -> tuple[str, str]:
    """The two sides of ``response ~ covariates``."""
    sides = formula.split("~") if isinstance(formula, str) else []
    if len(sides) != 2 or not sides[1].strip():
        raise InputError(f"The formula must read like 'acres ~ corn + soybeans', not {formula!r}.")
    return sides[0].strip(), sides[1].strip()


def response_name(formula: str) -> str | None:
    """The column of direct estimates, unless the formula computes them."""
    side = split(formula)[0]
    return side.strip("`") if re.fullmatch(rf"{_NAME}|`[^`]+`", side) else None


def variables(formula: str) -> list[str]:
    """The names in a formula, or in one side of it, that may be columns."""
    found = _VARIABLE.findall(formula)
    return list(dict.fromkeys(quoted or word for quoted, word in found if quoted or word))


def response(formula: str, columns: Columns, relative_errors: bool = False) -> Array:
    """The left-hand side's values, NaN for an unsampled area."""
    if name := response_name(formula):
        return columns.numbers(name, "y")
    side = split(formula)[0]
    nowhere = np.zeros(len(columns.labels), bool)
    design, complete = _evaluate(f"0 + {side}", columns, nowhere) if side else (None, nowhere)
    if design is None or len(design.names) != 1:
        raise InputError(
            f"The formula needs one column of direct estimates before the ~, not {side!r}. Put a "
            "name with spaces or signs in `backticks`."
        )
    remedy = "transform= converts the standard errors too, and reports on the original scale."
    values = design.matrix[:, 0]
    columns.refuse(complete & ~np.isfinite(values), f"{side} is undefined", "Correct the value.")
    if re.search(r"\b(log\w*|exp\w*|sqrt|arcsin)\(", side):
        if relative_errors:
            raise InputError(f"cv= does not carry over to {side}. Instead, {remedy}")
        warn(f"The standard errors are taken to be those of {side}. If they are not: {remedy}")
    return columns.numbers(values, side)


def covariates(side: str, columns: Columns, needed: Mask | None = None) -> Design:
    """The right-hand side's matrix, complete for the areas where it is ``needed`` (or all)."""
    needed = np.ones(len(columns.labels), bool) if needed is None else needed
    design = _plain(side, columns) or _evaluate(side, columns, needed)[0]
    require_complete(design, columns, needed)
    return design


def require_complete(design: Design, columns: Columns, needed: Mask | bool = True) -> None:
    for name, values in zip(design.names, design.matrix.T, strict=True):
        _require(needed & ~np.isfinite(values), name, columns)


def _require(missing: Mask, name: str, columns: Columns) -> None:
    columns.refuse(
        missing,
        f"Covariate {name!r} is missing or not finite",
        f"Fill it in, leave the covariate out, or remove the {columns.noun} from the table.",
    )


def _plain(side: str, columns: Columns) -> Design | None:
    """A sum of numeric columns needs no formulaic, which takes a second to import."""
    match = _PLAIN.fullmatch(side)
    if not match:
        return None
    terms = re.findall(_TERM, side[: match.start(1)] if match[1] else side)
    found = {name: columns.find(name) for name in terms if name not in ("0", "1")}
    if any(column.dtype.kind not in "iuf" for column in found.values()):
        return None
    constants = [term for term in terms if term in ("0", "1")]
    values = {name: column.to_numpy(float, na_value=np.nan) for name, column in found.items()}
    if not match[1] and constants[-1:] != ["0"]:
        if "Intercept" in values:
            return None
        values = {"Intercept": np.ones(len(columns.labels))} | values
    return Design(np.reshape(list(values.values()), (-1, len(columns.labels))).T, list(values))


def _evaluate(side: str, columns: Columns, needed: Mask) -> tuple[Design, Mask]:
    """formulaic's matrix, and the areas that have every column that it reads."""
    import formulaic

    try:
        formula: Any = formulaic.Formula(side)
        names = sorted(_column_names(formula, side, columns))
        table = pd.DataFrame(
            {name: _variable(name, side, columns, needed) for name in names},
            index=range(len(columns.labels)),
        )
        # What is undefined, such as log(0), is reported by area afterwards.
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            matrix = formula.get_model_matrix(table, na_action="ignore", context=_FUNCTIONS)
        design = Design(matrix.to_numpy(float), [str(name) for name in matrix.columns])
    except InputError:
        raise
    except Exception as error:
        # A formula is Python, so anything can go wrong in it.
        reason = str(error).partition("\n")[0]
        raise InputError(f"Cannot evaluate {side!r} in the formula: {reason}") from None
    return design, table.notna().all(axis=1).to_numpy()


def _column_names(formula: Any, side: str, columns: Columns) -> set[str]:
    """The columns that a formula reads."""
    assert columns.data is not None
    # formulaic leaves out a column that shares its name with a transform, such as `scale`, and
    # one that is the argument of a stateful transform.
    present = {name for name in variables(side) if match_column(columns.data.columns, name)}
    called = set(re.findall(rf"({_NAME})\(", side))
    return present | ({str(name) for name in formula.required_variables} - called)


def is_categorical(name: str, side: str) -> bool:
    """Whether the formula wraps this column in C()."""
    return bool(re.search(rf"\bC\(\s*`?{re.escape(name)}`?\s*[,)]", side))


def _variable(name: str, side: str, columns: Columns, needed: Mask) -> Any:
    column = columns.find(name).reset_index(drop=True)
    _require(needed & column.isna().to_numpy(), name, columns)
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.remove_unused_categories()
    if is_categorical(name, side):
        return column
    if column.dtype.kind in "biuf":
        return column.to_numpy(float, na_value=np.nan)
    if pd.to_numeric(column.dropna(), errors="coerce").notna().mean() < 0.5:
        return column.astype(object)
    # Left to formulaic, numbers stored as text would become one dummy variable each.
    try:
        return columns.numbers(name, name)
    except InputError as error:
        raise InputError(f"{error} If these are categories, write C({name}).") from None


def from_matrix(
    matrix: Any, names: Any, columns: Columns, argument: str, needed: Mask | bool = True
) -> Design:
    """A design matrix given as an array or a data frame."""
    if isinstance(matrix, pd.Series):
        matrix = matrix.to_frame()
    if isinstance(matrix, pd.DataFrame):
        names = matrix.columns if names is None else names
        matrix = matrix.to_numpy()[columns.positions(matrix.index, argument)]
    matrix = np.asarray(matrix)
    matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    if matrix.ndim != 2 or len(matrix) != len(columns.labels):
        raise InputError(
            f"{argument} has shape {matrix.shape}: it needs a row for each of the "
            f"{len(columns.labels):,} areas."
        )
    if names is None:
        names = [f"x{j}" for j in range(matrix.shape[1])]
        for j in np.flatnonzero((matrix == 1).all(axis=0))[:1]:
            names[j] = "Intercept"
    names = [str(name) for name in names]
    if len(set(names)) != matrix.shape[1]:
        raise InputError(f"The {matrix.shape[1]} columns of {argument} need a different name each.")
    values = [columns.numbers(x, name) for name, x in zip(names, matrix.T, strict=True)]
    design = Design(np.reshape(values, (-1, len(matrix))).T, names)
    require_complete(design, columns, needed)
    return design

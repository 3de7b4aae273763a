"""From a formula to the response and the design matrix, with no row dropped."""

import re
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial, wraps
from typing import Any

import numpy as np
import pandas as pd

from pyfh.errors import InputError, listing, warn
from pyfh.io.columns import require_one_spelling
from pyfh.io.numbers import truths
from pyfh.posterior import Array
from pyfh.sae.inputs.columns import Columns, Mask
from pyfh.sae.inputs.logic import LOGIC
from pyfh.sae.inputs.spelling import FUNCTIONS, NAME, SUMMARIES, translate, variables

_TERM = rf"(?:{NAME}|0|1)"
_PLAIN = re.compile(rf"\s*{_TERM}(?:\s*\+\s*{_TERM})*\s*(-\s*1\s*)?")


@dataclass(frozen=True)
class Design:
    matrix: Array
    names: list[str]
    #: What scale(), poly() and the like learned from the table.
    learned: dict[str, Any] = field(default_factory=dict)
    #: Whether a dot chose the columns, and which values were filled in, if any were.
    dotted: bool = False
    filled: Mask | None = None


def split(formula: str) -> tuple[str, str]:
    """The two sides of ``response ~ covariates``."""
    sides = " ".join(formula.splitlines()).split("~") if isinstance(formula, str) else []
    if len(sides) != 2 or not sides[1].strip():
        raise InputError(f"The formula must read like 'acres ~ corn + soybeans', not {formula!r}.")
    return sides[0].strip(), sides[1].strip()


def response_name(formula: str) -> str | None:
    """The column of direct estimates, unless the formula computes them."""
    side = split(formula)[0]
    return side.strip("`") if re.fullmatch(r"[\w.]+|`[^`]+`", side) else None


def summands(side: str) -> list[str]:
    """What the plus signs outside any brackets separate."""
    terms, depth = [""], 0
    for token in re.findall(r"`[^`]*`|.", side):
        depth += (token in "([{") - (token in ")]}")
        if token == "+" and not depth:
            terms.append("")
        else:
            terms[-1] += token
    return terms


def by_response(formula: str) -> dict[str, str]:
    """A formula for each response, by name."""
    left, right = split(formula)
    terms = summands(left)
    if len(terms) == 1:
        return {left.strip("`"): formula}
    found = {term.strip().strip("`"): f"{term.strip()} ~ {right}" for term in terms}
    if len(found) < len(terms):
        raise InputError(f"The formula has a response twice: {left}.")
    return found


def response(formula: str, columns: Columns, relative_errors: bool = False) -> Array:
    """The left-hand side's values, NaN for an unsampled area. As in R, it is arithmetic."""
    side = split(formula)[0]
    if name := side if side in columns.headers else response_name(formula):
        return columns.numbers(name, "y")
    nowhere = np.zeros(len(columns.labels), bool)
    design, complete = _evaluate(side, columns, nowhere, True) if side else (None, nowhere)
    if design is None or len(design.names) != 1:
        raise InputError(
            f"The formula needs one column of direct estimates before the ~, not {side!r}. Put a "
            "name with spaces or signs in `backticks`."
        )
    remedy = "transform= converts the standard errors too, and reports on the original scale."
    values = design.matrix[:, 0]
    if re.search(r"\.(?!(na|numeric|fillna)\()\w+\(", side):
        # Python's own methods, such as isin(), answer False for what is missing.
        values = np.where(complete, values, np.nan)
    columns.refuse(complete & ~np.isfinite(values), f"{side} is undefined", "Correct the value.")
    if re.search(r"\b(log\w*|exp\w*|sqrt|a(rc)?sin|qlogis)\(", side):
        if relative_errors:
            raise InputError(f"cv= does not carry over to {side}. Instead, {remedy}")
        if columns.noun != "record":  # Records have no standard errors.
            warn(f"The standard errors are taken to be those of {side}. If they are not: {remedy}")
    return columns.numbers(values, side)


def covariates(
    side: str, columns: Columns, needed: Mask | None = None, like: Design | None = None
) -> Design:
    """The right-hand side's matrix, complete for the areas where it is ``needed`` (or all).

    As in R's predict(), scale() and splines keep the centres and knots of ``like``.
    """
    needed = np.ones(len(columns.labels), bool) if needed is None else needed
    design = _plain(side, columns) or _evaluate(side, columns, needed, like=like)[0]
    require_complete(design, columns, needed)
    return design


def require_complete(design: Design, columns: Columns, needed: Mask | bool = True) -> None:
    if np.isfinite(design.matrix).all():
        return
    for name, values in zip(design.names, design.matrix.T, strict=True):
        require_covariate(needed & ~np.isfinite(values), name, columns)


def require_covariate(missing: Mask, name: str, columns: Columns) -> None:
    columns.refuse(
        missing,
        f"Covariate {name!r} is missing or not finite",
        "Fill it in (fill='median' fills blanks), leave the covariate out, or remove the "
        f"{columns.noun} from the table.",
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
    if labelled(found, columns):
        return None
    constants = [term for term in terms if term in ("0", "1")]
    values = {name: columns.numbers(name, name, infinite=True) for name in found}
    if not match[1] and constants[-1:] != ["0"]:
        if "Intercept" in values:
            return None
        values = {"Intercept": np.ones(len(columns.labels))} | values
    return Design(np.array(list(values.values())).reshape(-1, len(columns.labels)).T, list(values))


def _evaluate(
    side: str, columns: Columns, needed: Mask, arithmetic: bool = False, like: Design | None = None
) -> tuple[Design, Mask]:
    """formulaic's matrix, and the areas that have every column that it reads."""
    import formulaic

    data = columns.data
    assert data is not None
    text = f"0 + I({side.removeprefix('{').removesuffix('}')})" if arithmetic else side
    translation = translate(text, data.__contains__)
    table = pd.DataFrame(
        {
            key: _variable(name, side, columns, needed, arithmetic, translation.computes(key))
            for key, (name, _) in translation.columns.items()
        },
        index=range(len(columns.labels)),
    )
    try:
        # What is undefined, such as log(0), is reported by area afterwards.
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            formula: Any = formulaic.Formula(translation.text)
            matrix = formula.get_model_matrix(
                table,
                na_action="ignore",
                context=_functions(intercept="1" in map(str, formula)),
                transform_state=dict(like.learned) if like else {},
            )
        names = [translation.restore(str(name)) for name in matrix.columns]
        design = Design(matrix.to_numpy(float), names, matrix.model_spec.transform_state)
    except Exception as error:
        # A formula is Python, so anything can go wrong in it.
        if isinstance(lack := error.__cause__ or error, MemoryError):
            raise lack from None
        cause = error.__cause__ if isinstance(error.__cause__, InputError) else error
        reason = translation.restore(str(cause).partition("\n")[0])
        odd = "iteral" in reason or "Missing operator" in reason
        hint = " Put a name with spaces, signs or a leading digit in `backticks`." if odd else ""
        raise InputError(f"Cannot evaluate {side!r} in the formula: {reason}{hint}") from None
    return design, table.notna().all(axis=1).to_numpy()


def _functions(intercept: bool) -> dict[str, Callable[..., Any]]:
    """R's functions, where formulaic lacks them or means something else."""
    from formulaic.transforms import TRANSFORMS, stateful_transform

    def remembered(summary: Callable[..., Any]) -> Any:
        def once(x: Any, *, na_rm: bool = False, _state: Any = None) -> Any:
            return _state.setdefault("value", summary(x, na_rm=na_rm))

        return stateful_transform(once)

    functions = FUNCTIONS | LOGIC | {name: remembered(f) for name, f in SUMMARIES.items()}
    functions |= {
        "C": _categories,
        "c": lambda *values: list(values),
        "as_numeric": lambda values: pd.Series(np.asarray(values, float)),
    }
    # These splines' columns add up to 1, so beside an intercept they are centred, as in mgcv.
    for name in ("cr", "cs", "cc") if intercept else ():
        spline: Any = TRANSFORMS[name]
        functions[name] = wraps(spline)(partial(spline, constraints="center"))
    return functions


def _categories(values: Any, *contrasts: Any, levels: Any = None, **options: Any) -> Any:
    """formulaic's C(), which would merge a category that is not listed into the baseline."""
    from formulaic.transforms import C

    if levels is not None and (others := set(pd.Series(values).dropna()) - set(levels)):
        raise InputError(
            f"levels= lacks {listing(sorted(map(repr, others)))}. List every category."
        )
    return C(values, *contrasts, levels=levels, **options)


def is_categorical(name: str, side: str) -> bool:
    """Whether the formula wraps this column in C() or factor()."""
    return _wraps("C|factor", name, side)


def _only_compared(name: str, side: str) -> bool:
    """Whether the formula asks only what this column equals, as in ``state == 17``."""
    word = rf"(?<![\w.])`?{re.escape(name)}`?(?![\w.])"
    return name not in variables(re.sub(rf"{word}\s*[=!]=|[=!]=\s*{word}", " ", side))


def _wraps(functions: str, name: str, side: str) -> bool:
    return bool(re.search(rf"\b({functions})\(\s*`?{re.escape(name)}`?\s*[,)]", side))


def labelled(names: Iterable[str], columns: Columns) -> list[str]:
    """Those whose three or more numbers all had labels in Stata or SPSS, and may be categories."""
    assert columns.data is not None
    headers = set(columns.headers)
    labels = {
        name: columns.data[f"{name}_label"][columns.find(name).notna().to_numpy()]
        for name in names
        if f"{name}_label" in headers
    }
    return [name for name, own in labels.items() if not own.hasnans and own.nunique() > 2]


def _variable(
    name: str, side: str, columns: Columns, needed: Mask, response: bool, computed: bool
) -> Any:
    column = columns.find(name).reset_index(drop=True)
    require_covariate(needed & column.isna().to_numpy(), name, columns)
    if isinstance(column.dtype, pd.ArrowDtype) and column.dtype.kind in "OU":
        column = column.astype(object).where(column.notna())
    # By itself, the text TRUE is a category, as it is in R.
    logical = (
        truths(column) is not column if computed else pd.api.types.infer_dtype(column) == "boolean"
    )
    if logical and column.dtype.kind == "O" and not is_categorical(name, side):
        return columns.numbers(name, name)
    if column.dtype.kind == "O":
        require_one_spelling(column.unique(), name)
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.remove_unused_categories()
    if is_categorical(name, side):
        return column
    if column.dtype.kind in "biuf":
        told = response or _wraps(r"\w+", name, side) or _only_compared(name, side)
        if labelled([name], columns) and not told:
            raise InputError(
                f"The values of {name!r} have labels, so they may be categories. Write C({name}) "
                f"if they are, and I({name}) if they are numbers."
            )
        return columns.numbers(name, name, infinite=True)
    numeric = pd.to_numeric(column.dropna(), errors="coerce").notna().mean() >= 0.5
    if not numeric or _only_compared(name, side):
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

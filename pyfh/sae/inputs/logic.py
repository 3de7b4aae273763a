"""R's comparisons and logic in a formula: NA spreads, and TRUE counts as 1."""

import ast
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from pyfh.errors import InputError
from pyfh.io.codes import code_text
from pyfh.io.numbers import truths

#: Python's words bind as loosely as R's signs do, and its own & and | do not.
WORDS = {"&": " and ", "&&": " and ", "|": " or ", "||": " or ", "!": " not "}
_COMPARISONS = {
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}


def rewritten(code: str) -> str:
    """Python code with its comparisons and logic as calls of `LOGIC`."""
    return ast.unparse(_Rewriter().visit(ast.parse(code.strip(), mode="eval")))


def _call(name: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(name), list(arguments), [])


class _Rewriter(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> Any:
        match node := self.generic_visit(node):
            case ast.Compare(left, signs, others) if set(map(type, signs)) <= set(_COMPARISONS):
                names = [ast.Constant(_COMPARISONS[type(sign)]) for sign in signs]
                tests = zip(names, [left, *others], others, strict=False)
                return _call("_all", *(_call("_compare", *test) for test in tests))
            case ast.BoolOp(word, tests):
                return _call("_all" if isinstance(word, ast.And) else "_any", *tests)
            case ast.UnaryOp(ast.Not(), test):
                return _call("_not", test)
            # Two of NumPy's booleans add up to a boolean.
            case ast.BinOp(ast.Call() as left, sign, ast.Call() as right):
                return ast.BinOp(_call("_number", left), sign, right)
            case ast.UnaryOp(ast.USub() as sign, ast.Call() as operand):
                return ast.UnaryOp(sign, _call("_number", operand))
        return node


def _number(values: Any) -> Any:
    return 1.0 * values if getattr(values, "dtype", None) == np.bool_ else values


def _truth(values: Any) -> np.ndarray:
    """1, 0 or NaN."""
    return np.sign(np.abs(np.asarray(values, float)))


def _logical(truth: np.ndarray) -> Any:
    if truth.ndim == 0:
        return float(truth)
    return pd.Series(truth if np.isnan(truth).any() else truth.astype(bool))


def _is_number(values: Any) -> bool:
    return pd.Series(values).dtype.kind in "biuf"


def _as_text(values: Any) -> Any:
    if np.ndim(values) == 0:
        return code_text(values)
    column = pd.Series(values)
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.rename_categories(code_text)
    return column.map(code_text)


def _compare(name: str, left: Any, right: Any) -> Any:
    """As in R, a number beside text or a factor is text: the level "2" equals 2."""
    missing = np.asarray(pd.isna(left)) | np.asarray(pd.isna(right))
    # The text 'TRUE' beside a column of it, which is 1 and 0 by now.
    right = truths(np.array([right]))[0] if isinstance(right, str) and _is_number(left) else right
    if not (_is_number(left) and _is_number(right)):
        ordered = any(getattr(getattr(x, "dtype", None), "ordered", False) for x in (left, right))
        if name not in ("eq", "ne") and not ordered and (_is_number(left) or _is_number(right)):
            raise InputError("categories are not larger or smaller than a number. Use == or !=.")
        left, right = _as_text(left), _as_text(right)
        if not ordered:
            left, right = np.asarray(left, object), np.asarray(right, object)
    return _logical(np.where(missing, np.nan, getattr(operator, name)(left, right)))


def _all(*tests: Any) -> Any:
    """FALSE & NA is FALSE."""
    truths = map(_truth, tests)
    return _logical(reduce(lambda a, b: np.where((a == 0) | (b == 0), 0.0, a * b), truths))


def _not(test: Any) -> Any:
    return _logical(1 - _truth(test))


def _any(*tests: Any) -> Any:
    return _not(_all(*map(_not, tests)))


def _ifelse(test: Any, yes: Any, no: Any) -> pd.Series:
    truth = _truth(test)
    return pd.Series(np.where(truth == 1, yes, no)).mask(np.isnan(truth))


LOGIC: dict[str, Callable[..., Any]] = {
    **{function.__name__: function for function in (_compare, _all, _any, _not, _number)},
    "ifelse": _ifelse,
    "is_na": pd.isna,
}

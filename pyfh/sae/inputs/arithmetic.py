"""An argument computed from columns, such as ``se="count_se / population"``.

Unlike a formula it is never run as Python, since a saved fit could hold one.
"""

import ast
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from pyfh.errors import InputError
from pyfh.posterior import Array
from pyfh.sae.inputs.spelling import FUNCTIONS, translate

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
}


def compute(text: str, column: Callable[[str], Array]) -> Array:
    translation = translate(f"I({text})", lambda name: name != "pi")

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Name(name) if name in translation.columns:
                return column(translation.columns[name][0])
            case ast.Constant(int() | float() as number):
                return np.float64(number)
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](value(operand))
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](value(left), value(right))
            case ast.Call(ast.Name(name), [argument], []) if name in FUNCTIONS:
                return FUNCTIONS[name](value(argument))
            case ast.Call(ast.Name("pmin" | "pmax" | "log" as name), [first, second], []):
                return FUNCTIONS[name](value(first), value(second))
        raise SyntaxError

    try:
        with np.errstate(all="ignore"):
            return value(ast.parse(translation.text, mode="eval").body)
    except (SyntaxError, TypeError):
        raise InputError(
            f"Cannot compute {text!r}: use columns, numbers, + - * / ^ and functions such as "
            "sqrt() and log(). Put a name with spaces or signs in `backticks`."
        ) from None

"""Read a formula as R users write it, and give it to formulaic as Python."""

import ast
import keyword
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pyfh.errors import InputError
from pyfh.sae.inputs import logic

NAME = r"(?:[^\W\d]|\.(?=[^\W\d]))[\w.]*"


def _summary(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    def summary(x: Any, *, na_rm: bool = False) -> Any:
        values = np.asarray(x, float)
        return function(values[~np.isnan(values)] if na_rm else values, **options)

    return summary


#: The functions that give one number for a whole column.
SUMMARIES = {
    **{name: _summary(getattr(np, name)) for name in ("mean", "median", "min", "max", "sum")},
    "sd": _summary(np.std, ddof=1),
    "var": _summary(np.var, ddof=1),
}
#: The functions that a formula or an argument may apply to columns of numbers.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("abs", "exp", "expm1", "floor", "sin", "cos", "sqrt")},
    **{name: getattr(np, name) for name in ("log10", "log2", "log1p", "arcsin")},
    "log": lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base),
    "asin": np.arcsin,
    "ceiling": np.ceil,
    "pmin": lambda x, y: np.minimum(x, y),
    "pmax": lambda x, y: np.maximum(x, y),
    "qlogis": lambda p: np.log(p / (1 - p)),
    "I": lambda x: x,
    **SUMMARIES,
}

_TOKEN = re.compile(
    rf"""Q\(['"](?P<queried>[^'"]+)['"]\)|`(?P<quoted>[^`]+)`|'[^']*'|"[^"]*"|"""
    rf"""\.?\d[\w.]*|(?P<name>{NAME})(?P<after>\s*(?:\(|=(?!=)))?|\*\*|[<>=!]=|&&|\|\||."""
)
_RENAMED = {"factor": "C", "as.factor": "C", "as.numeric": "as_numeric", "is.na": "is_na"}
_CONDITIONS = {"<", "<=", ">", ">=", "==", "!=", "&", "&&", "!"}
_CONSTANTS = {"TRUE": "True", "FALSE": "False", "T": "True", "F": "False", "pi": "np.pi"}
_OWN = re.compile(r"(np|contr|as|is)\..*|Treatment|Sum|Helmert|Poly|Diff")
_INSTEAD = {
    r"\boffset\(": "offset() is not supported: subtract it before the ~, or give exposure=",
    r"\b(s|te|ns)\(": "for a smooth term write bs(x, df=4), or cr(x, df=4) for a natural spline",
    r"\w\$\w": "name a column by itself, without the table and its $",
    r"\bcbind\(": "for counts of successes give statistic='proportion' and size=, not cbind()",
    r"\brelevel\(": "to choose the baseline, list it first: factor(g, levels=c('b', 'a'))",
    r"%\w+%": "for %in% write a:b to nest, or g.isin(['a', 'b']) to test for values",
    r"\b(cut|interaction|ordered|paste0?)\(": "compute such categories as a column of the table",
    r"(?<![\w.)])\.(?![\w.])": "a dot stands only for a model's covariates: name them",
}


def _tokens(text: str) -> Iterator[tuple[str, str | None, str]]:
    """Each piece of the text, the column that it may name, and what of it follows that name."""
    for token in _TOKEN.finditer(text):
        name, after = token["name"], token["after"]
        if not name:
            yield token[0], token["quoted"] or token["queried"], ""
        elif not after:
            yield token[0], name, ""
        elif "." in name and after.endswith("(") and not _OWN.fullmatch(name):
            owner = name.rpartition(".")[0]  # A method of a column, as in x.clip(0).
            yield token[0], owner, token[0][len(owner) :]
        else:
            yield token[0], None, ""


def variables(formula: str) -> list[str]:
    """The names in a formula, or in one side of it, that may be columns."""
    return list(dict.fromkeys(name for _, name, _ in _tokens(formula) if name))


@dataclass
class Translation:
    """``text`` has a stand-in for each column, so that ``mean.inc`` and ``yield`` will do."""

    text: str = ""
    #: Each stand-in's column, and how the names of coefficients show it.
    columns: dict[str, tuple[str, str]] = field(default_factory=dict)

    #: The calls whose logic was rewritten, and how those names show them.
    calls: dict[str, str] = field(default_factory=dict)

    def stand_in(self, name: str, shown: str) -> str:
        known = {value: key for key, value in self.columns.items()}
        key = known.get((name, shown), f"_column{len(known)}_")
        self.columns[key] = name, shown
        return key

    def finish_call(self, start: int) -> None:
        """Give R's logic to the call, or the braces, with which the text now ends."""
        braces = self.text[start] == "{"
        code = self.text[start + braces : len(self.text) - braces].strip()
        try:
            shown, new = ast.unparse(ast.parse(code)), logic.rewritten(code)
        except SyntaxError:
            return  # formulaic explains it.
        signs = {" and ": " & ", " or ": " | ", "not ": "!"}
        self.calls[new] = re.sub(
            r"""'[^']*'|"[^"]*"| and | or |\bnot """,
            lambda word: signs.get(word[0], word[0]),
            shown,
        )
        self.text = self.text[:start] + (f"{{{new}}}" if braces else new)

    def computes(self, stand_in: str) -> bool:
        return any(stand_in in call for call in self.calls)

    def restore(self, text: str) -> str:
        for new in sorted(self.calls, key=len, reverse=True):
            text = text.replace(new, self.calls[new])
        for key, (_, shown) in self.columns.items():
            text = text.replace(key, shown)
        return text


def _conditions_as_terms(side: str) -> str:
    """``x + (z > 2)`` as ``x + I(z > 2)``: to R, a condition is one term."""
    # The tokens of each open bracket. A closed bracket becomes one token of the one around it.
    levels: list[list[str]] = [[""]]
    for text, _, _ in _tokens(side):
        if text.endswith(("(", "{")):
            levels.append([text])
        elif text in ")}" and levels[1:]:
            in_formula = all(level[0] in ("", "(") for level in levels)
            inside = levels.pop()
            if in_formula and _is_condition(inside):
                inside = ["I", *map(_unwrapped, inside)]
            levels[-1].append("".join(inside) + text)
        else:
            levels[-1].append(text)
    if levels[1:] or not _is_condition(tokens := levels[0]):
        return "".join(token for level in levels for token in level)
    last = max((i + 1 for i, token in enumerate(tokens) if token == "+"), default=0)
    before, term = tokens[:last], "".join(map(_unwrapped, tokens[last:])).strip()
    if before and (_is_condition(before) or not term.startswith("!")):
        raise InputError(
            f"To R, all that follows or surrounds a condition in {side!r} is part of it. Put each "
            "condition in brackets, as in x + (z > 2)."
        )
    return f"{''.join(before)} I({term})"


def _unwrapped(token: str) -> str:
    return token[1:] if token.startswith("I(") else token


def _is_condition(tokens: list[str]) -> bool:
    either = "|" in tokens and any(token.startswith("I(") for token in tokens)
    return either or not _CONDITIONS.isdisjoint(tokens)


def translate(side: str, is_column: Callable[[str], bool]) -> Translation:
    """``is_column`` settles the words that could also be constants or Python's own."""
    result = Translation()
    calls: list[bool] = []  # For each open bracket, whether Python's rules hold inside it.
    start = 0  # Of the outermost call.
    for text, name, rest in _tokens(_conditions_as_terms(side)):
        computing = any(calls)
        start = start if computing else len(result.text)
        if name:
            own = keyword.iskeyword(name) or name in _CONSTANTS or _OWN.fullmatch(name)
            if text == name and own and computing and not is_column(name):
                text = _CONSTANTS.get(name, name)
            else:
                shown = text.removesuffix(rest) if computing else name
                text = result.stand_in(name, shown) + rest
        elif (called := text.removesuffix("(").strip()) in _RENAMED:
            text = f"{_RENAMED[called]}("
        elif text in logic.WORDS and computing:
            text = logic.WORDS[text]
        elif text.startswith("na.rm"):
            text = "na_rm="
        elif text in ("^", "**") and computing:
            text = "**"
        elif text in ("^", "**") and (base := re.search(r"_column\d+_(?=\s*$)", result.text)):
            name = result.restore(base[0])
            raise InputError(
                f"In a formula, as in R, {name}^2 means only {name}. For a power write I({name}^2)."
            )
        elif text == "|" and not computing:
            raise InputError(
                "A random effect is a term by itself, in brackets, as in x + (1 | district). Each "
                "area has one already."
            )
        if text.endswith(("(", "{")):
            calls.append(text != "(")
        elif text in ")}" and calls:
            calls.pop()
        result.text += text
        if computing and not any(calls):
            _explain(result)
            result.finish_call(start)
    _explain(result)
    return result


def _explain(translation: Translation) -> None:
    bare = re.sub(r"""'[^']*'|"[^"]*\"""", "''", translation.text)
    for pattern, advice in _INSTEAD.items():
        if re.search(pattern, bare):
            raise InputError(f"In the formula, {advice}.")

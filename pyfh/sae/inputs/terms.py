"""A formula's random effects, written as in lme4, and its smooth terms, written as in mgcv."""

import re
from typing import NamedTuple

from pyfh.errors import InputError
from pyfh.sae.inputs.formulas import split, summands

_NAME = r"(?:`[^`]+`|[\w.]+)"
_RANDOM = re.compile(rf"\(([^|]+)(\|\|?)\s*({_NAME}(?:\s*[:/]\s*{_NAME})*)\s*\)")
_NO_INTERCEPT = re.compile(r"\s*-\s*1\s*$")


class Term(NamedTuple):
    """An effect for each combination of ``groups``, times any ``covariate``.

    With no groups, it is a smooth function of the covariate. A slope that is ``correlated`` comes
    with an intercept for each group.
    """

    groups: tuple[str, ...]
    covariate: str | None
    correlated: bool = False


def without_terms(formula: str) -> tuple[str, list[Term]]:
    """The formula's fixed part, which has the straight line of each s(x), and its other terms."""
    (left, right), fixed, terms = split(formula), [], []
    for summand in summands(right):
        # A "- 1" may follow any term.
        text = _NO_INTERCEPT.sub("", summand := summand.strip())
        if smooth := re.fullmatch(r"s\((.+)\)", text):
            if "," in re.sub(r"`[^`]*`|\(.*\)", "", smooth[1]):
                raise InputError(
                    f"{text} must be s(x), of one covariate: its smoothness is learned."
                )
            terms.append(Term((), smooth[1].strip()))
            fixed.append(summand.replace(text, smooth[1]))
        elif random := _RANDOM.fullmatch(text):
            terms += _random(text, *random.groups())
            fixed += ["0"] * (text != summand)
        else:
            fixed.append(summand)
    if not terms:
        return formula, []
    return f"{left} ~ {' + '.join(filter(None, fixed)) or '1'}", list(dict.fromkeys(terms))


def _random(text: str, effects: str, bar: str, groups: str) -> list[Term]:
    named = [x.strip() for x in summands(_NO_INTERCEPT.sub("+ 0", effects))]
    slopes = [x for x in named if x not in ("0", "1")]
    covariates = [None] * ("0" not in named) + [*slopes]
    correlated = bar == "|" and len(covariates) > 1
    if correlated and len(slopes) > 1:
        raise InputError(
            f"{text} asks for correlated slopes, and only an intercept and one slope may be. For "
            f"independent ones, write ({effects.strip()} || {groups})."
        )
    # a/b is a, and b within a.
    tokens = re.findall(rf"{_NAME}|/", groups)
    ends = [k for k, token in enumerate([*tokens, "/"]) if token == "/"]
    levels = [tuple(x.strip("`") for x in tokens[:end] if x != "/") for end in ends]
    each = slopes if correlated else covariates
    return [Term(level, covariate, correlated) for level in levels for covariate in each]

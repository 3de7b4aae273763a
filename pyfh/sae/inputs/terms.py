"""A formula's random effects, written as in lme4, and its smooth terms, written as in mgcv."""

import re
from typing import NamedTuple

from pyfh.errors import InputError
from pyfh.sae.inputs.formulas import split, summands


class Term(NamedTuple):
    """An effect for each combination of ``groups``, times any ``covariate``.

    With no groups, it is a smooth function of the covariate.
    """

    groups: tuple[str, ...]
    covariate: str | None


def without_terms(formula: str) -> tuple[str, list[Term]]:
    """The formula's fixed part, which has the straight line of each s(x), and its other terms."""
    (left, right), fixed, terms = split(formula), [], []
    for summand in summands(right):
        # A "- 1" may follow any term.
        text, minus = re.fullmatch(r"(.*?)((?:\s*-\s*1)?)", summand.strip()).groups()  # type: ignore[union-attr]
        smooth, random = re.fullmatch(r"s\((.+)\)", text), _RANDOM.fullmatch(text)
        if smooth and "," in re.sub(r"`[^`]*`|\(.*\)", "", smooth[1]):
            raise InputError(f"{text} must be s(x), of one covariate: its smoothness is learned.")
        if smooth:
            terms.append(Term((), smooth[1].strip()))
        elif random:
            terms += _random(text, *random.groups())
        kept = smooth[1] if smooth else "" if random else text
        fixed += [kept] * bool(kept) + ["0"] * bool(minus and not kept)
        fixed[-1:] = [x + minus * bool(kept) for x in fixed[-1:]]
    if not terms:
        return formula, []
    return f"{left} ~ {' + '.join(fixed) or '1'}", list(dict.fromkeys(terms))


_NAME = r"(?:`[^`]+`|[\w.]+)"
_RANDOM = re.compile(rf"\(([^|]+)(\|\|?)\s*({_NAME}(?:\s*[:/]\s*{_NAME})*)\s*\)")


def _random(text: str, effects: str, bar: str, groups: str) -> list[Term]:
    named = [x.strip() for x in summands(re.sub(r"-\s*1\s*$", "+ 0", effects))]
    covariates: list[str | None] = [x for x in named if x not in ("0", "1")]
    covariates = [None] * ("0" not in named) + covariates
    if len(covariates) > 1 and bar == "|":
        raise InputError(
            f"{text} asks for correlated effects. For independent ones, write "
            f"({effects.strip()} || {groups})."
        )
    # a/b is a, and b within a.
    tokens = re.findall(rf"{_NAME}|/", groups)
    ends = [k for k, token in enumerate([*tokens, "/"]) if token == "/"]
    levels = [tuple(x.strip("`") for x in tokens[:end] if x != "/") for end in ends]
    return [Term(level, covariate) for level in levels for covariate in covariates]

"""The columns that a dot in a formula stands for: all but those that give the answer away."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from pyfh.errors import InputError, listing
from pyfh.io.columns import match_column
from pyfh.posterior import Array
from pyfh.sae.inputs import formulas
from pyfh.sae.inputs.columns import Codes, Columns
from pyfh.sae.inputs.spelling import NAME, variables

_DOT = re.compile(r"(?:^|(?<=[\s+(]))\.(?=$|[\s+)^-])(?=(?:[^`]*`[^`]*`)*[^`]*$)")
_COLUMN = rf"(?:`[^`]+`|{NAME})"
_LESS = re.compile(rf"\s*-\s*({_COLUMN})(?=\s*(?:[-+]|$))")

# Words of a column's name. An error marks the column that it belongs to as another response.
_ERRORS = {"se", "stderr", "sterr", "stderror", "error", "err", "moe", "cv", "rse", "variance"}
_FILLERS = {"y", "direct", "dir", "est", "estimate", "std", "standard", "margin", "of"}
_SAMPLE = {"n", "ni", "nobs", "neff", "sample", "samp", "sampled", "samplesize", "effective"}
_SURVEY = _ERRORS | _SAMPLE | {"direct", "estimate", "sd", "var", "vardir", "mse", "df", "deff"}
_SURVEY |= {"ci", "lcl", "ucl", "lower", "upper", "respondents", "responses"}
_QUALIFIERS = _FILLERS | {"size", "low", "high", "lo", "hi", "eff", "obs", "sampling", "90", "95"}
_QUALIFIERS |= {"limit", "bound", "pct", "percent", "number", "num"}
_IDENTIFIERS = {"id", "fips", "geoid", "ansi", "code"}

# A true covariate cannot follow the sampling errors. A column that is this much nearer to the
# estimates than their errors would leave the truth is made from them.
_NEARER = 0.05
# Ranks tell only if the errors would move them by this much, in the sum of squares.
_LEAST_SHUFFLE = 40
# Fewer rows than this, or on either side of a step, are often in order by chance.
_FEWEST = 8


class Survey(NamedTuple):
    """What a covariate must not be made from. Records have no ``errors``.

    ``sizes`` are whatever could turn a rate into a total.
    """

    responses: Sequence[Array]
    errors: Sequence[Array] = ()
    sample_size: Array | None = None
    sizes: Sequence[Array] = ()


def has_dot(formula: str) -> bool:
    return bool(_DOT.search(formulas.split(formula)[1]))


def without(formula: str, columns: Iterable[object], arguments: Iterable[object]) -> str:
    """The formula, with any dot less the columns that the ``arguments`` name."""
    if not has_dot(formula):
        return formula
    left, right = formulas.split(formula)
    less = "".join(f" - {_quoted(name)}" for name in _named(list(map(str, columns)), arguments))
    return f"{left} ~ {_DOT.sub(lambda _: '.' + less, right)}"


def written_out(
    formula: str,
    columns: Columns,
    arguments: Iterable[object],
    survey: Survey,
    kept: Collection[str] = (),
    unknown: Mapping[str, str] = {},
) -> str:
    """The formula with its dot's columns, which a note lists.

    No column that the ``arguments`` name is among them. The ``kept`` ones have errors that the
    model allows for, and the ``unknown`` ones cannot be used, for the reasons given.
    """
    assert columns.data is not None
    (left, right), headers = formulas.split(formula), list(map(str, columns.headers))
    groups = re.findall(r"\|([^()]*)\)|\b(?:C|factor)\(([^,()]*)", right)
    named = [left, *_LESS.findall(right), *map("".join, groups)]
    taken = _named(headers, [*arguments, *(x for text in named for x in variables(text))])
    # What read_table puts beside a column says nothing more.
    taken += [f"{name}_{kind}" for name in headers for kind in ("flag", "label")]
    own = {word for name in variables(left) for word in _words(name)}
    reasons = _estimates(headers, [match_column(headers, x) for x in kept]) | dict(unknown)
    copies, found, left_out = _Copies(survey), [], defaultdict(list)
    for header, column in columns.data.items():
        if (name := str(header)) in taken:
            continue
        reason = _by_name(name, own, bool(survey.errors)) or reasons.get(name) or _useless(column)
        if reason := reason or copies.reason(column):
            left_out[reason].append(name)
        else:
            found.append(name)
    sentences = [f"The dot took {listing(found, len(found)) or 'no column'}."]
    sentences += [f"It left out {listing(x, len(x))} ({reason})." for reason, x in left_out.items()]
    columns.note(" ".join(sentences))
    coded = formulas.labelled(found, columns)
    terms = " + ".join(f"C({_quoted(x)})" if x in coded else _quoted(x) for x in found)
    # A plain sum of columns is the quickest to read.
    alone = rf"(^|\+)\s*\.(?:{_LESS.pattern})*(?=\s*(?:\+|$))"
    parts = formulas.summands(right)
    if any(re.fullmatch(alone, x) for x in parts):
        right = " + ".join(terms or "1" if re.fullmatch(alone, x) else x.strip() for x in parts)
    return f"{left} ~ {_DOT.sub(lambda _: f'({terms or 1})', right)}"


def _quoted(name: str) -> str:
    if "`" in name or "~" in name:
        raise InputError("A column has ` or ~ in its name: rename it, or write the formula out.")
    return name if re.fullmatch(NAME, name) else f"`{name}`"


def _named(headers: list[str], arguments: Iterable[object]) -> list[str]:
    names = [
        name
        for text in _texts(list(arguments))
        for name in ([text] if match_column(headers, text) else variables(text))
    ]
    return list(dict.fromkeys(filter(None, (match_column(headers, name) for name in names))))


def _texts(argument: object) -> Iterator[str]:
    """What an argument holds, which may be a column for each response."""
    if isinstance(argument, Mapping | list | tuple):
        for item in argument.values() if isinstance(argument, Mapping) else argument:
            yield from _texts(item)
    elif isinstance(name := getattr(argument, "name", argument), str):
        yield name


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())


def _by_name(name: str, response: set[str], table: bool) -> str | None:
    """A name that is all the survey's words, beside the ``response``'s, as in ``acres_se``."""
    words = _words(name)
    if words and (words[-1] in _IDENTIFIERS or words in (["index"], ["unnamed", "0"])):
        return "an identifier"
    others = set(words) - response
    if table and others & _SURVEY and others <= _SURVEY | _QUALIFIERS:
        return "from the survey"
    return None


def _estimates(headers: list[str], kept: list[str | None]) -> dict[str, str]:
    """Each column that has a column of errors, and that column."""
    words = {name: set(_words(name)) for name in headers}
    bases = defaultdict(list)
    for name, own in words.items():
        if not own & _ERRORS:
            bases[frozenset(own - _FILLERS)].append(name)
    reasons: dict[str, str] = {}
    for name, own in words.items():
        if own & _ERRORS and (found := bases.get(frozenset(own - _ERRORS - _FILLERS))):
            reasons |= dict.fromkeys([name, *found], "another estimate, or its error")
    return {name: reason for name, reason in reasons.items() if name not in kept}


def _useless(column: pd.Series) -> str | None:
    if column.dtype.kind in "mMc" or column.dtype.name == "geometry":
        return "neither numbers nor categories"
    if column.dtype.kind in "biuf":
        numbers = column.to_numpy(float, na_value=np.nan)
        if len(numbers) >= _FEWEST and (np.diff(numbers) == 1).all():
            return "an identifier"
        return None if np.fmin.reduce(numbers) < np.fmax.reduce(numbers) else "constant"
    values = column.dropna()
    distinct = values.nunique()
    if distinct < 2:
        return "constant"
    if distinct <= max(len(values) / 2, 2):
        return None
    # Numbers that are stored as text are the formula's to read or refuse.
    as_text = pd.to_numeric(values.astype(object), errors="coerce").notna().mean() >= 0.5
    return None if as_text else "an identifier"


def centred_ranks(values: Array) -> Array:
    """From the middle one. Values that differ only by rounding are ties, and ties share a rank."""
    values = values.astype(np.float32)
    rising = np.sort(values)
    return (rising.searchsorted(values) + rising.searchsorted(values, "right") - len(values)) / 2


class _Copies:
    """Finds the columns that are the survey's own figures under other names."""

    def __init__(self, survey: Survey) -> None:
        self._survey, self._ranked = survey, list[tuple[Codes, Array, Array]]()
        figures = [] if survey.sample_size is None else [survey.sample_size]
        for y, se in zip(survey.responses, survey.errors, strict=False):
            rows = np.flatnonzero(np.isfinite(y + se))
            # The estimates, their limits, and the totals or rates that sizes make of them.
            both = np.array([y, y + se * np.random.default_rng(0).standard_normal(len(y))])
            with np.errstate(all="ignore"):
                forms = [both + z * se for z in (0, -1.96, 1.96, -1.645, 1.645)]
                forms += [both * size**k for size in survey.sizes for k in (1, -1)]
                figures += [se, se**2, 1.645 * se, 1.96 * se, se / y, 100 * se / y]
            ranks = np.apply_along_axis(centred_ranks, -1, np.nan_to_num(forms)[..., rows])
            self._ranked.append((rows, ranks[:, 0], np.square(ranks[:, 0] - ranks[:, 1]).sum(1)))
        self._figures = np.array(figures)

    def reason(self, column: pd.Series) -> str | None:
        if column.dtype.kind not in "biuf":
            codes = pd.factorize(column)[0]
            values = np.where(codes < 0, np.nan, codes + 1)
            # Two categories are in order either way.
            only_pattern = codes.max() > 1
        else:
            values, only_pattern = column.to_numpy(float, na_value=np.nan), False
        for y in self._survey.responses:
            unsampled = np.isnan(y)
            if unsampled.any() and np.array_equal(unsampled, np.isnan(values)):
                return "known only where there is an estimate"
            if unsampled.sum() > 1 and np.array_equal(unsampled, ~(np.abs(values) > 0)):
                return "known only where there is an estimate"
        if only_pattern:
            return None
        if len(self._figures) and _equals_any(values, self._figures):
            return "from the survey"
        return "made from the response" if self._follows(values) else None

    def _follows(self, values: Array) -> bool:
        known = np.isfinite(values)
        for rows, ranks, shuffles in self._ranked:
            if known[rows].all():
                own = centred_ranks(values[rows])
                gaps = np.square(ranks).sum(axis=1) + own @ own - 2 * np.abs(ranks @ own)
                if ((gaps <= _NEARER * shuffles) & (shuffles >= _LEAST_SHUFFLE)).any():
                    return True
        for y in self._survey.responses:
            used = known & np.isfinite(y)
            if used.sum() >= _FEWEST and _is_function(values[used], y[used], not self._ranked):
                return True
        return False


def _equals_any(values: Array, figures: Array) -> bool:
    """To within what rounding for a table would do."""
    used = np.isfinite(values + figures) & (figures > 0)
    equal = (np.abs(values - figures) < 0.01 * figures).sum(axis=1)
    return bool((equal > np.maximum(0.9 * used.sum(axis=1), 2)).any())


def _is_function(x: Array, y: Array, any_shape: bool) -> bool:
    """Whether x is on a line with y; or if ``any_shape`` will do, rises or falls with it."""
    if not (np.ptp(x) and np.ptp(y)):
        return False
    ours, theirs = x - x.mean(), y - y.mean()
    closeness = (ours @ theirs) ** 2 / (ours @ ours) / (theirs @ theirs)
    if closeness > 1 - 1e-9 or not any_shape:
        return bool(closeness > 1 - 1e-9)
    x = x * np.sign(ours @ theirs)
    # Nearly every column is out of order between some two neighbouring rows.
    if (np.diff(x) * np.diff(y) < 0).any():
        return False
    if any(min(np.sum(z > z.min()), np.sum(z < z.max())) < _FEWEST for z in (x, y)):
        return False
    # Two columns of few values each are often in order because one combination is rare.
    ordered = (np.diff(x[np.lexsort([x, y])]) >= 0).all()
    return bool(ordered and (len(np.unique(y)) > 2 or x[y > y.min()].min() > x[y == y.min()].max()))

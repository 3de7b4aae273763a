"""Every option of a model, listed once. Models, saving, batches and the command line read this.

It imports nothing heavy, which keeps `pyfh --help` quick.
"""

from collections.abc import Mapping
from enum import Enum, auto
from importlib import import_module
from typing import Any, NamedTuple


class Kind(Enum):
    NUMBERS = auto()  # a column's name, an array or one number
    LABELS = auto()  # a column's name or an array
    COLUMNS = auto()  # a mapping whose values are NUMBERS
    VALUE = auto()  # one of VALUES, or a word
    VALUES = auto()  # a list of them
    PAIRS = auto()  # a list of numbers by lag, or a mapping from pairs of responses to NUMBERS
    TEXT = auto()
    NUMBER = auto()


#: The kinds of option that may name columns.
NAMING = (Kind.NUMBERS, Kind.LABELS, Kind.COLUMNS, Kind.PAIRS)

#: The ``part`` of an option whose value, such as ``StudentT()``, has its own ``bind``.
OWN = "own"


class Option(NamedTuple):
    """``part`` names a module of `pyfh.sae.parts`, whose ``bind`` runs if the option is given."""

    kind: Kind
    help: str
    metavar: str = "COLUMN"
    part: str | None = None
    default: Any = None


OPTIONS = {
    "area": Option(Kind.LABELS, "The areas' names."),
    "time": Option(Kind.LABELS, "Each row's time, in a table with several for an area."),
    "se": Option(Kind.NUMBERS, "Standard errors of the direct estimates."),
    "variance": Option(Kind.NUMBERS, "Or their variances."),
    "cv": Option(Kind.NUMBERS, "Or their CVs, in percent."),
    "moe": Option(Kind.NUMBERS, "Or their margins of error."),
    "moe_level": Option(Kind.NUMBER, "The margins' confidence level.", "LEVEL", default=0.90),
    "zero_se": Option(Kind.TEXT, "What a standard error of zero means.", "refuse|exact|unsampled"),
    "statistic": Option(
        Kind.TEXT, "What is estimated, which sets up the model.", "mean|proportion|total|shares"
    ),
    "size": Option(Kind.NUMBERS, "Sample sizes."),
    "population": Option(Kind.NUMBERS, "The number of units in each area."),
    "exposure": Option(Kind.NUMBERS, "A known size to which a total or a count is proportional."),
    "total_from": Option(
        Kind.TEXT, "Whether a total is a weighted sum, or N times a mean.", "sum|mean"
    ),
    "likelihood": Option(
        Kind.TEXT, "The sampling model, exactly as written.", "normal|binomial|poisson"
    ),
    "smooth": Option(Kind.TEXT, 'Smooth the variances: "pooled", or as in "~ log(n)".', "HOW"),
    "transform": Option(Kind.TEXT, "The scale to fit on.", "log|logit|arcsine"),
    "effect_scale": Option(Kind.NUMBERS, "How far each area strays, relative to the others."),
    "prior": Option(
        Kind.VALUE,
        "The prior on delta2: flat_sd, flat_variance, shrinkage[:SCALE], half_cauchy:SCALE or "
        "inverse_gamma:SHAPE,RATE.",
        "PRIOR",
    ),
    "beta_prior": Option(
        Kind.VALUE,
        "The prior on the coefficients: horseshoe, flat, or normal:MEAN,SD, each a number or a "
        "[list]. Horseshoe by default with a statistic, for records, and for too many covariates.",
        "PRIOR",
    ),
    "fill": Option(Kind.TEXT, "Fill in missing covariates, and say where.", "median"),
    "nested_in": Option(
        Kind.LABELS, "Each area's district, or its levels from the largest.", part="districts"
    ),
    "tau_prior": Option(Kind.VALUE, "The prior on the variance of a shared effect.", "PRIOR"),
    "df": Option(Kind.NUMBERS, "Degrees of freedom of the variances.", part="variances"),
    "residual": Option(
        Kind.VALUE, "Heavy-tailed area effects: pyfh.StudentT(), or student_t[:DF].", "KIND", OWN
    ),
    "covariate_se": Option(
        Kind.COLUMNS,
        "Standard errors of covariates, by their names.",
        "NAME=COLUMN",
        "covariate_error",
    ),
    "effects": Option(
        Kind.VALUES,
        "Effects in space and over time: bym2 or sar, and ar1 or random_walk.",
        "EFFECTS",
    ),
    "error_correlation": Option(
        Kind.PAIRS,
        "Correlations of sampling errors: by lag, as 0.8,0.6, or between responses, as a:b=COLUMN.",
        "VALUES",
        "correlated_errors",
    ),
    "error_covariance": Option(
        Kind.PAIRS, "Or their covariances between responses.", "A:B=COLUMN", "correlated_errors"
    ),
}

#: The options that a model of unit records takes too.
FOR_RECORDS = (
    "prior",
    "beta_prior",
    "fill",
    "nested_in",
    "tau_prior",
    "residual",
    "time",
    "effects",
    "error_correlation",
)

#: The classes that an option's value may have, and their modules. They are all that a saved fit
#: can build, so their names and fields are part of its format.
VALUES = {
    "AR1": "pyfh.sae.parts.series",
    "BYM2": "pyfh.sae.parts.space",
    "Constraints": "pyfh.sae.region.constraints",
    "CorrelatedTerm": "pyfh.sae.parts.terms",
    "FormulaTerm": "pyfh.sae.parts.terms",
    "HalfCauchy": "pyfh.sae.core.priors",
    "Horseshoe": "pyfh.sae.core.priors",
    "InverseGamma": "pyfh.sae.core.priors",
    "Normal": "pyfh.sae.core.priors",
    "RandomWalk": "pyfh.sae.parts.series",
    "SAR": "pyfh.sae.parts.space",
    "Shrinkage": "pyfh.sae.core.priors",
    "StudentT": "pyfh.sae.parts.student",
}

Options = Mapping[str, Any]
_DEFAULTS = {name: option.default for name, option in OPTIONS.items()}


def value_class(name: str) -> type:
    return getattr(import_module(VALUES[name]), name)


def with_defaults(given: Options) -> dict[str, Any]:
    """Every option's value."""
    options = {**_DEFAULTS, **given}
    if len(options) > len(OPTIONS):
        raise TypeError(f"unexpected keyword argument {min(set(given) - set(OPTIONS))!r}")
    return options

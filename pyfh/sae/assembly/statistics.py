"""``statistic=`` and ``likelihood=``: which sampling model a table gets."""

from importlib import import_module

from pyfh.errors import InputError, listing
from pyfh.sae.assembly.table import Setup, Table
from pyfh.sae.registry import Options

# By keyword and value: the module with a function of that name, and the options that it reads.
_MODELS = {
    "statistic": {
        "mean": ("means", {"size", "population"}),
        "proportion": ("counts", {"size", "population"}),
        "total": ("totals", {"size", "population", "exposure", "total_from"}),
    },
    "likelihood": {
        "normal": ("as_written", {"size", "smooth", "transform", "df"}),
        "binomial": ("counts", {"size", "population"}),
        "poisson": ("counts", {"exposure"}),
    },
}
_READ = sorted(
    {name for kinds in _MODELS.values() for _, names in kinds.values() for name in names}
)


def sampling_model(table: Table, options: Options) -> Setup:
    for keyword, kinds in _MODELS.items():
        if options[keyword] is not None and options[keyword] not in kinds:
            raise InputError(
                f"{keyword} must be one of {listing(map(repr, kinds))}, not {options[keyword]!r}."
            )
    keyword, kind = "likelihood", options["likelihood"] or "normal"
    pair = options["statistic"], options["likelihood"]
    if pair[0] and pair != ("total", "poisson"):
        keyword, kind = "statistic", pair[0]
        if pair[1] and pair != ("proportion", "binomial"):
            raise InputError(
                f"statistic={pair[0]!r} chooses the likelihood, and likelihood={pair[1]!r} asks "
                "for the model exactly as written. Give one of them."
            )
    module, read = _MODELS[keyword][kind]
    if unread := [f"{name}=" for name in _READ if options[name] is not None and name not in read]:
        if kind == "normal":
            raise InputError(
                f"To use {listing(unread)}, say what is estimated: statistic='mean', 'proportion' "
                "or 'total'."
            )
        raise InputError(
            f"{keyword}={kind!r} sets the scale and the sampling variances, and has no use for "
            f"{listing(unread)}. Leave {'them' if len(unread) > 1 else 'it'} out."
        )
    return getattr(import_module(f"pyfh.sae.assembly.{module}"), kind)(table, options)

"""Standard errors from replicate weights, as in R's ``svrepdesign``."""

import numpy as np

from pyfh.errors import InputError, listing
from pyfh.sae.inputs.survey_design import Floats

METHODS = ("sdr", "brr", "fay", "jk1", "bootstrap")


def variance_scale(method: str | None, count: int, rho: float | None) -> float:
    """What multiplies the replicates' sum of squares."""
    if method not in METHODS:
        raise InputError(
            f"replicates= needs replicate_method=, one of {listing(map(repr, METHODS))}, not "
            f"{method!r}. The ACS and the CPS use 'sdr', successive differences"
        )
    if count < 2:
        raise InputError("replicates must name two or more columns of weights")
    if (method == "fay") != (rho is not None) or not 0 <= (rho or 0) < 1:
        raise InputError(
            "replicate_method='fay' and fay_rho= go together: give the survey's Fay coefficient, "
            "from 0 to below 1, such as 0.5"
        )
    scales = {"sdr": 4 / count, "jk1": (count - 1) / count, "bootstrap": 1 / (count - 1)}
    return scales.get(method, 1 / (count * (1 - (rho or 0)) ** 2))


def standard_errors(estimates: Floats, full: Floats, scale: float, about_full: bool) -> Floats:
    """From (replicate, area). A replicate that gives an area no weight is left out for it."""
    usable = np.isfinite(estimates)
    gaps = np.where(usable, estimates - full, 0)
    if not about_full:
        gaps -= usable * gaps.sum(axis=0) / np.maximum(usable.sum(axis=0), 1)
    return np.sqrt(scale * np.square(gaps).sum(axis=0))

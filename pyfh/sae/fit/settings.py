"""How a fit was made, in the words of its report."""

from typing import Any

from pyfh import __version__
from pyfh.errors import listing
from pyfh.sae.region.constraints import Totals
from pyfh.sae.spec import Spec


def settings(
    spec: Spec, method: str, info: dict[str, Any], totals: Totals | None
) -> dict[str, str]:
    areas, given = spec.areas, spec.arguments
    beta_prior = (
        "flat" if spec.scaled.flat_beta else given["beta_prior"] or "proper, scaled by the data"
    )
    lines = {
        "Model": str(spec),
        "Fit": method,
        "Seed": str(info.get("seed", "none: this fit uses no random numbers")),
        "Prior on β": str(beta_prior),
    }
    if given["statistic"] and areas.within is None:
        lines["Statistic"] = f"a {given['statistic']}, with moderated sampling variances"
    for part in spec.parts:
        lines |= part.settings()
    if areas.within is not None:
        lines["Prior on β"] = "from the records within areas"
    if given["effect_scale"] is not None:
        scale = areas.effect_scale
        lines["Effect scale"] = f"from {scale.min():,.6g} to {scale.max():,.6g}"
    if given["smooth"] is not None:
        pooled = isinstance(given["smooth"], str)
        lines["Sampling variances"] = "pooled" if pooled else "smoothed by regression"
    if areas.exact.any():
        lines["Exact areas"] = str(areas.exact.sum())
    if totals:
        lines["Totals"] = listing(map(totals.name, range(len(totals.groups))))
    return lines | {"Version": f"pyfh {__version__}"}

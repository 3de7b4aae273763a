"""Every kind of Fay-Herriot model against JAGS and Rcpp, with default settings."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pyfh import datasets
from pyfh.sae.core.priors import HalfCauchy, InverseGamma, Normal, Shrinkage
from pyfh.sae.models import FayHerriot
from pyfh.sae.region.constraints import Constraints
from r_compare import counties, reference, rivals
from r_compare.counties import floors_and_total, illinois
from r_compare.parity import Check
from r_compare.registry import benchmark, parity
from r_compare.timing import Race, Target

DRAWS = 10_000
# It holds down the largest 8% of the direct estimates.
CEILING = 160
SHARES = {"formula": "share ~ corn + soybeans", "se": "share_se"}
PRODUCTION: dict[str, dict[str, Any]] = {
    "Districts": {"nested_in": "district"},
    "Estimated variances": {"df": "df"},
    "Smoothed variances": {"smooth": "~ log(n)", "size": "n"},
    "Log transform": {"transform": "log"},
    "Districts, floors and a total": {"nested_in": "district", "constraints": floors_and_total()},
}


def checks(models: dict[str, FayHerriot], quick: bool) -> Iterator[Check]:
    for title, model in models.items():
        yield reference.check_model(title, model, quick)


@parity("plain")
def same_plain_models(quick: bool) -> Iterator[Check]:
    # With few areas the prior matters, so a wrong one would show.
    few = datasets.illinois().head(16)
    few.loc[:1, "acres"] = np.nan
    few.loc[2, "se"] = 0

    def small(**options: Any) -> FayHerriot:
        return FayHerriot("acres ~ corn", few, se="se", zero_se="exact", **options)

    milk = FayHerriot("direct_est ~ C(major_area)", datasets.milk(), se="std_error")
    models = {
        "Milk survey": milk,
        "Unsampled and exact areas, effect_scale": small(effect_scale="lower"),
        "Prior flat on δ²": small(prior="flat_variance"),
        "Shrinkage prior, and a prior on β": small(
            prior=Shrinkage(), beta_prior=Normal(0, [90, 5])
        ),
        "Half-Cauchy prior": small(prior=HalfCauchy(3)),
        "Inverse gamma prior": small(prior=InverseGamma(4, 300)),
    }
    yield from checks(models, quick)


@parity("constrained")
def same_constrained_models(quick: bool) -> Iterator[Check]:
    data = datasets.illinois()
    weights = np.linspace(1, 3, len(data))
    by_district = (weights * data["truth"]).groupby(data["district"]).transform("sum").to_numpy()
    constraints = {
        "Floors and a total": floors_and_total(),
        "Tight floors and a total": floors_and_total("lower_tight"),
        "Exact total": Constraints(lower="lower_loose", total=counties.TOTAL, restrict="posterior"),
        "Default floors and a total": Constraints(lower="lower_loose", total=counties.TOTAL),
        "Default floors, ceilings and a maximum": Constraints(
            lower="lower_loose", upper=CEILING, max_total=counties.TOTAL
        ),
        "Weighted totals by district, and ceilings": Constraints(
            upper=1.2 * data["truth"].to_numpy(),
            total=by_district,
            weights=weights,
            by="district",
            restrict="posterior",
        ),
    }
    models = {title: illinois(constraints=given) for title, given in constraints.items()}
    yield from checks(models, quick)


@parity("production")
def same_production_models(quick: bool) -> Iterator[Check]:
    others: dict[str, dict[str, Any]] = {
        "Pooled variances": {"smooth": "pooled", "size": "n"},
        "Logit transform": SHARES | {"transform": "logit"},
        "Arcsine transform": SHARES | {"transform": "arcsine", "size": "n"},
        "Districts, estimated variances, log and floors": {
            "nested_in": "district",
            "tau_prior": HalfCauchy(0.1),
            "df": "df",
            "transform": "log",
            "constraints": Constraints(lower="lower_loose", restrict="posterior"),
        },
    }
    models = {title: illinois(**options) for title, options in (PRODUCTION | others).items()}
    yield from checks(models, quick)


def raced() -> dict[str, FayHerriot]:
    """The models that race Rcpp."""
    models = {
        f"{words} floors and a total, restrict='posterior'": illinois(
            constraints=floors_and_total(floors)
        )
        for floors, words in counties.FLOORS.items()
    }
    return models | {x: illinois(**PRODUCTION[x]) for x in ("Districts", "Estimated variances")}


@parity("rivals")
def rivals_fit_the_same_models(quick: bool) -> Iterator[Check]:
    model, draws = illinois(), 10_000 if quick else 40_000
    ours = model.sample(draws // 4, seed=1).arrays
    for rival in (rivals.numpy(model, draws), rivals.numba(model, draws, 200, 2)):
        title = f"Exact sampler against {rival.name}"
        theirs = rival.run(1, False)[1]
        # NumPy's δ² keeps to its grid, which the test of whole distributions would notice.
        names = ["theta", "beta"] if rival.name == "NumPy" else ours
        first, second = ({name: x[name] for name in names} for x in (ours, theirs))
        yield reference.compare_fit(title, first, second)
    for title, model in raced().items():
        theirs = reference.draws_of(rivals.rcpp(model, draws))
        ours = model.sample(draws // 4, seed=1).arrays
        yield reference.compare_fit(f"{title} against Rcpp", ours, theirs)


@benchmark("models")
def against_rcpp_and_jags(quick: bool) -> Iterator[Race]:
    note = "Illinois, 10,000 draws. pyfh's warm-up, thinning and checks are its defaults."
    for title, model in raced().items():
        if quick and title.startswith(("Loose", "Tight")):
            continue
        ours, others = reference.sampler(model, draws=DRAWS // 4), [rivals.rcpp(model, DRAWS)]
        if not title.startswith(("Loose", "Tight")):
            others.append(reference.jags(model, DRAWS))
        target = Target("Rcpp", 8, "ess") if model.spec.constrained else Target("JAGS", 100, "ess")
        yield Race(title, [ours, *others, reference.random_numbers(ours)], [target], note)
    for floors in ["lower"] if quick else counties.FLOORS:
        model = illinois(constraints=floors_and_total(floors, restrict="bounds"))
        ours = reference.sampler(model, draws=DRAWS // 4)
        yield Race(
            f"{counties.FLOORS[floors]} floors and a total, default",
            [ours, reference.jags(model, DRAWS), reference.random_numbers(ours)],
            note=note,
        )

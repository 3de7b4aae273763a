"""Every kind of Fay-Herriot model against JAGS, with default settings."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pyfh import datasets
from pyfh.sae.core.priors import HalfCauchy, InverseGamma, Normal, Shrinkage
from pyfh.sae.models import FayHerriot
from pyfh.sae.region.constraints import Constraints
from r_compare import counties, reference
from r_compare.counties import floors_and_total, illinois
from r_compare.parity import Check
from r_compare.registry import benchmark, parity
from r_compare.timing import Race, Target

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


def against_jags(title: str, model: FayHerriot, ratio: float, quick: bool) -> Iterator[Race]:
    target = Target("JAGS", ratio, by="ess")
    yield Race(
        title,
        [reference.sampler(model), reference.jags(model, 2000 if quick else 4000)],
        [target],
        note="Illinois. pyfh runs with its defaults, warm-up and convergence checks included.",
    )
    if not quick:
        yield Race(
            f"{title}, 10,000 draws",
            [reference.sampler(model, draws=2500), reference.jags(model, 10_000)],
            [target],
            note="The same with both keeping 10,000 draws, over which fixed costs are spread.",
        )


@benchmark("constrained")
def constrained(quick: bool) -> Iterator[Race]:
    for floors in ["lower"] if quick else counties.FLOORS:
        model = illinois(constraints=floors_and_total(floors))
        yield from against_jags(f"Floors ({floors}) and a total", model, 200, quick)


@benchmark("bounds")
def default_floors(quick: bool) -> Iterator[Race]:
    tables = {f"Illinois, {floors}": floors for floors in (["lower"] if quick else counties.FLOORS)}
    for title, floors in tables.items():
        contenders = [
            reference.sampler(
                illinois(
                    constraints=Constraints(lower=floors, total=counties.TOTAL, restrict=restrict)
                ),
                name,
            )
            for restrict, name in (("bounds", "pyfh"), ("posterior", "restrict='posterior'"))
        ]
        yield Race(
            f"The default floors and a total: {title}",
            contenders,
            [Target("restrict='posterior'", 1 / 3, by="ess")],
            note="Two different models, each with default settings.",
        )


@benchmark("production")
def production(quick: bool) -> Iterator[Race]:
    for title, options in PRODUCTION.items():
        yield from against_jags(title, illinois(**options), 100, quick)

"""Time and memory against the number of areas, on simulated counties."""

from collections.abc import Iterator
from typing import Any

from pyfh.sae.models import FayHerriot
from pyfh.sae.region.constraints import Constraints
from r_compare import counties, reference
from r_compare.reference import Fresh, sampler
from r_compare.registry import benchmark
from r_compare.timing import Contender, InR, Race

FORMULA = "acres ~ corn + soybeans + wheat"
# Too few draws to publish, so that a million areas' draws fit in memory.
SCHEDULE: dict[str, Any] = {"draws": 20, "burn": 0, "thin": 5}


def short_run(name: str, model: FayHerriot, **options: Any) -> Contender:
    options |= {"chains": 1, "threads": 1, "progress": False}
    return Fresh(name, model, lambda fresh, seed: fresh.sample(seed=seed, **options))


@benchmark("scaling")
def plain(quick: bool) -> Iterator[Race]:
    for power in range(2, 5 if quick else 6):
        model = FayHerriot(FORMULA, counties.simulate(10**power), se="se")
        data = reference.plain_arguments(model) | SCHEDULE
        yield Race(
            f"100 Gibbs iterations on {10**power:,} areas",
            [
                short_run("pyfh Gibbs", model, method="gibbs", **SCHEDULE),
                InR("Rcpp Gibbs", "gibbs.cpp", "gibbs_cpp", data),
                short_run("pyfh exact", model, draws=SCHEDULE["draws"]),
                Fresh("pyfh integrate()", model, lambda fresh, _: fresh.integrate().estimates()),
            ],
            note="Median time and peak memory, with three covariates. The samplers keep 20 draws, "
            "Gibbs from 100 iterations; integrate() goes on to the table of estimates.",
            size=10**power,
        )
    if not quick:
        model = FayHerriot(FORMULA, counties.simulate(10**6), se="se")
        yield Race(
            "integrate() on 1,000,000 areas",
            [Fresh("pyfh", model, lambda fresh, _: fresh.integrate().estimates())],
            note="Three covariates, as far as the table of estimates.",
        )


@benchmark("scaling-models")
def other_models(quick: bool) -> Iterator[Race]:
    models: dict[str, dict[str, Any]] = {
        "floors and a total": {
            "constraints": Constraints(lower="lower", max_total="state_total", restrict="posterior")
        },
        "districts": {"nested_in": "district"},
        "estimated variances": {"df": 8},
    }
    for power in range(2, 4 if quick else 6):
        data = counties.simulate(10**power)
        yield Race(
            f"100 iterations on {10**power:,} areas, with floors and a total",
            [
                short_run(f"pyfh, {name}", FayHerriot(FORMULA, data, se="se", **given), **SCHEDULE)
                for name, given in models.items()
            ],
            note="Median time and peak memory of 100 iterations, set-up included.",
            size=10**power,
        )


@benchmark("nation")
def nation(quick: bool) -> Iterator[Race]:
    count, states = (400, 7) if quick else (3144, 51)
    data, contenders = counties.simulate(count, states), []
    for restrict in ("bounds", "posterior"):
        totals = Constraints(lower="lower", total="state_total", by="state", restrict=restrict)
        model = FayHerriot(FORMULA, data, se="se", constraints=totals)
        contenders.append(sampler(model, f"pyfh, restrict={restrict!r}"))
    yield Race(
        f"{count:,} counties with floors and {states} exact state totals",
        contenders,
        note=f"Simulated counties and default settings. The draws take {count * 0.032:.0f} MB.",
    )

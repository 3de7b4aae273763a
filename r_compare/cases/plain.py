"""The plain model: the default sampler, the EBLUP, threads, and the whole of a user's wait."""

import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pyfh import datasets
from pyfh.sae.models import FayHerriot
from r_compare import bridge, counties, peers, reference
from r_compare.parity import Check, compare_values
from r_compare.reference import Fresh, ess_in_r, sampler
from r_compare.registry import benchmark, parity
from r_compare.timing import Command, InR, Python, Race, Target


@parity("eblup")
def same_eblup(quick: bool) -> Iterator[Check]:
    model = FayHerriot("direct_est ~ C(major_area)", datasets.milk(), se="std_error")
    data = reference.plain_arguments(model)
    # Paule and Mandel's estimator solves Fay and Herriot's moment equation.
    for method, name in {"reml": "REML", "ml": "ML", "fh": "PM"}.items():
        fit = model.eblup(method)
        means = fit.summary()["mean"].to_numpy()
        ours = {"theta": fit.estimates()["estimate"], "beta": means[:-1], "delta2": means[-1]}
        theirs = bridge.call("eblup.R", "eblup", **data, method=name, threshold=1e-12)
        yield compare_values(f"EBLUP by {method.upper()} against metafor", ours, theirs)


@benchmark("default")
def default_sampler(quick: bool) -> Iterator[Race]:
    model, draws = counties.illinois(), 10_000
    data = reference.plain_arguments(model)
    unthinned = data | {"draws": draws, "burn": 200, "thin": 1}
    pymc = peers.pymc(**data, draws=draws)
    yield Race(
        "Default sampler, 10,000 draws",
        [
            sampler(model, draws=draws, chains=1),
            InR("Rcpp", "gibbs.cpp", "gibbs_cpp", unthinned, ess=ess_in_r),
            InR("R, vectorised", "gibbs.R", "gibbs_vectorised", unthinned, ess=ess_in_r),
            reference.jags(model, draws),
            *pymc,
        ],
        [Target("Rcpp", 10, by="ess"), *(Target(peer.name, 30, by="ess") for peer in pymc)],
        note="Illinois, keeping every parameter and area. R and Rcpp run the Gibbs sampler "
        "unthinned, after 200 iterations. JAGS and PyMC integrate θ out, and draw it afterwards.",
    )


@benchmark("eblup")
def eblup(quick: bool) -> Iterator[Race]:
    model = counties.illinois()
    data = reference.plain_arguments(model)
    yield Race(
        "EBLUP by REML",
        [
            Fresh("pyfh", model, lambda fresh, _: fresh.eblup().estimates()),
            InR("metafor", "eblup.R", "eblup", data | {"method": "REML"}),
            *peers.samplics(**data),
        ],
        note="Illinois: the fit, and each area's estimate with its error.",
    )


@benchmark("threads")
def threads(quick: bool) -> Iterator[Race]:
    jobs: dict[str, tuple[FayHerriot, dict[str, Any]]] = {
        "Gibbs sampler": (counties.illinois(), {"method": "gibbs", "thin": 10 if quick else 50}),
        "floors and a total": (
            counties.illinois(constraints=counties.floors_and_total()),
            {"thin": 5 if quick else 25},
        ),
    }
    for title, (model, options) in jobs.items():
        yield Race(
            f"Two threads, {title}",
            [
                sampler(model, "pyfh, two threads", threads=2, burn=2000, **options),
                sampler(model, "pyfh, one thread", burn=2000, **options),
            ],
            [Target("pyfh, one thread", 1.7)],
            note=f"Illinois: four chains of 1,000 draws, thinned by {options['thin']}.",
        )


@benchmark("wait")
def what_a_user_waits_for(quick: bool) -> Iterator[Race]:
    data = datasets.illinois()

    def estimates(seed: int) -> object:
        model = FayHerriot(counties.FORMULA, data, se="se", area="county")
        return model.sample(seed=seed, threads=1).estimates()

    def in_r(name: str, file: str, function: str) -> InR:
        arguments = {"data": data, "sampler": bridge.function(file, function)}
        return InR(name, "estimates.R", "estimates", arguments)

    yield Race(
        "From a data frame to the table of estimates",
        [
            Python("pyfh", estimates),
            in_r("Rcpp", "gibbs.cpp", "gibbs_cpp"),
            in_r("R, vectorised", "gibbs.R", "gibbs_vectorised"),
        ],
        note="FayHerriot(...).sample().estimates() on Illinois: the formula, 4,000 draws and each "
        "area's summary. R does the same with 4,000 unthinned Gibbs draws.",
    )
    with TemporaryDirectory() as folder:
        table, out = Path(folder, "counties.csv"), Path(folder, "estimates.csv")
        data.to_csv(table, index=False)
        fit = ["fit", str(table), "--formula", counties.FORMULA, "--se", "se", "--area", "county"]
        yield Race(
            "From a CSV file to a CSV file, as a whole process",
            [
                Command("pyfh fit", [sys.executable, "-m", "pyfh", *fit, "--out", out]),
                Command(
                    "Rscript", ["Rscript", bridge.SOURCES / "script.R", bridge.SOURCES, table, out]
                ),
                Command("Python importing pandas alone", [sys.executable, "-c", "import pandas"]),
            ],
            note="The same job, with start-up. The R script is vectorised and loads no package.",
        )

"""The plain model: the default sampler, the EBLUP and threads."""

from collections.abc import Iterator
from typing import Any

from pyfh import datasets
from pyfh.sae.models import FayHerriot
from r_compare import bridge, counties, peers, reference, rivals
from r_compare.parity import Check, compare_values
from r_compare.reference import Fresh, sampler
from r_compare.registry import benchmark, parity
from r_compare.timing import InR, Race, Target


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
    unthinned = {"draws": draws, "burn": 200, "thin": 1}
    ours, pymc = sampler(model, draws=draws, chains=1), peers.pymc(**data, draws=draws)
    yield Race(
        "Default sampler, 10,000 draws",
        [
            ours,
            rivals.numpy(model, draws),
            rivals.numba(model, **unthinned),
            rivals.rcpp(model, **unthinned),
            reference.jags(model, draws),
            *pymc,
            reference.random_numbers(ours),
        ],
        [Target("NumPy", 6, by="ess")],
        note="Illinois, keeping every parameter and area. NumPy has pyfh's exact method, with δ² "
        "on a grid. Numba and Rcpp run the Gibbs sampler unthinned, after 200 iterations. JAGS "
        "and PyMC integrate θ out, and draw it afterwards.",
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
    model = counties.illinois(constraints=counties.floors_and_total())
    options: dict[str, Any] = {"burn": 2000, "thin": 5 if quick else 25}
    yield Race(
        "Two threads, floors and a total",
        [
            sampler(model, "pyfh, two threads", threads=2, **options),
            sampler(model, "pyfh, one thread", **options),
        ],
        [Target("pyfh, one thread", 1.7)],
        note=f"Illinois: four chains of 1,000 draws, thinned by {options['thin']}.",
    )

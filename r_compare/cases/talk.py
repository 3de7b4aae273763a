"""Chen, Nandram and Cruze's four experiments, each in R with loops, vectorised R, Rcpp and pyfh."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from pyfh._schedule import Schedule
from pyfh.sae.engines.two_stage import Stages
from pyfh.sae.models import FayHerriot
from r_compare import bridge, counties, reference, rivals, talk
from r_compare.parity import Check
from r_compare.reference import Fresh, compare_fit, draws_of, ess_in_r
from r_compare.registry import benchmark, parity
from r_compare.timing import Contender, InR, Python, Race, Target, smallest_ess

GIBBS: dict[str, Any] = {"draws": 1000, "burn": 2000, "thin": 10}
METROPOLIS: dict[str, Any] = {"draws": 1000, "burn": 2000, "thin": 8}
SWEEPS = 100


def share(schedule: dict[str, int], work: float) -> dict[str, int]:
    """A part of a schedule, for R code that would take minutes over all of it."""
    return schedule | {key: round(schedule[key] * work) for key in ("draws", "burn")}


def talk_model(floors: str = "lower_loose") -> FayHerriot:
    return counties.illinois(constraints=counties.floors_and_total(floors, restrict="prior"))


def stages(model: FayHerriot, seed: int) -> Stages:
    run = Schedule.checked(chains=1, seed=seed, threads=1, progress=False, **METROPOLIS)
    return Stages(model.spec, run, SWEEPS)


@benchmark("mean")
def mean(quick: bool) -> Iterator[Race]:
    x, times = np.random.default_rng(1).uniform(size=100_000), 100

    def in_r(name: str, file: str, function: str) -> Contender:
        arguments = {"fun": bridge.function(file, function), "x": x, "times": times}
        return InR(name, "mean.R", "repeated", arguments, work=times)

    yield Race(
        talk.MEAN,
        [
            Python("NumPy", lambda _: [x.mean() for _ in range(times)], work=times),
            in_r("Rcpp", "mean.cpp", "mean_cpp"),
            in_r("R, vectorised", "mean.R", "mean_builtin"),
            in_r("R, loops", "mean.R", "mean_loop"),
        ],
        note="pyfh takes its means from NumPy. The published R is the built-in mean, which is the "
        f"vectorised row. Each run is the average of {times} calls.",
    )


@benchmark("gibbs")
def gibbs(quick: bool) -> Iterator[Race]:
    model = counties.illinois()
    data, loops = reference.plain_arguments(model), 0.1
    ours = reference.sampler(model, method="gibbs", chains=1, **GIBBS)
    yield Race(
        talk.GIBBS,
        [
            replace(ours, ess=None),
            replace(rivals.numba(model, **GIBBS), ess=None),
            InR("Rcpp", "gibbs.cpp", "gibbs_cpp", data | GIBBS),
            InR("R, vectorised", "gibbs.R", "gibbs_vectorised", data | GIBBS),
            InR("R, loops", "gibbs.R", "gibbs_loops", data | share(GIBBS, loops), work=loops),
            reference.random_numbers(ours),
        ],
        [Target("Rcpp", 10)],
        note="Illinois: 2,000 iterations of burn-in, then every tenth of 10,000. pyfh's time is "
        "the whole of sample(), convergence checks included. All run the same chain.",
    )


@benchmark("metropolis")
def metropolis(quick: bool) -> Iterator[Race]:
    model = talk_model()
    in_r = reference.talk_model(model)
    given = {"model": in_r, "proposal": reference.proposal(in_r)}

    def r_code(name: str, function: str, work: float) -> Contender:
        return InR(name, "metropolis.R", function, given | share(METROPOLIS, work), work=work)

    yield Race(
        talk.METROPOLIS,
        [
            Fresh("pyfh", model, lambda m, seed: stages(m, seed).parameters()[0], ess=smallest_ess),
            InR("Rcpp", "constrained.cpp", "metropolis_cpp", given | METROPOLIS, ess=ess_in_r),
            r_code("R, vectorised", "metropolis_vectorised", 0.1 if quick else 0.25),
            r_code("R, loops", "metropolis_loops", 0.01 if quick else 0.02),
        ],
        [Target("Rcpp", 1.5)],
        note="Illinois with loose floors. All four compute the region's probability by the same "
        "saddlepoint formula. R is handed its proposal; pyfh fits its own on the clock, and also "
        "checks the formula against exact inversion.",
    )


@benchmark("theta")
def theta(quick: bool) -> Iterator[Race]:
    model = talk_model()
    ours, in_r = stages(model, 1), reference.talk_model(model)
    points = ours.parameters()[0]
    beta = model.spec.scaled.coefficients(points[0, :, :-1])
    delta2 = np.exp(points[0, :, -1]) * model.spec.scaled.scale**2

    def baseline(name: str, file: str, function: str, work: float) -> Contender:
        rows = slice(round(len(beta) * work))
        given = {"model": in_r, "beta": beta[rows], "delta2": delta2[rows], "sweeps": SWEEPS}
        return InR(name, file, function, given, work=work)

    yield Race(
        talk.THETA,
        [
            Python("pyfh", lambda _: ours.areas(points)),
            baseline("Rcpp", "constrained.cpp", "theta_cpp", 1),
            baseline("R, vectorised", "theta.R", "theta_vectorised", 0.2 if quick else 1),
            baseline("R, loops", "theta.R", "theta_loops", 0.01),
        ],
        [Target("Rcpp", 8)],
        note="Illinois with loose floors, from the same draws of β and δ². Vectorised R updates "
        "an area in all draws at once, by inversion; the others use rejection.",
    )


@benchmark("schedule")
def whole_schedule(quick: bool) -> Iterator[Race]:
    model = talk_model()
    yield Race(
        talk.SCHEDULE,
        [
            reference.sampler(model, chains=1, sweeps=SWEEPS, **METROPOLIS),
            reference.rcpp_stages(model, sweeps=SWEEPS, **METROPOLIS),
        ],
        note="Fitting the proposal, and both stages. The authors' Rcpp took 72 s on their machine.",
    )


@parity("gibbs")
def same_plain_posterior(quick: bool) -> Iterator[Check]:
    model, draws = counties.illinois(), 24_000 if quick else 60_000
    data = reference.plain_arguments(model) | {"burn": 500, "thin": 3}
    exact = model.sample(draws // 4, seed=1).arrays
    chain = model.sample(draws // 4, seed=1, method="gibbs", thin=3).arrays
    rcpp = draws_of(InR("", "gibbs.cpp", "gibbs_cpp", data | {"draws": draws}))
    yield compare_fit("Exact sampler against Rcpp", exact, rcpp)
    yield compare_fit("Gibbs sampler against Rcpp", chain, rcpp)
    for seed, style in enumerate(["vectorised", "loops"], start=2):
        given = data | {"draws": 1500 if quick else 6000}
        theirs = draws_of(InR("", "gibbs.R", f"gibbs_{style}", given), seed)
        yield compare_fit(f"Gibbs sampler against R, {style}", chain, theirs)
    wrong = {
        "a prior flat on δ², not δ": counties.illinois(prior="flat_variance"),
        "variances 10% too large": counties.illinois(se=None, variance=1.1 * data["s2"]),
    }
    for fault, other in wrong.items():
        ours = other.sample(draws // 4, seed=1).arrays
        yield compare_fit(f"Control: {fault}", ours, rcpp, control=True)


@parity("metropolis")
def same_constrained_posterior(quick: bool) -> Iterator[Check]:
    for floors in counties.FLOORS:
        yield reference.check_model(f"restrict='prior', {floors},", talk_model(floors), quick)
    model, draws = talk_model(), 2000 if quick else 10_000
    ours = model.sample(draws // 2, seed=1, sweeps=SWEEPS).arrays
    theirs = draws_of(reference.rcpp_stages(model, draws=draws, burn=500, thin=4, sweeps=SWEEPS))
    yield compare_fit(f"restrict='prior', {SWEEPS} sweeps, against Rcpp", ours, theirs)

"""Phase curves, against what astronomers write by hand: emcee, and a loop over SciPy."""

import os
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from pyfh.phase import PhaseCurve, evaluate, fit_objects, functions
from r_compare.parity import Check, compare_draws, compare_values
from r_compare.registry import benchmark, parity
from r_compare.timing import Python, Race, Target, smallest_ess

ERROR = 0.01
PRIORS = {"m0": (5.0, 9.0), "a": (0.0, 2.0), "d": (0.01, 20.0), "k": (0.0, 0.1)}
WALKERS, BURN = 32, 300


def nysa() -> tuple[str, np.ndarray, np.ndarray]:
    """The curve in the file that PYFH_NYSA names, or else a simulated one like it."""
    if path := os.environ.get("PYFH_NYSA"):
        rows = pd.read_csv(path).query("object == '44 Nysa'")
        return "44 Nysa", rows["alpha_deg"].to_numpy(), rows["mag"].to_numpy()
    alpha = np.r_[np.geomspace(0.17, 5, 10), np.linspace(8, 21.5, 13)]
    exact = evaluate("linexp", alpha, {"m0": 7.13, "a": 0.245, "d": 1.06, "k": 0.022})
    return "a simulated curve like 44 Nysa's", alpha, np.random.default_rng(44).normal(exact, 0.007)


def by_pyfh(alpha: np.ndarray, mag: np.ndarray, draws: int, seed: int) -> dict[str, np.ndarray]:
    curve = PhaseCurve(alpha, mag, ERROR, "linexp")
    return curve.sample(draws, seed=seed, priors=PRIORS, threads=1).arrays


def by_emcee(
    alpha: np.ndarray, mag: np.ndarray, steps: int, vectorize: bool, seed: int
) -> dict[str, np.ndarray]:
    import emcee

    low, high = np.transpose(list(PRIORS.values()))

    def one(p: np.ndarray) -> float:
        if (p < low).any() or (p > high).any():
            return -np.inf
        residuals = mag - (p[0] - p[1] * np.exp(-alpha / p[2]) + p[3] * alpha)
        return -0.5 * (residuals @ residuals) / ERROR**2

    def many(p: np.ndarray) -> np.ndarray:
        m0, a, d, k = p.T[..., None]
        residuals = mag - (m0 - a * np.exp(-alpha / np.abs(d)) + k * alpha)
        inside = ((p >= low) & (p <= high)).all(axis=1)
        return np.where(inside, -0.5 * (residuals**2).sum(axis=1) / ERROR**2, -np.inf)

    fit = PhaseCurve(alpha, mag, ERROR, "linexp").fit().summary()
    start = np.random.default_rng(seed).normal(fit["value"], fit["se"], (WALKERS, 4))
    sampler = emcee.EnsembleSampler(WALKERS, 4, many if vectorize else one, vectorize=vectorize)
    sampler.random_state = np.random.RandomState(seed).get_state()
    sampler.run_mcmc(start, BURN + steps)
    return dict(zip(PRIORS, sampler.get_chain(discard=BURN).T, strict=True))


def survey(objects: int) -> pd.DataFrame:
    """Twenty simulated H,G1,G2 magnitudes for each object."""
    rng = np.random.default_rng(1)
    alpha = 0.2 + 28 * rng.uniform(size=(objects, 20)) ** 2
    shares = rng.dirichlet([3, 3, 2], objects)[:, None]
    exact = rng.uniform(8, 18, (objects, 1)) - 2.5 * np.log10(
        (shares * functions.hg1g2(alpha)).sum(axis=-1)
    )
    columns = {"alpha": alpha.ravel(), "mag": rng.normal(exact, 0.02).ravel(), "error": 0.02}
    return pd.DataFrame({"object": np.repeat(np.arange(objects), 20)} | columns)


@np.errstate(invalid="ignore")  # SciPy steps back from a negative flux by itself
def by_scipy(table: pd.DataFrame, bounded: bool = True) -> np.ndarray:
    """The basis is evaluated once for the whole table, and the Jacobian is exact."""
    from scipy.optimize import least_squares

    def residuals(p: np.ndarray, phi: np.ndarray, mag: np.ndarray, error: np.ndarray) -> np.ndarray:
        return (p[0] - 2.5 * np.log10(phi[:, 2] + phi[:, :2] @ p[1:]) - mag) / error

    def jacobian(p: np.ndarray, phi: np.ndarray, mag: np.ndarray, error: np.ndarray) -> np.ndarray:
        slopes = -2.5 / np.log(10) * phi[:, :2] / (phi[:, 2] + phi[:, :2] @ p[1:])[:, None]
        return np.column_stack([np.ones(len(mag)), slopes]) / error[:, None]

    basis = functions.hg1g2(table["alpha"].to_numpy())
    basis[:, :2] -= basis[:, 2:]
    mags, errors = table["mag"].to_numpy(), table["error"].to_numpy()
    options: dict = {"bounds": ([-40, 0, 0], [60, 1, 1])} if bounded else {"method": "lm"}
    return np.array(
        [
            least_squares(
                residuals,
                [mags[rows].min(), 0.4, 0.3],
                jacobian,
                args=(basis[rows], mags[rows], errors[rows]),
                **options,
            ).x
            for rows in table.groupby("object").indices.values()
        ]
    )


@parity("phase")
def same_answers(quick: bool) -> Iterator[Check]:
    name, alpha, mag = nysa()
    yield compare_draws(
        f"Posterior of {name} against emcee",
        by_pyfh(alpha, mag, 2000, 1),
        by_emcee(alpha, mag, 2000 if quick else 10_000, True, 1),
    )
    table = survey(50 if quick else 1000)
    names = ["H", "G1", "G2"]
    ours = fit_objects(table, constrained=False)
    theirs = by_scipy(table, bounded=False)
    # G1 and G2 can be near zero, where a relative tolerance means nothing.
    yield compare_values(
        "H,G1,G2 fits against SciPy's least_squares",
        {name: 1 + ours[name].to_numpy() for name in names},
        dict(zip(names, 1 + theirs.T, strict=True)),
        rtol=1e-4,
    )


@benchmark("phase-posterior")
def posterior(quick: bool) -> Iterator[Race]:
    name, alpha, mag = nysa()
    steps = 500 if quick else 3000
    yield Race(
        f"Linear-exponential posterior of {name}",
        [
            Python("pyfh", partial(by_pyfh, alpha, mag, 1000), ess=smallest_ess),
            Python("emcee", partial(by_emcee, alpha, mag, steps, False), ess=smallest_ess),
            Python(
                "emcee, vectorised", partial(by_emcee, alpha, mag, steps, True), ess=smallest_ess
            ),
        ],
        [Target("emcee", 50, by="ess")],
        note=(
            f"{len(alpha)} magnitudes with errors of {ERROR}, on one thread. pyfh's time includes "
            f"its checks, tuning and diagnostics. emcee has a NumPy likelihood, and {WALKERS} "
            f"walkers that start around the best fit and take {BURN} + {steps:,} steps."
        ),
    )


@benchmark("phase-fits")
def best_fits(quick: bool) -> Iterator[Race]:
    raced = 1000 if quick else 10_000
    for objects in [raced] if quick else [1000, raced, 100_000]:
        table = survey(objects)
        part = table[: len(table) // 10]
        contenders = [Python("pyfh", lambda _, table=table: fit_objects(table))]  # type: ignore[misc]
        if objects == raced:
            contenders += [
                Python("least_squares", lambda _, part=part: by_scipy(part), work=0.1),  # type: ignore[misc]
                Python(
                    "least_squares, no bounds",
                    lambda _, part=part: by_scipy(part, bounded=False),  # type: ignore[misc]
                    work=0.1,
                ),
            ]
        yield Race(
            f"H,G1,G2 fits of {objects:,} simulated objects",
            contenders,
            [Target("least_squares", 20)] if objects == raced else [],
            note=(
                "Twenty magnitudes each, from a data frame. pyfh also checks the rows, and gives "
                "standard errors and derived quantities. SciPy has an exact Jacobian and a basis "
                "computed beforehand; it keeps G1 and G2 in [0, 1] or, unbounded, uses MINPACK."
            ),
            size=objects,
        )

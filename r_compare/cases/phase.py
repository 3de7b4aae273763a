"""Phase curves, against NumPy written for the one model, emcee and SciPy."""

import os
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd

from pyfh.phase import PhaseCurve, evaluate, fit_objects, functions, sample_objects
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
    curve = PhaseCurve(alpha, mag, ERROR, "linexp", noise="gaussian")
    return curve.sample(draws, seed=seed, priors=PRIORS, threads=1).arrays


def by_grid(alpha: np.ndarray, mag: np.ndarray, draws: int, seed: int) -> dict[str, np.ndarray]:
    """Independent draws: d from a grid, the rest from their normal, and rejection at the limits."""
    rng = np.random.default_rng(seed)
    edges = np.geomspace(*PRIORS["d"], 801)
    surge = -np.exp(-alpha / np.sqrt(edges[1:] * edges[:-1])[:, None])
    design = np.stack(np.broadcast_arrays(1.0, surge, alpha), axis=1) / ERROR
    root = np.linalg.inv(np.linalg.cholesky(design @ design.transpose(0, 2, 1)))
    pull = (root @ (design @ (mag / ERROR))[..., None])[..., 0]
    height = (pull**2).sum(axis=1) / 2 + np.log(np.diagonal(root, 0, 1, 2)).sum(axis=1)
    mass = np.exp(height - height.max()) * np.diff(edges)
    cell = rng.choice(len(mass), 4 * draws, p=mass / mass.sum())
    m0, a, k = np.einsum("ni,nij->jn", pull[cell] + rng.normal(size=(len(cell), 3)), root[cell])
    found = np.array([m0, a, rng.uniform(edges[cell], edges[cell + 1]), k])
    low, high = np.transpose(list(PRIORS.values()))
    found = found[:, ((low <= found.T) & (high >= found.T)).all(axis=1)]
    return dict(zip(PRIORS, found[:, None], strict=True))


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

    fit = PhaseCurve(alpha, mag, ERROR, "linexp", noise="gaussian").fit().summary()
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


def by_numpy(table: pd.DataFrame) -> np.ndarray:
    """All objects at once, without bounds: a linear fit of the flux, then Gauss-Newton steps."""
    shape = (table["object"].nunique(), -1)
    alpha, mag, error = (
        table[name].to_numpy().reshape(shape) for name in ("alpha", "mag", "error")
    )
    phi = functions.hg1g2(alpha)
    flux, weight = 10 ** (-0.4 * mag), 1 / error

    def solve(design: np.ndarray, target: np.ndarray) -> np.ndarray:
        across = design.transpose(0, 2, 1)
        return np.linalg.solve(across @ design, across @ target[..., None])

    amounts = solve(phi * (weight / flux)[..., None], weight)
    for _ in range(3):
        fitted = (phi @ amounts)[..., 0]
        amounts += solve(phi * (weight / fitted)[..., None], weight * np.log(flux / fitted))
    total = amounts.sum(axis=1)
    return np.hstack([-2.5 * np.log10(total), amounts[:, :2, 0] / total])


def sky_survey(objects: int) -> tuple[str, pd.DataFrame]:
    """The first objects of the file that PYFH_SURVEY names, or else simulated ones like them."""
    if path := os.environ.get("PYFH_SURVEY"):
        table = pd.read_csv(path)
        return "ZTF and ATLAS", table[table["object"].isin(table["object"].unique()[:objects])]
    rng = np.random.default_rng(17)
    shape = (objects, 6, 54, 3)
    owner, apparition, night, visit = np.indices(shape)
    band = (night + (visit == 2) * (night % 4 == 0)) % 4
    alpha = np.abs(night - 27) * 0.8 + rng.uniform(0.5, 4, (*shape[:2], 1, 1))
    shares = rng.dirichlet([3, 3, 2], objects)[owner]
    error = rng.uniform(0.03, 0.1, shape)
    mag = 12 + 0.2 * band - 2.5 * np.log10((shares * functions.hg1g2(alpha)).sum(axis=-1))
    mag += rng.normal(0, 0.1, (*shape[:2], 1, 1)) + rng.normal(0, 0.08, (*shape[:3], 1))
    columns = {
        "object": owner,
        "band": np.array(list("rgoc"))[band],
        "mjd": 58000 + 480 * apparition + 4 * night + 0.02 * visit,
        "alpha": alpha,
        "mag": rng.normal(mag, np.hypot(error, 0.1)),
        "error": error,
    }
    return "simulated", pd.DataFrame({name: x.ravel() for name, x in columns.items()})


@parity("phase")
def same_answers(quick: bool) -> Iterator[Check]:
    name, alpha, mag = nysa()
    yield compare_draws(
        f"Posterior of {name} against emcee",
        by_pyfh(alpha, mag, 2000, 1),
        by_emcee(alpha, mag, 2000 if quick else 10_000, True, 1),
    )
    yield compare_draws(
        f"Posterior of {name} against a grid in NumPy",
        by_pyfh(alpha, mag, 2000, 1),
        by_grid(alpha, mag, 2000, 1),
    )
    table = survey(50 if quick else 1000)
    names = ["H", "G1", "G2"]
    ours = fit_objects(table, constrained=False, noise="gaussian")
    rivals = {"SciPy's least_squares": by_scipy(table, bounded=False), "NumPy": by_numpy(table)}
    for rival, theirs in rivals.items():
        # G1 and G2 can be near zero, where a relative tolerance means nothing.
        yield compare_values(
            f"H,G1,G2 fits against {rival}",
            {name: 1 + ours[name].to_numpy() for name in names},
            dict(zip(names, 1 + theirs.T, strict=True)),
            rtol=1e-4,
        )


@benchmark("phase-posterior")
def posterior(quick: bool) -> Iterator[Race]:
    name, alpha, mag = nysa()
    steps = 1000 if quick else 3000
    yield Race(
        f"Linear-exponential posterior of {name}",
        [
            Python("pyfh", partial(by_pyfh, alpha, mag, 1000), ess=smallest_ess),
            Python("NumPy, a grid", partial(by_grid, alpha, mag, 1000), ess=smallest_ess),
            Python("emcee", partial(by_emcee, alpha, mag, steps, False), ess=smallest_ess),
            Python(
                "emcee, vectorised", partial(by_emcee, alpha, mag, steps, True), ess=smallest_ess
            ),
        ],
        [Target("emcee", 50, by="ess")],
        note=(
            f"{len(alpha)} magnitudes with trusted errors of {ERROR}, on one thread. pyfh's time "
            "includes its checks, tuning and diagnostics. The grid is over d, given which this "
            f"model is linear, and has none of those. emcee has a NumPy likelihood, and {WALKERS} "
            f"walkers that start around the best fit and take {BURN} + {steps:,} steps."
        ),
    )


def _on(
    job: Callable[..., object], table: pd.DataFrame, **options: object
) -> Callable[[int], object]:
    return lambda _seed: job(table, **options)


@benchmark("phase-fits")
def best_fits(quick: bool) -> Iterator[Race]:
    raced = 1000 if quick else 10_000
    for objects in [raced] if quick else [1000, raced, 100_000]:
        table = survey(objects)
        part = table[: len(table) // 10]
        contenders = [Python("pyfh", _on(fit_objects, table, noise="gaussian"))]
        if objects == raced:
            contenders += [
                Python("NumPy, no bounds", _on(by_numpy, table)),
                Python("least_squares", _on(by_scipy, part), work=0.1),
                Python("least_squares, no bounds", _on(by_scipy, part, bounded=False), work=0.1),
                Python("pyfh, learning the noise", _on(fit_objects, part), work=0.1),
            ]
        yield Race(
            f"H,G1,G2 fits of {objects:,} simulated objects",
            contenders,
            [Target("least_squares", 20)] if objects == raced else [],
            note=(
                "Least squares on twenty magnitudes each, from a data frame. pyfh also checks the "
                "rows, and gives standard errors and derived quantities. NumPy fits all objects "
                "at once, which needs curves of one length. SciPy has an exact Jacobian and a "
                "basis computed beforehand; it keeps G1 and G2 in [0, 1] or, unbounded, uses "
                "MINPACK. The last row is pyfh's default, a larger model."
            ),
            size=objects,
        )


@benchmark("phase-survey")
def survey_posteriors(quick: bool) -> Iterator[Race]:
    objects = 4 if quick else 16
    name, table = sky_survey(objects)

    def sample(seed: int) -> object:
        return sample_objects(table, seed=seed, progress=False)

    yield Race(
        f"H,G1,G2 posterior of a survey's object, {name}",
        [Python("pyfh", sample, work=objects)],
        note=(
            f"The time for each of {objects} objects, with {len(table) / objects:,.0f} magnitudes "
            "in four bands, and 4 chains of 1,000 draws. The bands are fitted together."
        ),
    )

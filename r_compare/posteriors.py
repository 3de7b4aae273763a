"""Log densities of posteriordb's models, compiled by numba. The data stay in ``../shared``.

Parameters are on their natural scale, with bounds, and in the order of the reference files.
"""

import json
from collections.abc import Callable, Sequence
from math import exp, inf, log, log1p, sqrt
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np
from scipy import LowLevelCallable

from pyfh import mcmc

FOLDER = Path(__file__).resolve().parents[2] / "shared" / "public-data" / "posteriors"
FREE, POSITIVE, UNIT = (None, None), (1e-100, None), (1e-100, 1 - 1e-16)

Data = dict[str, Any]


class Model(NamedTuple):
    log_density: Callable[[np.ndarray], float]
    start: Sequence[float]
    bounds: Any = None
    # From draws of the parameters to draws of the quantities that the reference has.
    reported: Callable[[np.ndarray], np.ndarray] = np.asarray

    def sampler(self) -> Callable[..., mcmc.Chains]:
        """A function of the seed that runs `mcmc.sample` with its defaults."""
        density = compiled(self.log_density)
        return lambda seed, **options: mcmc.sample(
            density, self.start, seed=seed, bounds=self.bounds, warn=False, **options
        )


def compiled(log_density: Callable[[np.ndarray], float]) -> LowLevelCallable:
    inner = numba.njit(log_density, error_model="numpy")

    def outer(size: int, x: Any, _: Any) -> float:
        return inner(numba.carray(x, size))

    function: Any = numba.cfunc("f8(intc, CPointer(f8), voidptr)")(outer)
    return LowLevelCallable(function.ctypes)


def data(name: str) -> Data:
    content = json.loads((FOLDER / f"{name}.json").read_bytes())
    return {k: np.array(v, float) if isinstance(v, list) else v for k, v in content.items()}


@numba.njit(error_model="numpy")
def normal(x: float, sd: float) -> float:
    return -0.5 * (x / sd) ** 2 - log(sd)


@numba.njit
def cauchy(x: float, scale: float) -> float:
    return -log1p((x / scale) ** 2)


def eight_schools(d: Data) -> Model:
    y, se = d["y"], d["sigma"]

    def log_density(x: np.ndarray) -> float:
        mu, tau = x[8], x[9]
        total = cauchy(tau, 5) - mu**2 / 50 - 8 * log(tau)
        for j in range(8):
            total -= (((x[j] - mu) / tau) ** 2 + ((y[j] - x[j]) / se[j]) ** 2) / 2
        return total

    return Model(log_density, [0] * 9 + [1], [FREE] * 9 + [POSITIVE])


def non_centred(d: Data) -> Model:
    y, se = d["y"], d["sigma"]

    def log_density(x: np.ndarray) -> float:
        mu, tau = x[8], x[9]
        total = cauchy(tau, 5) - mu**2 / 50
        for j in range(8):
            total -= (x[j] ** 2 + ((y[j] - mu - tau * x[j]) / se[j]) ** 2) / 2
        return total

    def reported(x: np.ndarray) -> np.ndarray:
        return np.dstack([x[..., 8:9] + x[..., 9:] * x[..., :8], x[..., 8:]])

    return Model(log_density, [0] * 9 + [1], [FREE] * 9 + [POSITIVE], reported)


def in_logs(model: Model) -> Model:
    """The same posterior, with the log of each positive parameter in its place."""
    logged = np.array([pair == POSITIVE for pair in model.bounds])
    inner = numba.njit(model.log_density, error_model="numpy")

    def log_density(x: np.ndarray) -> float:
        natural, jacobian = x.copy(), 0.0
        for i in range(len(x)):
            if logged[i]:
                natural[i] = exp(x[i])
                jacobian += x[i]
        return inner(natural) + jacobian

    return Model(
        log_density,
        [log(x) if flag else x for x, flag in zip(model.start, logged, strict=True)],
        [(-100, 100) if flag else pair for pair, flag in zip(model.bounds, logged, strict=True)],
        lambda x: model.reported(np.where(logged, np.exp(x * logged), x)),
    )


def regression(
    y: np.ndarray, columns: Sequence[Any], prior: Callable[[np.ndarray], float]
) -> Model:
    """y ~ N(Xβ, σ), from the triangular factor of [X y]."""
    root = np.linalg.qr(np.column_stack(np.broadcast_arrays(*columns, y))).R
    n, p, log_prior = len(y), len(columns), numba.njit(prior)

    def log_density(x: np.ndarray) -> float:
        squares = 0.0
        for i in range(p + 1):
            residual = root[i, p]
            for j in range(i, p):
                residual -= root[i, j] * x[j]
            squares += residual**2
        return log_prior(x) - n * log(x[p]) - squares / x[p] ** 2 / 2

    return Model(log_density, [0] * p + [1], [FREE] * p + [POSITIVE])


def kidiq(d: Data) -> Model:
    school, iq = d["mom_hs"], d["mom_iq"]
    return regression(d["kid_score"], [1, school, iq, school * iq], lambda x: cauchy(x[4], 2.5))


def earnings(d: Data) -> Model:
    return regression(d["earn"], [1, d["height"]], lambda x: 0.0)


def ark(d: Data) -> Model:
    lags = [d["y"][5 - k : -k] for k in range(1, 6)]
    return regression(d["y"][5:], [1, *lags], lambda x: cauchy(x[6], 2.5) - sum(x[:6] ** 2) / 200)


def sblrc(d: Data) -> Model:
    return regression(d["y"], list(d["X"].T), lambda x: -sum(x**2) / 200)


def kilpisjarvi(d: Data) -> Model:
    a, sd_a, b, sd_b = (d[key] for key in ("pmualpha", "psalpha", "pmubeta", "psbeta"))
    return regression(
        d["y"], [1, d["x"]], lambda x: normal(x[0] - a, sd_a) + normal(x[1] - b, sd_b)
    )


def arma11(d: Data) -> Model:
    y = d["y"]

    def log_density(x: np.ndarray) -> float:
        mu, phi, theta, sigma = x
        before, error, squares = mu, 0.0, 0.0
        for value in y:
            error = value - mu - phi * before - theta * error
            before, squares = value, squares + error**2
        prior = normal(mu, 10) + normal(phi, 2) + normal(theta, 2) + cauchy(sigma, 2.5)
        return prior - len(y) * log(sigma) - squares / sigma**2 / 2 if squares < inf else -inf

    return Model(log_density, [0, 0, 0, 1], [FREE] * 3 + [POSITIVE])


def garch11(d: Data) -> Model:
    y, first = d["y"], d["sigma1"] ** 2

    def log_density(x: np.ndarray) -> float:
        mu, alpha0, alpha1, beta1 = x
        if alpha1 + beta1 >= 1:
            return -inf
        variance, total = first, 0.0
        for value in y:
            total -= (log(variance) + (value - mu) ** 2 / variance) / 2
            variance = alpha0 + alpha1 * (value - mu) ** 2 + beta1 * variance
        return total

    return Model(log_density, [0, 1, 0.3, 0.3], [FREE, POSITIVE, UNIT, UNIT])


def gauss_mix(d: Data) -> Model:
    y = d["y"]

    def log_density(x: np.ndarray) -> float:
        mu1, mu2, sd1, sd2, theta = x
        if mu1 >= mu2:
            return -inf
        total = 4 * log(theta * (1 - theta)) - sum(x[:4] ** 2) / 8
        peak1, peak2 = log(theta / sd1), log((1 - theta) / sd2)
        for value in y:
            total += np.logaddexp(
                peak1 - ((value - mu1) / sd1) ** 2 / 2, peak2 - ((value - mu2) / sd2) ** 2 / 2
            )
        return total

    return Model(log_density, [-1, 1, 1, 1, 0.5], [FREE, FREE, POSITIVE, POSITIVE, UNIT])


@numba.njit(error_model="numpy")
def kernel_root(t: np.ndarray, rho: float, alpha: float, nugget: float) -> np.ndarray:
    """The Cholesky factor of a squared-exponential covariance; NaN if rounding leaves it none."""
    root = np.zeros((len(t), len(t)))
    for i in range(len(t)):
        for j in range(i + 1):
            rest = alpha**2 * exp(-(((t[i] - t[j]) / rho) ** 2) / 2)
            for k in range(j):
                rest -= root[i, k] * root[j, k]
            root[i, j] = sqrt(rest + nugget) if i == j else rest / root[j, j]
    return root


def gp_regr(d: Data) -> Model:
    t, y = d["x"], d["y"]

    def log_density(x: np.ndarray) -> float:
        rho, alpha, sigma = x
        root, z = kernel_root(t, rho, alpha, sigma), y.copy()
        total = 24 * log(rho) - 4 * rho + normal(alpha, 2) + normal(sigma, 1)
        for i in range(len(t)):
            for j in range(i):
                z[i] -= root[i, j] * z[j]
            total += normal(z[i], root[i, i])
            z[i] /= root[i, i]
        return total if total < inf else -inf

    return Model(log_density, [1, 1, 1], [POSITIVE] * 3)


def gp_pois_regr(d: Data) -> Model:
    t, counts = d["x"], d["k"]

    def log_density(x: np.ndarray) -> float:
        root = kernel_root(t, x[0], x[1], 1e-10)
        total = 24 * log(x[0]) - 4 * x[0] + normal(x[1], 2)
        for i in range(len(t)):
            f = 0.0
            for j in range(i + 1):
                f += root[i, j] * x[2 + j]
            total += counts[i] * f - exp(f) - x[2 + i] ** 2 / 2
        return total if total < inf else -inf

    def reported(x: np.ndarray) -> np.ndarray:
        f = [[kernel_root(t, p[0], p[1], 1e-10) @ p[2:] for p in chain] for chain in x]
        return np.dstack([x[..., :2], f])

    return Model(log_density, [1, 1] + [0] * len(t), [POSITIVE] * 2 + [FREE] * len(t), reported)


def hmm(d: Data) -> Model:
    y = d["y"]

    def log_density(x: np.ndarray) -> float:
        stay, back, mu1, mu2 = x
        if mu1 >= mu2:
            return -inf
        total, first = normal(mu1 - 3, 1) + normal(mu2 - 10, 1), 0.5
        for value in y:
            a, b = log(first) + normal(value - mu1, 1), log1p(-first) + normal(value - mu2, 1)
            both = np.logaddexp(a, b)
            total += both
            first = exp(a - both) * stay + exp(b - both) * back
        return total if total < inf else -inf

    def reported(x: np.ndarray) -> np.ndarray:
        return np.dstack([x[..., 0], 1 - x[..., 0], x[..., 1], 1 - x[..., 1], x[..., 2:]])

    return Model(log_density, [0.5, 0.5, 3, 10], [UNIT, UNIT, POSITIVE, POSITIVE], reported)


def lotka_volterra(d: Data) -> Model:
    logs = np.log(np.vstack([d["y_init"], d["y"]]))

    def log_density(x: np.ndarray) -> float:
        a, b, c, e, u, v, sd_u, sd_v = x
        total = normal(a - 1, 0.5) + normal(c - 1, 0.5)
        total += normal(b - 0.05, 0.05) + normal(e - 0.05, 0.05)
        for value, median in ((u, 10.0), (v, 10.0), (sd_u, exp(-1)), (sd_v, exp(-1))):
            total += normal(log(value / median), 1) - log(value)
        h = 0.25  # Runge-Kutta steps, between yearly counts
        for year in range(len(logs)):
            total += normal(logs[year, 0] - log(u), sd_u) + normal(logs[year, 1] - log(v), sd_v)
            for _ in range(4):
                du = dv = next_u = next_v = 0.0
                for ahead, weight in ((0.0, 1), (0.5, 2), (0.5, 2), (1.0, 1)):
                    prey, hunters = u + ahead * h * du, v + ahead * h * dv
                    du, dv = (a - b * hunters) * prey, (e * prey - c) * hunters
                    next_u, next_v = next_u + weight * du, next_v + weight * dv
                u, v = u + h * next_u / 6, v + h * next_v / 6
        return total if total < inf else -inf

    return Model(log_density, [0.5, 0.03, 1, 0.03, 30, 4, 0.5, 0.5], [POSITIVE] * 8)


@numba.njit(error_model="numpy")
def one_comp_misfit(k_a: float, k_m: float, v_m: float, dose: float, logs: np.ndarray) -> float:
    """The sum of squared errors in the log concentration, which is measured every half day.

    The dose absorbed is known exactly, and the amount eliminated comes from Runge-Kutta steps,
    shorter at first. `v_m` and `dose` are per unit of volume.
    """
    left, gone, squares = dose, 0.0, 0.0
    for i in range(len(logs)):
        steps = 4 if i == 0 else 1
        h = 0.5 / steps
        decay = exp(-k_a * h / 2)
        for _ in range(steps):
            rate = total = 0.0
            for ahead, kept, weight in (
                (0.0, 1.0, 1),
                (0.5, decay, 2),
                (0.5, 1.0, 2),
                (1.0, decay, 1),
            ):
                left *= kept
                level = max(dose - left - gone - ahead * h * rate, 0)
                rate = v_m * level / (k_m + level)
                total += weight * rate
            gone += h * total / 6
        if not dose - left > gone:
            return inf
        squares += (logs[i] - log(dose - left - gone)) ** 2
    return squares


def one_comp(d: Data) -> Model:
    logs, volume, dose = np.log(d["C_hat"]), d["V"], d["D"] / d["V"]

    def log_density(x: np.ndarray) -> float:
        k_a, k_m, v_m, sigma = x
        prior = cauchy(k_a, 1) + cauchy(k_m, 1) + cauchy(v_m, 1) + cauchy(sigma, 1)
        squares = one_comp_misfit(k_a, k_m, v_m / volume, dose, logs)
        return prior - len(logs) * log(sigma) - squares / sigma**2 / 2

    return Model(log_density, [1, 1, 1, 1], [POSITIVE] * 4)


def radon(d: Data) -> Model:
    y, floor, county = d["log_radon"], d["floor_measure"], d["county_idx"].astype(int) - 1
    homes, floors, sums = (np.bincount(county, weights) for weights in (None, floor, y))
    yy, fy, ff, count = y @ y, floor @ y, floor @ floor, d["J"]

    def log_density(x: np.ndarray) -> float:
        beta, mu, sd_alpha, sd_y = x[count:]
        within, between = yy - 2 * beta * fy + beta**2 * ff, 0.0
        for j in range(count):
            within += x[j] * (homes[j] * x[j] + 2 * beta * floors[j] - 2 * sums[j])
            between += (x[j] - mu) ** 2
        total = normal(beta, 10) + normal(mu, 10) + normal(sd_alpha, 1) + normal(sd_y, 1)
        total -= count * log(sd_alpha) + between / sd_alpha**2 / 2
        return total - len(y) * log(sd_y) - within / sd_y**2 / 2

    return Model(log_density, [0] * (count + 2) + [1, 1], [FREE] * (count + 2) + [POSITIVE] * 2)


# By title: the name of the data, and the model.
MODELS: dict[str, tuple[str, Callable[[Data], Model]]] = {
    "eight_schools, centred": ("eight_schools", eight_schools),
    "eight_schools, centred in log τ": ("eight_schools", lambda d: in_logs(eight_schools(d))),
    "eight_schools, non-centred": ("eight_schools", non_centred),
    "one_comp": ("one_comp", one_comp),
    "one_comp, in logs": ("one_comp", lambda d: in_logs(one_comp(d))),
    "arK": ("arK", ark),
    **{
        build.__name__: (build.__name__, build)
        for build in (
            *(kidiq, earnings, sblrc, kilpisjarvi, arma11, garch11, gauss_mix),
            *(gp_regr, gp_pois_regr, hmm, lotka_volterra, radon),
        )
    },
}

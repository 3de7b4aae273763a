"""Python peers that race when they are installed: ``pip install '.[peers]'``."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd

from r_compare import maps
from r_compare.timing import Contender, Python, smallest_ess


def pymc(y: np.ndarray, X: np.ndarray, s2: np.ndarray, draws: int) -> list[Contender]:
    """NUTS by nutpie on the model with θ integrated out, and then θ from its conditional."""
    if not (find_spec("pymc") and find_spec("nutpie")):
        return []
    import nutpie
    import pymc as pm

    with pm.Model() as model:
        beta = pm.Flat("beta", shape=X.shape[1], initval=np.linalg.lstsq(X, y)[0])
        delta = pm.HalfFlat("delta", initval=y.std())
        pm.Normal("y", X @ beta, pm.math.sqrt(s2 + delta**2), observed=y)
    compiled = nutpie.compile_pymc_model(model)

    def sample(seed: int) -> dict[str, np.ndarray]:
        trace: Any = nutpie.sample(
            compiled, draws=draws, chains=1, cores=1, seed=seed, progress_bar=False
        )
        beta, delta2 = trace.posterior["beta"].values, trace.posterior["delta"].values ** 2
        fitted = beta @ X.T
        weight = delta2[..., None] / (delta2[..., None] + s2)
        noise = np.random.default_rng(seed).standard_normal(fitted.shape)
        theta = fitted + weight * (y - fitted) + np.sqrt(weight * s2) * noise
        return {"theta": theta, "beta": beta, "delta2": delta2}

    return [Python("PyMC with nutpie", sample, ess=smallest_ess)]


@dataclass
class Remembered(Python):
    """A long run that serves several races. Its function returns its own seconds, and its value."""

    def run(self, seed: int, cpu: bool) -> tuple[float, Any]:
        return self.function(0)

    def measured(self, cpu: bool) -> tuple[None, tuple[float, Any]]:
        return None, self.run(0, cpu)


def pymc_bym2(
    data: pd.DataFrame, pairs: np.ndarray, binomial: bool
) -> Callable[[int], tuple[float, Any]] | None:
    """BYM2 as Morris et al. (2019) write it, but with v integrated out where that is possible."""
    if not (find_spec("pymc") and find_spec("nutpie")):
        return None
    import nutpie
    import pymc as pm

    n = len(data)
    X = np.column_stack([np.ones(n), data[["x1"] if binomial else ["x1", "x2"]]])
    y, s2 = data["y"].to_numpy(), data["var"].to_numpy()
    with pm.Model() as model:
        beta, delta = pm.Flat("beta", shape=X.shape[1]), pm.HalfFlat("delta")
        phi, u = pm.Uniform("phi"), pm.ZeroSumNormal("u", 1e4, shape=n)
        pm.Potential("car", -0.5 * ((u[pairs[:, 0]] - u[pairs[:, 1]]) ** 2).sum())
        mean = X @ beta + delta * pm.math.sqrt(phi / maps.car_scale(pairs)) * u
        if binomial:
            mean += delta * pm.math.sqrt(1 - phi) * pm.Normal("v", shape=n)
            events = (data["p"] * data["n"]).round().to_numpy()
            pm.Potential("y", (events * mean - data["n"].to_numpy() * pm.math.log1pexp(mean)).sum())
        else:
            pm.Normal("y", mean, pm.math.sqrt(s2 + delta**2 * (1 - phi)), observed=y)
        pm.Deterministic("mean", mean)
    compiled = nutpie.compile_pymc_model(model, var_names=["beta", "delta", "phi", "mean"])

    @cache
    def sample(seed: int) -> tuple[float, Any]:
        start = time.process_time()
        trace: Any = nutpie.sample(
            compiled,
            draws=12_000,
            chains=1,
            cores=1,
            seed=seed,
            progress_bar=False,
            save_warmup=False,
        )
        draws = {name: trace.posterior[name].values for name in ("beta", "delta", "phi", "mean")}
        theta = draws.pop("mean")
        if not binomial:
            own = (draws["delta"] ** 2 * (1 - draws["phi"]))[..., None]
            weight, noise = (
                own / (own + s2),
                np.random.default_rng(seed).standard_normal(theta.shape),
            )
            theta = theta + weight * (y - theta) + np.sqrt(weight * s2) * noise
        return time.process_time() - start, draws | {"theta": theta}

    return sample


def samplics(y: np.ndarray, X: np.ndarray, s2: np.ndarray) -> list[Contender]:
    """The REML EBLUP and its MSE."""
    if not find_spec("samplics"):
        return []
    from samplics.sae import EblupAreaModel

    def fit(_: int) -> Any:
        model, areas = EblupAreaModel(), np.arange(len(y))
        model.fit(y, X, areas, np.sqrt(s2), intercept=False)
        model.predict(X, areas, intercept=False)
        return model.area_est

    return [Python("samplics", fit)]


def svy_sae(
    records: pd.DataFrame, census: pd.DataFrame, x: list[str], line: float, shift: float
) -> list[Contender]:
    """The empirical best headcount, and its MSE by the package's default bootstrap."""
    if not find_spec("svy_sae"):
        return []
    import polars as pl
    from svy_sae import Indicator, UnitLevel

    sample, units = (pl.DataFrame({c: t[c].to_numpy() for c in t}) for t in (records, census))
    options = {"x": x, "area": "area", "pop_data": units, "threshold": line}
    options |= {"transformation": "log", "transform_shift": shift}
    options |= {"indicators": Indicator.POVERTY_HEADCOUNT}
    return [Python("svy-sae", lambda seed: UnitLevel(sample).ebp("income", rstate=seed, **options))]

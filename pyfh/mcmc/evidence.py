"""Integrals of densities by bridge sampling, and the model probabilities that they give."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pyfh import diagnostics
from pyfh._chains import Seed, seed_sequence
from pyfh._random import Stream
from pyfh.errors import ConvergenceWarning, InputError, SamplingError, listing, warn
from pyfh.mcmc._scouting import enough_draws, first_fit, proposal, scouted
from pyfh.mcmc._target import numbers
from pyfh.mcmc.mixture import Mixture
from pyfh.mcmc.results import Draws

_LEAST_DRAWS = 20
# An error this large for each draw shows that one t is a poor match.
_POOR_OVERLAP = 1.5
_MOST_SCOUTED = 12
# Past this the error estimate, which is of first order, is itself unreliable.
_LARGEST_ERROR = 0.3


class Evidence(NamedTuple):
    """The logarithm of a density's integral, and its Monte Carlo standard error."""

    log_integral: float
    error: float


def bridge(posterior: Draws, seed: Seed = None) -> Evidence:
    """Integrate the sampled density, within its bounds, by Meng and Wong's optimal bridge.

    The integral is a model's marginal likelihood if the density is the likelihood times a proper
    prior, with all their constants. A multivariate t, or a mixture of them, is fitted to the first
    half of each chain and bridged to the second half. The error allows for autocorrelation. Left
    unset, `seed` follows from that of the draws.
    """
    if not isinstance(posterior, Draws):
        raise InputError("bridge takes the result of pyfh.mcmc.sample or rejection_sample.")
    density, x = posterior._live_density(), posterior.arrays["x"]
    half = x.shape[1] // 2
    training, held = x[:, :half], x[:, half:]
    ess = diagnostics.ess_bulk(training)
    if half < _LEAST_DRAWS or half * len(x) <= density.size or not np.isfinite(ess).all():
        raise InputError("There are too few distinct draws for bridge sampling. Draw more.")
    if (whole := ((x == np.round(x)) & (np.abs(x) < 1e12)).all(axis=(0, 1))).any():
        discrete = listing(np.array(posterior.names)[whole])
        raise InputError(f"Bridge sampling needs continuous parameters; sum over {discrete}.")
    posterior.warn_unless_converged()

    stream = Stream(seed_sequence(posterior.info["seed"] if seed is None else seed))

    def bridged(mixture: Mixture) -> Evidence:
        student = mixture.compiled()
        fresh, log_q = student.sample(stream, held[..., 0].size)
        at_fresh = density.evaluate(fresh) - log_q
        log_q = student.evaluate(np.ascontiguousarray(held).reshape(-1, density.size))
        return _solve(posterior.log_density[:, half:] - log_q.reshape(len(x), -1), at_fresh)

    single = Mixture.fit(training.reshape(-1, density.size), np.ones(half * len(x)), df=8)
    evidence = bridged(single)
    poor = evidence.error * np.sqrt(held[..., 0].size) > _POOR_OVERLAP
    if poor and density.size <= _MOST_SCOUTED and enough_draws(training):
        parts = scouted(first_fit(training, single), density, single, stream)
        evidence = bridged(proposal(parts, single))
    if evidence.error > _LARGEST_ERROR:
        warn(
            f"The log integral has an error of {evidence.error:.2g} or more. Ask for more draws.",
            ConvergenceWarning,
        )
    return evidence


def _solve(at_held: np.ndarray, at_fresh: np.ndarray) -> Evidence:
    """Iterate the bridge, given log(density/proposal) at the chains' and the proposal's draws."""
    from scipy.special import expit

    ess = np.fmin(diagnostics.ess_bulk(at_held), at_held.size)
    log_odds = np.log(ess / at_fresh.size)
    estimate = np.median(at_held)
    for _ in range(1000):
        # Each draw's chance of having come from the other sample.
        fresh = expit(at_fresh - estimate + log_odds)
        held = expit(estimate - at_held - log_odds)
        if not (fresh.any() and held.any()):
            break
        change = np.log(fresh.mean() / held.mean()) - log_odds
        estimate += change
        if abs(change) < 1e-9 + 1e-15 * abs(estimate):
            held_error = diagnostics.mcse_mean(held) if np.ptp(held, axis=1).all() else 0
            fresh_error = fresh.std(ddof=1) / np.sqrt(fresh.size)
            error = np.hypot(held_error / held.mean(), fresh_error / fresh.mean())
            return Evidence(float(estimate), float(error))
    raise SamplingError("The draws and the density fitted to them do not overlap. Draw more.")


def model_probabilities(
    models: Mapping[str, Draws | Evidence], prior: Mapping[str, float] | None = None
) -> pd.DataFrame:
    """Each model's log integral and posterior probability, with their Monte Carlo errors.

    `models` maps names to draws or to their `bridge` results. `prior` maps the same names to prior
    weights, which are equal by default. The errors take the runs to be independent.
    """
    if not isinstance(models, Mapping) or not models:
        raise InputError("Give the models as a dict from names to results.")
    if prior is not None and not (isinstance(prior, Mapping) and set(prior) == set(models)):
        raise InputError(f"prior must be a dict with a weight for each of {listing(models)}.")
    weights = numbers("prior", [1 if prior is None else prior[name] for name in models])
    if weights.min() <= 0:
        raise InputError("Prior weights must be positive; leave out a model that has none.")
    found = [model if isinstance(model, Evidence) else bridge(model) for model in models.values()]
    log_integral, error = np.array(found).T
    p = weights * np.exp(log_integral - log_integral.max())
    p /= p.sum()
    slopes = np.diag(p) - np.outer(p, p)
    columns = {
        "log_integral": log_integral,
        "error": error,
        "probability": p,
        "probability_error": np.sqrt(slopes**2 @ error**2),
    }
    return pd.DataFrame(columns, pd.Index(list(models), name="model"))


def model_average(probabilities: pd.DataFrame, values: Mapping[str, ArrayLike]) -> pd.Series:
    """The mean and sd of a quantity over all models, and the mean's Monte Carlo error.

    `probabilities` is the table from `model_probabilities`, and `values` maps each model's name
    to the quantity's (chain, draw) array under it, or to a number that the model fixes.
    """
    if set(values) != set(probabilities.index):
        raise InputError(f"values must hold draws for each of {listing(probabilities.index)}.")
    draws = [numbers(f"The values of {name}", values[name]) for name in probabilities.index]
    if any(x.ndim > 2 for x in draws):
        raise InputError("Average one quantity at a time, as a (chain, draw) array.")
    p = probabilities["probability"].to_numpy()
    means, variances = np.array([(x.mean(), x.var()) for x in draws]).T
    errors = np.array([diagnostics.mcse_mean(x) if np.ptp(x) else 0 for x in draws])
    gaps = means - p @ means
    error = np.sqrt(p**2 @ (errors**2 + (gaps * probabilities["error"].to_numpy()) ** 2))
    return pd.Series({"mean": p @ means, "sd": np.sqrt(p @ (variances + gaps**2)), "error": error})

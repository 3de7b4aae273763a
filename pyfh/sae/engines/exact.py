"""Independent draws from the plain model."""

import numpy as np

from pyfh._kernels import Chain, Workspace
from pyfh._random import Stream
from pyfh._schedule import Schedule
from pyfh.posterior import Array
from pyfh.sae.engines._exact import Exact
from pyfh.sae.engines.draws import Draws, finished, user_units
from pyfh.sae.engines.marginal import Marginal, regress
from pyfh.sae.engines.sampler import advance
from pyfh.sae.spec import Spec, once


@once
def tabulated(spec: Spec) -> tuple[Marginal, Array]:
    """At each of the marginal's nodes: rows of a root of β's covariance, and then its mean."""
    marginal = Marginal(spec)
    fits = regress(spec.scaled, np.exp(marginal.nodes))
    roots = np.linalg.inv(np.linalg.cholesky(fits.precision))
    return marginal, np.concatenate([roots, fits.beta[:, None]], axis=1)


def independent_draws(spec: Spec, schedule: Schedule) -> tuple[Array, Array]:
    """θ on the model's scale, and standardised rows of δ² and β, as (chain, draw, ...)."""
    (n, p), (marginal, fits) = spec.scaled.X.shape, tabulated(spec)
    theta, rows = (np.empty((schedule.chains, schedule.draws, size)) for size in (n, 1 + p))
    runs, units = [], user_units(spec)
    for k, seed in enumerate(schedule.seeds.spawn(schedule.chains)):
        chances = np.random.default_rng(seed.spawn(1)[0]).random(schedule.draws)
        step = Exact(marginal.quantiles(chances), marginal.nodes, fits)
        chain = Chain(Workspace(spec.scaled.padded, Stream(seed)), [step], units)
        chain.record(theta[k], rows[k], 1)
        runs.append(chain.advance)
    advance(schedule, runs, schedule.draws, n * (p + 8) + 4 * p * p, "Sampling")
    return theta, rows


def sample_exactly(spec: Spec, schedule: Schedule) -> Draws:
    """No draw depends on another, so those that a burn or a thin would discard are never made."""
    arrays = finished(spec, *independent_draws(spec, schedule), schedule.seeds)
    counts = {"burn": schedule.burn or 0, "thin": schedule.thin or 1}
    return Draws(spec, arrays, {"method": "exact", "seed": schedule.seeds.entropy} | counts)

"""Independent draws from the plain model."""

import numpy as np

from pyfh._chains import Advance
from pyfh._random import Stream
from pyfh._schedule import Schedule
from pyfh.posterior import Array
from pyfh.sae.engines._exact import Exact, Fits, Run
from pyfh.sae.engines.draws import Draws, finished, user_units
from pyfh.sae.engines.marginal import Marginal
from pyfh.sae.engines.sampler import advance
from pyfh.sae.spec import Spec, once


@once
def exact(spec: Spec) -> Exact:
    found, scaled = Marginal(spec), spec.scaled
    data = [scaled.y, scaled.variance, np.sqrt(scaled.variance)]
    areas = scaled.in_lanes(np.concatenate([data, user_units(spec), scaled.X.T]).T)
    return Exact(found.table, Fits(found.work, found.nodes), areas)


def independent_draws(spec: Spec, schedule: Schedule) -> tuple[Array, Array]:
    """θ on the model's scale, and standardised rows of δ² and β, as (chain, draw, ...)."""
    (n, p), shape, sampler = spec.scaled.X.shape, (schedule.chains, schedule.draws), exact(spec)
    theta, rows = np.empty((*shape, n)), np.empty((*shape, 1 + p))
    runs: list[Advance] = [
        Run(sampler, Stream(seed), theta[k], rows[k]).advance
        for k, seed in enumerate(schedule.seeds.spawn(schedule.chains))
    ]
    advance(schedule, runs, schedule.draws, n * (p + 8) + 4 * p * p, "Sampling")
    return theta, rows


def sample_exactly(spec: Spec, schedule: Schedule) -> Draws:
    """No draw depends on another, so those that a burn or a thin would discard are never made."""
    arrays = finished(spec, *independent_draws(spec, schedule), schedule.seeds)
    counts = {"burn": schedule.burn or 0, "thin": schedule.thin or 1}
    return Draws(spec, arrays, {"method": "exact", "seed": schedule.seeds.entropy} | counts)

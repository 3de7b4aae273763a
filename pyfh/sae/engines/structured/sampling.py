"""The sampler that a structured model needs."""

from pyfh._schedule import Schedule
from pyfh.sae.engines.gibbs import Sampler
from pyfh.sae.engines.structured.gaussian import Gaussian, is_gaussian
from pyfh.sae.spec import Spec


def sampler_of(spec: Spec, schedule: Schedule) -> Sampler:
    """Warmed up."""
    if is_gaussian(spec):
        return Gaussian(spec, schedule)
    from pyfh.sae.engines.structured.markov import Markov

    return Markov(spec, schedule)

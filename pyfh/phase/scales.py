"""The priors of the noise's scales, in magnitudes or percent."""

from dataclasses import dataclass

import numpy as np

from pyfh.phase._arrays import Floats

# The scales that an object's bands share, in the order in which the sampler's kernel takes them.
SHARED = ("station", "night", "apparition", "block")
# A typical sd of apparitions and stations; and of bands' shapes, as a share of "too wide".
APPARITION, STATION, SHAPE = 0.08, 0.1, 0.06
# The sd of the logarithm of a band's scatter about its object's.
BAND = 0.5
# Blocks recur at like hours, so a rotation can meet them at the same phase each night. That mimics
# a colour and leaves no scatter: in simulations, colours' errors are this many times the model's.
RECURRENCE = 1.3
# Extra scatter runs from this share of the typical error, and becomes unlikely past that value.
LEAST_SCATTER = 0.01
USUAL_SCATTER = 0.3
# What a best fit takes if no row is left to measure it. The prior gives a like 95% interval.
ASSUMED_SCATTER = 0.12


@dataclass(frozen=True)
class Lomax:
    """A density that falls as (1 + x/(3·typical))⁻⁴: like an exponential, with a longer tail."""

    typical: float

    def quantile(self, u: Floats) -> Floats:
        return 3 * self.typical * np.expm1(-np.log1p(-u) / 3)


@dataclass(frozen=True)
class Scatter:
    """Flat in the logarithm from `least`, and falling as 1/(1 + (x/usual)²)."""

    least: float
    usual: float

    def quantile(self, u: Floats) -> Floats:
        return self.usual / np.sqrt(np.expm1((1 - u) * np.log1p((self.usual / self.least) ** 2)))

"""The quadrature that a latent Gaussian model needs."""

from pyfh.sae.engines.latent.quadrature import GaussianQuadrature, LatentQuadrature
from pyfh.sae.engines.latent.tilted import TiltedQuadrature
from pyfh.sae.spec import Spec, once


@once
def quadrature_of(spec: Spec) -> LatentQuadrature:
    plain = spec.gaussian and not spec.areas.finite
    return GaussianQuadrature(spec) if plain else TiltedQuadrature(spec)

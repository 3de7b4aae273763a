"""Brightness and polarization phase curves of asteroids."""

from pyfh.phase.basis import Basis, load_basis
from pyfh.phase.curve import PhaseCurve, evaluate
from pyfh.phase.fitting import PhaseFit
from pyfh.phase.many import fit_objects, sample_objects
from pyfh.phase.observations import reduce_magnitudes
from pyfh.phase.posterior import PhasePosterior, model_probabilities
from pyfh.phase.priors import LogUniform, Normal, Uniform
from pyfh.phase.search import BasisSearch, search_basis

__all__ = [
    "Basis",
    "BasisSearch",
    "LogUniform",
    "Normal",
    "PhaseCurve",
    "PhaseFit",
    "PhasePosterior",
    "Uniform",
    "evaluate",
    "fit_objects",
    "load_basis",
    "model_probabilities",
    "reduce_magnitudes",
    "sample_objects",
    "search_basis",
]

"""Brightness and polarization phase curves of asteroids."""

from pyfh.phase.basis import Basis, load_basis
from pyfh.phase.curve import PhaseCurve, evaluate
from pyfh.phase.fitting import PhaseFit
from pyfh.phase.observations import reduce_magnitudes

__all__ = ["Basis", "PhaseCurve", "PhaseFit", "evaluate", "load_basis", "reduce_magnitudes"]

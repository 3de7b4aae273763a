"""Convergence diagnostics: arrays of draws in, numbers out.

Every function takes draws shaped (chain, draw, ...) and gives one value for each quantity in the
trailing axes. A 1-D array is one chain. No result depends on the units. A quantity with a draw
that is not finite, or with a chain that never moves, gives NaN, which is not a pass.
"""

from pyfh.diagnostics.spectral import ess_spectral, geweke, geweke_p
from pyfh.diagnostics.split import ess_bulk, ess_tail, mcse_mean, rhat, rhat_ess

__all__ = [
    "ess_bulk",
    "ess_spectral",
    "ess_tail",
    "geweke",
    "geweke_p",
    "mcse_mean",
    "rhat",
    "rhat_ess",
]

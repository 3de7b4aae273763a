"""Samplers for any density."""

# ruff: noqa: F401
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyfh.mcmc._density import rosenbrock
    from pyfh.mcmc.adaptive import Adaptive
    from pyfh.mcmc.annealing import Optimum, anneal
    from pyfh.mcmc.evidence import Evidence, bridge, model_average, model_probabilities
    from pyfh.mcmc.kernels import Block, Cycle, Gibbs, MixtureKernel, SingleVariable, Tempering
    from pyfh.mcmc.proposals import Independence, Kernel, MixtureProposal, Proposal, RandomWalk
    from pyfh.mcmc.rejection import rejection_sample
    from pyfh.mcmc.results import Chains, Draws
    from pyfh.mcmc.sampling import sample

# Loaded on first use, so that `pyfh.mcmc.mixture` can be imported without the samplers.
_MODULES = {
    "_density": ["rosenbrock"],
    "adaptive": ["Adaptive"],
    "annealing": ["Optimum", "anneal"],
    "evidence": ["Evidence", "bridge", "model_average", "model_probabilities"],
    "kernels": ["Block", "Cycle", "Gibbs", "MixtureKernel", "SingleVariable", "Tempering"],
    "proposals": ["Independence", "Kernel", "MixtureProposal", "Proposal", "RandomWalk"],
    "rejection": ["rejection_sample"],
    "results": ["Chains", "Draws"],
    "sampling": ["sample"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"pyfh.mcmc.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'pyfh.mcmc' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

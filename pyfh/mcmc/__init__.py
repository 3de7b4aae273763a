"""Samplers for any density."""

from pyfh.mcmc._density import rosenbrock
from pyfh.mcmc.adaptive import Adaptive
from pyfh.mcmc.annealing import Optimum, anneal
from pyfh.mcmc.evidence import Evidence, bridge, model_average, model_probabilities
from pyfh.mcmc.kernels import (
    Block,
    Cycle,
    Gibbs,
    MixtureKernel,
    SingleVariable,
    Tempering,
)
from pyfh.mcmc.proposals import Independence, Kernel, MixtureProposal, Proposal, RandomWalk
from pyfh.mcmc.rejection import rejection_sample
from pyfh.mcmc.results import Chains, Draws
from pyfh.mcmc.sampling import sample

__all__ = [
    "Adaptive",
    "Block",
    "Chains",
    "Cycle",
    "Draws",
    "Evidence",
    "Gibbs",
    "Independence",
    "Kernel",
    "MixtureKernel",
    "MixtureProposal",
    "Optimum",
    "Proposal",
    "RandomWalk",
    "SingleVariable",
    "Tempering",
    "anneal",
    "bridge",
    "model_average",
    "model_probabilities",
    "rejection_sample",
    "rosenbrock",
    "sample",
]

"""Metropolis-Hastings proposals. Each is a kernel too: propose, then accept or reject."""

from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pyfh.errors import InputError
from pyfh.mcmc import _proposals
from pyfh.mcmc._frame import Spread
from pyfh.mcmc._plan import Site
from pyfh.mcmc._steps import Step
from pyfh.mcmc._target import numbers
from pyfh.mcmc.mixture import Mixture


class Kernel:
    """A transition that leaves the target invariant. It holds no state, so it can be reused."""

    def _bind(self, site: Site) -> Step:
        raise NotImplementedError


class _Metropolis(Kernel):
    _tuned = False
    _has_density = True

    def _proposal(self, site: Site) -> _proposals.Proposal:
        raise NotImplementedError

    def _bind(self, site: Site) -> Step:
        return site.metropolis(type(self).__name__, self._proposal(site), self._tuned)


class RandomWalk(_Metropolis):
    """Add a Gaussian step, with standard deviations `scale` or covariance `cov`.

    With neither, burn-in learns the target's covariance and scales it until a share `acceptance`
    of the steps is accepted: by default 35% in one dimension, falling to 23% in many.
    """

    def __init__(
        self,
        scale: ArrayLike | None = None,
        *,
        cov: ArrayLike | None = None,
        acceptance: float | None = None,
    ) -> None:
        self._spread = Spread.given(scale, cov)
        self._tuned = self._spread is None
        if acceptance is not None:
            if not self._tuned:
                raise InputError(
                    "A step with its scale or cov given cannot be tuned to acceptance."
                )
            if not (isinstance(acceptance, Real) and 0 < acceptance < 1):
                raise InputError(f"acceptance must lie between 0 and 1, not {acceptance!r}.")
        self._acceptance = acceptance

    def _proposal(self, site: Site) -> _proposals.Proposal:
        size = len(site.block)
        if self._spread is None:
            return site.tuner().add_walk(self._acceptance or 0.234 + 0.11 / size)
        walk = _proposals.Walk(size, site.plan.chains)
        walk.reshape(self._spread.frame(size))
        return walk


class Independence(_Metropolis):
    """Propose from one multivariate t with `df` degrees of freedom, wherever the chain is.

    It has centre `mean` and the scale matrix `cov`, or the scales `scale`; ``df=np.inf`` makes it
    normal. Without these it is fitted in burn-in to an adaptive random-walk pilot.
    """

    def __init__(
        self,
        mean: ArrayLike | None = None,
        scale: ArrayLike | None = None,
        *,
        cov: ArrayLike | None = None,
        df: float = 5,
    ) -> None:
        self._spread = Spread.given(scale, cov)
        self._tuned = self._spread is None
        if self._tuned != (mean is None):
            raise InputError("Give mean with scale or cov, or none of them to have them fitted.")
        self._mean = numbers("mean", 0 if mean is None else mean)
        if not (isinstance(df, Real) and df >= 1):
            raise InputError(f"df must be at least 1, or np.inf for a normal, not {df!r}.")
        self._df: float = float(df)

    def _mixture(self, size: int | None = None) -> Mixture:
        if self._spread is None:
            raise InputError("This Independence needs its mean, and its scale or cov.")
        size = size or max(self._mean.size, len(np.atleast_1d(self._spread.values)))
        if self._mean.shape not in [(), (size,)]:
            raise InputError(f"mean has shape {self._mean.shape}, but its kernel moves {size}.")
        mean = np.broadcast_to(self._mean, size)
        return Mixture.single(mean, self._spread.frame(size).root, self._df)

    def _proposal(self, site: Site) -> _proposals.Proposal:
        if self._tuned:
            return site.tuner().add_student(self._df)
        return self._mixture(len(site.block)).compiled(site.plan.chains)


class Proposal(_Metropolis):
    """A proposal written in Python.

    ``draw(rng, x)`` returns a new point from a NumPy generator and the present one.
    ``log_density(new, x)`` is the log density of that move; a `symmetric` proposal can do without
    it. Inside a `Block`, both see that block's parameters alone.
    """

    def __init__(
        self,
        draw: Callable[[np.random.Generator, np.ndarray], ArrayLike],
        log_density: Callable[[np.ndarray, np.ndarray], Any] | None = None,
        *,
        symmetric: bool = False,
    ) -> None:
        if not callable(draw) or not (symmetric if log_density is None else callable(log_density)):
            raise InputError(
                "A Proposal needs the function draw(rng, x), and either the function "
                "log_density(new, x) or symmetric=True."
            )
        self._draw, self._log_density, self._symmetric = draw, log_density, symmetric
        self._has_density = log_density is not None

    def _proposal(self, site: Site) -> _proposals.Proposal:
        site.plan.calls_python = True
        return _proposals.Written(len(site.block), self._draw, self._log_density, self._symmetric)


class MixtureProposal(_Metropolis):
    """Pick a proposal at random, and put the whole mixture's density in the ratio.

    It accepts at least as often as the `MixtureKernel` of the same parts, and costs more. The
    density of each part must be normalised.
    """

    def __init__(self, proposals: Sequence[_Metropolis], weights: ArrayLike | None = None) -> None:
        self._parts, self._weights = weighted(proposals, weights)
        if not all(isinstance(part, _Metropolis) and part._has_density for part in self._parts):
            raise InputError(
                "A MixtureProposal takes RandomWalk, Independence, MixtureProposal, and Proposal "
                "with its log_density. Other kernels mix in a MixtureKernel."
            )
        self._tuned = any(part._tuned for part in self._parts)

    def _proposal(self, site: Site) -> _proposals.Proposal:
        parts = [part._proposal(site) for part in self._parts]
        return _proposals.Blend(parts, self._weights, site.plan.chains)


def checked(kernel: object) -> Kernel:
    if not isinstance(kernel, Kernel):
        raise InputError(f"{kernel!r} is not a kernel, such as pyfh.mcmc.RandomWalk().")
    return kernel


def weighted(kernels: Sequence[Any], weights: ArrayLike | None) -> tuple[list[Any], np.ndarray]:
    """A list of kernels, and weights for them that sum to one."""
    if not isinstance(kernels, Sequence) or not kernels:
        raise InputError("Give the kernels to combine as a list, with at least one in it.")
    shares = np.ones(len(kernels)) if weights is None else numbers("weights", weights)
    if shares.shape != (len(kernels),) or shares.min() <= 0:
        raise InputError(f"weights must be {len(kernels)} positive numbers, one for each kernel.")
    return [checked(kernel) for kernel in kernels], shares / shares.sum()

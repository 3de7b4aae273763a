"""Kernels made of other kernels, and Gibbs updates."""

from collections.abc import Callable, Iterable, Sequence
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from pyfh.errors import InputError
from pyfh.mcmc._plan import Site
from pyfh.mcmc._steps import Conditional, Series, Step
from pyfh.mcmc._target import numbers
from pyfh.mcmc.adaptive import Adaptive
from pyfh.mcmc.proposals import Kernel, RandomWalk, checked, weighted

Members = int | str | Iterable[int | str]


class MixtureKernel(Kernel):
    """Pick one kernel at random for each iteration; each keeps its own acceptance ratio."""

    def __init__(self, kernels: Sequence[Kernel], weights: ArrayLike | None = None) -> None:
        self._parts, self._weights = weighted(kernels, weights)

    def _bind(self, site: Site) -> Step:
        sites = [site._replace(turns=site.turns * weight) for weight in self._weights]
        steps = [part._bind(at) for part, at in zip(self._parts, sites, strict=True)]
        return Series(steps, self._weights)


class Cycle(Kernel):
    """Apply every kernel, in order, in each iteration."""

    def __init__(self, kernels: Sequence[Kernel]) -> None:
        self._parts, _ = weighted(kernels, None)

    def _bind(self, site: Site) -> Step:
        return Series([part._bind(site) for part in self._parts])


class Block(Kernel):
    """Update some parameters, by index or name, with `kernel`, and hold the rest.

    The default kernel is a tuned `RandomWalk`.
    """

    def __init__(self, parameters: Members, kernel: Kernel | None = None) -> None:
        self._members = _members(parameters)
        self._kernel = RandomWalk() if kernel is None else checked(kernel)

    def _bind(self, site: Site) -> Step:
        return self._kernel._bind(site.within(self._members))


class SingleVariable(Kernel):
    """Update each parameter in turn with `kernel`, by default its own tuned `RandomWalk`."""

    def __init__(self, kernel: Kernel | None = None) -> None:
        self._kernel = RandomWalk() if kernel is None else checked(kernel)

    def _bind(self, site: Site) -> Step:
        return Series([self._kernel._bind(site._replace(block=(i,))) for i in site.block])


class Gibbs(Kernel):
    """Draw some parameters from their conditional distribution, which is always accepted.

    ``draw(rng, x)`` gets a NumPy generator and the whole present point, and returns the new
    values of `parameters`.
    """

    def __init__(
        self, parameters: Members, draw: Callable[[np.random.Generator, np.ndarray], ArrayLike]
    ) -> None:
        if not callable(draw):
            raise InputError("Gibbs takes the parameters, and then the function draw(rng, x).")
        self._members, self._draw = _members(parameters), draw

    def _bind(self, site: Site) -> Step:
        site = site.within(self._members)
        site.plan.calls_python = True
        step = Conditional(self._draw, site.block, site.plan.chains)
        site.add("Gibbs", step)
        return step


class Tempering(Kernel):
    """Run `kernel` on density^(1/T) at several temperatures T, and swap neighbours' states.

    Hot states cross the valleys between modes; only the draws at T = 1 are kept. `temperatures`
    is the whole ladder, rising from 1, or its top: the rungs below are then spaced geometrically,
    more closely the more parameters there are. The top should exceed the depth of the valleys
    in log density, divided by about 2.
    """

    def __init__(self, kernel: Kernel | None = None, temperatures: ArrayLike = 200) -> None:
        self._kernel = Adaptive() if kernel is None else checked(kernel)
        self._temperatures = numbers("temperatures", temperatures)
        ladder = self._temperatures if self._temperatures.ndim else np.append(1, temperatures)
        if ladder.ndim > 1 or len(ladder) < 2 or ladder[0] != 1 or np.diff(ladder).min() <= 0:
            raise InputError("temperatures must be a number above 1, or a list that rises from 1.")

    def _ladder(self, size: int) -> np.ndarray:
        if self._temperatures.ndim:
            return self._temperatures
        # This spacing swaps about half of the time on a Gaussian.
        gaps = int(np.ceil(np.log(self._temperatures) * np.sqrt(size) / 1.5))
        return np.geomspace(1, self._temperatures, gaps + 1)

    def _bind(self, site: Site) -> Step:
        raise InputError("Tempering must be the outermost kernel; put the others inside it.")


def _members(parameters: Members) -> tuple[int | str, ...]:
    several = isinstance(parameters, Iterable) and not isinstance(parameters, str)
    members = tuple(parameters) if several else (parameters,)  # type: ignore[arg-type]
    if not members or any(
        isinstance(m, bool) or not isinstance(m, str | Integral) for m in members
    ):
        raise InputError(f"Give a block's parameters as indices or names, not {parameters!r}.")
    return members  # type: ignore[return-value]

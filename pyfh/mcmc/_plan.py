"""The compiled form of a kernel, gathered as the kernel is bound to a target."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pyfh.errors import InputError, listing
from pyfh.mcmc._density import Density
from pyfh.mcmc._proposals import Proposal, Student
from pyfh.mcmc._steps import Metropolis, Step, Update
from pyfh.mcmc._tuning import Tuner
from pyfh.mcmc.mixture import Mixture


class Leaf(NamedTuple):
    """One update in a kernel."""

    label: str
    block: tuple[int, ...]
    step: Update
    proposal: Proposal | None


class Default(NamedTuple):
    """The default kernel, where it moves all the parameters."""

    step: Step
    student: Student
    adopt: Callable[[Mixture], None]  # makes this its independence proposal from now on


class Plan:
    """A kernel's updates and tuners, at one temperature."""

    def __init__(self, density: Density, starts: np.ndarray, names: list[str]) -> None:
        self.density, self.starts, self.names = density, starts, names
        self.chains = len(starts)
        self.leaves: list[Leaf] = []
        self.tuners: dict[tuple[int, ...], Tuner] = {}
        self.after_window: list[Callable[[], None]] = []
        self.calls_python = False
        self.default: Default | None = None

    def everywhere(self) -> "Site":
        return Site(self, tuple(range(len(self.names))), 1.0)

    def check_coverage(self) -> None:
        covered = {i for leaf in self.leaves for i in leaf.block}
        if missed := [name for i, name in enumerate(self.names) if i not in covered]:
            raise InputError(f"The kernel never updates {listing(missed)}; add a block for each.")

    def counts(self) -> np.ndarray:
        """Tries and acceptances, shaped (leaf, chain, 2)."""
        return np.array([leaf.step.counts for leaf in self.leaves])

    def reset(self) -> None:
        for leaf in self.leaves:
            leaf.step.counts[:] = 0
            if leaf.proposal is not None:
                leaf.proposal.forget()


class Site(NamedTuple):
    """Where a kernel acts: its block, and its expected turns in an iteration."""

    plan: Plan
    block: tuple[int, ...]
    turns: float

    def tuner(self) -> Tuner:
        plan = self.plan
        if self.block not in plan.tuners:
            plan.tuners[self.block] = Tuner(self.block, plan.density, plan.starts)
        return plan.tuners[self.block]

    def within(self, members: tuple[int | str, ...]) -> "Site":
        """The site of some of this block's parameters, given by name or by place in the block."""
        names = [self.plan.names[i] for i in self.block]
        places = range(-len(names), len(names))
        if unknown := [m for m in members if m not in (names if isinstance(m, str) else places)]:
            raise InputError(
                f"A block names {listing(unknown)}, but its parameters are {listing(names)}."
            )
        block = tuple(self.block[names.index(m) if isinstance(m, str) else m] for m in members)
        if len(set(block)) < len(block):
            raise InputError(f"The block {listing(members)} names a parameter twice.")
        return self._replace(block=block)

    def add(self, label: str, step: Update, proposal: Proposal | None = None) -> None:
        if len(self.block) < len(self.plan.names):
            label += f" on {listing((self.plan.names[i] for i in self.block), most=4)}"
        self.plan.leaves.append(Leaf(label, self.block, step, proposal))

    def metropolis(self, label: str, proposal: Proposal, tuned: bool) -> Metropolis:
        pilot = self.tuner().pilot if tuned else None
        step = Metropolis(proposal, pilot, self.block, len(self.plan.names), self.plan.chains)
        if tuned:
            self.tuner().steps.append(step)
            self.tuner().turns += self.turns
        self.add(label, step, proposal)
        return step

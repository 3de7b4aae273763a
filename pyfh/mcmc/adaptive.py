"""The default kernel."""

import numpy as np

from pyfh.mcmc._mixture import Mixture
from pyfh.mcmc._plan import Site, Window
from pyfh.mcmc._scouting import MOST_SCOUTED, can_scout, scout
from pyfh.mcmc._steps import Series, Step
from pyfh.mcmc.proposals import Kernel

# Name, acceptance rate and share. The long walk keeps the scale that suits a Gaussian: on a curved
# ridge it is seldom accepted, yet it is what carries a chain into the tails and out again.
_WALKS = (("short", 0.55, 0.15), ("medium", 0.25, 0.3), ("long", 0, 0.55))
_DF = 5
# Chains with a shorter autocorrelation time do not repay a mixture.
_SLOW_TAU = 20
_MOST_ATTEMPTS = 3


class Adaptive(Kernel):
    """Tuned random walks of three lengths, and an independence proposal fitted in burn-in.

    The independence proposal is a multivariate t or, where that fits badly, a mixture of them.
    The more often it is accepted, the more of the turns it gets.
    """

    def _bind(self, site: Site) -> Step:
        bound = _Bound(site._replace(turns=site.turns / (len(_WALKS) + 1)))
        site.plan.after_window.append(bound.revise)
        return bound.step


class _Bound:
    def __init__(self, site: Site) -> None:
        self.site, tuner = site, site.tuner()
        walks = [
            site.metropolis(f"RandomWalk, {name}", tuner.add_walk(rate), tuned=True)
            for name, rate, _ in _WALKS
        ]
        self.student = tuner.add_student(_DF)
        self.jump = site.metropolis("Independence", self.student, tuned=True)
        self.weights = np.empty(len(walks) + 1)
        self.share_out(0.4)
        self.step = Series([*walks, self.jump], self.weights)
        self.mixture: Mixture | None = None
        # A block's conditional changes with the other parameters, so it cannot be mapped once.
        whole = site.block == site.plan.everywhere().block
        self.attempts = _MOST_ATTEMPTS if whole and len(site.block) <= MOST_SCOUTED else 0

    def share_out(self, share: float) -> None:
        self.weights[:] = [(1 - share) * part for _, _, part in _WALKS] + [share]

    def revise(self, window: Window) -> None:
        tries, accepted = self.jump.counts.sum(axis=0)
        rate = accepted / max(tries, 1)
        plan = self.site.plan
        due = window.stream and self.attempts and window.tau > _SLOW_TAU
        plan.wants_draws = bool(due) and not can_scout(window.draws)
        if window.stream and due and not plan.wants_draws:
            self.attempts -= 1
            if survey := scout(plan.density, window.draws, self.student.mixture, window.stream):
                self.mixture, rate, plan.unmapped = survey
                if survey.unmapped:
                    # The chains now mix fast where the mixture reaches, but no faster beyond it.
                    self.attempts, plan.least_tau = 0, window.tau
        if self.mixture:
            self.student.reshape(self.mixture)
        # A tuned walk gives about 0.3/size independent draws a step.
        odds = rate * len(self.site.block) / 0.3
        self.share_out(min(max(odds / (1 + odds), 0.1), 0.9))

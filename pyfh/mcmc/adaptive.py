"""The default kernel."""

import numpy as np

from pyfh.mcmc._plan import Default, Site
from pyfh.mcmc._proposals import Local
from pyfh.mcmc._scouting import MOST_COMPONENTS
from pyfh.mcmc._steps import Series, Step
from pyfh.mcmc.mixture import Mixture
from pyfh.mcmc.proposals import Kernel

# Name, acceptance rate and share. The long walk keeps the scale that suits a Gaussian: on a curved
# ridge it is seldom accepted, yet it is what carries a chain into the tails and out again.
_WALKS = (("short", 0.55, 0.15), ("medium", 0.25, 0.3), ("long", 0, 0.55))
_DF = 5


class Adaptive(Kernel):
    """Tuned random walks, an independence proposal fitted in burn-in, and moves within that.

    The independence proposal is a multivariate t or, where that fits badly, a mixture of them.
    The more often it is accepted, the more of the turns it gets. The local moves stretch from a
    component's centre, or step in its shape.
    """

    def _bind(self, site: Site) -> Step:
        bound = _Bound(site._replace(turns=site.turns / (len(_WALKS) + 2)))
        site.plan.after_window.append(bound.revise)
        # A block's conditional changes with the other parameters, so it cannot be mapped once.
        if site.block == site.plan.everywhere().block:
            site.plan.default = Default(bound.step, bound.student, bound.adopt)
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
        self.local = Local(self.student, MOST_COMPONENTS)
        steps = [*walks, self.jump, site.metropolis("Local", self.local, tuned=True)]
        self.weights = np.empty(len(steps))
        self.step = Series(steps, self.weights)
        self.mixture: Mixture | None = None
        self.share_out(0.4)

    def share_out(self, jump: float) -> None:
        local = (1 - jump) * (0.8 if self.mixture else 0.15)
        self.weights[:] = [(1 - jump - local) * part for _, _, part in _WALKS] + [jump, local]

    def adopt(self, mixture: Mixture) -> None:
        self.mixture = mixture
        self.student.reshape(mixture)
        # With one component a local step would be just another walk, so until now all stretched.
        self.local.stretching = 0.25
        self.share_out(0.4)

    def revise(self) -> None:
        tries, accepted = self.jump.counts.sum(axis=0)
        rate = accepted / max(tries, 1)
        if self.mixture:
            self.student.reshape(self.mixture)
            self.share_out(min(max(1.3 * rate, 0.4), 0.9))
        else:
            # A tuned walk gives about 0.3/size independent draws a step.
            odds = rate * len(self.site.block) / 0.3
            self.share_out(min(max(odds / (1 + odds), 0.1), 0.9))

"""Find the tails that the default kernel's single t misses, and fit it a mixture that has them."""

from math import ceil

import numpy as np

from pyfh._random import Stream
from pyfh.mcmc._plan import Default
from pyfh.mcmc._run import Run, Stretch
from pyfh.mcmc._scouting import (
    MOST_MODES,
    enough_draws,
    first_fit,
    grown,
    proposal,
    scouted,
    standard,
)
from pyfh.mcmc.mixture import Mixture
from pyfh.mcmc.tails.climbing import climb
from pyfh.mcmc.tails.probing import Probe
from pyfh.mcmc.tails.sticking import Sticking, log_heavy

_MOST_SCOUTED = 6
# Chains with a shorter autocorrelation time do not repay a mixture, unless they stick. In more
# dimensions than these, a longer time is usual even for a normal density.
_SLOW_TAU, _MOST_FOR_SPEED = 20, 12
MOST_MAPPED = 20
_MOST_PROBES = 18
# Mapping ends after so many probes, each twice as long, with less than this share of draws stuck.
_QUIET_PROBES, _QUIET_SHARE = 3, 0.02
# A neck is weighed by so many probes of so many draws. They see only its mouth, so one that would
# spoil a 0.5% quantile can seem to hold little more than this probability.
_NECK_PROBES, _NECK_DRAWS, _NECK_MASS = 10, 4000, 1.5e-4
# A mixture mixes fast whatever it misses, so a run takes this many steps a parameter regardless.
_LEAST_ITERATIONS = 10_000


class Mapper:
    """Watches the draws of a kernel that moves all parameters, and maps the density if need be."""

    def __init__(self, run: Run, kernel: Default, seeds: np.random.SeedSequence) -> None:
        self.run, self.kernel, self.seeds = run, kernel, seeds
        self.size = run.density.size
        self.probes_left = _MOST_PROBES if self.size <= MOST_MAPPED else 0
        # The mixture is kept in the coordinates of the single t that it replaced.
        self.single = kernel.student.mixture
        self.parts: Mixture | None = None
        self.probe: Probe | None = None
        self.patient = True

    @property
    def least_iterations(self) -> int:
        return _LEAST_ITERATIONS * self.size if self.parts else 0

    def after_window(self, stretch: Stretch, tau: float, last: bool) -> bool:
        """Map the density if a window of burn-in shows the need; say if another should follow."""
        slow = self.size <= _MOST_FOR_SPEED and tau > _SLOW_TAU * (self.size if self.parts else 1)
        if not self.probes_left or not (slow or (last and self._sticks_unmapped(stretch))):
            self.patient = True
            return False
        if enough_draws(stretch.points[0]):
            # One slow window may only be the end of the chains' journey from a poor start.
            if last or not self.patient:
                self._map(stretch)
            self.patient = not self.patient
        return True

    def after_trial(self, stretch: Stretch, thin: int, may_map: bool) -> bool:
        """Check the first draws after burn-in; say if they made it change the kernel."""
        draws = stretch.points[0]
        sticking = Sticking(self.kernel.student, draws, stretch.log_density[0])
        if self.parts and self.probe:
            needed = sticking.tail_ess < sticking.needed_ess or any(self.probe.missed_by(draws))
        else:
            needed = bool(sticking.stuck.any())
        if not (self.parts or sticking.unmapped or (needed and may_map and self.probes_left)):
            self.probe = self._probe_neck(stretch, sticking)
            needed = needed or bool(self.probe)
        if needed and may_map and self.probes_left and enough_draws(draws):
            self._map(stretch)
            return True
        if needed and not self.probe:
            self._probe(self.run, Probe.of(draws), draws.shape[1], ceil(thin / 2))
        return False

    def include(self, modes: list[Mixture]) -> None:
        """Give the proposal a component for each of these modes, beside those for the draws."""
        if not self.parts:
            self.single = self.kernel.student.mixture
        size, inverse = self.size, self.single.inverses[0]
        parts = self.parts or Mixture.single(np.zeros(size), np.eye(size), self.single.df)
        for count, mode in enumerate(modes[:MOST_MODES], 2):
            own = Mixture.single(standard(mode.means, self.single)[0], mode.roots[0] @ inverse, 1)
            parts = parts.joined(own, 1 / count)
        self._adopt(parts)
        self.probe = None

    def _probe_neck(self, stretch: Stretch, sticking: Sticking) -> Probe | None:
        """If climbing leads into a funnel, raise that tail alone. Gives any probe that enters."""
        known, log_p = Probe.of(stretch.points[0]), stretch.log_density[0].ravel()
        density, t, best = self.run.density, self.kernel.student.mixture, log_p.argmax()
        top, height = climb(density, known.points[best], log_p[best], t.roots[0])
        if not sticking.are_remote(top[None], np.array(height))[0]:
            return None
        way = np.outer([-1, 1], (top - t.means[0]) / np.linalg.norm(t.roots[0], axis=0))
        raised = known.raised(density, way == way.max())
        run = self.run.aside(raised, self.kernel.step, self.seeds.spawn(1)[0])
        mass = 0.0
        for _ in range(_NECK_PROBES):
            found = run.advance(ceil(_NECK_DRAWS / len(run.chains)), self.size, "Tuning")
            points = found.points.reshape(-1, self.size)
            lifts = raised.lifts(points)
            probe = Probe.of(points, lifts)
            mass += probe.weights @ sticking.are_remote(points, found.log_density.ravel() - lifts)
            if mass / _NECK_PROBES > _NECK_MASS:
                return probe._replace(in_neck=True)
        return None

    def _sticks_unmapped(self, stretch: Stretch) -> bool:
        sticking = Sticking(self.kernel.student, stretch.points[0], stretch.log_density[0])
        return not self.parts and bool(sticking.stuck.any())

    def _map(self, stretch: Stretch) -> None:
        known, run, quiet = Probe.of(stretch.points[0]), self.run, 0
        parts = self.parts
        if not parts:
            self.single = self.kernel.student.mixture
            parts = first_fit(known.points, self.single)
            if self.size <= _MOST_SCOUTED:
                parts = scouted(parts, run.density, self.single, Stream(self.seeds.spawn(1)[0]))
        self._adopt(parts)
        draws = max(400 * self.size, 1200) // len(run.chains) + 1
        while self.probes_left and quiet < _QUIET_PROBES:
            self.probes_left -= 1
            run, known, excess = self._probe(run, known, draws, max(self.size, 4) * 2**quiet)
            quiet = quiet + 1 if np.mean(excess > 0) < _QUIET_SHARE else 0
            if not quiet:
                parts = grown(parts, standard(known.points, self.single), known.weights, excess)
                self._adopt(parts)

    def _probe(
        self, run: Run, known: Probe, draws: int, thin: int
    ) -> tuple[Run, Probe, np.ndarray]:
        """The chains, their draws, and by how much the log weight of each is heavy."""
        raised = known.raised(self.run.density)
        run = run.aside(raised, self.kernel.step, self.seeds.spawn(1)[0])
        stretch = run.advance(draws, thin, "Tuning")
        points = stretch.points.reshape(-1, self.size)
        lifts = raised.lifts(points)
        self.probe = Probe.of(points, lifts)
        log_weights = stretch.log_density.ravel() - lifts - self.kernel.student.evaluate(points)
        middle = np.quantile(log_weights, 0.5, weights=self.probe.weights, method="inverted_cdf")
        return run, self.probe, log_weights - middle - log_heavy(self.size)

    def _adopt(self, parts: Mixture) -> None:
        self.parts = parts
        self.kernel.adopt(proposal(parts, self.single))

"""Burn-in: a pilot, dispersal, and windows of tuning until the chains mix."""

from math import ceil, inf
from typing import NamedTuple

import numpy as np

from pyfh._schedule import Schedule
from pyfh.diagnostics import ess_bulk, ess_spectral
from pyfh.mcmc._run import Run, Stretch
from pyfh.mcmc.tails.mapping import Mapper
from pyfh.mcmc.tails.probing import Probe

_PILOT_SWEEPS = 20
_MOST_PILOT_WINDOWS = 40
_DISPERSAL = 3.0  # in standard deviations
_ENOUGH_ESS = 200
_TRIAL_DRAWS = 4000  # of all chains together
ENOUGH_ROUND_TRIPS = 40
# Tuning is worth going on with until a window costs this share of the sampling that it speeds up.
_WINDOW_SHARE = 0.06


class Outcome(NamedTuple):
    stretch: Stretch  # the draws that follow burn-in
    probe: Probe | None
    burn: int
    thin: int
    hopeful: bool  # whether a longer run is likely to converge


class WarmUp:
    """Takes a run through exactly `burn` iterations or, left unset, as many as it needs."""

    def __init__(self, run: Run, schedule: Schedule, disperse: bool = True) -> None:
        self.run, self.schedule = run, schedule
        # Clues to modes: where the chains began, and where they first climbed to.
        self.homes = np.array([*dict.fromkeys(map(tuple, run.plans[0].starts[:, :-1]))])
        # Under a kernel written in Python, a mode that scattering lost would go unnoticed.
        self.disperse = disperse and not (run.plans[0].calls_python and len(self.homes) > 1)
        default = run.plans[0].default
        self.mapper = Mapper(run, default, schedule.seeds.spawn(1)[0]) if default else None
        self.burn, self.thin = schedule.burn, schedule.thin
        self.size = run.density.size
        self.limit = (
            max(100_000, 100 * min(self.size, 200) ** 2) if self.burn is None else self.burn
        )
        self.most_thin = max(500, 10 * self.size)
        self.done = 0
        self.tau = inf  # the slowest parameter's autocorrelation time, in iterations
        # Iterations in which the pilot steps once along every axis of every block.
        self.sweep = max((tuner.size / tuner.turns for tuner in run.tuners), default=1)

    def __call__(self) -> Outcome:
        if self.run.tuners:
            self._pilot()
        return self.resume()

    def resume(self) -> Outcome:
        """The windows and the draws, which are run again if the kernel has since been changed."""
        mixed = self._windows()
        for tuner in self.run.tuners:
            tuner.freeze()
        stretch = self._draws()
        probe = self.mapper.probe if self.mapper else None
        # A given burn may be too short to show mixing, but then it misjudges the thin too.
        return Outcome(stretch, probe, self.done, self._thin(), mixed or self.burn is not None)

    def _advance(self, iterations: int, rows: int) -> tuple[Stretch, int]:
        """Run some iterations and keep about `rows` of them, so many iterations apart."""
        spacing = max(1, iterations // rows)
        if iterations % spacing:
            self.run.advance(1, iterations % spacing, "Tuning")
        self.done += iterations
        return self.run.advance(iterations // spacing, spacing, "Tuning", hot=True), spacing

    def _pilot(self) -> None:
        run, budget = self.run, self.limit * 0.6
        for tuner in run.tuners:
            tuner.give_pilot(1)
        largest = max(tuner.size for tuner in run.tuners)
        sweeps = max(_PILOT_SWEEPS, largest, 2 * _PILOT_SWEEPS // len(run.chains))
        # A short burn-in is better spent on a few short windows than on none.
        length = ceil(self.sweep * min(sweeps, max(5, budget / 4 / self.sweep)))
        level, stretch = -inf, None
        for window in range(_MOST_PILOT_WINDOWS):
            if self.done + length > budget:
                break
            stretch, _ = self._advance(length, 2 * sweeps)
            steady = [
                tuner.steer_pilot(points, length)
                for plan, points in zip(run.plans, stretch.points, strict=True)
                for tuner in plan.tuners.values()
            ]
            previous, level = level, np.median(stretch.log_density[0])
            if window == 0:
                self.homes = np.vstack([self.homes, *(chain.best[:-1] for chain in run.chains)])
                if self.disperse:
                    self._disperse()
            elif np.mean(steady) > 0.7 and level < previous + np.sqrt(self.size):
                break
        if stretch:
            ess = np.full(self.size, len(run.chains) * sweeps / 4)
            self._refit(stretch, [ess] * len(run.plans), last=False)
        for tuner in run.tuners:
            # Without a walk of its own, a block keeps the pilot to explore for its fit.
            tuner.give_pilot(0 if tuner.walks else 0.25)

    def _disperse(self) -> None:
        """Scatter the chains wider than the target, so that their later agreement means something.

        The steps are long and the density is flattened, but nothing tunes, so no chain runs away.
        """
        run = self.run
        for chain in run.chains:
            chain.betas[:] /= _DISPERSAL**2
        for tuner in run.tuners:
            tuner.pilot.tuning = False
            tuner.pilot.scales[:] *= _DISPERSAL
        self._advance(min(ceil(3 * self.sweep), self.limit - self.done), 1)
        for chain in run.chains:
            chain.betas[:] = 1 / run.temperatures
        for tuner in run.tuners:
            tuner.pilot.tuning = True
            tuner.pilot.scales[:] /= _DISPERSAL

    def _windows(self) -> bool:
        """Run ever longer windows, refitting after each; say whether the last one mixed."""
        run, mixed = self.run, False
        length = ceil(max(100, 25 * self.sweep, 400 / len(run.chains)))
        # Memory does not grow with burn-in: a window keeps only about this many draws a chain.
        keep = min(max(1600, 100 * self.size) // len(run.chains) + 100, 4000)
        if not run.tuners and self.burn is not None and self.thin is not None:
            length = self.limit
        while left := self.limit - self.done:
            length = left if left < 2 * length else length
            stretch, spacing = self._advance(length, keep)
            rows = stretch.log_density[0].size
            ess = [np.nan_to_num(ess_bulk(points)).clip(0, rows) for points in stretch.points]
            mixed = ess[0].min() >= _ENOUGH_ESS and (
                not run.tempered or stretch.round_trips >= ENOUGH_ROUND_TRIPS
            )
            last = length == left
            if last and not mixed:
                # Thinning cannot join chains that disagree, so judge it by each chain alone.
                self._time(rows, np.nan_to_num(ess_spectral(stretch.points[0])), spacing)
            else:
                self._time(rows, ess[0], spacing)
            if self.burn is None and mixed:
                last |= length >= _WINDOW_SHARE * self.schedule.draws * self._thin()
            self._refit(stretch, ess, last)
            for plan in run.plans:
                for action in plan.after_window:
                    action()
            again = self.mapper and self.mapper.after_window(stretch, self.tau, last)
            if last and not again:
                break
            # A given burn has no stopping point to look for, so it needs fewer refits.
            length *= 2 if self.burn is None else 3
        return bool(mixed)

    def _time(self, rows: int, ess: np.ndarray, spacing: int) -> None:
        """Update the autocorrelation time. A parameter that never moved has none to measure."""
        gaps = rows / ess[ess > 0].min() if ess.any() else 0
        # Rows that are all but independent show only that the time is below their spacing.
        self.tau = gaps * spacing if gaps > 1.5 else min(self.tau, gaps * spacing) or inf

    def _thin(self) -> int:
        if self.thin is not None or self.tau == inf:
            return self.thin or 1
        least = ceil(self.mapper.least_iterations / self.schedule.kept) if self.mapper else 1
        return min(max(self.schedule.spacing(self.tau), least), self.most_thin)

    def _draws(self) -> Stretch:
        """The draws, once a trial of them gives no cause to refit the kernel.

        Sampling is longer than burn-in, and so can stumble on a tail that burn-in never saw.
        """
        run, draws = self.run, self.schedule.draws
        if not self.mapper:
            return run.advance(draws, self._thin())
        trial = min(draws, ceil(_TRIAL_DRAWS / len(run.chains)))
        while True:
            thin = self._thin()
            stretch = run.advance(trial, thin, "Sampling" if trial == draws else "Tuning")
            if not self.mapper.after_trial(stretch, thin, may_map=self.burn is None):
                break
            self.done += trial * thin
        return stretch.joined(run.advance(draws - trial, thin)) if draws > trial else stretch

    def _refit(self, stretch: Stretch, ess: list[np.ndarray], last: bool) -> None:
        for plan, points, sizes in zip(self.run.plans, stretch.points, ess, strict=True):
            for tuner in plan.tuners.values():
                tuner.refit(points, sizes, last)

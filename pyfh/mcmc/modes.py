"""Find the modes that a run was shown, by its starts or by heating, and has lost."""

from dataclasses import replace

import numpy as np

from pyfh._schedule import Schedule
from pyfh.mcmc._density import Density
from pyfh.mcmc._run import Run
from pyfh.mcmc._target import FAR
from pyfh.mcmc._tuning import MOST_TUNED
from pyfh.mcmc._warmup import WarmUp
from pyfh.mcmc.mixture import Mixture
from pyfh.mcmc.proposals import RandomWalk

# A valley is a fall of this much in log density, at one of these shares of the way to the draws.
_DEPTH, _WAY = 0.5, np.linspace(0, 1, 17)[:, None]
# Each hot temperature tries 5^d times so many points, with d at most 5; so many are followed up.
_HOT_POINTS, _HOT_CLUES = 12, 16
# A mode is lost if it holds this much probability, or that of this many draws, and yet has under
# a fifth of its due. The importance sample that weighs it is rough, so the margin is wide.
_LEAST_MASS, _LEAST_DRAWS, _SHORTFALL = 0.004, 16, 5
# Fewer draws than this are a trial, which cannot converge anyway.
_FEWEST_SEARCHED = 100
_WEIGHING_DRAWS, _MODE_DRAWS, _DF = 4000, 500, 8


class Modes:
    """Each is a t, fitted to a random walk that was kept on its own side of a valley."""

    def __init__(self, run: Run, schedule: Schedule) -> None:
        self.run, self.schedule = run, schedule
        self.found: list[Mixture] = []

    def search(self, clues: np.ndarray, draws: np.ndarray, log_p: np.ndarray) -> None:
        """Follow up each clue that lies apart from these (draw, parameter) draws."""
        known = np.asfortranarray(draws[:: max(len(draws) // _MODE_DRAWS, 1)])
        density, sd = self.run.density, known.std(axis=0)
        # A kernel written in Python may keep to whole numbers, with no density between them.
        continuous = sd.all() and not self.run.plans[0].calls_python
        if not continuous or density.size > MOST_TUNED or len(draws) < _FEWEST_SEARCHED:
            return
        if self.run.tempered:
            clues = np.vstack([clues, self._hot_clues(draws, log_p)])
        # A normal density's peak is size/2 above a typical draw.
        summit = log_p.max() + density.size / 2
        for clue in clues:
            gaps = (known - clue) / sd
            gap = gaps[np.einsum("ni,ni->n", gaps, gaps).argmin()]
            box = np.array([density.lower, density.upper])
            line = (clue + _WAY * gap * sd).clip(*box)
            heights = density.evaluate(line).clip(-FAR)
            rims = np.maximum.accumulate(heights), np.maximum.accumulate(heights[::-1])[::-1]
            depths = np.minimum(*rims) - heights
            if depths.max() < _DEPTH and heights[0] <= summit:
                continue
            edge = depths.argmax() if depths.max() >= _DEPTH else len(line) - 1
            top, axis = heights[:edge].argmax(), np.abs(gap).argmax()
            if heights[top] > log_p.max():
                # A spike stands on the slope of another mode, so it is fenced in on every side.
                reach = abs(line[edge, axis] - line[top, axis]) * sd / sd[axis]
                box = np.clip([line[top] - reach, line[top] + reach], *box)
            else:
                box[int(gap[axis] > 0), axis] = line[edge, axis]
            points = self._walk(Density(density.source, *box), line[top])
            self.found.append(Mixture.fit(points, np.ones(len(points)), _DF))
            known, summit = np.vstack([known, points]), max(summit, heights[top] + density.size / 2)

    def _hot_clues(self, draws: np.ndarray, log_p: np.ndarray) -> np.ndarray:
        """Scatter points as widely as each hot rung would; keep the highest for their distance.

        A narrow mode has so small a basin that the hot chains themselves seldom come upon it.
        """
        normal, size = Mixture.fit(draws, np.ones(len(draws)), np.inf), draws.shape[1]
        edge = np.square((draws - normal.means) @ normal.inverses[0]).sum(axis=1).max()
        rng = np.random.default_rng(self.schedule.seeds.spawn(1)[0])
        clues, ratios = draws[:0], np.empty(0)
        for temperature in self.run.temperatures[1:]:
            z = rng.normal(0, np.sqrt(temperature), (5 ** min(size, 5) * _HOT_POINTS, size))
            squares = np.einsum("ni,ni->n", z, z)
            points = normal.means + z[squares > edge] @ normal.roots[0]
            falls = log_p.mean() + size / 2 - self.run.density.evaluate(points)
            ratios = np.append(ratios, falls / squares[squares > edge])
            best = ratios.argsort()[:_HOT_CLUES]
            clues, ratios = np.vstack([clues, points])[best], ratios[best]
        return clues

    def _walk(self, density: Density, start: np.ndarray) -> np.ndarray:
        seeds = self.schedule.seeds.spawn(1)[0]
        state = np.append(start, density.evaluate(start[None]))
        run = Run(density, state[None], self.run.names, RandomWalk(), seeds, 1, False)
        schedule = replace(self.schedule, draws=_MODE_DRAWS, chains=1, burn=None, thin=None)
        return WarmUp(run, schedule, disperse=False)().stretch.points[0, 0]

    def lost(self, draws: np.ndarray) -> list[tuple[Mixture, float]]:
        """The modes of which these draws have too few, and about how much probability each has."""
        if not self.found:
            return []
        parts = [Mixture.fit(draws, np.ones(len(draws)), _DF), *self.found]
        both = parts[0]
        for count, mode in enumerate(self.found, 2):
            both = both.joined(mode, 1 / count)
        points, log_q = both.draw(_WEIGHING_DRAWS * len(parts), np.random.default_rng(0))
        log_weights = self.run.density.evaluate(points) - log_q
        weights = np.exp(log_weights - np.logaddexp.reduce(log_weights))
        drawn, held = (np.argmax([t.log_density(x) for t in parts], 0) for x in (points, draws))
        masses = np.bincount(drawn, weights, len(parts))
        shares = np.bincount(held, minlength=len(parts)) / len(draws)
        least = np.maximum(max(_LEAST_MASS, _LEAST_DRAWS / len(draws)), _SHORTFALL * shares)
        return [(parts[k], masses[k]) for k in range(1, len(parts)) if masses[k] > least[k]]

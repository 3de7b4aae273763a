"""Draws from a density, with what is needed to judge and to continue them."""

from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pyfh import diagnostics
from pyfh._chains import require_memory, whole_number
from pyfh.errors import InputError, listing
from pyfh.mcmc._density import Density
from pyfh.mcmc._run import Run, Stretch
from pyfh.mcmc._target import numbers
from pyfh.mcmc._warmup import ENOUGH_ROUND_TRIPS
from pyfh.mcmc.modes import Modes
from pyfh.mcmc.tails.mapping import MOST_MAPPED
from pyfh.mcmc.tails.probing import Probe
from pyfh.mcmc.tails.sticking import Sticking
from pyfh.mcmc.tails.weights import tail_problem
from pyfh.posterior import Posterior

_TAIL_REMEDY = "Run longer, or choose parameters in which the density is rounder."


class Draws(Posterior):
    """Draws of ``x``, shaped (chain, draw, dimension), and the ``log_density`` of each."""

    def __init__(
        self,
        points: np.ndarray,
        log_density: np.ndarray,
        density: Density,
        names: list[str],
        info: Mapping[str, Any],
    ) -> None:
        super().__init__({"x": points}, {"x": ("dimension", names)}, info)
        self.names, self.log_density = names, log_density
        self._density: Density | None = density

    def __getstate__(self) -> dict[str, Any]:
        """A pickled result keeps its draws and verdict, but not the density's function."""
        verdict = {"convergence_problem": self.convergence_problem}
        live = ["_density", "_run", "_probe", "_modes", "_sticking"]
        return self.__dict__ | verdict | dict.fromkeys(live)

    def _live_density(self) -> Density:
        if self._density is None:
            raise InputError("A copied or unpickled result has lost its density; use the original.")
        return self._density

    def draws_needed(self, mcse: ArrayLike | None = None, *, relative: float | None = None) -> int:
        """How many more draws in each chain bring every mean's Monte Carlo error within a limit.

        The limit is `mcse`, in the parameters' units (one number, or one for each), or a share
        `relative` of each parameter's standard deviation.
        """
        x = self.arrays["x"]
        if mcse is not None and relative is None:
            wanted = numbers("mcse", mcse)
        elif mcse is None and relative is not None:
            wanted = numbers("relative", relative) * x.std(axis=(0, 1), ddof=1)
        else:
            raise InputError("Give the precision as mcse or as relative: one of the two.")
        error = diagnostics.mcse_mean(x)
        if not np.isfinite(error).all():
            raise InputError("The chains have too few distinct draws to judge their precision.")
        if wanted.shape not in [(), error.shape] or wanted.min() <= 0:
            raise InputError("The precision must be a positive number, or one for each parameter.")
        return max(0, int(np.ceil(x.shape[1] * (np.max(error / wanted) ** 2 - 1))))


class Chains(Draws):
    """The result of `sample`. ``info`` holds the seed, and the burn and thin that were used."""

    def __init__(
        self, run: Run, stretch: Stretch, probe: Probe | None, modes: Modes, info: Mapping[str, Any]
    ) -> None:
        super().__init__(stretch.points[0], stretch.log_density[0], run.density, run.names, info)
        self._run, self._counts, self._probe = run, stretch.counts, probe
        self._modes = modes
        self._kernels = [leaf.label for leaf in run.plans[0].leaves] + [
            f"Swap T = {cold:.3g} with {hot:.3g}"
            for cold, hot in zip(run.temperatures, run.temperatures[1:], strict=False)
        ]
        if run.tempered:
            self.info["round_trips"] = stretch.round_trips

    @cached_property
    def acceptance(self) -> pd.DataFrame:
        """For each kernel, the proposals made after burn-in and the share of them accepted."""
        tries, accepted = self._counts.sum(axis=1).T
        repeats, seen, labels = Counter(self._kernels), Counter[str](), []
        for label in self._kernels:
            seen[label] += 1
            labels.append(f"{label} #{seen[label]}" if repeats[label] > 1 else label)
        rate = accepted / np.where(tries > 0, tries, np.nan)
        index = pd.Index(labels, name="kernel")
        return pd.DataFrame({"proposals": tries.astype(int), "rate": rate}, index)

    @property
    def acceptance_rate(self) -> float:
        """The share of all proposals after burn-in that were accepted, swaps aside."""
        updates = sum(not label.startswith("Swap") for label in self._kernels)
        tries, accepted = self._counts[:updates].sum(axis=(0, 1))
        return float(accepted / tries)

    @cached_property
    def _sticking(self) -> Sticking | None:
        default = self._run.plans[0].default
        return Sticking(default.student, self.arrays["x"], self.log_density) if default else None

    @property
    def _out_of_reach(self) -> bool:
        """Whether the draws miss a tail that a longer run would miss too."""
        if not self._sticking:
            return bool(self.tail_problem)
        return self._sticking.unmapped or bool(self._probe and self._probe.in_neck)

    @cached_property
    def tail_problem(self) -> str | None:
        """Says so if the kernel cannot reach the target's tails, or too seldom does."""
        x, sticking = self.arrays["x"], self._sticking
        if sticking is None:
            iterations = self.log_density.size * self.info["thin"]
            return tail_problem(self._run, iterations, np.random.SeedSequence(self.info["seed"]))
        if self._out_of_reach:
            return (
                "The chains entered a tail of the density that the kernel has not mapped, such as "
                "a funnel or a curved ridge, so the draws may miss its far end. Choose parameters "
                f"in which the density is rounder; up to {MOST_MAPPED} are mapped if burn is unset."
            )
        if self._probe and (missed := self._probe.missed_by(x)).any():
            return (
                f"The draws miss a tail of {listing(np.array(self.names)[missed > 0], most=4)}: "
                f"separate chains found about {missed.max():.1%} of the probability beyond them. "
                + _TAIL_REMEDY
            )
        if sticking.tail_ess < sticking.needed_ess:
            return (
                f"The chains stick in a tail of the density (tail ESS {sticking.tail_ess:,.0f}, "
                f"below {sticking.needed_ess:,.0f}), so the draws may miss some of it. "
                + _TAIL_REMEDY
            )
        return None

    @cached_property
    def convergence_problem(self) -> str | None:
        problems = [super().convergence_problem, self.tail_problem]
        for mode, mass in self._modes.lost(self.arrays["x"].reshape(self.log_density.size, -1)):
            place = listing(f"{x:.3g}" for x in mode.means[0])
            problems.append(
                f"The draws miss a mode near ({place}), which holds about {mass:.1%} of the "
                "probability. The default kernel, with burn unset, jumps between modes."
            )
        if (trips := self.info.get("round_trips", np.inf)) < ENOUGH_ROUND_TRIPS:
            problems.append(
                f"Only {trips} states went up the temperatures and back, too few to weigh the "
                "modes. Run longer, or add temperatures where swaps are rare."
            )
        return " ".join(filter(None, problems)) or None

    def suggested_burn(self) -> int:
        """The `burn` to use next time: this run's, plus any first draws that are best dropped.

        Dropping a transient raises the smallest ESS. The cut is the earliest, up to half of the
        draws, that comes within 20% of the best.
        """
        series = np.dstack([self.arrays["x"], self.log_density])
        cuts = np.unique(np.append(0, np.geomspace(0.005, 0.5, 14) * series.shape[1]).astype(int))
        ess = np.array([diagnostics.ess_bulk(series[:, cut:]) for cut in cuts])
        # The log density of a uniform target is constant, which is no fault.
        worst = np.fmin(np.nan_to_num(ess[:, :-1]).min(axis=1), ess[:, -1])
        cut = cuts[np.argmax(worst >= 0.8 * worst.max())]
        return int(self.info["burn"] + cut * self.info["thin"])

    def extend(self, draws: int) -> "Chains":
        """A new result, with `draws` more in each chain from where this one stopped."""
        size = self._live_density().size
        chains, kept = self.log_density.shape
        draws = whole_number("draws", draws, least=0)
        if not draws:
            return self
        require_memory(2 * chains * (kept + draws) * (size + 1), "Ask for fewer draws.")
        run = self._run.copy()
        trips = self.info.get("round_trips", 0)
        so_far = Stretch(self.arrays["x"][None], self.log_density[None], self._counts, trips)
        stretch = so_far.joined(run.advance(draws, self.info["thin"]))
        longer = Chains(run, stretch, self._probe, self._modes, self.info)
        longer.warn_unless_converged()
        return longer

    def _heading(self) -> str:
        return (
            f"{super()._heading()} (burn {self.info['burn']:,}, thin {self.info['thin']:,}, "
            f"{self.acceptance_rate:.1%} accepted)"
        )

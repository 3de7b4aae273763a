"""The one rule for burn, thin and trying again, which every Markov chain sampler follows."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil, inf, log
from numbers import Real
from time import perf_counter
from typing import NamedTuple

import numpy as np

from pyfh._chains import Seed, seed_sequence, whole_number
from pyfh.errors import InputError

MAX_RHAT = 1.01
MIN_ESS = 400
# Among this many quantities the largest R-hat passes its limit by chance, unless they are thinned
# a little more.
_MANY = 300


class Retry(NamedTuple):
    """Keep the draws ``[first::2]``, and add ``draws`` more at this doubled ``thin``."""

    first: int
    draws: int
    thin: int
    # The iterations that now count as burn-in too.
    burnt: int


@dataclass(frozen=True)
class Schedule:
    """A chain runs ``burn + draws × thin`` iterations; None leaves the choice to the sampler."""

    draws: int
    chains: int
    seeds: np.random.SeedSequence
    burn: int | None
    thin: int | None
    threads: int | None
    progress: bool | None
    # In seconds, and the moment at which they are up.
    time_limit: float = inf
    deadline: float = inf

    @classmethod
    def checked(
        cls,
        draws: int,
        chains: int,
        seed: Seed,
        burn: int | None,
        thin: int | None,
        threads: int | None,
        progress: bool | None,
        time_limit: float = inf,
    ) -> "Schedule":
        if not (isinstance(time_limit, Real) and time_limit > 0):
            raise InputError(f"time_limit must be a number of seconds, not {time_limit!r}.")
        return cls(
            whole_number("draws", draws),
            whole_number("chains", chains),
            seed_sequence(seed),
            None if burn is None else whole_number("burn", burn, least=0),
            None if thin is None else whole_number("thin", thin),
            None if threads is None else whole_number("threads", threads),
            progress,
            float(time_limit),
            perf_counter() + time_limit,
        )

    @property
    def kept(self) -> int:
        return self.draws * self.chains

    @property
    def judged(self) -> bool:
        """Whether the thin is free, and the draws enough to show that it must be doubled.

        With few draws no thinning would reach the ESS, nor keep chance from lifting R-hat.
        """
        return self.thin is None and self.kept >= 2 * MIN_ESS

    def spacing(self, time: float, quantities: int = 1) -> int:
        """The thin for chains whose slowest autocorrelation time is ``time`` iterations."""
        if self.thin is not None or time <= 1:
            return self.thin or 1
        # Half the time loses little; few draws must each be worth more to reach a given ESS.
        share = min(max(5 * MIN_ESS / self.kept, 0.5 if quantities < _MANY else 0.55), 2)
        return max(1, ceil(2 * share / log((time + 1) / (time - 1)) - 0.1))

    def retries(self, thin: int, most: int) -> Iterator[Retry]:
        """Ways to go on if the thin was misjudged: every other draw serves when it is doubled."""
        odd = self.draws % 2
        while self.judged and 2 * thin <= most:
            yield Retry(1 + odd, self.draws - self.draws // 2, 2 * thin, odd * thin)
            thin *= 2

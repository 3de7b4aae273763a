"""Find independence proposals whose tails are too light for the target.

Such a chain can look perfect: it never proposes the tails, so it never sticks in them either.
The draws cannot show this, so the tails are probed directly, by importance sampling.
"""

import numpy as np

from pyfh._random import Stream
from pyfh.errors import listing
from pyfh.mcmc._plan import Leaf
from pyfh.mcmc._proposals import Blend, Proposal, Student
from pyfh.mcmc._run import Run
from pyfh.mcmc.mixture import Mixture

Parts = list[tuple[float, Student]]


def tail_problem(run: Run, iterations: int, seed: np.random.SeedSequence) -> str | None:
    """Name the parameters that only light-tailed proposals move, in `iterations` of all chains."""
    leaves = [(leaf, _independent_parts(leaf.proposal)) for leaf in run.plans[0].leaves]
    exposed = set(range(run.density.size))
    exposed -= {i for leaf, parts in leaves if not parts for i in leaf.block}
    worst = 0.0
    for leaf, parts in leaves:
        if exposed & set(leaf.block):
            missed = _mass_out_of_reach(run, leaf, parts, iterations, Stream(seed))
            # Less than this is lost in the Monte Carlo error.
            if missed < 0.3 / np.sqrt(iterations):
                exposed -= set(leaf.block)
            worst = max(worst, missed)
    if not exposed:
        return None
    return (
        f"The independence proposal for {listing(run.names[i] for i in sorted(exposed))} has "
        f"lighter tails than the target: about {worst:.1%} of the probability lies where it hardly "
        "ever proposes. Widen it, lower its df, or mix it with a RandomWalk."
    )


def _independent_parts(proposal: Proposal | None, share: float = 1) -> Parts:
    """The t densities that make up a proposal, with their shares; none if it has other parts."""
    if isinstance(proposal, Student):
        return [(share, proposal)]
    if not isinstance(proposal, Blend):
        return []
    nested = list(map(_independent_parts, proposal.parts, share * proposal.shares))
    return [part for parts in nested for part in parts] if all(nested) else []


def _mass_out_of_reach(
    run: Run, leaf: Leaf, parts: Parts, iterations: int, stream: Stream
) -> float:
    """The target's mass where a chain would stick for over a fiftieth of all the iterations."""
    wide = Mixture.of(
        np.concatenate([share * q.mixture.weights for share, q in parts]),
        np.vstack([q.mixture.means for _, q in parts]),
        np.vstack([1.5 * q.mixture.roots for _, q in parts]),
        df=1,
    )
    probes, log_wide = wide.compiled().sample(stream, min(max(iterations // 25, 200), 4000))
    points = np.tile(run.chains[0].states[0, :-1], (len(probes), 1))
    points[:, list(leaf.block)] = probes
    # A user's density may overflow far beyond where any chain would go.
    near = np.abs((probes - wide.means[:, None]) @ wide.inverses).max(axis=2).min(axis=0) < 30
    log_p = np.full(len(probes), -np.inf)
    log_p[near] = run.density.evaluate(points[near])
    if log_p.max() == -np.inf:
        return 0.0
    log_mass = log_p - log_wide
    log_total = np.logaddexp.reduce(log_mass)
    log_integral = log_total - np.log(len(probes))
    log_q = np.logaddexp.reduce([np.log(share) + q.evaluate(probes) for share, q in parts])
    stuck = log_p > log_q + log_integral + np.log(max(iterations / 50, 20))
    return float(np.exp(log_mass[stuck] - log_total).sum())

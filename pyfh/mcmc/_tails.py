"""Find independence proposals whose tails are too light for the target.

Such a chain can look perfect: it never proposes the tails, so it never sticks in them either.
The draws cannot show this, so the tails are probed directly, by importance sampling.
"""

import numpy as np

from pyfh._random import Stream
from pyfh.errors import listing
from pyfh.mcmc._mixture import Mixture
from pyfh.mcmc._plan import Leaf
from pyfh.mcmc._proposals import Student
from pyfh.mcmc._run import Run


def tail_problem(run: Run, iterations: int, seed: np.random.SeedSequence) -> str | None:
    """Name the parameters that only light-tailed proposals move, in `iterations` of all chains."""
    leaves = run.plans[0].leaves
    exposed = set(range(run.density.size))
    for leaf in leaves:
        if not isinstance(leaf.proposal, Student):
            exposed -= set(leaf.block)
    worst = 0.0
    for leaf in leaves:
        if isinstance(leaf.proposal, Student) and exposed & set(leaf.block):
            missed = _mass_out_of_reach(run, leaf, leaf.proposal, iterations, Stream(seed))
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


def _mass_out_of_reach(
    run: Run, leaf: Leaf, proposal: Student, iterations: int, stream: Stream
) -> float:
    """The target's mass where a chain would stick for over a fiftieth of all the iterations."""
    q = proposal.mixture
    wide = Mixture.of(q.weights, q.means, 1.5 * q.roots, 1).compiled()
    probes, log_wide = wide.sample(stream, min(max(iterations // 25, 200), 4000))
    points = np.tile(run.chains[0].states[0, :-1], (len(probes), 1))
    points[:, list(leaf.block)] = probes
    # A user's density may overflow where no chain would ever go.
    near = np.abs((probes - q.means[0]) @ q.inverses[0]).max(axis=1) < 50
    log_p = np.full(len(probes), -np.inf)
    log_p[near] = run.density.evaluate(points[near])
    if log_p.max() == -np.inf:
        return 0.0
    log_mass = log_p - log_wide
    log_total = np.logaddexp.reduce(log_mass)
    log_integral = log_total - np.log(len(probes))
    stuck = log_p > proposal.evaluate(probes) + log_integral + np.log(max(iterations / 50, 20))
    return float(np.exp(log_mass[stuck] - log_total).sum())

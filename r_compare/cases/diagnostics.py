"""R-hat, ESS and the rest, against R's posterior and coda and against arviz-stats."""

from collections.abc import Iterator

import numpy as np

from pyfh import diagnostics
from r_compare import bridge
from r_compare.parity import Check, compare_values
from r_compare.registry import benchmark, parity
from r_compare.timing import InR, Python, Race, Target


def chains(quantities: int) -> np.ndarray:
    """Four autoregressive chains of 1,000 draws, from independent to sticky."""
    draws = np.random.default_rng(1).normal(size=(4, 1000, quantities))
    memory = np.random.default_rng(2).uniform(0, 0.9, quantities)
    for step in range(1, draws.shape[1]):
        draws[:, step] += memory * draws[:, step - 1]
    return draws


@parity("diagnostics")
def same_diagnostics(quick: bool) -> Iterator[Check]:
    draws = chains(20 if quick else 200)
    theirs = bridge.call("diagnostics.R", "diagnose", draws=draws)
    ours = {name: getattr(diagnostics, name)(draws) for name in theirs}
    yield compare_values("Diagnostics against posterior and coda", ours, theirs)


@benchmark("diagnostics")
def rhat_and_ess(quick: bool) -> Iterator[Race]:
    from arviz_stats.base import array_stats

    draws = chains(150 if quick else 3150)
    part = draws[..., : draws.shape[2] // 10]
    axes = {"chain_axis": 0, "draw_axis": 1}
    yield Race(
        f"R-hat and ESS of {draws.shape[2]:,} quantities",
        [
            Python("pyfh", lambda _: diagnostics.rhat_ess(draws)),
            Python(
                "arviz-stats",
                lambda _: (array_stats.rhat(part, **axes), array_stats.ess(part, **axes)),
                work=0.1,
            ),
            InR("R posterior", "diagnostics.R", "rhat_ess", {"draws": part}, work=0.1),
        ],
        [Target("arviz-stats", 10)],
        note="Four chains of 1,000 draws, with autocorrelations from 0 to 0.9.",
    )

"""Effects in space and over time, against PyMC, TMB and glmmTMB."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from pyfh.sae.models import FayHerriot
from pyfh.sae.parts.series import AR1
from pyfh.sae.parts.space import BYM2, SAR
from r_compare import bridge, maps, peers
from r_compare.maps import BINOMIAL, GAUSSIAN, PANEL
from r_compare.registry import benchmark
from r_compare.timing import Contender, InR, Python, Race, Target, smallest_ess


def of_areas(draws: dict[str, np.ndarray]) -> float:
    return smallest_ess(draws["theta"])


def sampled(name: str, data: pd.DataFrame, given: dict[str, Any], ess: Any) -> Contender:
    """From the table to draws that have passed the check of convergence."""

    def sample(seed: int) -> dict[str, np.ndarray]:
        effects = [BYM2(maps.pairs()), *([AR1()] if "time" in given else [])]
        fit = FayHerriot(data=data, effects=effects, **given).sample(
            seed=seed, threads=1, progress=False
        )
        if not fit.converged:
            raise RuntimeError(fit.convergence_problem)
        return fit.arrays

    return Python(name, sample, ess=ess)


@benchmark("space")
def space(quick: bool) -> Iterator[Race]:
    if quick:
        return
    data, rival = maps.table(maps.pairs()), "PyMC with nutpie"
    for title, given, targets in (
        ("BYM2", GAUSSIAN, {"areas": (of_areas, 20), "all parameters": (smallest_ess, 500)}),
        ("Binomial BYM2", BINOMIAL, {"all parameters": (smallest_ess, 100)}),
    ):
        run = peers.pymc_bym2(data, maps.pairs(), binomial=given is BINOMIAL)
        for over, (ess, ratio) in targets.items():
            rivals = [peers.Remembered(rival, run, ess=ess)] if run else []
            yield Race(
                f"{title}, 3,109 counties: {over}",
                [sampled("pyfh", data, given, ess), *rivals],
                [Target(rival, ratio, "ess") for _ in rivals],
                note=f"{maps.NOTE} PyMC is compiled beforehand, and races if it is installed.",
            )


@benchmark("space-time")
def space_time(quick: bool) -> Iterator[Race]:
    if quick:
        return
    ends, panel = maps.pairs(), maps.panel()
    data = maps.table(ends)
    bridge.load_template("sar.cpp")
    X = np.column_stack([np.ones(len(data)), data[["x1", "x2"]]])
    for_tmb = {
        "y": data["y"],
        "se": np.sqrt(data["var"]),
        "X": X,
        "from": ends[:, 0] + 1,
        "to": ends[:, 1] + 1,
    }
    for title, table, given, rival, ratio in (
        (
            "SAR by REML, 3,109 counties",
            data,
            GAUSSIAN | {"effects": [SAR(ends)]},
            InR("TMB", "structured.R", "tmb_sar", for_tmb),
            5,
        ),
        (
            "Rao-Yu by REML, 3,109 × 10",
            panel,
            PANEL,
            InR("glmmTMB", "structured.R", "glmmtmb_rao_yu", {"panel": panel}),
            20,
        ),
    ):

        def eblup(
            _: int, table: pd.DataFrame = table, given: dict[str, Any] = given
        ) -> pd.DataFrame:
            return FayHerriot(data=table, **given).eblup().estimates()

        theirs = bridge.to_python(rival.run(0, False)[1])
        np.testing.assert_allclose(eblup(0)["estimate"], theirs, atol=1e-3)
        yield Race(
            title,
            [Python("pyfh", eblup), rival],
            [Target(rival.name, ratio)],
            note=f"{maps.NOTE} The predictions agree; only pyfh also gives their MSEs.",
        )
    single = "pyfh, one year"
    yield Race(
        "BYM2 and AR(1), 3,109 × 10",
        [sampled("pyfh", panel, PANEL, None), sampled(single, data, GAUSSIAN, None)],
        [Target(single, 1 / 15)],
        note=f"{maps.NOTE} Both have converged. The aim is at most 15 times the time, and 2 GB.",
    )
    ends = maps.lattice(292)
    tracts = maps.table(ends)

    def integrate(_: int) -> pd.DataFrame:
        return FayHerriot(data=tracts, effects=[BYM2(ends)], **GAUSSIAN).integrate().estimates()

    yield Race(
        "BYM2 by integrate(), a lattice of 85,264",
        [Python("pyfh", integrate)],
        note="Simulated data, with about as many areas as the US has tracts. The aim is 2 GB.",
    )

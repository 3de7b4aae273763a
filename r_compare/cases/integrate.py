"""integrate() against the Laplace approximations of TMB and glmer."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from pyfh.sae.models import FayHerriot
from pyfh.sae.parts.series import AR1
from pyfh.sae.parts.space import BYM2
from r_compare import bridge, counties, headlines, maps
from r_compare.maps import BINOMIAL, GAUSSIAN, PANEL
from r_compare.registry import benchmark
from r_compare.timing import Contender, InR, Python, Race, Target

Distance = Callable[[Mapping[str, Any]], float]

# The long chain is this many default runs, which leaves about 0.005 sd of error in a mean.
RUNS = 10
# Two fits of one Gaussian model differ by less than this many sds, in estimates and in sds.
SAME_MODEL = 0.02
TMB_NOTE = (
    "Both give each area's estimate and sd. TMB's time is MakeADFun, nlminb and sdreport; it is "
    "handed its design and the CAR's scale, which pyfh works out on the clock."
)
COUNTS_NOTE = (
    "The distance is the root mean square gap between the areas' estimates and the means of "
    f"{RUNS * 4000:,} draws from sample(), in posterior sds. About 0.005 of it is those draws' "
    "own error."
)


def _rms(gaps: Any) -> float:
    return float(np.sqrt(np.mean(np.square(gaps))))


def _integrated(model: Callable[[], FayHerriot], distance: Distance | None = None) -> Contender:
    return Python("pyfh", lambda _: model().integrate().estimates(), distance=distance)


def from_long_chain(model: FayHerriot) -> Distance:
    """How far a table's ``estimate`` is from that of exact draws."""
    tables = [
        model.sample(seed=seed, threads=1, progress=False).estimates() for seed in range(RUNS)
    ]
    mean, sd = (np.mean([table[name] for table in tables], axis=0) for name in ("estimate", "sd"))
    return lambda found: _rms((np.asarray(found["estimate"]) - mean) / sd)


def _gaussian_race(title: str, model: Callable[[], FayHerriot], rival: InR) -> Race:
    ours, theirs = model().integrate().estimates(), bridge.to_python(rival.run(0, False)[1])
    for name in ("estimate", "sd"):
        if not (gap := _rms((ours[name] - theirs[name]) / ours["sd"])) < SAME_MODEL:
            raise RuntimeError(f"{title}: TMB's {name} is {gap:.3f} sd from pyfh's.")
    return Race(title, [_integrated(model), rival], [Target("TMB", 2)], f"{maps.NOTE} {TMB_NOTE}")


def _counts_targets(rivals: list[InR]) -> list[Target]:
    return [x for r in rivals for x in (Target(r.name, 2), Target(r.name, 1, "distance"))]


@benchmark("tmb")
def against_tmb(quick: bool) -> Iterator[Race]:
    if quick:
        return
    ends = maps.pairs()
    data, panel = maps.table(ends), maps.panel(shock=0.2)
    graph = {"from": ends[:, 0] + 1, "to": ends[:, 1] + 1, "scale": maps.car_scale(ends)}
    bridge.load_template("bym2.cpp")
    bridge.load_template("space_time.cpp")

    def model(table: pd.DataFrame, given: dict[str, Any], *more: Any) -> Callable[[], FayHerriot]:
        return lambda: FayHerriot(data=table, effects=[BYM2(ends), *more], **given)

    given = {"y": data["y"], "variance": data["var"], "X": data[["x1", "x2"]].to_numpy()}
    rival = InR("TMB", "structured.R", "tmb_bym2", given | graph)
    yield _gaussian_race(headlines.GAUSSIAN, model(data, GAUSSIAN), rival)

    binomial = model(data, BINOMIAL)
    distance = from_long_chain(binomial())
    given = {
        "y": np.round(data["p"] * data["n"]),
        "trials": data["n"],
        "X": data[["x1"]].to_numpy(),
    }
    rival = InR("TMB", "structured.R", "tmb_bym2", given | graph, distance=distance)
    yield Race(
        headlines.BINOMIAL,
        [_integrated(binomial, distance), rival],
        _counts_targets([rival]),
        f"{maps.NOTE} {TMB_NOTE} {COUNTS_NOTE}",
    )

    given = {"y": panel["y"], "variance": panel["var"], "X": panel[["x1"]].to_numpy()}
    rival = InR("TMB", "structured.R", "tmb_space_time", given | graph)
    yield _gaussian_race(headlines.SPACE_TIME, model(panel, PANEL, AR1()), rival)


@benchmark("glmer")
def against_glmer(quick: bool) -> Iterator[Race]:
    cells = counties.crossed(*((20, 5) if quick else (200, 15)))

    def model() -> FayHerriot:
        formula = "p ~ x + (1 | county) + (1 | group)"
        return FayHerriot(formula, cells, size="n", likelihood="binomial")

    distance = from_long_chain(model())
    rivals = [
        InR(name, "crossed.R", "glmer_crossed", {"cells": cells, "nAGQ": nodes}, distance=distance)
        for name, nodes in (("glmer", 1), ("glmer, nAGQ = 0", 0))
    ]
    yield Race(
        headlines.CROSSED.replace("3,000", f"{len(cells):,}"),
        [_integrated(model, distance), *rivals],
        _counts_targets(rivals),
        "Simulated counts for each county and group, with an effect for each and for the cell. "
        "glmer has its quicker optimiser and skips its derivatives; only pyfh gives the sds. "
        + COUNTS_NOTE,
    )

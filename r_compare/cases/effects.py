"""Crossed effects and slopes against lme4, and spatial and binomial posteriors against JAGS."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import expit

from pyfh.sae.core.priors import HalfCauchy, Normal
from pyfh.sae.models import FayHerriot
from pyfh.sae.parts.space import BYM2
from r_compare import bridge, counties, maps, reference
from r_compare.parity import Check, compare_values
from r_compare.registry import parity

# Both sides find the peak of a flat likelihood from differences.
OPTIMISED = 1e-5
BETA_SD, DELTA_SCALE = 3.0, 0.5


@parity("lme4")
def same_predictions(quick: bool) -> Iterator[Check]:
    cells = counties.crossed(30, 8)
    # Far from zero, where a relative error means something.
    cells["y"] += 10
    for title, terms in {
        "Crossed effects": {"(1 | county)": "county", "(1 | group)": "group"},
        "Random slopes": {"(1 | county)": "county", "(0 + x | county)": "x | county"},
    }.items():
        formula = " + ".join(["y ~ x", *terms])
        fit = FayHerriot(formula, cells, variance="variance").eblup()
        means = fit.summary()["mean"]
        ours = {"theta": fit.estimates()["estimate"], "beta": means.iloc[:2]}
        ours |= {term: means[f"tau2[{name}]"] for term, name in terms.items()}
        ours["(1 | cell)"] = means["delta2"]
        theirs = bridge.call("crossed.R", "lmer_known_variances", cells=cells, formula=formula)
        yield compare_values(f"{title} by REML against lme4", ours, theirs, OPTIMISED)


@parity("effects")
def same_spatial_and_binomial_posteriors(quick: bool) -> Iterator[Check]:
    ends, draws = maps.lattice(5), 4000 if quick else 20_000
    table = maps.table(ends)
    # Effects that are large enough to keep δ from zero, where both samplers are slow.
    chance = expit(-1.5 + 0.3 * table["x1"] + table["u"])
    events = np.random.default_rng(1).binomial(table["n"].astype(int), chance)
    table["p"] = events / table["n"]
    X = np.column_stack([np.ones(len(table)), table["x1"]])
    priors = {"beta_mean": [0, 0], "beta_precision": np.eye(2) / BETA_SD**2}
    common = {"X": X, "delta_scale": DELTA_SCALE, **priors}
    normal = {"formula": "y ~ x1", "variance": "var"}, {"y": table["y"], "variance": table["var"]}
    counts = (
        {"formula": "p ~ x1", "size": "n", "likelihood": "binomial"},
        {"y": events, "trials": table["n"]},
    )
    for title, (given, data), spatial in (
        ("Gaussian BYM2", normal, True),
        ("Binomial", counts, False),
        ("Binomial BYM2", counts, True),
    ):
        options: dict[str, Any] = {
            "prior": HalfCauchy(DELTA_SCALE),
            "beta_prior": Normal(0, BETA_SD),
        }
        options |= {"effects": [BYM2(ends)] if spatial else None, "area": "area", **given}
        ours = FayHerriot(data=table, **options).sample(draws // 4, seed=1).arrays
        graph = maps.graph(ends).toarray() if spatial else None
        theirs = bridge.call(
            "effects.R", "draw", seed=1, data=common | data, graph=graph, draws=draws, thin=6
        )
        yield reference.compare_fit(f"{title} against JAGS", ours, reference.as_chain(theirs))

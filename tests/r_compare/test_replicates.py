"""Replicate weights against R's survey."""

import numpy as np
import pandas as pd
import pytest

import pyfh
from r_compare import bridge

TYPES = {"sdr": "successive-difference", "fay": "Fay", "bootstrap": "bootstrap", "other": "other"}
RSCALES = np.repeat([1 / 2, 2 / 3, 0, 3 / 4], 3)
SCALES = {"jkn": {"rscales": RSCALES}, "other": {"scale": 0.3, "rscales": RSCALES}}


@pytest.mark.r
@pytest.mark.parametrize("method", ["sdr", "brr", "fay", "jk1", "jk2", "jkn", "bootstrap", "other"])
def test_equals_survey(method):
    rng = np.random.default_rng(1)
    records = pd.DataFrame(rng.gamma(3, 1, (90, 3)), columns=["y", "z", "w"])
    records["area"] = rng.integers(4, size=90)
    names = [f"rep{k}" for k in range(12)]
    records[names] = records[["w"]].to_numpy() * rng.choice([0.3, 1, 1.7], (90, 12))
    records.loc[0, ["w", *names]] *= -0.1
    rho = 0.3 if method == "fay" else None
    given = {"replicates": names, "replicate_method": method, "fay_rho": rho}
    kind, scales = TYPES.get(method, method.upper().replace("N", "n")), SCALES.get(method, {})
    given |= scales
    theirs = bridge.call("survey.R", "by_replicates", records=records, type=kind, rho=rho, **scales)
    for statistic in ("mean", "total"):
        ours = pyfh.direct_estimates(
            records, ["y", "z"], area="area", weight="w", statistic=statistic, **given
        )
        assert list(ours.variable) == ["y"] * 4 + ["z"] * 4
        np.testing.assert_allclose([ours.direct, ours.se], np.reshape(theirs[statistic], (2, 8)))

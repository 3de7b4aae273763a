import numpy as np
import pandas as pd
import pytest

import pyfh
from tests.sae.farms import LIMITS, OPTIONS, table

DATA = table()
NONE = DATA[:3].assign(county=list("xyz"), farms=0, n=0, last=0, floor=0, acres=np.nan, se=np.nan)


@pytest.mark.parametrize("limits", [LIMITS, None])
@pytest.mark.parametrize("sizes", [{}, {"size": None, "total_from": None}])
def test_an_area_with_no_units_has_none_and_changes_no_other(limits, sizes, tmp_path):
    whole, without = (
        pyfh.FayHerriot("acres ~ 1", data, constraints=limits, **OPTIONS | sizes)
        for data in (pd.concat([DATA, NONE], ignore_index=True), DATA)
    )
    whole.sample(seed=1).save(tmp_path / "fit.pyfh")
    expected = without.sample(seed=2).estimates()
    for fit in (pyfh.load(tmp_path / "fit.pyfh"), whole.integrate()):
        found = fit.estimates()
        assert (found.iloc[48:, 2:] == 0).all(axis=None)
        assert ((found.estimate[:48] - expected.estimate).abs() <= 0.15 * expected.sd + 1e-6).all()
        assert fit.publish().publish[48:].all()


def test_an_exposure_of_zero_is_half_the_least():
    data = DATA.assign(last=DATA["last"].mask(DATA.index == 36, 0))
    half = data.assign(last=data["last"].replace(0, data["last"].drop(36).min() / 2))
    found, expected = (pyfh.FayHerriot("acres ~ 1", x, **OPTIONS).integrate() for x in (data, half))
    pd.testing.assert_frame_equal(found.estimates(), expected.estimates())
    assert "exposure of area 036 is zero" in repr(found)


def test_an_estimate_for_an_area_with_no_units_is_refused():
    data = pd.concat([DATA, NONE.assign(acres=5.0)], ignore_index=True)
    with pytest.raises(pyfh.InputError, match="population is zero, but the estimate is not"):
        pyfh.FayHerriot("acres ~ 1", data, **OPTIONS)

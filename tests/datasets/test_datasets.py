import io
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pyfh import datasets


def test_milk_has_43_areas_whose_cv_agrees_with_their_standard_errors():
    milk = datasets.milk()
    assert milk.small_area.tolist() == list(range(1, 44))
    np.testing.assert_allclose(milk.std_error / milk.direct_est, milk.coef_var, atol=1e-3)


def test_illinois_floors_lie_below_the_truth():
    illinois = datasets.illinois()
    assert (len(illinois), illinois.district.nunique()) == (102, 9)
    assert (
        illinois[["lower", "lower_loose", "lower_tight"]].le(illinois.truth, axis=0).all(axis=None)
    )


def test_california_is_as_documented():
    counties = datasets.california()
    assert counties[["N", "n", "true_enroll_total"]].sum().tolist() == [6194, 200, 3_811_472]
    assert counties.direct_api00.isna().equals(counties.n == 0)
    assert (counties.se_api00 == 0).equals(counties.n == 1)
    assert (counties.api_stu_total < counties.true_enroll_total).all()


@pytest.mark.r
def test_california_is_what_its_script_derives():
    script = Path(__file__).parents[2] / "scripts" / "derive_california.R"
    printed = subprocess.run(["Rscript", script], capture_output=True, check=True).stdout
    pd.testing.assert_frame_equal(datasets.california(), pd.read_csv(io.BytesIO(printed)))


def test_the_tables_equal_independent_copies(shared):
    theirs = pd.read_csv(shared / "public-data" / "california_schools.csv")
    pd.testing.assert_frame_equal(datasets.california()[theirs.columns], theirs)
    theirs = pd.read_csv(shared / "public-data" / "milk.csv")
    np.testing.assert_array_equal(
        datasets.milk(), theirs[["MajorArea", "SmallArea", "ni", "yi", "SD", "CV"]]
    )

import pytest

from r_compare.cases.survey import DESIGNS, check_design


@pytest.mark.r
@pytest.mark.parametrize("design", DESIGNS)
def test_direct_estimates_equal_those_of_survey(design):
    check = check_design(design)
    assert check.passed, check

import numpy as np
import pandas as pd
import pytest

from r_compare import bridge

pytestmark = pytest.mark.r


def in_r(code, value):
    r = bridge.start_r().r
    return bridge.to_python(r(f"function(x) {code}")(bridge.to_r(value)))


def test_arrays_keep_their_layout():
    x = np.arange(24.0).reshape(2, 3, 4)
    np.testing.assert_array_equal(in_r("x", x), x)
    np.testing.assert_array_equal(in_r("x[2, 1, ]", x), x[1, 0])


def test_frames_text_and_missing_values():
    text = ['"); stop("run', "Doña Ana", None]
    frame = pd.DataFrame({"a name": text, "y": [1, np.nan, 3], "flag": [True, False, True]})
    back = in_r("list(text = x[1:2, 'a name'], missing = is.na(x), n = c(1L, NA))", frame)
    assert list(back["text"]) == text[:2]
    np.testing.assert_array_equal(back["missing"], frame.isna())
    np.testing.assert_array_equal(back["n"], [1, np.nan])

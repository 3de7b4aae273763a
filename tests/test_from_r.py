import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import pyfh

ROOT = Path(__file__).parents[1]
CHECKS = r"""
stopifnot(identical(estimates$county, counties$county))
stopifnot(identical(which(is.na(estimates$direct)), 6L))
stopifnot(identical(coefficients[[1]][3], "region[T.east]"))
stopifnot(isTRUE(all.equal(as.vector(tapply(bounded$estimate, counties$region, sum)), c(570, 690))))
write.csv(estimates, "estimates.csv", row.names = FALSE, fileEncoding = "UTF-8")
saveRDS(counties, "counties.rds")

gaps <- data.frame(text = c("NA", NA), flag = c(NA, FALSE), n = c(NA, 2L), x = c(1.5, NA),
                   f = factor(c(NA, "a"), c("b", "a")))
same <- reticulate::py_eval("lambda table: table.convert_dtypes()", convert = FALSE)
stopifnot(isTRUE(all.equal(pyfh_call(same, gaps), gaps)))

said <- function(formula, ...) tryCatch(
  pyfh_call(pyfh$FayHerriot, formula, counties, variance = "var.poor", area = "county"),
  condition = function(found) paste(class(found)[2], conditionMessage(found))
)
stopifnot(grepl("^warning .*those of log", said(log(poor) ~ 1)))
counties$region[2] <- NA
stopifnot(grepl("^error .*'region' is missing.*Brook", said(poor ~ region)))
"""


@pytest.mark.r
def test_the_page_runs_in_r_and_gives_what_python_gives(tmp_path):
    page = (ROOT / "docs/from-r.md").read_text("utf-8")
    code = "".join(re.findall(r"^```r\n(.*?)^```", page, re.DOTALL | re.MULTILINE))
    (tmp_path / "page.R").write_text(code + CHECKS, "utf-8")
    settings = {"RETICULATE_PYTHON": sys.executable, "PYTHONPATH": str(ROOT), "LC_ALL": "C.UTF-8"}
    done = subprocess.run(
        ["Rscript", "page.R"],
        cwd=tmp_path,
        env=os.environ | settings,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr

    counties = pyfh.read_table(tmp_path / "counties.rds")
    assert counties.region.cat.categories.tolist() == ["west", "east"]
    formula = "poor ~ log(benefit.rate) + region"
    model = pyfh.FayHerriot(formula, counties, variance="var.poor", area="county")
    written = pyfh.read_table(tmp_path / "estimates.csv", area="county").set_index("county")
    pd.testing.assert_frame_equal(written, model.sample(seed=1).estimates(), rtol=1e-12)

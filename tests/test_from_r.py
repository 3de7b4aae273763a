import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import pyfh

ROOT = Path(__file__).parents[1]
WITHOUT_THE_PACKAGE = r"""
source(reticulate::import("pyfh.r")$SCRIPT)

# Invented figures. Fenwick has no sample.
counties <- data.frame(
  county = c("Ashby", "Brook", "Côte", "Dunmore", "Elkton", "Fenwick",
             "Garnet", "Holt", "Irvin", "Jarrow", "Kelso", "NA"),
  poor = c(157L, 150L, 104L, 74L, 76L, NA, 53L, 79L, 55L, 184L, 128L, 68L),
  var.poor = c(272, 605, 552, 515, 253, NA, 408, 119, 335, 199, 538, 121),
  benefit.rate = c(21.1, 21.2, 15.3, 10.7, 6.1, 12.7, 13.2, 5.9, 6.0, 25.0, 18.0, 9.7),
  region = factor(rep(c("west", "east"), 6), levels = c("west", "east"))
)

model <- pyfh_call(pyfh$FayHerriot, poor ~ log(benefit.rate) + region, counties,
                   variance = "var.poor", area = "county")
fit <- pyfh_call(model$sample, draws = 1000, seed = 1)
estimates <- pyfh_call(fit$estimates)
coefficients <- pyfh_call(fit$summary)
known <- pyfh_call(pyfh$Constraints, lower = 0, total = c(west = 570, east = 690), by = "region")
model <- pyfh_call(pyfh$FayHerriot, poor ~ benefit.rate, counties,
                   se = sqrt(counties$var.poor), area = "county", constraints = known)
bounded <- pyfh_call(pyfh_call(model$sample, seed = 1)$estimates)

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


TYPES = r"""
source(reticulate::import("pyfh.r")$SCRIPT)
same <- reticulate::py_eval("lambda table: table", convert = FALSE)
typed <- data.frame(
  day = as.Date(c("2021-01-31", NA)), wave = ordered(c("low", "high"), c("low", "high")),
  time = as.POSIXct(c("2021-07-01 00:30", "2021-01-01 12:00"), tz = "Europe/Warsaw")
)
back <- pyfh_call(same, typed)
stopifnot(identical(back[1:2], typed[1:2]), identical(format(back$time), format(typed$time)))
whole <- transform(typed, day = structure(18628:18629, class = "Date"))
stopifnot(pyfh_call(same, whole)$day == whole$day)
typed$z <- scale(c(1, 3))
typed$answer <- structure(c(1, 98), na_range = c(97, 99), class = "haven_labelled_spss")
saveRDS(typed, "typed.rds")
stopifnot(identical(pyfh_call(same, typed)$answer, c(1, NA)))
big <- pyfh_call(same, readRDS(file.path(files, "q05_big_integers.rds")))
stopifnot(big$tract[1] == 17031010100, big$floor[1] == 2.793e10)

a <- read.csv(file.path(files, "q02_areas.csv"))
fit <- function(...) pyfh_call(pyfh_call(pyfh$FayHerriot, y ~ x, a, ...)$eblup)
rho <- function(nb) {
  effects <- list(pyfh_call(pyfh$SAR, nb))
  tail(pyfh_call(fit(se = "se", area = "fips", effects = effects)$summary)$mean, 1)
}
nb <- readRDS(file.path(files, "q21_nb.rds"))
W <- readRDS(file.path(files, "q24_matrix.rds"))
weights <- lapply(nb, function(others) rep(1 / length(others), length(others)))
listw <- structure(list(style = "W", neighbours = nb, weights = weights), class = c("listw", "nb"))
saveRDS(listw, "listw.rds")
forms <- list(nb, listw, "listw.rds", W, unname(W), as.data.frame(unname(W / rowSums(W))),
              Matrix::Matrix(W, sparse = TRUE), structure(nb, region.id = NULL))
stopifnot(abs(sapply(forms, rho) - 0.9587) < 1e-4)

errors <- function(v, area) pyfh_call(fit(variance = v, area = area)$estimates)$direct_se^2
by_row <- predict(lm(I(1 + x / 9) ~ x, a))
stopifnot(all.equal(errors(by_row, "fips"), unname(by_row)))
stopifnot(all.equal(errors(tapply(by_row, a$number, mean), "number"), unname(by_row)))
stopifnot(grepl("row numbers or its areas", try(errors(by_row, "number"), silent = TRUE)))

drawn <- function(model) pyfh_call(pyfh_call(model$sample, 200, seed = 1)$estimates)$estimate
known <- pyfh_call(pyfh$Constraints, total = c(y = sum(a$y)))
model <- pyfh_call(pyfh$FayHerriot, y ~ x, a, se = "se", constraints = known)
stopifnot(all.equal(sum(drawn(model)), sum(a$y)))

set.seed(1)
census <- data.frame(town = rep(1:6, 200), x = rnorm(1200))
records <- transform(census[1:120, ], y = exp(9 + x / 3 + town / 9 + rnorm(120, sd = 0.4)))
poor <- function(...) {
  drawn(pyfh_call(pyfh$UnitLevel, y ~ x, records, area = "town", census = census, ...))
}
line <- quantile(records$y, 0.5)
own <- poor(indicator = function(y) mean(y < line))
stopifnot(abs(poor(indicator = "headcount", line = line) - own) < 0.02)
"""


def run_r(code, folder):
    (folder / "page.R").write_text(code, "utf-8")
    settings = {"RETICULATE_PYTHON": sys.executable, "PYTHONPATH": str(ROOT), "LC_ALL": "C.UTF-8"}
    done = subprocess.run(
        ["Rscript", "page.R"], cwd=folder, env=os.environ | settings, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def test_the_r_package_has_pythons_arguments_and_help():
    generate = runpy.run_path(str(ROOT / "r/generate.py"))
    wanted = generate["files"]()
    stale = [path.name for path in generate["written_pages"]() if path not in wanted]
    for path, text in wanted.items():
        if not path.exists() or path.read_text("utf-8") != text:
            stale.append(path.name)
    assert not stale, "run `python r/generate.py`"


@pytest.mark.r
def test_rs_types_keep_their_meaning(tmp_path):
    run_r(f"files <- '{(ROOT / 'tests/io/files').as_posix()}'" + TYPES, tmp_path)
    table = pyfh.read_table(tmp_path / "typed.rds")
    assert table.time[0] == pd.Timestamp("2021-07-01 00:30") and table.wave.cat.ordered
    assert table.day.isna().tolist() == table.answer.isna().tolist() == [False, True]
    assert table.z.tolist() == pytest.approx([-(0.5**0.5), 0.5**0.5])


@pytest.mark.r
def test_pyfh_call_gives_what_python_gives(tmp_path):
    run_r(WITHOUT_THE_PACKAGE, tmp_path)

    counties = pyfh.read_table(tmp_path / "counties.rds")
    assert counties.region.cat.categories.tolist() == ["west", "east"]
    formula = "poor ~ log(benefit.rate) + region"
    model = pyfh.FayHerriot(formula, counties, variance="var.poor", area="county")
    written = pyfh.read_table(tmp_path / "estimates.csv", area="county").set_index("county")
    pd.testing.assert_frame_equal(written, model.sample(seed=1).estimates(), rtol=1e-12)


@pytest.mark.r
def test_the_page_runs_in_r(tmp_path, monkeypatch):
    """But for its installation, which .ci/readme-in-r runs."""
    subprocess.run(["R", "CMD", "INSTALL", "--no-docs", "-l", tmp_path, ROOT / "r"], check=True)
    monkeypatch.setenv("R_LIBS", str(tmp_path))
    page = (ROOT / "docs/from-r.md").read_text("utf-8")
    blocks = re.findall(r"^```r\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    code = "".join(block for block in blocks if "install" not in block)
    run_r(f"options(warn = 2)\npng('page%d.png')\n{code}", tmp_path)
    assert (
        len(list(tmp_path.glob("page*.png"))) == len(re.findall(r"^plot", code, re.MULTILINE)) > 0
    )

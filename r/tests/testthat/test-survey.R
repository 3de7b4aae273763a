skip_if_not_installed("survey")
data(api, package = "survey", envir = environment())
stratified <- survey::svydesign(~1, strata = ~stype, weights = ~pw, fpc = ~fpc, data = apistrat)
clustered <- survey::svydesign(~dnum, weights = ~pw, data = apiclus1)
two_stage <- survey::svydesign(~ dnum + snum, fpc = ~ fpc1 + fpc2, data = apiclus2)
calibrate <- function(design) survey::calibrate(design, ~api99, c(6194, 3914069))

test_that("designs give the survey package's estimates and standard errors", {
  set.seed(1)
  designs <- list(
    stratified, clustered, two_stage,
    subset(stratified, meals > 50), subset(clustered, meals > 60), subset(two_stage, meals > 30),
    survey::as.svrepdesign(clustered), survey::as.svrepdesign(stratified, mse = TRUE),
    subset(survey::as.svrepdesign(stratified, "bootstrap"), meals > 30),
    calibrate(survey::as.svrepdesign(stratified))
  )
  for (design in designs) {
    for (statistic in c("mean", "total")) {
      theirs <- if (statistic == "mean") survey::svymean else survey::svytotal
      expected <- survey::svyby(~api00, ~awards, design, theirs)
      ours <- direct_estimates(design, ~api00, area = ~awards, statistic = statistic)
      expect_equal(ours$direct, unname(coef(expected)))
      expect_equal(ours$se, unname(survey::SE(expected)))
    }
  }
})

test_that("a design whose errors would differ is refused", {
  expect_error(direct_estimates(calibrate(stratified), "api00", "awards"), "as.svrepdesign")
  expect_error(direct_estimates(stratified, "api00", "awards", weight = "pw"), "already gives weight")
})

test_that("a table of direct estimates tells the model what they are, as in Python", {
  counties <- direct_estimates(stratified, "api00", area = "cname")
  fit <- function(...) as.data.frame(fay_herriot(direct ~ 1, counties, se = "se", method = "integrate", ...))
  expect_equal(suppressWarnings(fit()), fit(statistic = "mean", size = "effective_size"))
})

test_that("a unit-level model takes a design for its records", {
  areas <- aggregate(api99 ~ cname, apipop, mean)
  areas$schools <- as.vector(table(apipop$cname)[areas$cname])
  fit <- function(records, ...) as.data.frame(
    unit_level(api00 ~ api99, records, "cname", areas = areas, population = "schools", seed = 1, ...)
  )
  expect_equal(fit(stratified), fit(apistrat, weight = "pw", strata = "stype"))

  jackknife <- survey::as.svrepdesign(clustered)
  records <- data.frame(apiclus1, w = unname(weights(jackknife, "analysis")))
  expect_equal(fit(jackknife), fit(records, weight = "pw", replicates = paste0("w.", 1:15),
                                   scale = jackknife$scale))
})

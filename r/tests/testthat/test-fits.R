milk <- pyfh_data("milk")
of_milk <- function(..., seed = 1) {
  fay_herriot(direct_est ~ factor(major_area), milk, se = "std_error", area = "small_area",
              seed = seed, ...)
}
fit <- of_milk()

# The value of Python code that knows nothing of R.
in_python <- function(code) {
  reticulate::py_run_string("import pyfh")
  unlist(reticulate::py_eval(sprintf("(%s).tolist()", code)))
}
MILK <- "pyfh.FayHerriot('direct_est ~ C(major_area)', pyfh.datasets.milk(), se='std_error')"

test_that("each method gives Python's numbers", {
  calls <- c(exact = "sample(seed=1)", gibbs = "sample(seed=1, method='gibbs')",
             integrate = "integrate()", reml = "eblup()", fh = "eblup('fh')")
  for (method in names(calls)) {
    expected <- in_python(sprintf("%s.%s.estimates(0.8).ci_low", MILK, calls[method]))
    expect_identical(as.data.frame(of_milk(method = method), level = 0.8)$ci_low, expected)
  }
  expect_identical(as.data.frame(fit)$small_area, milk$small_area)
  expect_error(of_milk(method = "reml", draws = 10), "makes no draws")
})

test_that("the EBLUP is that of REML written out", {
  x <- model.matrix(~ factor(major_area), milk)
  gls <- function(delta2) lm.wfit(x, milk$direct_est, 1 / (delta2 + milk$std_error^2))
  deviance <- function(delta2) with(gls(delta2), {
    sum(weights * residuals^2 - log(weights)) + determinant(crossprod(x, weights * x))$modulus
  })
  delta2 <- optimize(deviance, c(0, 1), tol = 1e-10)$minimum
  eblup <- of_milk(method = "reml")
  expect_equal(unname(coef(eblup)), unname(gls(delta2)$coefficients), tolerance = 1e-6)
  expect_equal(with(summary(eblup), mean[parameter == "delta2"]), delta2, tolerance = 1e-6)
})

test_that("posterior gets every draw, in its chain and under its name", {
  skip_if_not_installed("posterior")
  draws <- posterior::as_draws_array(fit)
  expected <- in_python(paste0(MILK, ".sample(seed=1).arrays['theta'][2, :, 4]"))
  expect_identical(as.vector(draws[, 3, "theta[5]"]), expected)
  means <- posterior::summarise_draws(fit, "mean")
  expect_equal(as.vector(means$mean[startsWith(means$variable, "beta")]), unname(coef(fit)))
  expect_error(posterior::as_draws_df(of_milk(method = "reml")), "no draws")
})

test_that("a fit prints, draws on R's device, and shows its members", {
  expect_output(print(fit), "43 areas.*delta2")
  file <- tempfile(fileext = ".pdf")
  pdf(file)
  plot(fit, "intervals")
  image <- grid::grid.get(grid::getNames())$raster
  dev.off()
  expect_gt(length(unique(as.vector(image))), 50)
  expect_true(fit$converged)
  expect_identical(dim(fit$arrays$theta), c(4L, 1000L, 43L))
  expect_identical(fit$estimates(level = 0.5), estimates(fit, 0.5))
  expect_s3_class(check(fit)$table, "data.frame")
  expect_true("converged" %in% utils::.DollarNames(fit))
})

test_that("fits go back into calls", {
  totals <- c(`4` = 13, `3` = 13.2, `2` = 8, `1` = 7)
  sums <- aggregate(benchmark(fit, totals, by = ~major_area), by = "major_area")
  expect_equal(sums$estimate, unname(totals[as.character(sums$major_area)]))
  flat <- fay_herriot(direct_est ~ 1, milk, se = "std_error", area = "small_area", seed = 1)
  expect_identical(compare(flat = flat, grouped = fit)[[1]], c("grouped", "flat"))
  shares <- derive(function(x) x / as.vector(apply(x, 1:2, sum)), fit)
  theta <- fit$arrays$theta
  expect_equal(shares$arrays$theta[2, 7, ], theta[2, 7, ] / sum(theta[2, 7, ]))
  expect_error(derive(function(x) stop("no such luck"), fit), "no such luck")
  out <- release(list(milk = fit), levels = "major_area", weights = list(milk = 1), round_to = 0.01)
  expect_identical(nrow(out$tables$major_area), 4L)
})

test_that("a fit is kept by save_fit, and says so after saveRDS", {
  file <- tempfile()
  save_fit(fit, file)
  expect_identical(as.data.frame(load_fit(file)), as.data.frame(fit))
  expect_error(summary(unserialize(serialize(fit, NULL))), "save_fit")
})

test_that("se is not taken for seed, and a batch runs in other processes", {
  fits <- fit_many(direct_est ~ 1, milk, each = "major_area", se = "std_error",
                   area = "small_area", method = "integrate", jobs = 2)
  alone <- fay_herriot(direct_est ~ 1, subset(milk, major_area == 4), se = "std_error",
                       method = "integrate")
  expect_equal(subset(as.data.frame(fits), major_area == 4)$estimate, as.data.frame(alone)$estimate)
})

test_that("an R function is an indicator", {
  set.seed(1)
  census <- data.frame(town = rep(1:6, 200), x = rnorm(1200))
  records <- transform(census[1:120, ], y = exp(9 + x / 3 + town / 9 + rnorm(120, sd = 0.4)))
  poor <- function(...) unit_level(y ~ x, records, "town", census = census, seed = 1, ...)
  line <- quantile(records$y, 0.5)
  own <- poor(indicator = function(y) mean(y < line))
  known <- poor(indicator = "headcount", line = line)
  expect_lt(max(abs(as.data.frame(own)$estimate - as.data.frame(known)$estimate)), 0.02)
  expect_gt(coef(known)[["x"]], 0)
})

test_that("a formula's dot and a horseshoe are as in Python", {
  illinois <- pyfh_data("illinois")[c("acres", "se", "corn", "soybeans")]
  ours <- fay_herriot(acres ~ ., illinois, se = "se", beta_prior = horseshoe(), seed = 1)
  expect_identical(unname(coef(ours)), in_python(paste(
    "pyfh.FayHerriot('acres ~ corn + soybeans', pyfh.datasets.illinois(), se='se',",
    "beta_prior=pyfh.Horseshoe()).sample(seed=1).summary()['mean'][:3]"
  )))
})

test_that("neighbours come as sf, nb or a matrix, and an sf object is a table and a map", {
  skip_if_not_installed("spdep")
  nc <- sf::st_read(system.file("shape/nc.shp", package = "sf"), quiet = TRUE)
  nc$rate <- 1000 * nc$SID74 / nc$BIR74
  spatial <- function(neighbours) {
    fay_herriot(rate ~ 1, nc, variance = 2000 / nc$BIR74, area = "NAME",
                effects = sar(neighbours), method = "reml")
  }
  nb <- spdep::poly2nb(nc)
  expected <- summary(spatial(nb))
  expect_gt(tail(expected$mean, 1), 0.3)
  for (form in list(nc, spdep::nb2listw(nb), unname(spdep::nb2mat(nb)))) {
    expect_equal(summary(spatial(form)), expected, tolerance = 1e-6)
  }
  pdf(NULL)
  plot_map(spatial(nb), nc)
  expect_length(grid::getNames(), 1)
  dev.off()
  joined <- to_sf(spatial(nb), nc)
  expect_identical(joined$estimate, as.data.frame(spatial(nb))$estimate)
  expect_equal(sf::st_coordinates(joined), sf::st_coordinates(nc))
  reversed <- to_sf(spatial(nb), nc, table = publish(spatial(nb))[100:1, ])
  expect_identical(reversed$FIPS, rev(nc$FIPS))
  expect_true(sf::st_crs(joined) == sf::st_crs(nc))
})

test_that("pyfh's warnings and errors are R's", {
  expect_warning(of_milk(draws = 20, method = "gibbs"), "not converged")
  expect_error(fay_herriot(direct_est ~ absent, milk, se = "std_error"), "absent")
})

test_that("install_pyfh takes a path, and never a name for pip to look up", {
  expect_error(install_pyfh("pyfh"), "not a clone")
})

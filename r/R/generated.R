# Written by r/generate.py from the Python package: do not edit.

ar1 <- function(rho = NULL, common = TRUE, span = NULL) {
  invoke(pyfh$AR1, supplied())
}

bym2 <- function(neighbours, key = NULL, subset = FALSE) {
  invoke(pyfh$BYM2, supplied())
}

constraints <- function(lower = NULL, upper = NULL, total = NULL,
    total_se = NULL, max_total = NULL, weights = NULL, by = NULL,
    restrict = "bounds") {
  invoke(pyfh$Constraints, supplied())
}

correlated_term <- function(name, groups, covariate, slope) {
  invoke(pyfh$CorrelatedTerm, supplied())
}

fay_herriot <- function(formula, data, constraints = NULL, keep_totals = FALSE,
    area = NULL, time = NULL, se = NULL, variance = NULL, cv = NULL, moe = NULL,
    moe_level = 0.9, zero_se = NULL, statistic = NULL, size = NULL,
    population = NULL, exposure = NULL, total_from = NULL, likelihood = NULL,
    smooth = NULL, transform = NULL, effect_scale = NULL, prior = NULL,
    beta_prior = NULL, fill = NULL, nested_in = NULL, tau_prior = NULL,
    df = NULL, residual = NULL, covariate_se = NULL, effects = NULL,
    error_correlation = NULL, error_covariance = NULL, draws = 1000, chains = 4,
    seed = NULL, method = NULL, burn = NULL, thin = NULL, sweeps = NULL,
    threads = NULL, progress = NULL, time_limit = 900) {
  fit_model(pyfh$FayHerriot, supplied())
}

half_cauchy <- function(scale) {
  invoke(pyfh$HalfCauchy, supplied())
}

horseshoe <- function(scale = NULL, slab = NULL) {
  invoke(pyfh$Horseshoe, supplied())
}

inverse_gamma <- function(shape, rate) {
  invoke(pyfh$InverseGamma, supplied())
}

normal <- function(mean, sd = NULL, cov = NULL) {
  invoke(pyfh$Normal, supplied())
}

random_walk <- function(common = TRUE, span = NULL) {
  invoke(pyfh$RandomWalk, supplied())
}

sar <- function(neighbours, key = NULL, subset = FALSE) {
  invoke(pyfh$SAR, supplied())
}

shrinkage <- function(scale = NULL) {
  invoke(pyfh$Shrinkage, supplied())
}

student_t <- function(df = NULL) {
  invoke(pyfh$StudentT, supplied())
}

unit_level <- function(formula, records, area, areas = NULL, population = NULL,
    census = NULL, count = NULL, statistic = NULL, weight = NULL, strata = NULL,
    cluster = NULL, replicates = NULL, replicate_method = NULL, fay_rho = NULL,
    scale = NULL, rscales = NULL, indicator = NULL, line = NULL, persons = NULL,
    quantile = NULL, shift = NULL, forest = FALSE, constraints = NULL,
    prior = NULL, beta_prior = NULL, fill = NULL, nested_in = NULL,
    tau_prior = NULL, residual = NULL, time = NULL, effects = NULL,
    error_correlation = NULL, draws = 1000, chains = 4, seed = NULL,
    method = NULL, burn = NULL, thin = NULL, sweeps = NULL, threads = NULL,
    progress = NULL, time_limit = 900) {
  fit_model(pyfh$UnitLevel, with_design(supplied(), names(formals(unit_level))))
}

combine <- function(fits, each = "table", zeros = NULL) {
  invoke(pyfh$combine, supplied())
}

compare <- function(...) {
  invoke(pyfh$compare, gathered(supplied()))
}

derive <- function(fun, ..., name = NULL, bounded = TRUE) {
  invoke(pyfh$derive, supplied(), c("fun"))
}

direct_estimates <- function(records, value, area, weight, statistic = "mean",
    denominator = NULL, strata = NULL, cluster = NULL, fpc = NULL, areas = NULL,
    auxiliary_means = NULL, population = NULL, subset = NULL,
    single_unit = "refuse", replicates = NULL, replicate_method = NULL,
    fay_rho = NULL, replicate_centre = NULL, scale = NULL, rscales = NULL) {
  invoke(pyfh$direct_estimates, with_design(supplied(), names(formals(direct_estimates))))
}

fit_many <- function(formula, data, each, ..., seed = NULL, method = NULL,
    benchmark = NULL, aggregate = NULL, change = NULL, above = NULL,
    level = 0.95, max_cv = NULL, round_to = NULL, disclose = FALSE, keep = NULL,
    folder = NULL, save = NULL, report = NULL, report_options = NULL,
    jobs = NULL, cluster = NULL, scheduler = NULL, progress = NULL) {
  invoke(pyfh$fit_many, supplied())
}

load_fit <- function(path) {
  invoke(pyfh$load, supplied())
}

read_table <- function(path, area = NULL, join = NULL, add_areas = FALSE,
    text = NULL, numbers = NULL, missing = NULL, decimal = NULL,
    separator = NULL, sheet = NULL, encoding = NULL, each = NULL,
    leave_out = NULL, keep_totals = FALSE) {
  invoke(pyfh$read_table, supplied())
}

release <- function(fits, levels = NULL, by = NULL, ratios = NULL,
    weights = NULL, add = NULL, round_to = NULL, publish = NULL, max_cv = 30,
    level = 0.95, names = NULL, other = NULL, disclose = FALSE) {
  invoke(pyfh$release, supplied())
}

write_table <- function(table, path) {
  invoke(pyfh$write_table, supplied())
}

aggregate.pyfh_fit <- function(x, by = NULL, weights = NULL, average = FALSE,
    level = 0.95, ...) {
  invoke(member(x, "aggregate"), supplied()[-1])
}

benchmark <- function(fit, total, method = "ratio", weights = NULL, by = NULL,
    se = NULL, at_most = NULL, at_least = NULL) {
  invoke(member(fit, "benchmark"), supplied()[-1])
}

by_group <- function(fit, by = NULL, weights = NULL, average = NULL) {
  invoke(member(fit, "by"), supplied()[-1])
}

change <- function(fit, start, end, level = 0.95) {
  invoke(member(fit, "change"), supplied()[-1])
}

check <- function(fit, neighbours = NULL) {
  invoke(member(fit, "check"), supplied()[-1])
}

covariates <- function(fit, level = 0.95) {
  invoke(member(fit, "covariates"), supplied()[-1])
}

difference <- function(fit, first, second, level = 0.95) {
  invoke(member(fit, "difference"), supplied()[-1])
}

districts <- function(fit, weights = NULL, average = FALSE, level = 0.95) {
  invoke(member(fit, "districts"), supplied()[-1])
}

estimates <- function(fit, level = 0.95) {
  invoke(member(fit, "estimates"), supplied()[-1])
}

plot.pyfh_fit <- function(x, kind = NULL, names = NULL, time = NULL,
    response = NULL, areas = NULL, ...) {
  invoke(member(x, "plot"), supplied()[-1])
}

plot_autocorrelation <- function(fit, names = NULL) {
  invoke(member(fit, "plot_autocorrelation"), supplied()[-1])
}

plot_density <- function(fit, names = NULL) {
  invoke(member(fit, "plot_density"), supplied()[-1])
}

plot_map <- function(fit, geojson, key = NULL, column = "estimate", time = NULL,
    response = NULL) {
  invoke(member(fit, "plot_map"), supplied()[-1])
}

plot_pairs <- function(fit, names = NULL) {
  invoke(member(fit, "plot_pairs"), supplied()[-1])
}

plot_running_mean <- function(fit, names = NULL) {
  invoke(member(fit, "plot_running_mean"), supplied()[-1])
}

plot_trace <- function(fit, names = NULL) {
  invoke(member(fit, "plot_trace"), supplied()[-1])
}

probability_above <- function(fit, threshold) {
  invoke(member(fit, "probability_above"), supplied()[-1])
}

publish <- function(fit, max_cv = 30, round_to = NULL, level = 0.95,
    at_most = NULL, disclose = FALSE) {
  invoke(member(fit, "publish"), supplied()[-1])
}

ranks <- function(fit, by = NULL, level = 0.95, ascending = FALSE) {
  invoke(member(fit, "ranks"), supplied()[-1])
}

report <- function(fit, path, title = NULL, names = NULL, by = NULL,
    weights = NULL, max_cv = 30, level = 0.95, source = NULL, geojson = NULL,
    key = NULL, neighbours = NULL, round_to = NULL, disclose = FALSE) {
  invoke(member(fit, "report"), supplied()[-1])
}

save_fit <- function(fit, path, data = NULL) {
  invoke(member(fit, "save"), supplied()[-1])
}

thinned <- function(fit, draws) {
  invoke(member(fit, "thinned"), supplied()[-1])
}

to_sf <- function(fit, geojson, key = NULL, table = NULL) {
  invoke(member(fit, "to_geodataframe"), supplied()[-1])
}

# Spatial and temporal models in TMB and glmmTMB.

# Compiles the template once for each `key`, and loads it.
load_template <- function(template, key) {
  folder <- file.path(tools::R_user_dir("pyfh", "cache"), paste0("tmb-", key))
  copy <- file.path(folder, basename(template))
  library <- TMB::dynlib(tools::file_path_sans_ext(copy))
  if (!file.exists(library)) {
    dir.create(folder, recursive = TRUE, showWarnings = FALSE)
    file.copy(template, copy, overwrite = TRUE)
    TMB::compile(copy, "-O2 -g0 -w", safebounds = FALSE, framework = "TMBad")
  }
  dyn.load(library)
  TRUE
}

# The precision of an intrinsic CAR, times the `scale` that makes its typical variance 1.
car_precision <- function(from, to, scale) {
  graph <- Matrix::sparseMatrix(c(from, to), c(to, from), x = 1)
  scale * (Matrix::Diagonal(x = Matrix::rowSums(graph)) - graph)
}

# The parameters, and by name the mode and sd of each random effect. With beta random, it is REML.
tmb_fit <- function(name, data, random, fixed) {
  model <- TMB::MakeADFun(data, c(random, fixed), random = names(random), DLL = name, silent = TRUE)
  best <- nlminb(model$par, model$fn, model$gr)
  report <- TMB::sdreport(model, best$par)
  effects <- names(report$par.random)
  list(
    fixed = as.list(best$par), mode = split(unname(report$par.random), effects),
    sd = split(sqrt(report$diag.cov.random), effects)
  )
}

# `X` has no intercept. Counts have `trials`, and Gaussian estimates a `variance`.
tmb_bym2 <- function(y, X, from, to, scale, variance = numeric(), trials = numeric()) {
  data <- list(y = y, variance = variance, trials = trials, X = X, Q = car_precision(from, to, scale))
  counts <- length(trials) > 0
  rough <- if (counts) qlogis((y + 0.5) / (trials + 1)) else y
  random <- list(beta = numeric(ncol(X)), shared = rough, eta = if (counts) rough else numeric())
  start <- log(sd(rough) / 3)
  fit <- tmb_fit("bym2", data, random, list(log_sd_shared = start, log_sd_own = start))
  if (counts) {
    p <- plogis(fit$mode$eta)
    return(list(estimate = p, sd = p * (1 - p) * fit$sd$eta))
  }
  shrinkage <- variance / (variance + exp(2 * fit$fixed$log_sd_own))
  list(
    estimate = y + shrinkage * (fit$mode$shared - y),
    sd = sqrt((shrinkage * fit$sd$shared)^2 + (1 - shrinkage) * variance)
  )
}

tmb_space_time <- function(y, variance, X, from, to, scale) {
  data <- list(y = y, se = sqrt(variance), X = X, Q = car_precision(from, to, scale))
  n <- nrow(data$Q)
  random <- list(
    beta = numeric(ncol(X)), u = numeric(n), area = numeric(n), walk = numeric(length(y) / n - 1),
    theta = y
  )
  start <- log(sd(y) / 3)
  fixed <- list(
    log_sd_shared = start, log_sd_own = start, log_sd_time = start, log_sd_walk = start, z = 0.5
  )
  fit <- tmb_fit("space_time", data, random, fixed)
  list(estimate = fit$mode$theta, sd = fit$sd$theta)
}

# The next two fit by REML, and give the predictions but not their errors.
tmb_sar <- function(y, se, X, from, to) {
  n <- length(y)
  graph <- Matrix::sparseMatrix(c(from, to), c(to, from), x = 1, dims = c(n, n))
  degree <- pmax(Matrix::rowSums(graph), 1)
  degrees <- Matrix::sparseMatrix(1:n, 1:n, x = degree)
  data <- list(y = y, se = se, X = X, W = graph / degree, degrees = degrees, graph = graph)
  start <- list(beta = numeric(ncol(X)), u = numeric(n), log_sd = log(sd(y) / 2), z = 0.5)
  model <- TMB::MakeADFun(data, start, random = c("beta", "u"), DLL = "sar", silent = TRUE)
  nlminb(model$par, model$fn, model$gr)
  best <- model$env$parList(par = model$env$last.par.best)
  drop(X %*% best$beta + best$u)
}

glmmtmb_rao_yu <- function(panel) {
  panel$time <- factor(panel$year)
  # In this version the Gaussian dispersion is the variance, so its log is fixed at that of `var`.
  fit <- glmmTMB::glmmTMB(
    y ~ x1 + (1 | area) + ar1(0 + time | area), panel,
    dispformula = ~ 0 + log(var), start = list(betad = 1), map = list(betad = factor(NA)),
    REML = TRUE, se = FALSE
  )
  best <- fit$obj$env$parList(fit$fit$par, fit$fit$parfull)
  as.numeric(glmmTMB::getME(fit, "X") %*% best$beta + glmmTMB::getME(fit, "Z") %*% best$b)
}

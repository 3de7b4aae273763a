# Spatial and temporal models by REML. Both give the predictions, but not their errors.

# Compiles the template once for each `key`, and loads it.
load_sar <- function(template, key) {
  folder <- file.path(tools::R_user_dir("pyfh", "cache"), paste0("tmb-", key))
  library <- TMB::dynlib(file.path(folder, "sar"))
  if (!file.exists(library)) {
    dir.create(folder, recursive = TRUE, showWarnings = FALSE)
    file.copy(template, folder, overwrite = TRUE)
    TMB::compile(file.path(folder, "sar.cpp"), "-O2 -g0 -w", safebounds = FALSE, framework = "TMBad")
  }
  dyn.load(library)
  TRUE
}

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

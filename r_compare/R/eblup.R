# The EBLUP from metafor, where the Fay-Herriot model is a random-effects meta-regression.

eblup <- function(y, X, s2, method, threshold = 1e-5) {
  fit <- metafor::rma(
    y, s2, mods = X, intercept = FALSE, method = method,
    control = list(threshold = threshold, tol = threshold, maxiter = 1000)
  )
  list(theta = metafor::blup(fit)$pred, beta = drop(fit$beta), delta2 = fit$tau2)
}

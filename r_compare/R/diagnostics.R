# The diagnostics of posterior and coda for each quantity of draws shaped (chain, draw, quantity).

diagnose <- function(draws) {
  each <- function(statistic) apply(draws, 3, function(x) statistic(t(x)))
  list(
    rhat = each(posterior::rhat),
    ess_bulk = each(posterior::ess_bulk),
    ess_tail = each(posterior::ess_tail),
    mcse_mean = each(posterior::mcse_mean),
    ess_spectral = each(function(x) sum(coda::effectiveSize(x))),
    geweke = each(function(x) coda::geweke.diag(x)$z)
  )
}

rhat_ess <- function(draws) {
  apply(draws, 3, function(x) c(posterior::rhat(t(x)), posterior::ess_bulk(t(x))))
}

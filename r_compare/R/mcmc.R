# Random-walk Metropolis from the packages mcmc and MCMCpack, on densities written in R.

log_densities <- list(
  gaussian = local({
    precision <- solve(0.9^abs(outer(1:10, 1:10, "-")))
    function(x) -0.5 * sum(x * (precision %*% x))
  }),
  rosenbrock = function(x) -((1 - x[1])^2 + 100 * (x[2] - x[1]^2)^2) / 20
)
# R's own compiler passes over functions this small.
log_densities <- lapply(log_densities, compiler::cmpfun)

# One chain from each row of `starts`, as an array (chain, draw, parameter).
each_chain <- function(starts, run) {
  chains <- lapply(seq_len(nrow(starts)), function(i) run(starts[i, ]))
  aperm(simplify2array(chains), c(3, 1, 2))
}

with_metrop <- function(target, starts, step, draws, thin) {
  root <- t(chol(step))
  each_chain(starts, function(start) {
    mcmc::metrop(log_densities[[target]], start, draws, nspac = thin, scale = root)$batch
  })
}

with_mcmcpack <- function(target, starts, step, draws, thin) {
  each_chain(starts, function(start) {
    # It always prints its acceptance rate, and has a generator of its own.
    capture.output(chain <- MCMCpack::MCMCmetrop1R(
      log_densities[[target]], start,
      burnin = 0, mcmc = draws * thin, thin = thin, V = step, seed = sample.int(1e9, 1)
    ))
    matrix(chain, draws)
  })
}

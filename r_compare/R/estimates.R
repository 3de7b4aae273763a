# From the Illinois data frame to the table of estimates, with one of the Gibbs samplers.

estimates <- function(data, sampler) {
  X <- model.matrix(~ corn + soybeans, data)
  theta <- sampler(data$acres, X, data$se^2, draws = 4000, burn = 200, thin = 1)$theta
  estimate <- colMeans(theta)
  sd <- apply(theta, 2, sd)
  interval <- apply(theta, 2, quantile, c(0.025, 0.975), names = FALSE)
  data.frame(
    county = data$county, direct = data$acres, direct_se = data$se, estimate, sd,
    cv = 100 * sd / estimate, ci_low = interval[1, ], ci_high = interval[2, ]
  )
}

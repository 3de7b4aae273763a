# Stage one of restrict="prior": Metropolis-Hastings on x = (beta, log delta2).
#
# `model` holds y, X, s2, lower and total, the normal prior of beta (beta_mean, beta_precision) and
# the scale of the shrinkage prior on delta2. `proposal` is a multivariate t: centre, root and df.

# For N(u, 1) given that it is positive: log(Phi(u)) + u^2 / 2, and the first three cumulants.
# Far in the tail the direct formulas cancel, and their series take over.
positive_normal <- function(u) {
  log_e <- pnorm(u, log.p = TRUE) + u * u / 2
  hazard <- exp(-log_e) / sqrt(2 * pi)
  mean <- u + hazard
  variance <- 1 - hazard * mean
  third <- hazard * (mean * mean - variance)
  far <- u < -30
  if (any(far)) {
    q <- 1 / u[far]^2
    log_e[far] <- log((1 - q * (1 - q * (3 - 15 * q))) / (-u[far] * sqrt(2 * pi)))
    mean[far] <- (1 - q * (2 - q * (10 - 74 * q))) / -u[far]
    variance[far] <- q * (1 - q * (6 - q * (50 - 518 * q)))
    third[far] <- 2 * q * (1 - 12 * q) / -u[far]
  }
  list(log_e = log_e, mean = mean, variance = variance, third = third)
}

# The cumulant function of the summed excesses, but for a constant, and three derivatives.
cumulants_at_once <- function(z, s, t) {
  area <- positive_normal(z + s * t)
  c(sum(area$log_e), sum(s * area$mean), sum(s * s * area$variance), sum(s * s * s * area$third))
}

cumulants_by_area <- function(z, s, t) {
  k <- numeric(4)
  for (i in seq_along(z)) {
    area <- positive_normal(z[i] + s[i] * t)
    k <- k + c(area$log_e, s[i] * area$mean, s[i]^2 * area$variance, s[i]^3 * area$third)
  }
  k
}

# log P(theta >= lower, sum(theta) <= total) for independent N(m, s^2), by the saddlepoint r*.
log_region <- function(m, s, lower, total, cumulants = cumulants_at_once) {
  z <- (m - lower) / s
  room <- total - sum(lower)
  k <- origin <- cumulants(z, s, 0)
  above_floors <- origin[1] - sum(z * z) / 2
  if (room - k[2] > 20 * sqrt(k[3])) return(above_floors)
  # Halley's method within a bracket, until close enough for a series to take the last step.
  t <- 0
  low <- -Inf
  high <- Inf
  for (iteration in 1:300) {
    gap <- k[2] - room
    if (gap * gap < 4e-4 * k[3]) break
    if (gap > 0) high <- t else low <- t
    t <- t - gap / max(k[3] - gap * k[4] / k[3] / 2, 0.02 * k[3])
    if (t <= low || t >= high) t <- (low + high) / 2
    k <- cumulants(z, s, t)
  }
  step <- -gap / k[3] - (gap / k[3])^2 * k[4] / k[3] / 2
  gain <- t * room - k[1] + origin[1] + step * step * (k[3] / 2 + step * k[4] / 3)
  variance <- k[3] + k[4] * step
  v <- (t + step) * sqrt(variance)
  w <- sign(v) * sqrt(2 * abs(gain))
  # Near v = 0 the correction is 0 / 0, and its limit takes over.
  correction <- if (abs(v) < 0.05) k[4] / (6 * variance^1.5) else log(v / w) / w
  above_floors + pnorm(w + correction, log.p = TRUE)
}

log_posterior <- function(x, model, cumulants = cumulants_at_once) {
  p <- length(x) - 1
  beta <- x[1:p]
  delta2 <- exp(x[p + 1])
  fitted <- drop(model$X %*% beta)
  v <- model$s2 + delta2
  r <- model$y - fitted
  gap <- beta - model$beta_mean
  lambda <- delta2 / v
  x[p + 1] - 2 * log(model$scale + delta2) - sum(gap * (model$beta_precision %*% gap)) / 2 -
    sum(log(v) + r * r / v) / 2 +
    log_region(fitted + lambda * r, sqrt(lambda * model$s2), model$lower, model$total, cumulants) -
    log_region(fitted, rep(sqrt(delta2), length(v)), model$lower, model$total, cumulants)
}

metropolis_with <- function(cumulants, model, proposal, draws, burn, thin) {
  d <- length(proposal$centre)
  x <- proposal$centre
  # The weight is the log of the posterior over the proposal.
  weight <- log_posterior(x, model, cumulants)
  out <- matrix(0, draws, d)
  for (step in seq_len(burn + draws * thin)) {
    noise <- rnorm(d) / sqrt(rchisq(1, proposal$df) / proposal$df)
    candidate <- proposal$centre + drop(proposal$root %*% noise)
    new_weight <- log_posterior(candidate, model, cumulants) +
      (proposal$df + d) / 2 * log1p(sum(noise * noise) / proposal$df)
    if (log(runif(1)) < new_weight - weight) {
      x <- candidate
      weight <- new_weight
    }
    if (step > burn && (step - burn) %% thin == 0) out[(step - burn) / thin, ] <- x
  }
  list(beta = out[, -d, drop = FALSE], delta2 = exp(out[, d]))
}

metropolis_loops <- function(...) metropolis_with(cumulants_by_area, ...)
metropolis_vectorised <- function(...) metropolis_with(cumulants_at_once, ...)

# The model with pyfh's default priors for it.
constrained_model <- function(y, X, s2, lower, total) {
  ols <- lm.fit(X, y)
  list(
    y = y, X = X, s2 = s2, lower = lower, total = total, scale = median(s2),
    beta_mean = unname(ols$coefficients),
    beta_precision = crossprod(X) / (nrow(X) * sum(ols$residuals^2) / ols$df.residual)
  )
}

# Fit the t proposal to a random-walk pilot, each round of which learns from the one before.
fit_proposal <- function(model, density = log_posterior, rounds = c(400, 600, 1000)) {
  residuals <- model$y - model$X %*% model$beta_mean
  n <- length(residuals)
  x <- c(model$beta_mean, log(mean(residuals^2)))
  d <- length(x)
  covariance <- diag(c(rep(0, d - 1), 2 / n))
  covariance[-d, -d] <- solve(model$beta_precision) / n
  current <- density(x, model)
  for (steps in rounds) {
    root <- t(chol(covariance)) * 2.38 / sqrt(d)
    path <- matrix(0, steps, d)
    for (step in seq_len(steps)) {
      candidate <- x + drop(root %*% rnorm(d))
      value <- density(candidate, model)
      if (log(runif(1)) < value - current) {
        x <- candidate
        current <- value
      }
      path[step, ] <- x
    }
    covariance <- cov(path) + covariance / 100
  }
  list(centre = colMeans(path), root = t(chol(covariance)), df = 5)
}

# Both stages, given the three compiled functions of constrained.cpp.
both_stages <- function(model, density, metropolis, theta, draws, burn, thin, sweeps) {
  chain <- metropolis(model, fit_proposal(model, density), draws, burn, thin)
  c(chain, theta(model, chain$beta, chain$delta2, sweeps))
}

# The Gibbs sampler of Chen, Nandram and Cruze (2019), with flat priors on beta and delta.
# Both versions factor X'X once, and return draws with the iteration first.

gibbs_with <- function(draw_theta, y, X, s2, draws, burn, thin) {
  n <- nrow(X)
  p <- ncol(X)
  covariance <- solve(crossprod(X))
  project <- covariance %*% t(X)
  root <- t(chol(covariance))
  beta <- drop(project %*% y)
  fitted <- drop(X %*% beta)
  delta2 <- mean((y - fitted)^2)
  thetas <- matrix(0, n, draws)
  betas <- matrix(0, p, draws)
  delta2s <- numeric(draws)
  for (step in seq_len(burn + draws * thin)) {
    theta <- draw_theta(y, s2, fitted, delta2)
    beta <- project %*% theta + sqrt(delta2) * (root %*% rnorm(p))
    fitted <- drop(X %*% beta)
    delta2 <- sum((theta - fitted)^2) / 2 / rgamma(1, (n - 1) / 2)
    if (step > burn && (step - burn) %% thin == 0) {
      kept <- (step - burn) / thin
      thetas[, kept] <- theta
      betas[, kept] <- beta
      delta2s[kept] <- delta2
    }
  }
  list(theta = t(thetas), beta = t(betas), delta2 = delta2s)
}

theta_by_area <- function(y, s2, fitted, delta2) {
  theta <- numeric(length(y))
  for (i in seq_along(y)) {
    lambda <- delta2 / (delta2 + s2[i])
    theta[i] <- rnorm(1, fitted[i] + lambda * (y[i] - fitted[i]), sqrt(lambda * s2[i]))
  }
  theta
}

theta_at_once <- function(y, s2, fitted, delta2) {
  lambda <- delta2 / (delta2 + s2)
  rnorm(length(y), fitted + lambda * (y - fitted), sqrt(lambda * s2))
}

gibbs_loops <- function(...) gibbs_with(theta_by_area, ...)
gibbs_vectorised <- function(...) gibbs_with(theta_at_once, ...)

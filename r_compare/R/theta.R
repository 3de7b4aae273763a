# Stage two of restrict="prior": theta for each draw of (beta, delta2), by sweeps of
# single-area Gibbs updates from a point inside the region. `model` is that of metropolis.R.

# N(0, 1) between a and b, by rejection from a uniform, normal or exponential envelope.
truncated_normal <- function(a, b) {
  if (b < -a) return(-truncated_normal(-b, -a))
  nearest <- max(a, 0)
  if ((b - a) * max(a, 0.5) < 1) {
    repeat {
      x <- runif(1, a, b)
      if (2 * rexp(1) > x * x - nearest * nearest) return(x)
    }
  }
  if (a < 0.3) {
    repeat {
      x <- rnorm(1)
      if (a >= 0) x <- abs(x)
      if (x >= a && x <= b) return(x)
    }
  }
  rate <- (a + sqrt(a * a + 4)) / 2
  repeat {
    x <- a + rexp(1) / rate
    if (x <= b && 2 * rexp(1) > (x - rate)^2) return(x)
  }
}

# The means and sds of theta without the constraints, with a row for each draw, and a start.
conditionals <- function(model, beta, delta2) {
  by_area <- function(x) matrix(x, length(delta2), length(x), byrow = TRUE)
  fitted <- tcrossprod(beta, model$X)
  lambda <- delta2 / (delta2 + by_area(model$s2))
  share <- (model$total - sum(model$lower)) / (length(model$y) + 1)
  list(
    m = fitted + lambda * (by_area(model$y) - fitted), s = sqrt(lambda * by_area(model$s2)),
    theta = by_area(model$lower + share), slack = share
  )
}

theta_loops <- function(model, beta, delta2, sweeps) {
  given <- conditionals(model, beta, delta2)
  out <- given$theta
  lower <- model$lower
  for (draw in seq_along(delta2)) {
    m <- given$m[draw, ]
    s <- given$s[draw, ]
    theta <- out[draw, ]
    slack <- given$slack
    for (sweep in seq_len(sweeps)) {
      for (i in seq_along(theta)) {
        upper <- theta[i] + slack
        theta[i] <- m[i] + s[i] * truncated_normal((lower[i] - m[i]) / s[i], (upper - m[i]) / s[i])
        slack <- upper - theta[i]
      }
    }
    out[draw, ] <- theta
  }
  list(theta = out)
}

# Each area depends on the one before, but the draws do not, so this version updates an area in all
# draws at once. Inversion suits vectors better than rejection; logs keep it right in the tail.
theta_vectorised <- function(model, beta, delta2, sweeps) {
  given <- conditionals(model, beta, delta2)
  theta <- given$theta
  slack <- given$slack
  above <- function(x, m, s) pnorm(x, m, s, lower.tail = FALSE, log.p = TRUE)
  log_a <- above(rep(model$lower, each = nrow(theta)), given$m, given$s)
  dim(log_a) <- dim(theta)
  for (sweep in seq_len(sweeps)) {
    for (i in seq_len(ncol(theta))) {
      m <- given$m[, i]
      s <- given$s[, i]
      a <- log_a[, i]
      upper <- theta[, i] + slack
      log_u <- a + log1p(runif(length(m)) * expm1(above(upper, m, s) - a))
      value <- qnorm(log_u, m, s, lower.tail = FALSE, log.p = TRUE)
      theta[, i] <- value
      slack <- upper - value
    }
  }
  list(theta = theta)
}

# From direct estimates to what the model sees: unsampled areas, transforms and smoothed variances.

TRANSFORMS <- list(
  none = list(forward = identity, back = identity, range = c(-Inf, Inf), se = function(y, se, n) se),
  log = list(forward = log, back = exp, range = c(0, Inf), se = function(y, se, n) se / y),
  logit = list(
    forward = qlogis, back = plogis, range = c(0, 1), se = function(y, se, n) se / (y * (1 - y))
  ),
  arcsine = list(
    forward = function(y) asin(sqrt(y)), back = function(x) sin(pmin(pmax(x, 0), pi / 2))^2,
    range = c(0, 1), se = function(y, se, n) 0.5 / sqrt(n)
  )
)

back <- function(transform) TRANSFORMS[[transform]]$back

# `smooth` is "pooled", or the design of a gamma regression.
smoothed <- function(s2, size, smooth) {
  if (is.character(smooth)) {
    used <- !is.na(s2) & size > 1
    return(sum((size^2 * s2)[used]) / sum(size[used] - 1) / size)
  }
  weight <- if (is.null(size)) rep(1, length(s2)) else size - 1
  response <- if (is.null(size)) s2 else s2 * size / weight
  used <- which(s2 > 0 & weight > 0)
  fit <- glm.fit(smooth[used, , drop = FALSE], response[used], weight[used],
                 family = Gamma("log"), control = list(epsilon = 1e-14, maxit = 200))
  exp(drop(smooth %*% replace(fit$coefficients, is.na(fit$coefficients), 0)))
}

prepare <- function(y, se, lower, upper, zero_se, transform, size = NULL, smooth = NULL) {
  g <- TRANSFORMS[[transform]]
  if (zero_se == "unsampled") y[se %in% 0] <- NA
  noisy <- !is.na(y) & !(zero_se == "exact" & se %in% 0)
  se[noisy] <- g$se(y[noisy], se[noisy], size[noisy])
  if (is.matrix(smooth)) smooth <- smooth[noisy, , drop = FALSE]
  if (!is.null(smooth)) se[noisy] <- sqrt(smoothed(se[noisy]^2, size[noisy], smooth))
  se[is.na(y)] <- NA
  bound <- function(x) {
    inside <- x >= g$range[1] & x <= g$range[2]
    replace(ifelse(x < g$range[1], -Inf, Inf), inside, g$forward(x[inside]))
  }
  data.frame(y = g$forward(y), se, lower = bound(lower), upper = bound(upper))
}

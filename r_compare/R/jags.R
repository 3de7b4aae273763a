# The Fay-Herriot models in JAGS. The model's text is put together from the fixed pieces below.

# Each defines precision_@, where @ is delta or tau.
PRIORS <- list(
  flat_sd = "sd_@ ~ dunif(0, 1e4); precision_@ <- 1 / sd_@^2",
  flat_variance = "var_@ ~ dunif(0, 1e8); precision_@ <- 1 / var_@",
  Shrinkage = "share_@ ~ dunif(0, 1); precision_@ <- (1 - share_@) / (share_@ * prior_@[1])",
  HalfCauchy = "sd_@ ~ dt(0, 1 / prior_@[1], 1) T(0, ); precision_@ <- 1 / sd_@^2",
  Rayleigh = "var_@ ~ dexp(1 / (2 * prior_@[1])) T(prior_@[2] * prior_@[1], )
    precision_@ <- 1 / var_@",
  InverseGamma = "precision_@ ~ dgamma(prior_@[2], prior_@[1])"
)

PIECES <- list(
  coefficients = "for (j in 1:p) { gamma[j] ~ dnorm(ols[j], 1e-12) }",
  beta_prior = "beta_mean ~ dmnorm(to_beta %*% gamma, beta_precision)",
  regression = "for (i in 1:n) { mu[i] <- inprod(Q[i, ], gamma) }",
  # Standardised effects keep the chain moving when tau is near zero.
  nested = "for (i in 1:n) { mu[i] <- inprod(Q[i, ], gamma) + u[group[i]] }
    for (g in 1:max(group)) { z[g] ~ dnorm(0, 1); u[g] <- z[g] / sqrt(precision_tau) }",
  areas = "for (i in free) { theta[i] ~ dnorm(mu[i], precision_delta / b2[i]) }",
  # Without constraints theta can be integrated out and drawn afterwards, which is faster.
  collapsed = "for (i in collapsed) {
      v[i] <- s2[i] + b2[i] / precision_delta
      y[i] ~ dnorm(mu[i], 1 / v[i])
      theta[i] ~ dnorm(y[i] + s2[i] / v[i] * (mu[i] - y[i]),
                       1 / s2[i] + precision_delta / b2[i])
    }",
  known_variance = "for (i in known) { y[i] ~ dnorm(theta[i], 1 / s2[i]) }",
  estimated_variance = "for (i in estimated) {
      y[i] ~ dnorm(theta[i], weight[i])
      weight[i] ~ dgamma(df[i] / 2, df[i] * s2[i] / 2)
    }",
  lower = "for (i in floored) { above[i] ~ dinterval(theta[i], lower[i]) }",
  upper = "for (i in capped) { below[i] ~ dinterval(theta[i], upper[i]) }",
  # Under restrict="bounds" the bounds are a link from eta to theta.
  linked = "for (i in linked) {
      eta[i] ~ dnorm(mu[i], precision_delta / b2[i])
      under[i] <- link_lower[i] - eta[i]
      beyond[i] <- eta[i] - link_upper[i]
      theta[i] <- max(link_lower[i], min(eta[i], link_upper[i])) + softness[i] *
        log((1 + exp(-abs(under[i]) / softness[i])) / (1 + exp(-abs(beyond[i]) / softness[i])))
    }",
  max_total = "for (k in 1:length(total)) {
      over[k] ~ dinterval(inprod(w[first[k]:last[k]], theta[first[k]:last[k]]), total[k])
    }",
  # The others in a group decide its last area, whose prior then enters as an observation: that of
  # its eta, from the link's inverse, and as a Bernoulli one that inverse's slope.
  total = "for (k in 1:length(total)) {
      theta[last[k]] <- (total[k] -
        inprod(w[first[k]:(last[k] - 1)], theta[first[k]:(last[k] - 1)])) / w[last[k]]
      low[k] <- max(1e-99, 1 - exp((link_lower[last[k]] - theta[last[k]]) / softness[last[k]]))
      high[k] <- max(1e-99, 1 - exp((theta[last[k]] - link_upper[last[k]]) / softness[last[k]]))
      zero[k] ~ dnorm(theta[last[k]] + softness[last[k]] * log(low[k] / high[k]) - mu[last[k]],
                      precision_delta / b2[last[k]])
      one[k] ~ dbern(1e-100 * (1 / low[k] + 1 / high[k] - 1))
    }"
)

# Values near `guess`, strictly inside the bounds, that meet each total.
feasible_start <- function(guess, lower, upper, w, by, total, exact, movable) {
  margin <- 1e-7 * pmin(upper - lower, 1)
  moved <- function(i, step) {
    value <- pmin(pmax(guess[i] + step, (lower + margin)[i]), (upper - margin)[i])
    ifelse(movable[i], value, guess[i])
  }
  start <- moved(seq_along(guess), 0)
  for (k in seq_along(total)) {
    i <- which(by == k)
    excess <- function(step) sum(w[i] * moved(i, step)) - total[k] + if (exact) 0 else 1e-6
    if (exact || excess(0) > 0) {
      start[i] <- moved(i, uniroot(excess, c(-1, 1), extendInt = "upX", tol = 1e-12)$root)
    }
  }
  start
}

# A prior's numbers for JAGS: a variance in multiples of unit^2, then any shape or cut-off.
prior_numbers <- function(prior, variances, unit) {
  variance <- switch(prior$name,
    Shrinkage = if (is.null(prior$scale)) median(variances[which(variances > 0)]) else prior$scale,
    HalfCauchy = prior$scale^2,
    Rayleigh = prior$scale,
    InverseGamma = prior$rate
  )
  c(variance / unit^2, prior$shape, prior$least_share)
}

# Compile a model of the areas that areas.R prepared. `group` and `by` count from 1, and a `by`
# beyond the totals means none. The last `added` columns of X are not reported.
compile <- function(areas, X, prior, tau_prior, b = 1, beta_mean = NULL, beta_precision = NULL,
                    group = NULL, df = Inf, w = 1, by = 1, total = NULL, exact = FALSE,
                    added = 0, link_lower = -Inf, link_upper = Inf, softness = 1) {
  n <- nrow(X)
  area <- data.frame(areas, b = b / median(b), df, w, by, link_lower, link_upper, softness,
                     group = if (is.null(group)) 1 else group)
  # An area that its bounds fix is as good as known exactly.
  area$exact <- area$lower == area$upper
  # No link reaches its bound, so an area that is held there says nothing of the parameters.
  area$silent <- area$exact & !area$se %in% 0 &
    (area$lower <= area$link_lower | area$upper >= area$link_upper)
  area$y[area$exact] <- area$lower[area$exact]
  area$se[area$exact] <- 0
  # Groups become runs, each ending with the area that has most freedom to absorb a total.
  freedom <- abs(area$w) * ifelse(is.na(area$y), Inf, area$se)
  order <- order(area$by, pmin(freedom, abs(area$w) * (area$upper - area$lower)), na.last = FALSE)
  area <- area[order, ]
  X <- X[order, , drop = FALSE]

  # Orthogonal covariates and unit residuals let JAGS's one-at-a-time updates mix well.
  sampled <- !is.na(area$y)
  to_beta <- solve(qr.R(qr((X / area$b)[sampled, , drop = FALSE], tol = 0)))
  Q <- X %*% to_beta
  ols <- drop(crossprod((Q / area$b)[sampled, , drop = FALSE], (area$y / area$b)[sampled]))
  fitted <- drop(Q %*% ols)
  unit <- sqrt(mean((((area$y - fitted)^2 + area$se^2) / area$b^2)[sampled]))
  delta_unit <- unit / median(b)
  last <- cumsum(tabulate(area$by))[seq_along(total)]
  noisy <- sampled & !area$exact
  decided <- if (exact) last
  known <- which(noisy & !is.finite(area$df))
  collapsed <- if (is.null(total) && !any(is.finite(c(area$lower, area$upper)[noisy]))) known
  linked <- setdiff(which(is.finite(pmin(-area$link_lower, area$link_upper)) & !area$exact), decided)
  cut <- !area$exact & !seq_len(n) %in% linked
  data <- list(
    linked = linked, link_lower = pmax(area$link_lower / unit, -1e100),
    link_upper = pmin(area$link_upper / unit, 1e100), softness = area$softness / unit,
    one = 1 + 0 * total,
    n = n, p = ncol(X), Q = Q, ols = ols / unit, y = area$y / unit, s2 = (area$se / unit)^2,
    b2 = area$b^2, df = area$df, group = area$group,
    prior_delta = prior_numbers(prior, (areas$se / b)^2, delta_unit),
    prior_tau = prior_numbers(tau_prior, areas$se^2, unit),
    to_beta = to_beta * unit, beta_mean = beta_mean, beta_precision = beta_precision,
    free = setdiff(which(!area$silent), c(decided, collapsed, linked)),
    known = setdiff(known, collapsed),
    collapsed = collapsed, estimated = which(noisy & is.finite(area$df)),
    theta = ifelse(area$exact, area$y / unit, NA),
    lower = area$lower / unit, floored = which(is.finite(area$lower) & cut),
    upper = area$upper / unit, capped = which(is.finite(area$upper) & cut),
    above = rep(1, n), below = rep(0, n), w = area$w, total = total / unit,
    first = c(0, head(last, -1)) + 1, last = last, over = 0 * total, zero = 0 * total
  )
  used <- c(
    coefficients = TRUE, beta_prior = !is.null(beta_mean), regression = is.null(group),
    nested = !is.null(group), areas = length(data$free) > 0, collapsed = length(collapsed) > 0,
    known_variance = length(data$known) > 0,
    estimated_variance = length(data$estimated) > 0, lower = length(data$floored) > 0,
    upper = length(data$capped) > 0, max_total = length(total) && !exact, total = exact,
    linked = length(linked) > 0
  )
  priors <- gsub("@", "delta", PRIORS[[prior$name]])
  if (!is.null(group)) priors <- c(priors, gsub("@", "tau", PRIORS[[tau_prior$name]]))
  text <- paste(c("model {", PIECES[names(which(used))], priors, "}"), collapse = "\n")

  theta <- feasible_start(ifelse(sampled, area$y, fitted) / unit, data$lower, data$upper, area$w,
                          area$by, data$total, exact, !area$exact)
  eta <- theta + data$softness * log(expm1((data$link_lower - theta) / data$softness) /
                                       expm1((theta - data$link_upper) / data$softness))
  eta[setdiff(seq_len(n), linked)] <- NA
  theta[c(decided, linked, which(area$exact))] <- NA
  inits <- list(
    theta = theta, eta = eta[seq_len(max(linked, 0))], gamma = data$ols, sd_delta = 0.5, share_delta = 0.5,
    var_delta = if (prior$name == "Rayleigh") data$prior_delta[1] else 0.5,
    sd_tau = 0.5, var_tau = 0.5, share_tau = 0.5,
    .RNG.name = "base::Mersenne-Twister", .RNG.seed = sample.int(1e9, 1)
  )
  words <- c(strsplit(text, "[^[:alnum:]_]+")[[1]], ".RNG.name", ".RNG.seed")
  # The glm module's block updates help the nested model, unless it is constrained.
  rjags::load.module("glm", quiet = TRUE)
  for (name in grep("^glm", rjags::list.factories("sampler")$factory, value = TRUE)) {
    rjags::set.factory(name, "sampler", !is.null(group) && length(collapsed) > 0)
  }
  model <- rjags::jags.model(textConnection(text), data[names(data) %in% words],
                             inits[names(inits) %in% words], n.adapt = 0, quiet = TRUE)
  list(
    model = model, order = order, unit = unit, delta_unit = delta_unit, nested = !is.null(group),
    to_beta = data$to_beta[seq_len(ncol(X) - added), , drop = FALSE]
  )
}

# Draws in the data's units and order, with the iteration first. `back` undoes the transform.
draw <- function(compiled, back, draws, burn, thin = 1) {
  update(compiled$model, burn, progress.bar = "none")
  rjags::adapt(compiled$model, 0, end.adaptation = TRUE)
  wanted <- c("theta", "gamma", "precision_delta", if (compiled$nested) "precision_tau")
  found <- rjags::jags.samples(compiled$model, wanted, draws * thin, thin, progress.bar = "none")
  found <- lapply(found, function(x) t(matrix(x, ncol = draws)))
  out <- list(
    theta = back(found$theta[, order(compiled$order)] * compiled$unit),
    beta = tcrossprod(found$gamma, compiled$to_beta),
    delta2 = compiled$delta_unit^2 / drop(found$precision_delta)
  )
  if (compiled$nested) out$tau2 <- compiled$unit^2 / drop(found$precision_tau)
  out
}

# Binomial counts and BYM2 effects in JAGS, on a connected map of a few dozen areas.

PIECES <- list(
  priors = "beta ~ dmnorm(beta_mean, beta_precision)
    delta ~ dt(0, 1 / delta_scale^2, 1) T(0, )
    delta2 <- delta^2
    for (k in 1:n) { z[k] ~ dnorm(0, 1) }",
  independent = "eta <- X %*% beta + delta * z",
  # The effects' coordinates along the map's eigenvectors are independent.
  bym2 = "phi ~ dunif(0, 1)
    eta <- X %*% beta + vectors %*% (delta * sqrt(1 - phi + phi * car) * z)",
  normal = "for (i in 1:n) { y[i] ~ dnorm(eta[i], 1 / variance[i]); theta[i] <- eta[i] }",
  binomial = "for (i in 1:n) { y[i] ~ dbin(theta[i], trials[i]); theta[i] <- ilogit(eta[i]) }"
)

# The eigenvectors of the intrinsic CAR, and its variance along each: none along the constant, and
# scaled so that the areas' variances have the geometric mean 1 (Riebler et al. 2016).
scaled_car <- function(graph) {
  found <- eigen(diag(rowSums(graph)) - graph, symmetric = TRUE)
  car <- c(1 / head(found$values, -1), 0)
  list(vectors = found$vectors, car = car / exp(mean(log(found$vectors^2 %*% car))))
}

# `data` has `trials` or `variance`. With a `graph` the effects are BYM2.
draw <- function(data, graph, draws, thin) {
  spatial <- !is.null(graph)
  used <- c("priors", if (spatial) "bym2" else "independent",
            if (is.null(data$trials)) "normal" else "binomial")
  text <- paste(c("model {", PIECES[used], "}"), collapse = "\n")
  data <- c(data, n = length(data$y), if (spatial) scaled_car(graph))
  inits <- list(delta = 0.5, .RNG.name = "base::Mersenne-Twister", .RNG.seed = sample.int(1e9, 1))
  # The glm module's block updates, which jags.R may have turned off.
  rjags::load.module("glm", quiet = TRUE)
  for (name in grep("^glm", rjags::list.factories("sampler")$factory, value = TRUE)) {
    rjags::set.factory(name, "sampler", TRUE)
  }
  model <- rjags::jags.model(textConnection(text), data, inits, n.adapt = 1000, quiet = TRUE)
  update(model, 500, progress.bar = "none")
  wanted <- c("theta", "beta", "delta2", if (spatial) "phi")
  found <- rjags::jags.samples(model, wanted, draws * thin, thin, progress.bar = "none")
  lapply(found, function(x) t(matrix(x, ncol = draws)))
}

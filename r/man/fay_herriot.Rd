% Written by r/generate.py from the Python package: do not edit.
\name{fay_herriot}
\alias{fay_herriot}
\title{Fit an area-level model}
\description{
yᵢ ~ N(θᵢ, seᵢ²) and θᵢ ~ N(xᵢ'β, δ²·effect_scaleᵢ²), for one row of \verb{data} per area.

\verb{formula} reads like \verb{"acres ~ corn + C(region)"}. It is evaluated as Python, so never
build it from a file's contents. An area whose response is missing is unsampled, and is
predicted. With \verb{time}, an area has a row for each time, and \verb{"a + b ~ x"} fits several
responses together; with \verb{statistic = "shares"} they are categories that add up to one.
\verb{constraints} are bounds and totals, as \code{\link{constraints}}. A row that looks like a total of the
others is refused, unless \verb{keep_totals} says that it is an area.

An argument that stands for a column takes its name, a vector or one number.

\verb{"acres ~ ."} takes every column that does not give the answer away, and the fit lists them.
}
\usage{
fay_herriot(formula, data, constraints = NULL, keep_totals = FALSE, area = NULL,
    time = NULL, se = NULL, variance = NULL, cv = NULL, moe = NULL,
    moe_level = 0.9, zero_se = NULL, statistic = NULL, size = NULL,
    population = NULL, exposure = NULL, total_from = NULL, likelihood = NULL,
    smooth = NULL, transform = NULL, effect_scale = NULL, prior = NULL,
    beta_prior = NULL, fill = NULL, nested_in = NULL, tau_prior = NULL,
    df = NULL, residual = NULL, covariate_se = NULL, effects = NULL,
    error_correlation = NULL, error_covariance = NULL, draws = 1000, chains = 4,
    seed = NULL, method = NULL, burn = NULL, thin = NULL, sweeps = NULL,
    threads = NULL, progress = NULL, time_limit = 900)
}
\arguments{
\item{formula}{A formula, such as \verb{y ~ x + (1 | region)}, or its text.}
\item{data}{A data frame or an sf object.}
\item{constraints}{\verb{constraints} are bounds and totals, as \code{\link{constraints}}.}
\item{keep_totals}{A row that looks like a total of the others is refused, unless \verb{keep_totals} says that it is an area.}
\item{area}{The areas' names.}
\item{time}{Each row's time, in a table with several for an area.}
\item{se}{Standard errors of the direct estimates.}
\item{variance}{Or their variances.}
\item{cv}{Or their CVs, in percent.}
\item{moe}{Or their margins of error.}
\item{moe_level}{The margins' confidence level.}
\item{zero_se}{What a standard error of zero means. One of "refuse", "exact", "unsampled".}
\item{statistic}{What is estimated, which sets up the model. One of "mean", "proportion", "total", "shares".}
\item{size}{Sample sizes.}
\item{population}{The number of units in each area.}
\item{exposure}{A known size to which a total or a count is proportional.}
\item{total_from}{Whether a total is a weighted sum, or N times a mean. One of "sum", "mean".}
\item{likelihood}{The sampling model, exactly as written. One of "normal", "binomial", "poisson".}
\item{smooth}{Smooth the variances: "pooled", or as in "~ log(n)".}
\item{transform}{The scale to fit on. One of "log", "logit", "arcsine".}
\item{effect_scale}{How far each area strays, relative to the others.}
\item{prior}{The prior on delta2: flat_sd, flat_variance, shrinkage[:SCALE], half_cauchy:SCALE or inverse_gamma:SHAPE,RATE.}
\item{beta_prior}{The prior on the coefficients: horseshoe, flat, or normal:MEAN,SD, each a number or a [list]. Horseshoe by default with a statistic, for records, and for too many covariates.}
\item{fill}{Fill in missing covariates, and say where.}
\item{nested_in}{Each area's district, or its levels from the largest.}
\item{tau_prior}{The prior on the variance of a shared effect.}
\item{df}{Degrees of freedom of the variances.}
\item{residual}{Heavy-tailed area effects: student_t(), or student_t[:DF].}
\item{covariate_se}{Standard errors of covariates, by their names.}
\item{effects}{Effects in space and over time: bym2 or sar, and ar1 or random_walk.}
\item{error_correlation}{Correlations of sampling errors: by lag, as 0.8,0.6, or between responses, as a:b=COLUMN.}
\item{error_covariance}{Or their covariances between responses.}
\item{draws}{Draw from the posterior: \verb{draws} from each of \verb{chains}. A chain runs \verb{burn + draws × thin} iterations; left unset, both are chosen to make the draws fit to publish.}
\item{chains}{Draw from the posterior: \verb{draws} from each of \verb{chains}.}
\item{seed}{A whole number, to repeat the draws. \verb{set.seed()} has no effect on them.}
\item{method}{By default the posterior is sampled. \verb{"integrate"} gives it by quadrature, and \verb{"reml"}, \verb{"ml"} or \verb{"fh"} the EBLUP. Or a sampler: see Sampling.}
\item{burn, thin}{A chain runs \verb{burn + draws × thin} iterations; left unset, both are chosen to make the draws fit to publish.}
\item{sweeps}{\verb{sweeps} has \verb{"metropolis"} draw θ by that many Gibbs sweeps, not exactly.}
\item{threads}{The same seed gives the same draws on one machine, whatever the number of \verb{threads}.}
\item{progress}{Whether to show a progress bar. By default a long run has one in a terminal.}
\item{time_limit}{Chains that would pass \verb{time_limit} seconds stop, and have not converged.}
}
\section{Sampling}{
Draw from the posterior: \verb{draws} from each of \verb{chains}.

\verb{method} defaults to \verb{"exact"} (independent draws) for the plain model, to \verb{"gibbs"}
where every conditional is standard, to \verb{"metropolis"} under \verb{restrict = "prior"}, and
otherwise to \verb{"structured"}, the latent Gaussian engine. A chain runs
\verb{burn + draws × thin} iterations; left unset, both are chosen to make the draws fit to
publish. Chains that would pass \verb{time_limit} seconds stop, and have not converged.
\verb{sweeps} has \verb{"metropolis"} draw θ by that many Gibbs sweeps, not exactly. The same seed
gives the same draws on one machine, whatever the number of \verb{threads}.
}
\value{
A fit: see \code{\link{pyfh_fit}}.
}
\examples{
\dontshow{if (pyfh_available()) withAutoprint(\{}
milk <- pyfh_data("milk")
fit <- fay_herriot(direct_est ~ factor(major_area), milk, se = "std_error",
                   area = "small_area", seed = 1)
head(as.data.frame(fit))
summary(fit)
plot(fit)

# The EBLUP, as from sae::mseFH().
coef(fay_herriot(direct_est ~ factor(major_area), milk, se = "std_error", method = "reml"))
\dontshow{\})}
}

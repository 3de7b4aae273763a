% Written by r/generate.py from the Python package: do not edit.
\name{unit_level}
\alias{unit_level}
\title{Fit a unit-level model}
\description{
y = x'β + z·u + e for each of a survey's \verb{records}, with an effect u for each area.

An area's estimate is that of its sampled units, and a prediction for all its others. How the
units' variance grows with their size, and how heavy the effects' tails are, is learned.
}
\usage{
unit_level(formula, records, area, areas = NULL, population = NULL,
    census = NULL, count = NULL, statistic = NULL, weight = NULL, strata = NULL,
    cluster = NULL, replicates = NULL, replicate_method = NULL, fay_rho = NULL,
    scale = NULL, rscales = NULL, indicator = NULL, line = NULL, persons = NULL,
    quantile = NULL, shift = NULL, forest = FALSE, constraints = NULL,
    prior = NULL, beta_prior = NULL, fill = NULL, nested_in = NULL,
    tau_prior = NULL, residual = NULL, time = NULL, effects = NULL,
    error_correlation = NULL, draws = 1000, chains = 4, seed = NULL,
    method = NULL, burn = NULL, thin = NULL, sweeps = NULL, threads = NULL,
    progress = NULL, time_limit = 900)
}
\arguments{
\item{formula}{A formula, such as \verb{y ~ x + (1 | region)}, or its text.}
\item{records}{A data frame with a row for each sampled unit, or a design of the survey package, which then gives the weights, strata, clusters or replicates.}
\item{area}{The column that names the area, or a list of columns that do, in every table.}
\item{areas, population}{A row for each area, sampled or not, and its column of their numbers of units. It has each covariate's mean under the covariate's name. Constraints name its columns.}
\item{census, count}{Or a row for each unit, and optionally a column of how many units each row stands for.}
\item{statistic}{\verb{"mean"}, \verb{"total"}, \verb{"proportion"}, or with a census the \verb{"shares"} of a column's categories. By default a response of 0 or 1 gives a proportion, and any other a mean.}
\item{weight, strata, cluster}{The design, as columns of the records.}
\item{replicates, replicate_method, fay_rho, scale, rscales}{Or with \verb{weight}, columns of replicate weights, as for \code{\link{direct_estimates}}. Records of an area that the replicates drop together are taken as a cluster.}
\item{indicator}{With a census, in place of a statistic: \verb{"headcount"}, \verb{"gap"} or \verb{"severity"} below a poverty line, \verb{"mean"}, a \verb{"quantile"}, \verb{"gini"}, a function of an array of incomes, or a list of these.}
\item{line, persons}{The poverty line, as a number or a column, and a column of each household's size.}
\item{quantile}{With a census, in place of a statistic: \verb{"headcount"}, \verb{"gap"} or \verb{"severity"} below a poverty line, \verb{"mean"}, a \verb{"quantile"}, \verb{"gini"}, a function of an array of incomes, or a list of these.}
\item{shift}{Take log(y + shift) to be normal, as Molina and Rao do. By default the shape is learned.}
\item{forest}{With a census, add a random forest's prediction to the covariates. It needs scikit-learn.}
\item{constraints}{Bounds and totals, from the columns of the areas.}
\item{prior}{The prior on delta2: flat_sd, flat_variance, shrinkage[:SCALE], half_cauchy:SCALE or inverse_gamma:SHAPE,RATE.}
\item{beta_prior}{The prior on the coefficients: horseshoe, flat, or normal:MEAN,SD, each a number or a [list]. Horseshoe by default with a statistic, for records, and for too many covariates.}
\item{fill}{Fill in missing covariates, and say where.}
\item{nested_in}{Each area's district, or its levels from the largest.}
\item{tau_prior}{The prior on the variance of a shared effect.}
\item{residual}{Heavy-tailed area effects: student_t(), or student_t[:DF].}
\item{time}{Each row's time, in a table with several for an area.}
\item{effects}{Effects in space and over time: bym2 or sar, and ar1 or random_walk.}
\item{error_correlation}{Correlations of sampling errors: by lag, as 0.8,0.6, or between responses, as a:b=COLUMN.}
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
iowa <- pyfh_data("iowa")
fit <- unit_level(corn ~ corn_pixels + soybean_pixels, iowa[[1]], area = "county",
                  areas = iowa[[2]], population = "segments", seed = 1)
as.data.frame(fit)
\dontshow{\})}
}

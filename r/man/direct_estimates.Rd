% Written by r/generate.py from the Python package: do not edit.
\name{direct_estimates}
\alias{direct_estimates}
\title{Estimate each area's mean, total or ratio of value, with standard errors}
\description{
Estimate each area's mean, total or ratio of \verb{value}, with standard errors.
}
\usage{
direct_estimates(records, value, area, weight, statistic = "mean",
    denominator = NULL, strata = NULL, cluster = NULL, fpc = NULL, areas = NULL,
    auxiliary_means = NULL, population = NULL, subset = NULL,
    single_unit = "refuse", replicates = NULL, replicate_method = NULL,
    fay_rho = NULL, replicate_centre = NULL, scale = NULL, rscales = NULL)
}
\arguments{
\item{records}{A data frame with a row for each sampled unit, or a design of the survey package, which then gives the weights, strata, clusters or replicates.}
\item{value, area, weight}{Columns of \verb{records}. \verb{denominator} goes with \verb{statistic = "ratio"}. With a list of values, the areas are repeated for each, which a first column, \verb{variable}, names.}
\item{statistic}{See the description.}
\item{denominator}{Columns of \verb{records}. \verb{denominator} goes with \verb{statistic = "ratio"}. With a list of values, the areas are repeated for each, which a first column, \verb{variable}, names.}
\item{strata, cluster, fpc}{The design. \verb{cluster} and \verb{fpc} are one column, or one for each stage. \verb{fpc} holds the number of units in the population, or the fraction sampled; without it the first stage is taken as drawn with replacement.}
\item{areas}{Every area, sampled or not: a list, or a table with the column \verb{area}, whose other columns are kept. By default, the areas in \verb{records}, sorted.}
\item{auxiliary_means}{Asks for the regression estimator ȳ + (X̄ − x̄)'B, with B fitted to the whole sample. Maps columns of \verb{records} to the columns of \verb{areas} that hold their population means X̄; a list will do where the names agree.}
\item{population}{The column of \verb{areas} with each area's number of units. A total is then that number times the mean, which is far steadier than the weighted sum when samples are small.}
\item{subset}{A column or array that is true for the records to estimate from.}
\item{single_unit}{What to do with a stratum that has one sampled unit: \verb{"adjust"} counts the square of the unit's whole contribution as its variance, which errs on the large side.}
\item{replicates, replicate_method, fay_rho}{In place of the design: columns of whole replicate weights, and how they were made: \verb{"sdr"}, \verb{"brr"}, \verb{"fay"} with its coefficient, \verb{"jk1"}, \verb{"jk2"}, \verb{"jkn"}, \verb{"bootstrap"} or \verb{"other"}.}
\item{replicate_centre}{What the replicates' squares are taken about: by default the full \verb{"estimate"} for \verb{"sdr"}, as the Census Bureau does, and otherwise their \verb{"mean"}, as R does.}
\item{scale, rscales}{As in R's \verb{svrepdesign}: the multiplier of the replicates' sum of squares, in place of the method's, and one for each replicate. \verb{"jkn"} and \verb{"other"} need one or both.}
}
\value{
The areas' table with \verb{direct}, \verb{se}, \verb{sample_size}, \verb{df} and \verb{effective_size}. An
unsampled area has no \verb{direct}, \verb{se} or \verb{df}. \verb{df} is the area's first-stage units less
its strata, and at least 1 where \verb{se} is positive. \verb{effective_size} is Kish's (Σw)²/Σw²,
divided by the design effect of clustering. Replicate weights give both by approximation.
}
\examples{
\dontshow{if (pyfh_available()) withAutoprint(\{}
if (requireNamespace("survey")) {
  data(api, package = "survey")
  design <- survey::svydesign(~1, strata = ~stype, weights = ~pw, fpc = ~fpc, data = apistrat)
  head(direct_estimates(design, ~api00, area = ~cname))
}
\dontshow{\})}
}

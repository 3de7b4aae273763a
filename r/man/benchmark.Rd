% Written by r/generate.py from the Python package: do not edit.
\name{benchmark}
\alias{benchmark}
\title{Make a fit's estimates meet a total}
\description{
A new fit in which Σ weights·θ equals \verb{total}, in every draw if it has draws.

\verb{"ratio"} scales the areas and \verb{"difference"} shifts them. With \code{\link{by_group}}, \verb{total} is a
mapping from group to amount, or a column that repeats each group's amount. With its
standard error \verb{se}, the areas share that uncertainty. For several margins or new bounds,
\verb{total} is a list of \code{\link{constraints}}. \verb{at_most} and \verb{at_least} are other sampled fits.

The fit's bounds, range, totals and earlier benchmarks all still hold. A total that
contradicts them, or is far from the fit, is an error.
}
\usage{
benchmark(fit, total, method = "ratio", weights = NULL, by = NULL, se = NULL,
    at_most = NULL, at_least = NULL)
}
\arguments{
\item{fit}{A fit, as from \code{\link{fay_herriot}} or \code{\link{unit_level}}.}
\item{total}{A new fit in which Σ weights·θ equals \verb{total}, in every draw if it has draws. With \code{\link{by_group}}, \verb{total} is a mapping from group to amount, or a column that repeats each group's amount. For several margins or new bounds, \verb{total} is a list of \code{\link{constraints}}.}
\item{method, weights}{See the description.}
\item{by}{With \code{\link{by_group}}, \verb{total} is a mapping from group to amount, or a column that repeats each group's amount.}
\item{se}{With its standard error \verb{se}, the areas share that uncertainty.}
\item{at_most, at_least}{\verb{at_most} and \verb{at_least} are other sampled fits.}
}
\examples{
\dontshow{if (pyfh_available()) withAutoprint(\{}
fit <- fay_herriot(acres ~ corn, pyfh_data("illinois"), se = "se", seed = 1)
aggregate(benchmark(fit, 11799))
\dontshow{\})}
}

% Written by r/generate.py from the Python package: do not edit.
\name{derive}
\alias{derive}
\title{A fit of a function of other fits}
\description{
A fit of \verb{function} of the fits' areas, to publish, benchmark, aggregate, report or derive.

\verb{function} gets one array of (chain, draw, area) for each fit, or for each of a fit's
responses, with the areas in the first fit's order. Fits that were sampled apart are taken to
be independent. Those that derive from the same fit keep their dependence. \verb{name} says what
the quantity is.

If in every draw the result is at most one of the fits, or at least, or never negative, or a
share, then a benchmark keeps it so, unless \verb{bounded} is false.
}
\usage{
derive(fun, ..., name = NULL, bounded = TRUE)
}
\arguments{
\item{fun}{A fit of \verb{function} of the fits' areas, to publish, benchmark, aggregate, report or derive. \verb{function} gets one array of (chain, draw, area) for each fit, or for each of a fit's responses, with the areas in the first fit's order.}
\item{...}{See the description.}
\item{name}{\verb{name} says what the quantity is.}
\item{bounded}{If in every draw the result is at most one of the fits, or at least, or never negative, or a share, then a benchmark keeps it so, unless \verb{bounded} is false.}
}
\examples{
\dontshow{if (pyfh_available()) withAutoprint(\{}
fit <- fay_herriot(acres ~ corn, pyfh_data("illinois"), se = "se", seed = 1)
head(as.data.frame(derive(function(acres) acres * 0.4047, fit, name = "hectares")))
\dontshow{\})}
}

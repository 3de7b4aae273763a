% Written by r/generate.py from the Python package: do not edit.
\name{plot_autocorrelation}
\alias{plot_autocorrelation}
\title{Autocorrelation against lag}
\description{
Autocorrelation against lag.
}
\usage{
plot_autocorrelation(fit, names = NULL)
}
\arguments{
\item{fit}{A fit, as from \code{\link{fay_herriot}} or \code{\link{unit_level}}.}
\item{names}{See the description.}
}

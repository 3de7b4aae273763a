% Written by r/generate.py from the Python package: do not edit.
\name{plot_density}
\alias{plot_density}
\title{Marginal densities}
\description{
Marginal densities.
}
\usage{
plot_density(fit, names = NULL)
}
\arguments{
\item{fit}{A fit, as from \code{\link{fay_herriot}} or \code{\link{unit_level}}.}
\item{names}{See the description.}
}

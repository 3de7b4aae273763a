% Written by r/generate.py from the Python package: do not edit.
\name{plot_pairs}
\alias{plot_pairs}
\title{Every pair of parameters against each other}
\description{
Every pair of parameters against each other.
}
\usage{
plot_pairs(fit, names = NULL)
}
\arguments{
\item{fit}{A fit, as from \code{\link{fay_herriot}} or \code{\link{unit_level}}.}
\item{names}{See the description.}
}

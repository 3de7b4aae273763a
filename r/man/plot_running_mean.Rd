% Written by r/generate.py from the Python package: do not edit.
\name{plot_running_mean}
\alias{plot_running_mean}
\title{Each chain's mean so far}
\description{
Each chain's mean so far.
}
\usage{
plot_running_mean(fit, names = NULL)
}
\arguments{
\item{fit}{A fit, as from \code{\link{fay_herriot}} or \code{\link{unit_level}}.}
\item{names}{See the description.}
}

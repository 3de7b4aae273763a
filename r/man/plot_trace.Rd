% Written by r/generate.py from the Python package: do not edit.
\name{plot_trace}
\alias{plot_trace}
\title{Each chain's draws in order, for the parameters or for names}
\description{
Each chain's draws in order, for the parameters or for \verb{names}.
}
\usage{
plot_trace(fit, names = NULL)
}
\arguments{
\item{fit}{A fit, as from \code{\link{fay_herriot}} or \code{\link{unit_level}}.}
\item{names}{Each chain's draws in order, for the parameters or for \verb{names}.}
}

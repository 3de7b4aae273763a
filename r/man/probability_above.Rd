% Written by r/generate.py from the Python package: do not edit.
\name{probability_above}
\alias{probability_above}
\title{The probability that each area exceeds a threshold: a number, an array or a column}
\description{
The probability that each area exceeds a threshold: a number, an array or a column.
}
\usage{
probability_above(fit, threshold)
}
\arguments{
\item{fit}{A fit, as from \code{\link{fay_herriot}} or \code{\link{unit_level}}.}
\item{threshold}{See the description.}
}

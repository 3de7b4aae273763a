% Written by r/generate.py from the Python package: do not edit.
\name{difference}
\alias{difference}
\title{The first area less the second, with its sd and interval, at each time}
\description{
The \verb{first} area less the \verb{second}, with its sd and interval, at each time.
}
\usage{
difference(fit, first, second, level = 0.95)
}
\arguments{
\item{fit}{A fit, as from \code{\link{fay_herriot}} or \code{\link{unit_level}}.}
\item{first, second}{The \verb{first} area less the \verb{second}, with its sd and interval, at each time.}
\item{level}{The intervals' level.}
}

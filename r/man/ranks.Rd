% Written by r/generate.py from the Python package: do not edit.
\name{ranks}
\alias{ranks}
\title{Each area's median rank and its interval, among all areas or within each group}
\description{
Each area's median \verb{rank} and its interval, among all areas or within each group.

The largest is 1, unless \verb{ascending}. Times and responses are ranked apart.
}
\usage{
ranks(fit, by = NULL, level = 0.95, ascending = FALSE)
}
\arguments{
\item{fit}{A fit, as from \code{\link{fay_herriot}} or \code{\link{unit_level}}.}
\item{by}{See the description.}
\item{level}{The intervals' level.}
\item{ascending}{The largest is 1, unless \verb{ascending}.}
}

% Written by r/generate.py from the Python package: do not edit.
\name{by_group}
\alias{by_group}
\title{A fit whose areas are these groups, or one of all areas: to publish, rank or derive from}
\description{
A fit whose areas are these groups, or one of all areas: to publish, rank or derive from.

Each is the sum of totals, or the \verb{average} of means and proportions, as in \verb{aggregate}.
For any other quantity, say which. Its table has the columns with one value in each group.
}
\usage{
by_group(fit, by = NULL, weights = NULL, average = NULL)
}
\arguments{
\item{fit}{A fit, as from \code{\link{fay_herriot}} or \code{\link{unit_level}}.}
\item{by, weights}{See the description.}
\item{average}{Each is the sum of totals, or the \verb{average} of means and proportions, as in \verb{aggregate}.}
}

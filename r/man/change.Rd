% Written by r/generate.py from the Python package: do not edit.
\name{change}
\alias{change}
\title{By area, its value at the time end less that at start, as in estimates}
\description{
By area, its value at the time \verb{end} less that at \verb{start}, as in \verb{estimates}.

An area that has no row for one of them is left blank.
}
\usage{
change(fit, start, end, level = 0.95)
}
\arguments{
\item{fit}{A fit, as from \code{\link{fay_herriot}} or \code{\link{unit_level}}.}
\item{start, end}{By area, its value at the time \verb{end} less that at \verb{start}, as in \verb{estimates}.}
\item{level}{The intervals' level.}
}

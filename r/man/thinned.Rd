% Written by r/generate.py from the Python package: do not edit.
\name{thinned}
\alias{thinned}
\title{With this many evenly spaced draws from each chain, to take less room}
\description{
With this many evenly spaced \verb{draws} from each chain, to take less room.
}
\usage{
thinned(fit, draws)
}
\arguments{
\item{fit}{A fit, as from \code{\link{fay_herriot}} or \code{\link{unit_level}}.}
\item{draws}{With this many evenly spaced \verb{draws} from each chain, to take less room.}
}

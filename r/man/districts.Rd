% Written by r/generate.py from the Python package: do not edit.
\name{districts}
\alias{districts}
\title{aggregate by the model's nested_in, so that districts agree with their areas}
\description{
\verb{aggregate} by the model's \verb{nested_in}, so that districts agree with their areas.
}
\usage{
districts(fit, weights = NULL, average = FALSE, level = 0.95)
}
\arguments{
\item{fit}{A fit, as from \code{\link{fay_herriot}} or \code{\link{unit_level}}.}
\item{weights, average}{See the description.}
\item{level}{The intervals' level.}
}

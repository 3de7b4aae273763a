% Written by r/generate.py from the Python package: do not edit.
\name{aggregate.pyfh_fit}
\alias{aggregate.pyfh_fit}
\title{Sums or averages over groups of areas}
\description{
Σ weights·θ over each group, or over all areas, with its sd, cv and interval.

With \verb{average} it is divided by Σ weights, as a yield or a rate needs. The \verb{weights}
are by default those of the fit's total; or for an average of means, the areas' populations
if the model has them; or else 1. Times and responses are kept apart.
}
\usage{
\method{aggregate}{pyfh_fit}(x, by = NULL, weights = NULL, average = FALSE,
    level = 0.95, ...)
}
\arguments{
\item{x}{A fit, as from \code{\link{fay_herriot}} or \code{\link{unit_level}}.}
\item{by}{See the description.}
\item{weights}{The \verb{weights} are by default those of the fit's total; or for an average of means, the areas' populations if the model has them; or else 1.}
\item{average}{With \verb{average} it is divided by Σ weights, as a yield or a rate needs.}
\item{level}{The intervals' level.}
\item{...}{Nothing: any other argument is an error.}
}

% Written by r/generate.py from the Python package: do not edit.
\name{covariates}
\alias{covariates}
\title{The covariates, ranked by how much they matter to the areas' estimates}
\description{
The covariates, ranked by how much they matter to the areas' estimates.

\verb{effect} is what one sd of a covariate, over the areas, adds on the model's scale, and
\verb{importance} is its percentage of all the effects' sizes. Correlated covariates share it.
}
\usage{
covariates(fit, level = 0.95)
}
\arguments{
\item{fit}{A fit, as from \code{\link{fay_herriot}} or \code{\link{unit_level}}.}
\item{level}{The intervals' level.}
}

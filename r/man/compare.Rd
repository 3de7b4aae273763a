% Written by r/generate.py from the Python package: do not edit.
\name{compare}
\alias{compare}
\title{Rank models, or the models of fits, by their leave-one-area-out predictive density}
\description{
Rank models, or the models of fits, by their leave-one-area-out predictive density.

Give them one after another, or as a mapping from names. \verb{elpd} is Σ log p(yᵢ | y₋ᵢ), and
higher is better. \verb{difference} is from the best model; \verb{se} and \verb{difference_se} come from
the spread of the areas' terms. A difference within two of its standard errors means little.

A \code{\link{unit_level}} model is fitted ten times, each without the records of a tenth of the areas.
}
\usage{
compare(...)
}
\arguments{
\item{...}{See the description.}
}

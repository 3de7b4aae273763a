% Written by r/generate.py from the Python package: do not edit.
\name{random_walk}
\alias{random_walk}
\title{An effect over time: random walk}
\description{
A random walk for each area, from zero one step before the first time.

Each step has the variance \verb{time2}. \verb{common} and \verb{span} are as for \code{\link{ar1}}.
}
\usage{
random_walk(common = TRUE, span = NULL)
}
\arguments{
\item{common, span}{\verb{common} and \verb{span} are as for \code{\link{ar1}}.}
}

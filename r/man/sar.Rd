% Written by r/generate.py from the Python package: do not edit.
\name{sar}
\alias{sar}
\title{A spatial effect: simultaneous autoregression}
\description{
The effects are u = ρWu + δv, where Wu is the mean of each area's neighbours.

The arguments are those of \code{\link{bym2}}. Neighbours may be one-way, as the k nearest are, and may have
weights that add up to 1.
}
\usage{
sar(neighbours, key = NULL, subset = FALSE)
}
\arguments{
\item{neighbours}{See the description.}
\item{key}{The map's column that names the areas. By default, the one that matches most of them.}
\item{subset}{See the description.}
}

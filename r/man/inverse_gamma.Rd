% Written by r/generate.py from the Python package: do not edit.
\name{inverse_gamma}
\alias{inverse_gamma}
\title{An inverse gamma prior on a variance}
\description{
The density (δ²)^(-shape-1) exp(-rate/δ²).
}
\usage{
inverse_gamma(shape, rate)
}
\arguments{
\item{shape, rate}{See the description.}
}

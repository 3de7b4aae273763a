% Written by r/generate.py from the Python package: do not edit.
\name{half_cauchy}
\alias{half_cauchy}
\title{A half-Cauchy prior on the standard deviation δ, with median scale}
\description{
A half-Cauchy prior on the standard deviation δ, with median \verb{scale}.
}
\usage{
half_cauchy(scale)
}
\arguments{
\item{scale}{A half-Cauchy prior on the standard deviation δ, with median \verb{scale}.}
}

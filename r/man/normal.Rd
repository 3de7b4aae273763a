% Written by r/generate.py from the Python package: do not edit.
\name{normal}
\alias{normal}
\title{A normal prior on β, in the order of the summary: mean with sd or with cov}
\description{
A normal prior on β, in the order of the summary: \verb{mean} with \verb{sd} or with \verb{cov}.
}
\usage{
normal(mean, sd = NULL, cov = NULL)
}
\arguments{
\item{mean, sd, cov}{A normal prior on β, in the order of the summary: \verb{mean} with \verb{sd} or with \verb{cov}.}
}

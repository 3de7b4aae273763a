% Written by r/generate.py from the Python package: do not edit.
\name{correlated_term}
\alias{correlated_term}
\title{(x | g) is the term (1 | g), with the slope that (0 + x | g) would be}
\description{
\verb{(x | g)} is the term \verb{(1 | g)}, with the \verb{slope} that \verb{(0 + x | g)} would be.
}
\usage{
correlated_term(name, groups, covariate, slope)
}
\arguments{
\item{name, groups, covariate}{See the description.}
\item{slope}{\verb{(x | g)} is the term \verb{(1 | g)}, with the \verb{slope} that \verb{(0 + x | g)} would be.}
}

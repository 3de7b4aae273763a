% Written by r/generate.py from the Python package: do not edit.
\name{plot.pyfh_fit}
\alias{plot.pyfh_fit}
\title{Plot a fit}
\description{
\verb{"direct"}, \verb{"intervals"}, \verb{"cv"}, \verb{"residuals"}, \verb{"qq"} or \verb{"series"}.

By default the first four, for each response. A panel's intervals are those of \verb{time},
by default the latest, and its series are those of \verb{areas}, by default a dozen.
\verb{"covariates"} shows those that matter most.
}
\usage{
\method{plot}{pyfh_fit}(x, kind = NULL, names = NULL, time = NULL,
    response = NULL, areas = NULL, ...)
}
\arguments{
\item{x}{A fit, as from \code{\link{fay_herriot}} or \code{\link{unit_level}}.}
\item{kind, names}{See the description.}
\item{time}{A panel's intervals are those of \verb{time}, by default the latest, and its series are those of \verb{areas}, by default a dozen.}
\item{response}{See the description.}
\item{areas}{A panel's intervals are those of \verb{time}, by default the latest, and its series are those of \verb{areas}, by default a dozen.}
\item{...}{Nothing: any other argument is an error.}
}

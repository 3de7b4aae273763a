% Written by r/generate.py from the Python package: do not edit.
\name{publish}
\alias{publish}
\title{estimates with a flag, publish: the CV is at most max_cv and all converged}
\description{
\verb{estimates} with a flag, \verb{publish}: the CV is at most \verb{max_cv} and all converged.

\verb{round_to} is a unit such as 100 or 0.1, or units by size, as \verb{list("0" = 10, "1000" = 100)}.
Rounded estimates keep their totals, and stay \verb{at_most} these values, such as the
published figures of a larger quantity. Their CV counts the error of rounding.

Unless told to \verb{disclose}, it shows no direct estimate from fewer than three records, no
exact value of fewer than three units, and no limit from which an area's bound can be read.
}
\usage{
publish(fit, max_cv = 30, round_to = NULL, level = 0.95, at_most = NULL,
    disclose = FALSE)
}
\arguments{
\item{fit}{A fit, as from \code{\link{fay_herriot}} or \code{\link{unit_level}}.}
\item{max_cv}{\verb{estimates} with a flag, \verb{publish}: the CV is at most \verb{max_cv} and all converged.}
\item{round_to}{\verb{round_to} is a unit such as 100 or 0.1, or units by size, as \verb{list("0" = 10, "1000" = 100)}.}
\item{level}{The intervals' level.}
\item{at_most}{Rounded estimates keep their totals, and stay \verb{at_most} these values, such as the published figures of a larger quantity.}
\item{disclose}{Unless told to \verb{disclose}, it shows no direct estimate from fewer than three records, no exact value of fewer than three units, and no limit from which an area's bound can be read.}
}

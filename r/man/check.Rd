% Written by r/generate.py from the Python package: do not edit.
\name{check}
\alias{check}
\title{Outliers, tests of fit, the gain in CV and conflict with constraints, in sentences}
\description{
Outliers, tests of fit, the gain in CV and conflict with constraints, in sentences.

With \verb{neighbours}, as \code{\link{bym2}} takes them, or a spatial effect, Moran's test is among them.
}
\usage{
check(fit, neighbours = NULL)
}
\arguments{
\item{fit}{A fit, as from \code{\link{fay_herriot}} or \code{\link{unit_level}}.}
\item{neighbours}{With \verb{neighbours}, as \code{\link{bym2}} takes them, or a spatial effect, Moran's test is among them.}
}
\value{
The \verb{findings}, and by area the figures behind them (see \verb{area_checks}).

A model of records with larger \verb{levels} has a row there for each group (see \verb{level_checks}).

\verb{$ok}: Whether no check found a problem.

\verb{$table}: A row for each check: \verb{ok}, \verb{statistic}, \verb{p} and \verb{sentence}.
}

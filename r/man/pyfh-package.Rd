\name{pyfh-package}
\alias{pyfh-package}
\alias{pyfh}
\alias{pyfh_call}
\title{Fast Bayesian small area estimation}
\description{
\code{\link{fay_herriot}} fits a table of direct estimates, which \code{\link{direct_estimates}}
makes from a survey. \code{\link{unit_level}} fits the survey's records. Both give a
\code{\link{pyfh_fit}}. The work is done by the Python package, which \code{\link{install_pyfh}}
installs, so the numbers are the same in both languages.

\code{pyfh} is that Python package, and \code{pyfh_call} calls any of its functions or methods with
R's values. It gives a table as a data frame, and anything else as reticulate's object.
}
\usage{
pyfh
pyfh_call(.function, ...)
}
\arguments{
\item{.function}{A Python function or method.}
\item{...}{Its arguments.}
}
\section{R's values}{
\describe{
\item{A data frame}{\code{NA} of any type is missing. A factor's first level is the baseline.}
\item{A column}{Its name as text or as \code{~name}, or a vector in the order of the rows.}
\item{A named vector, or the result of \code{tapply}}{A value for each area or group that it names.}
\item{An sf object}{A table to a model, and a map to \code{\link{bym2}}, \code{\link{sar}} and
  \code{\link{plot_map}}.}
\item{A matrix, dense or sparse; spdep's \code{nb} and \code{listw}}{Neighbours.}
\item{A design of the survey package}{Records, with their weights and their strata and clusters
  or replicates.}
\item{A function}{An \code{indicator} of a vector of incomes, or what \code{\link{derive}} applies.}
}
The help pages come from Python's. Where they speak of a list or an array, give a vector, or a list
if the items are not numbers or text. For a mapping, give one with names.
}
\examples{
if (pyfh_available()) {
  model <- pyfh_call(pyfh$FayHerriot, direct_est ~ 1, pyfh_data("milk"), se = "std_error")
  pyfh_call(pyfh_call(model$integrate)$summary)
}
}

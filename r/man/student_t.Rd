% Written by r/generate.py from the Python package: do not edit.
\name{student_t}
\alias{student_t}
\title{Heavy-tailed area effects}
\description{
Each area's effect is δ times a Student t, so that a few odd areas do not inflate δ.

Unless \verb{df} is given it is learned, with df - 2 ~ Gamma(2, rate 0.1), and is a row of the
summary. With \code{\link{sar}}, times or several responses no row has an independent effect, so each gets
a further one for these tails, whose squared scale is \verb{residual2}.
}
\usage{
student_t(df = NULL)
}
\arguments{
\item{df}{Unless \verb{df} is given it is learned, with df - 2 ~ Gamma(2, rate 0.1), and is a row of the summary.}
}

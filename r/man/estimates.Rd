% Written by r/generate.py from the Python package: do not edit.
\name{estimates}
\alias{estimates}
\title{By area, in input order: direct, direct_se, estimate, sd, cv (\%), ci_low and ci_high}
\description{
By area, in input order: direct, direct_se, estimate, sd, cv (\%), ci_low and ci_high.
}
\usage{
estimates(fit, level = 0.95)
}
\arguments{
\item{fit}{A fit, as from \code{\link{fay_herriot}} or \code{\link{unit_level}}.}
\item{level}{The intervals' level.}
}

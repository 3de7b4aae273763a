% Written by r/generate.py from the Python package: do not edit.
\name{save_fit}
\alias{save_fit}
\title{Write a file for pyfh.load, with the columns of the table that the model used}
\description{
Write a file for \code{\link{load_fit}}, with the columns of the table that the model used.

\verb{data} names more columns to keep. TRUE keeps them all, and FALSE none.
}
\usage{
save_fit(fit, path, data = NULL)
}
\arguments{
\item{fit}{A fit, as from \code{\link{fay_herriot}} or \code{\link{unit_level}}.}
\item{path}{The file's path.}
\item{data}{\verb{data} names more columns to keep.}
}

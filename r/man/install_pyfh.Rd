\name{install_pyfh}
\alias{install_pyfh}
\alias{pyfh_available}
\title{Install or find the Python package}
\description{
\code{install_pyfh} installs the Python package from a clone or a wheel, into the virtual
environment \code{r-pyfh}, where later sessions find it. pip fetches the packages that it needs.
Run it again after updating the clone.

To use another Python that has pyfh, call \code{reticulate::use_python} before the first fit, or
set the environment variable \env{RETICULATE_PYTHON}.
}
\usage{
install_pyfh(path = ".", python = NULL)
pyfh_available()
}
\arguments{
\item{path}{The folder of a clone, or a wheel's file. A clone needs a C compiler: on Windows, that
  of Rtools 4.2 or later.}
\item{python}{The path of Python 3.11 or later, with which to make the environment anew. By default
  an existing environment is kept, and a new one uses the Python on the \env{PATH}.}
}
\value{
\code{install_pyfh} gives the environment's folder, invisibly. \code{pyfh_available} starts Python,
and says whether it has pyfh at this package's version.
}
\examples{
\dontrun{install_pyfh("~/pyfh")}
pyfh_available()
}

% Written by r/generate.py from the Python package: do not edit.
\name{load_fit}
\alias{load_fit}
\title{Open what fit.save wrote, in this release or an earlier one. Nothing in it is run}
\description{
Open what \verb{fit.save} wrote, in this release or an earlier one. Nothing in it is run.
}
\usage{
load_fit(path)
}
\arguments{
\item{path}{The file's path.}
}

% Written by r/generate.py from the Python package: do not edit.
\name{combine}
\alias{combine}
\title{One fit of all these fits' areas, such as a nation's from its states'}
\description{
One fit of all these fits' areas, such as a nation's from its states'.

It keeps their bounds and totals, and their tables' columns. With a mapping, its keys fill the
column or columns \verb{each}, and join an area's name if fits share it, as in "Adams, corn".
\verb{zeros} are the rows of more areas, which are known to have none, as one with no farms is.
}
\usage{
combine(fits, each = "table", zeros = NULL)
}
\arguments{
\item{fits}{See the description.}
\item{each}{With a mapping, its keys fill the column or columns \verb{each}, and join an area's name if fits share it, as in "Adams, corn".}
\item{zeros}{\verb{zeros} are the rows of more areas, which are known to have none, as one with no farms is.}
}

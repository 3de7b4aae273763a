% Written by r/generate.py from the Python package: do not edit.
\name{report}
\alias{report}
\title{Write one self-contained HTML page: maps, checks, estimates and how they were made}
\description{
Write one self-contained HTML page: maps, checks, estimates and how they were made.

\verb{names} is a column of the areas' names. \code{\link{by_group}} is one of groups, such as states, which
get a table; \verb{weights} average the areas within them. The figures are those of
\verb{publish}, with its \verb{max_cv}, \verb{round_to} and \verb{disclose}. \verb{source} names the input
file, \verb{geojson} and \verb{key} are as for \code{\link{plot_map}}, and \verb{neighbours} as for \verb{check}.
}
\usage{
report(fit, path, title = NULL, names = NULL, by = NULL, weights = NULL,
    max_cv = 30, level = 0.95, source = NULL, geojson = NULL, key = NULL,
    neighbours = NULL, round_to = NULL, disclose = FALSE)
}
\arguments{
\item{fit}{A fit, as from \code{\link{fay_herriot}} or \code{\link{unit_level}}.}
\item{path}{The file's path.}
\item{title}{See the description.}
\item{names}{\verb{names} is a column of the areas' names.}
\item{by, weights}{\code{\link{by_group}} is one of groups, such as states, which get a table; \verb{weights} average the areas within them.}
\item{max_cv}{The figures are those of \verb{publish}, with its \verb{max_cv}, \verb{round_to} and \verb{disclose}.}
\item{level}{The intervals' level.}
\item{source, geojson, key, neighbours}{\verb{source} names the input file, \verb{geojson} and \verb{key} are as for \code{\link{plot_map}}, and \verb{neighbours} as for \verb{check}.}
\item{round_to, disclose}{The figures are those of \verb{publish}, with its \verb{max_cv}, \verb{round_to} and \verb{disclose}.}
}

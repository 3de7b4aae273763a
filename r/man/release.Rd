% Written by r/generate.py from the Python package: do not edit.
\name{release}
\alias{release}
\title{Tables of several quantities for the areas and for larger levels, which all add up}
\description{
Tables of several quantities for the areas and for larger levels, which all add up.

A row is withheld if it fails \verb{publish}, has a CV above \verb{max_cv}, has not converged, or is
the exact value of one or two units. More rows are withheld until none follows from the others.
}
\usage{
release(fits, levels = NULL, by = NULL, ratios = NULL, weights = NULL,
    add = NULL, round_to = NULL, publish = NULL, max_cv = 30, level = 0.95,
    names = NULL, other = NULL, disclose = FALSE)
}
\arguments{
\item{fits}{Sampled fits of the same areas, by name. Columns are those of the first one's table.}
\item{levels, by}{Columns of larger areas, from the smallest; \verb{"all"} is the whole. And columns, such as the crop, across which nothing is added. Times and responses are always kept apart.}
\item{ratios}{Such as \verb{list("yield" = "production / harvested")}, from the published figures.}
\item{weights, add}{For each quantity that is averaged, its column of weights; and the names of those that are added. They are needed where a fit does not say how its areas combine.}
\item{round_to}{A unit, or units by size as \verb{list("0" = 10, "1000" = 100)}; or either of those for each quantity.}
\item{publish}{A condition on an area's columns and its largest \verb{cv}, such as \verb{"n >= 30 or cv < 10"}. It is evaluated as Python. Or true or false for each area.}
\item{max_cv}{A row is withheld if it fails \verb{publish}, has a CV above \verb{max_cv}, has not converged, or is the exact value of one or two units.}
\item{level}{The intervals' level.}
\item{names, other}{A column of the areas' names, and what to call the sum of the withheld areas of a group.}
\item{disclose}{Show exact values of one or two units, and limits from which a bound can be read.}
}
\value{
\verb{tables} has one for \verb{"area"} and one for each level.

A quantity \verb{q} has the columns \verb{q}, \verb{q_sd}, \verb{q_cv}, \verb{q_low} and \verb{q_high}. They are
blank where \verb{publish} is false, and \verb{reason} says why.

\verb{$report}: Write one self-contained HTML page of the published figures, to search and sort.

\verb{$revisions}: Each figure that differs from that of an earlier release, or of its workbook.

A figure that only one of them publishes is listed too.

\verb{$write}: Write an Excel workbook, with a sheet for each level and one on how it was made.
}

% Written by r/generate.py from the Python package: do not edit.
\name{bym2}
\alias{bym2}
\title{A spatial effect: BYM2}
\description{
Each area's effect is δ(√(1 - φ) v + √φ u): v is independent, and u a scaled intrinsic CAR.

\verb{neighbours} is a table of pairs, a mapping, a matrix, a map, or a file or object of spdep,
GeoDa, INLA or libpysal. \verb{key} is the map's property that names the areas, or the table's
column that has the numbers by which the neighbours go. With \verb{subset}, pairs that name an
area outside the table are left out.
}
\usage{
bym2(neighbours, key = NULL, subset = FALSE)
}
\arguments{
\item{neighbours}{\verb{neighbours} is a table of pairs, a mapping, a matrix, a map, or a file or object of spdep, GeoDa, INLA or libpysal.}
\item{key}{\verb{key} is the map's property that names the areas, or the table's column that has the numbers by which the neighbours go.}
\item{subset}{With \verb{subset}, pairs that name an area outside the table are left out.}
}
\examples{
\dontshow{if (pyfh_available()) withAutoprint(\{}
crops <- pyfh_data("crops")
fay_herriot(crop_yield ~ soil, subset(crops[[1]], year == 2024), se = "yield_se",
            area = "county", effects = bym2(crops[[2]]), method = "integrate")
\dontshow{\})}
}

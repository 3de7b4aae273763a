% Written by r/generate.py from the Python package: do not edit.
\name{plot_map}
\alias{plot_map}
\title{Map a fit}
\description{
Map a column of \code{\link{estimates}} or \verb{check().areas}; \verb{key} is the areas' property.

\verb{geojson} is any map: GeoJSON, a shapefile, a GeoPackage, GeoParquet or a GeoDataFrame.
A panel is mapped at \verb{time}, by default the latest. Each response has its own map.
}
\usage{
plot_map(fit, geojson, key = NULL, column = "estimate", time = NULL,
    response = NULL)
}
\arguments{
\item{fit}{A fit, as from \code{\link{fay_herriot}} or \code{\link{unit_level}}.}
\item{geojson}{\verb{geojson} is any map: GeoJSON, a shapefile, a GeoPackage, GeoParquet or a GeoDataFrame.}
\item{key}{Map a column of \code{\link{estimates}} or \verb{check().areas}; \verb{key} is the areas' property.}
\item{column}{See the description.}
\item{time}{A panel is mapped at \verb{time}, by default the latest.}
\item{response}{See the description.}
}
\examples{
\dontshow{if (pyfh_available()) withAutoprint(\{}
us <- pyfh_data("us_counties")
fit <- fay_herriot(turnout ~ education + homeowners, us[[1]], area = "fips",
                   statistic = "proportion", size = "n", method = "integrate")
plot_map(fit, us[[2]])
\dontshow{\})}
}

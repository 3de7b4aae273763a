% Written by r/generate.py from the Python package: do not edit.
\name{to_sf}
\alias{to_sf}
\title{estimates(), or a table such as publish(), with the areas' shapes}
\description{
\code{\link{estimates}}, or a \verb{table} such as \code{\link{publish}}, with the areas' shapes.

The map and \verb{key} are as for \code{\link{plot_map}}. It keeps the map's properties and projection.
}
\usage{
to_sf(fit, geojson, key = NULL, table = NULL)
}
\arguments{
\item{fit}{A fit, as from \code{\link{fay_herriot}} or \code{\link{unit_level}}.}
\item{geojson}{A map: an sf object, or the path of GeoJSON, a shapefile or a GeoPackage.}
\item{key}{The map and \verb{key} are as for \code{\link{plot_map}}.}
\item{table}{\code{\link{estimates}}, or a \verb{table} such as \code{\link{publish}}, with the areas' shapes.}
}

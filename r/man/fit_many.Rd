% Written by r/generate.py from the Python package: do not edit.
\name{fit_many}
\alias{fit_many}
\title{Fit one model to many tables}
\description{
Fit \verb{formula} to each group of rows that share their values of the \verb{each} columns.

\verb{arguments} are those of \code{\link{fay_herriot}} and of its \verb{sample}, with columns given by name. A
total is a column that repeats each group's amount. A group's result depends on its rows, its
key and \verb{seed}, and on nothing else. One that fails is listed, and the others go on.

With \verb{areas=} or \verb{census=}, \verb{data} is unit records and the model is \code{\link{unit_level}}. If those
tables have \verb{each} columns too, every group gets its own rows of them.
}
\usage{
fit_many(formula, data, each, ..., seed = NULL, method = NULL, benchmark = NULL,
    aggregate = NULL, change = NULL, above = NULL, level = 0.95, max_cv = NULL,
    round_to = NULL, disclose = FALSE, keep = NULL, folder = NULL, save = NULL,
    report = NULL, report_options = NULL, jobs = NULL, cluster = NULL,
    scheduler = NULL, progress = NULL)
}
\arguments{
\item{formula}{A formula, such as \verb{y ~ x + (1 | region)}, or its text.}
\item{data}{A data frame or an sf object.}
\item{each}{Fit \verb{formula} to each group of rows that share their values of the \verb{each} columns. If those tables have \verb{each} columns too, every group gets its own rows of them.}
\item{...}{\verb{arguments} are those of \code{\link{fay_herriot}} and of its \verb{sample}, with columns given by name.}
\item{seed}{A group's result depends on its rows, its key and \verb{seed}, and on nothing else.}
\item{method}{A sampler, \verb{"integrate"}, or an EBLUP: \verb{"reml"}, \verb{"ml"} or \verb{"fh"}.}
\item{benchmark, aggregate}{The first argument of the fit's method of that name, or a mapping of its arguments.}
\item{change}{In a panel, two times: each area's change between them is in \verb{changes()}.}
\item{above, level, max_cv, round_to, disclose}{As in a fit's \code{\link{probability_above}} and \verb{publish}.}
\item{keep}{Columns to copy into the estimates.}
\item{folder}{Where finished groups are kept. A second run there fits only the groups that are missing or whose inputs have changed.}
\item{save, report}{Folders for each group's saved fit and HTML report.}
\item{report_options}{Arguments of each fit's \verb{report}, such as \verb{names}, \code{\link{by_group}}, \verb{source} and \verb{geojson}.}
\item{jobs}{How many local processes to use, by default one a core; or a dask scheduler's address.}
\item{cluster}{For unit records, the survey's clusters. Otherwise it is the same as \verb{scheduler}.}
\item{scheduler}{How many local processes to use, by default one a core; or a dask scheduler's address.}
\item{progress}{Whether to show a progress bar. By default a long run has one in a terminal.}
}
\value{
The fits of \code{\link{fit_many}}.

\verb{status} has a row for each group: \verb{"ok"}, \verb{"unconverged"} or \verb{"failed"}, the
\verb{reason} or any warnings, the group's own \verb{seed}, and whether it was \verb{resumed}.

\verb{$aggregates}: The sums or averages that \verb{aggregate=} asked for.

\verb{$changes}: The areas' changes between the times that \verb{change=} named.

\verb{$combined}: All the groups as one fit, from those that \verb{save=} kept: for a total, or a release.

It keeps \verb{draws} from each chain, by default all. \verb{zeros} is as for \code{\link{combine}}.

\verb{$estimates}: The estimates of the groups that did not fail, by group and area, with their status.

\verb{$ok}: Whether every group was fitted and converged.

\verb{$problems}: A line for each group that failed, did not converge or gave a warning.

\verb{$summary}: Their coefficients and variances.

\verb{$write}: Write one of these tables as CSV, Excel or Parquet, a few groups at a time.
}
\examples{
\dontshow{if (pyfh_available()) withAutoprint(\{}
fits <- fit_many(crop_yield ~ soil, pyfh_data("crops")[[1]], each = "year", se = "yield_se",
                 area = "county", method = "reml", jobs = 1)
fits$status
head(as.data.frame(fits))
\dontshow{\})}
}

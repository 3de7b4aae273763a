% Written by r/generate.py from the Python package: do not edit.
\name{constraints}
\alias{constraints}
\title{Bounds and totals}
\description{
What is known for certain about the areas' true values.

\verb{lower} and \verb{upper} are a column name, an array or one number; a missing bound means none.
Σ weights·θ equals \verb{total}, or is at most \verb{max_total}. With \code{\link{by_group}} there is one for each
group: give a mapping from group to amount, or a column that repeats each group's amount.

A total that is itself an estimate, from another source, has the standard error \verb{total_se}.

\verb{restrict = "bounds"} makes the bounds a link, and a close one a covariate, so that close bounds
do not pass for evidence that δ is small. \verb{"posterior"} conditions the plain posterior on all
this, and \verb{"prior"} normalises the prior over it, as Chen, Nandram and Cruze (2019) do.

A model takes one of these, or a list: nested levels, crossing margins and maxima all hold.
}
\usage{
constraints(lower = NULL, upper = NULL, total = NULL, total_se = NULL,
    max_total = NULL, weights = NULL, by = NULL, restrict = "bounds")
}
\arguments{
\item{lower, upper, total}{\verb{lower} and \verb{upper} are a column name, an array or one number; a missing bound means none. Σ weights·θ equals \verb{total}, or is at most \verb{max_total}.}
\item{total_se}{A total that is itself an estimate, from another source, has the standard error \verb{total_se}.}
\item{max_total}{\verb{lower} and \verb{upper} are a column name, an array or one number; a missing bound means none. Σ weights·θ equals \verb{total}, or is at most \verb{max_total}.}
\item{weights}{See the description.}
\item{by}{With \code{\link{by_group}} there is one for each group: give a mapping from group to amount, or a column that repeats each group's amount.}
\item{restrict}{\verb{restrict = "bounds"} makes the bounds a link, and a close one a covariate, so that close bounds do not pass for evidence that δ is small.}
}
\examples{
\dontshow{if (pyfh_available()) withAutoprint(\{}
fit <- fay_herriot(acres ~ corn + soybeans, pyfh_data("illinois"), se = "se", seed = 1,
                   constraints = constraints(lower = "lower", total = 11799))
aggregate(fit)
\dontshow{\})}
}

% Written by r/generate.py from the Python package: do not edit.
\name{ar1}
\alias{ar1}
\title{An effect over time: autoregression}
\description{
A stationary autoregression for each area, with the innovation variance \verb{time2}.

Its correlation from one step to the next, \verb{time_rho}, is learned unless \verb{rho} gives it.
Unless \verb{common} is FALSE, a posterior also has a random walk that all areas share, whose steps
have the variance \verb{common2}. Each time is the mean of \verb{span} steps: by default 1, or as many
as periods such as 2014-2018 cover.
}
\usage{
ar1(rho = NULL, common = TRUE, span = NULL)
}
\arguments{
\item{rho}{Its correlation from one step to the next, \verb{time_rho}, is learned unless \verb{rho} gives it.}
\item{common}{Unless \verb{common} is FALSE, a posterior also has a random walk that all areas share, whose steps have the variance \verb{common2}.}
\item{span}{Each time is the mean of \verb{span} steps: by default 1, or as many as periods such as 2014-2018 cover.}
}
\examples{
\dontshow{if (pyfh_available()) withAutoprint(\{}
fit <- fay_herriot(crop_yield ~ soil + factor(year), pyfh_data("crops")[[1]], se = "yield_se",
                   area = "county", time = "year", effects = ar1(), method = "integrate")
head(change(fit, 2023, 2024))
\dontshow{\})}
}

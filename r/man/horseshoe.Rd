% Written by r/generate.py from the Python package: do not edit.
\name{horseshoe}
\alias{horseshoe}
\title{The regularised horseshoe: weak slopes are shrunk to zero, and strong ones left alone}
\description{
The regularised horseshoe: weak slopes are shrunk to zero, and strong ones left alone.

Each standardised slope is normal with the precision 1/(τλ)² + 1/\verb{slab}². Its own λ is
half-Cauchy(1), and τ is half-Cauchy(\verb{scale}), by default 1 over the number of slopes. The
slab is 1 by default, and 3 on the log and logit scales. The intercept is not shrunk.
}
\usage{
horseshoe(scale = NULL, slab = NULL)
}
\arguments{
\item{scale}{Its own λ is half-Cauchy(1), and τ is half-Cauchy(\verb{scale}), by default 1 over the number of slopes.}
\item{slab}{Each standardised slope is normal with the precision 1/(τλ)² + 1/\verb{slab}².}
}

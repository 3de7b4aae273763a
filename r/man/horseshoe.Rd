% Written by r/generate.py from the Python package: do not edit.
\name{horseshoe}
\alias{horseshoe}
\title{The regularised horseshoe: weak slopes are shrunk to zero, and strong ones left alone}
\description{
The regularised horseshoe: weak slopes are shrunk to zero, and strong ones left alone.

Each standardised slope is normal with the precision 1/(τλ)² + 1/\verb{slab}². Its own λ is
half-Cauchy(1), and τ is half-Cauchy(\verb{scale}), by default 1/(p - 1) for p slopes. The slab is
by default 1 sd of the response, or 3 for a record's logit. The intercept is not shrunk.
}
\usage{
horseshoe(scale = NULL, slab = NULL)
}
\arguments{
\item{scale}{Its own λ is half-Cauchy(1), and τ is half-Cauchy(\verb{scale}), by default 1/(p - 1) for p slopes.}
\item{slab}{Each standardised slope is normal with the precision 1/(τλ)² + 1/\verb{slab}².}
}

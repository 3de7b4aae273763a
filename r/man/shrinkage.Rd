% Written by r/generate.py from the Python package: do not edit.
\name{shrinkage}
\alias{shrinkage}
\title{A uniform prior on the shrinkage}
\description{
The density s/(s + δ²)², uniform on the shrinkage of an area whose sampling variance is s.

\verb{scale} is s, a variance. It defaults to the median of se²/effect_scale².
}
\usage{
shrinkage(scale = NULL)
}
\arguments{
\item{scale}{\verb{scale} is s, a variance.}
}

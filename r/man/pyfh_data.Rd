% Written by r/generate.py from the Python package: do not edit.
\name{pyfh_data}
\alias{pyfh_data}
\title{Example data}
\description{A data frame, or a list where the data have several parts.}
\usage{pyfh_data(name)}
\arguments{\item{name}{One of the names below.}}
\section{california}{
Schools in 57 California counties: real survey estimates beside the true values.

From a stratified sample of 200 schools, \verb{n} of them in the county: \verb{direct_api00} and
\verb{se_api00} for the mean score in 2000, \verb{direct_enroll_total} and \verb{se_enroll_total} for
enrolment, and \verb{direct_enroll_ratio} and \verb{se_enroll_ratio} for enrolment per student tested.
These are missing in the 17 counties with no sampled school.

From all \verb{N} schools: \verb{true_api00}, \verb{true_enroll_total} (3,811,472 in the state; it
leaves out \verb{enroll_missing} schools), the means \verb{api99}, \verb{meals} and \verb{ell}, and
\verb{api_stu_total}, the students tested, which is a floor for enrolment.

Derived from the \verb{api} data of Thomas Lumley's R package survey (GPL-2 or GPL-3).
}
\section{crops}{
A simulated corn survey of 64 counties from 2021 to 2024, and their pairs of neighbours.

A row has direct estimates of the acres \verb{planted}, the \verb{share} of them harvested and the
\verb{crop_yield} in bushels an acre, with \verb{planted_se}, \verb{share_se} and \verb{yield_se}.
\verb{cropland}, \verb{soil} and the \verb{insured} acres are known, as are each year's
\verb{state_planted} and \verb{state_production}. The counties are the squares of an 8 × 8 board.
}
\section{households}{
A simulated survey and census of an invented island's 48 districts, and their GeoJSON map.

Each of 12,000 households has a \verb{district}, a \verb{region}, \verb{urban} (0 or 1), its number of
\verb{members}, and its head's years of \verb{school} and \verb{age} group. The survey adds a
\verb{weight}, the \verb{income} per person, whether the head \verb{smokes}, and the head's labour
\verb{status}. The census has those three as \verb{true_income} and so on, for scoring estimates.
}
\section{illinois}{
Simulated crop acreage of 102 counties in 9 districts, with a state total of 11,799.

\verb{acres} is the direct estimate of \verb{truth}, with standard error \verb{se}; \verb{corn} and
\verb{soybeans} are covariates. The floors are 50-80\% of the truth in \verb{lower_loose}, 80-100\% in
\verb{lower} and 98-100\% in \verb{lower_tight}. No figure describes a real county.
}
\section{iowa}{
37 sampled segments of farmland in 1978, and their 12 Iowa counties: a real survey.

A segment has hectares of \verb{corn} and \verb{soybeans}, and the satellite's \verb{corn_pixels} and
\verb{soybean_pixels}. A \verb{county} has its number of \verb{segments} and their mean pixels. From
samplics (MIT licence); published by Battese, Harter and Fuller (1988).
}
\section{milk}{
Mean spending on fresh milk in 1989 in 43 areas: a real survey.

\verb{direct_est} has the standard error \verb{std_error} and the coefficient of variation
\verb{coef_var} (a fraction), from a sample of \verb{samp_size}. Each \verb{small_area} lies in one of
four \verb{major_area} groups. From samplics (MIT licence); used by Arora and Lahiri (1997) and
You and Chapman (2006).
}
\section{phase_curves}{
Simulated phase curves of six invented asteroids, in two bands.

At each phase angle \verb{alpha} (degrees) there is a reduced magnitude \verb{mag} from the H,G1,G2
system and a \verb{polarization} (percent) from the linear-exponential model, with standard
errors \verb{mag_err} and \verb{pol_err}. "sim-sparse" has few points, and none near opposition.
}
\section{us_counties}{
A simulated survey of the real turnout in 1980 of the contiguous US counties, and their map.

In each \verb{county}, whose code is \verb{fips}, \verb{turnout} is the share of \verb{n} simulated adults
who voted for a president, with the standard error \verb{se}. The real share is \verb{truth}.
\verb{education}, \verb{homeowners} and \verb{income} are real too. The map is GeoJSON.

From Pace and Barry (1997), by the R package spData (CC0), and from the US Census Bureau's
boundaries, by us-atlas (ISC licence).
}

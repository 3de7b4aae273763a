% Written by r/generate.py from the Python package: do not edit.
\name{read_table}
\alias{read_table}
\title{Read a table from text, a workbook, Stata, SAS, SPSS, R, Parquet, Feather or JSON}
\description{
Read a table from text, a workbook, Stata, SAS, SPSS, R, Parquet, Feather or JSON.

It may be zipped, or an open file. The shapes of a GeoParquet file are left out.
Titles, totals and notes are left out, with a warning that names them. Codes stay text.
}
\usage{
read_table(path, area = NULL, join = NULL, add_areas = FALSE, text = NULL,
    numbers = NULL, missing = NULL, decimal = NULL, separator = NULL,
    sheet = NULL, encoding = NULL, each = NULL, leave_out = NULL,
    keep_totals = FALSE)
}
\arguments{
\item{path}{The file's path.}
\item{area}{The column that names the areas. Here and below, a name matches its header whatever the case, spaces and punctuation, and the column takes the spelling given.}
\item{join}{Files of covariates or bounds, joined by \verb{area}. One without that column, such as a file of totals by state, is joined by the columns that it shares.}
\item{add_areas}{Add the areas that only a joined file has, as unsampled ones.}
\item{text, numbers}{Columns that stay text, and columns that must be numbers.}
\item{missing}{More marks for a missing number, such as \verb{"-999"}.}
\item{decimal, separator, sheet, encoding}{The decimal mark, the field separator, the sheet (or the file in a ZIP archive, or the object in an R file) and the text's encoding, where the file leaves a doubt. All but \verb{decimal} are those of the first file.}
\item{each}{In a file of many tables, the columns that tell them apart: each may have its own total.}
\item{leave_out}{Rows to leave out, by their area, or by their first cell if there is no \verb{area}.}
\item{keep_totals}{Keep rows that are called totals, or that are the sum of the others.}
}

% Written by r/generate.py from the Python package: do not edit.
\name{write_table}
\alias{write_table}
\title{Write a table as CSV, TSV, Excel, Parquet or Feather, by the suffix of path}
\description{
Write a table as CSV, TSV, Excel, Parquet or Feather, by the suffix of \verb{path}.

A named index becomes the first column. Several frames with the same columns are written one
after another; only the last two hold them in memory together. Text that a spreadsheet would
run, such as \verb{=1+1}, is a text cell in Excel and takes a leading apostrophe in CSV.
}
\usage{
write_table(table, path)
}
\arguments{
\item{table}{See the description.}
\item{path}{Write a table as CSV, TSV, Excel, Parquet or Feather, by the suffix of \verb{path}.}
}

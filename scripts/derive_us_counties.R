# Write pyfh/datasets/us_counties.csv and us_counties.geojson.gz. It needs sf, sp and spData 2.2.1,
# and the boundaries from `npm pack us-atlas@3.0.1`:
#
#     Rscript scripts/derive_us_counties.R package/counties-10m.json

library(sf)
library(sp)
atlas <- commandArgs(TRUE)[1]
shapes <- st_read(atlas, "counties", quiet = TRUE)
states <- st_read(atlas, "states", quiet = TRUE)
votes <- spData::elect80@data
votes$FIPS <- as.character(votes$FIPS)

# Miami-Dade and Oglala Lakota have new codes. La Paz, Cibola and Broomfield were made after 1980,
# and go back into the counties that they mostly came from.
votes$FIPS[match(c("12025", "46113"), votes$FIPS)] <- c("12086", "46102")
parents <- c("04012" = "04027", "35006" = "35061", "08014" = "08013")
shapes <- st_make_valid(st_set_crs(shapes, NA))
for (new in names(parents)) {
  both <- st_geometry(shapes)[shapes$id %in% c(new, parents[new])]
  st_geometry(shapes)[shapes$id == parents[new]] <- st_union(both)
}
shapes <- shapes[shapes$id %in% votes$FIPS & st_area(shapes) > 0, ]
shapes <- st_collection_extract(shapes[order(shapes$id), ], "POLYGON")
stopifnot(!anyDuplicated(shapes$id))
votes <- votes[match(shapes$id, votes$FIPS), ]

# The survey is simulated: a simple random sample of adults in each county, often a small one.
set.seed(1980)
truth <- round(pmin(votes$pc_turnout, 1), 4)
n <- rnbinom(length(truth), size = 1.2, mu = 25)
turnout <- ifelse(n > 0, rbinom(length(n), n, truth) / n, NA)
table <- data.frame(
  fips = shapes$id, county = shapes$name,
  state = states$name[match(substr(shapes$id, 1, 2), states$id)],
  n, turnout = round(turnout, 4), se = round(sqrt(turnout * (1 - turnout) / n), 4),
  education = round(votes$pc_college, 3), homeowners = round(votes$pc_homeownership, 3),
  income = round(votes$pc_income, 2), truth
)
write.csv(table, "pyfh/datasets/us_counties.csv", row.names = FALSE, na = "", quote = FALSE,
          fileEncoding = "UTF-8")

text <- tempfile(fileext = ".geojson")
st_write(st_sf(fips = shapes$id, geometry = st_geometry(shapes), crs = 4326), text, "us_counties",
         layer_options = c("COORDINATE_PRECISION=3", "RFC7946=YES"), quiet = TRUE)
packed <- gzfile("pyfh/datasets/us_counties.geojson.gz", "wb", compression = 9)
writeLines(gsub(" ", "", readLines(text)), packed)
close(packed)

"""The median times that Chen, Nandram and Cruze (2019) published, on their machine and data."""

from r_compare.tables import Table, duration, figure

SOURCE = (
    "Chen, Nandram and Cruze (2019), “Faster Computation for Hierarchical Bayesian Models with "
    "Rcpp Packages”"
)

# The title of our race, then the published seconds for its R and its Rcpp.
MEAN = "Mean of 100,000 uniforms"
GIBBS = "Gibbs sampler, 12,000 iterations"
METROPOLIS = "Constrained Metropolis-Hastings stage, 10,000 iterations"
THETA = "Constrained θ stage, 1,000 draws of 100 sweeps"
SCHEDULE = "The whole constrained schedule of Chen, Nandram and Cruze"
_PUBLISHED = {
    MEAN: (235.366e-6, 109.209e-6),
    GIBBS: (4.829291, 0.096621),
    METROPOLIS: (2519.215, 70.711),
    THETA: (56.696, 2.153),
}


def table(races: list[dict]) -> Table:
    """The published gains from Rcpp beside those measured here."""
    rows = []
    for race in races:
        if race["title"] not in _PUBLISHED:
            continue
        r, rcpp = _PUBLISHED[race["title"]]
        here = {row["name"]: row["median"] for row in race["contenders"]}
        first = race["contenders"][0]["median"]
        pairs = [
            (r, rcpp),
            (here["R, loops"], here["Rcpp"]),
            (here["R, vectorised"], here["Rcpp"]),
            (here["R, loops"], here["R, vectorised"]),
            (here["Rcpp"], first),
        ]
        rows.append([race["title"], *(figure(a / b, "×") for a, b in pairs), duration(first)])
    header = [
        "Experiment",
        "Published: Rcpp over R (another machine)",
        "Rcpp over R loops",
        "Rcpp over vectorised R",
        "Vectorised R over loops",
        "pyfh over Rcpp",
        "pyfh's time",
    ]
    return Table(header, rows)

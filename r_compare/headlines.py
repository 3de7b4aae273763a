"""The few races that the README quotes."""

from pyfh.errors import InputError, listing
from r_compare import talk
from r_compare.tables import Result, Table, summary_table

GAUSSIAN = "Gaussian BYM2 by integrate(), 3,109 counties"
BINOMIAL = "Binomial BYM2 by integrate(), 3,109 counties"
SPACE_TIME = "BYM2 and AR(1) by integrate(), 3,109 counties × 10 years"
CROSSED = "Crossed effects by integrate(), 3,000 binomial cells"
TITLES = GAUSSIAN, BINOMIAL, SPACE_TIME, CROSSED, talk.GIBBS, talk.SCHEDULE


def table(races: list[Result]) -> Table:
    """Their rows of the performance page, with fewer columns."""
    found = {race["title"]: race for race in races}
    if missing := [repr(title) for title in TITLES if title not in found]:
        raise InputError(
            f"There are no timings of {listing(missing)}. Run `bench --only tmb --only glmer "
            "--only gibbs --only schedule`."
        )
    summary = summary_table([[found[title]] for title in TITLES])
    return Table(summary.header[:4], [row[:4] for row in summary.rows], summary.labels)

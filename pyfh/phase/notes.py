"""What to know about a curve's noise before quoting its fit."""

from collections import defaultdict

import numpy as np
from scipy.special import chdtrc

from pyfh.phase._arrays import Floats
from pyfh.phase.noise import Learned, Survey
from pyfh.phase.observations import name_rows

_TRUSTED = ": the model fits poorly, or the errors are too small and so are the uncertainties"
_ALLOWED = "; the uncertainties allow for that"
_UNTIMED = f"{_ALLOWED}, but without times they take the rows to be independent"


def noise_notes(survey: Survey, learned: Learned | None, chi2: Floats) -> dict[int, list[str]]:
    """Sentences for each curve that needs any, by its position, given its χ²."""
    data, notes = survey.data, defaultdict(list)
    timed = survey.timed[survey.owner]

    def total(flags: np.ndarray) -> np.ndarray:
        return np.add.reduceat(flags.astype(np.intp), data.offsets[:-1])

    def rows(flags: np.ndarray, i: int) -> str:
        own = slice(data.offsets[i], data.offsets[i + 1])
        return name_rows(data.rows[own][flags[own]])

    if not survey.factor:
        spare = np.maximum(survey.spare, 0) * data.counts / np.diff(survey.offsets)[survey.owner]
        # At the 0.1% level.
        for i in np.flatnonzero((spare > 0) & (chdtrc(spare, chi2) <= 1e-3)).tolist():
            times = np.sqrt(chi2[i] / spare[i])
            ending = _TRUSTED if not survey.robust else _ALLOWED if timed[i] else _UNTIMED
            notes[i].append(f"The scatter is {times:.1f} times the error bars{ending}.")
    if learned is None or not survey.robust:
        return notes

    outliers = survey.outliers(learned)
    for i in np.flatnonzero(total(outliers)).tolist():
        notes[i].append(f"Given little weight, as outlying: {rows(outliers, i)}.")
    for i in np.flatnonzero((survey.spare < 1) & (not survey.factor)).tolist():
        notes[i].append(
            "There are too few observations to measure the scatter, so a typical one is assumed."
        )
    for i in np.flatnonzero(timed & (survey.apparitions[survey.owner] == 1)).tolist():
        notes[i].append(
            "There is one apparition, so the uncertainties assume a typical change between them."
        )
    offsets = survey.unsorted(learned.station_offsets)
    for i in np.flatnonzero(survey.stations[survey.owner]).tolist():
        own = slice(data.offsets[i], data.offsets[i + 1])
        found = dict(zip(np.asarray(data.stations)[own], offsets[own], strict=True))
        named = ", ".join(f"{station} {offset:+.3f}" for station, offset in found.items())
        notes[i].append(f"The stations' offsets are {named}.")
    if data.times is not None:
        undated = np.isnan(data.times)
        for i in np.flatnonzero(total(undated)).tolist():
            notes[i].append(f"There is no time in {rows(undated, i)}.")
    return notes

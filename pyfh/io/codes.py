"""Match the areas of one table, map or list with those of another."""

from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pyfh.errors import InputError


def code_text(code: object) -> str | None:
    """A code as text, or None if it is blank. Many programs store the code 17 as 17.0."""
    if code is None or code is pd.NA or code != code:
        return None
    whole = isinstance(code, float | np.floating) and float(code).is_integer()
    text = normalize("NFKC", f"{code:.0f}" if whole else str(code))
    return " ".join(text.replace("\0", "").split()) or None


def _essence(code: object) -> str | None:
    """Without the case and the leading zeros that one program keeps and another does not."""
    text = code_text(code)
    if text and (digits := text.removesuffix(".0")).isdigit():
        return digits.lstrip("0") or "0"
    return text and text.casefold()


def match_codes(codes: Any, known: Any, source: str | None = None) -> NDArray[np.intp]:
    """The place of each of ``codes`` among the ``known`` ones, which are distinct; or else -1.

    An exact match wins. Otherwise ``1001`` is ``"01001"`` and ``"TOWN A "`` is ``"Town A"``,
    provided that just one known code reads so. If the ``source`` of the codes is named, two
    spellings of one area in it are an error: they may be two areas.
    """
    which, distinct = pd.factorize(codes if hasattr(codes, "dtype") else np.array(codes, object))
    spellings, known = list(distinct.tolist()), pd.Index(known).tolist()
    exact = {code: place for place, code in enumerate(known)}
    places = [exact.get(code, -1) for code in spellings]
    for reading in (code_text, _essence):
        if -1 not in places:
            break
        lookup: dict[str | None, int] = {None: -1}
        for place, text in enumerate(map(reading, known)):
            lookup[text] = -1 if text in lookup else place
        places = [
            place if place >= 0 else lookup.get(reading(code), -1)
            for code, place in zip(spellings, places, strict=True)
        ]
    if source is not None:
        _require_one_each(spellings, places, source)
    return np.array([*places, -1], np.intp)[which]


def _require_one_each(spellings: list[Any], places: list[int], source: str) -> None:
    seen: dict[int, Any] = {}
    for code, place in zip(spellings, places, strict=True):
        if place >= 0 and (other := seen.setdefault(place, code)) != code:
            raise InputError(
                f"There are both {other!r} and {code!r} in {source}: spell them alike, or if they "
                "really differ, give them different names."
            )

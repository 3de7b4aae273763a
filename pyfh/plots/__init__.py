"""Figures. Every function returns a matplotlib figure, to show, save or close."""

from math import ceil

from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure


def literal(text: object) -> str:
    """A user's text as a label: matplotlib would read ``$a$`` as mathematics."""
    return str(text).replace("$", r"\$")


def shortened(text: object, most: int = 20) -> str:
    """`literal`, cut to so many characters."""
    text = str(text)
    return literal(text if len(text) <= most else text[: most - 1] + "…")


def panels(
    count: int, columns: int = 3, size: tuple[float, float] = (4.0, 2.6)
) -> tuple[Figure, list[Axes]]:
    """A figure of `count` panels in rows, each of `size` inches."""
    columns = min(columns, count)
    rows = ceil(count / columns)
    figure = plt.figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, i + 1) for i in range(count)]

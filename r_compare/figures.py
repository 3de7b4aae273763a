"""The report's plots, as SVG text."""

from io import StringIO

from matplotlib.figure import Figure

from r_compare.tables import Result, duration

OURS, THEIRS = "#1f5fa8", "#c8651b"


def _svg(figure: Figure) -> str:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=8)
        axes.tick_params(which="minor", labelbottom=False, labelleft=False)
    text = StringIO()
    figure.savefig(text, format="svg", metadata={"Date": None})
    return text.getvalue()


def timings(race: Result) -> str:
    """Every run's time, on a log scale."""
    rows = race["contenders"]
    figure = Figure(figsize=(9, 0.6 + 0.27 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for k, row in enumerate(rows):
        colour = OURS if k == 0 or row["name"].startswith("pyfh") else THEIRS
        axes.plot(row["seconds"], [k] * len(row["seconds"]), "o", color=colour, alpha=0.45, ms=5)
        axes.annotate(
            duration(row["median"]),
            (row["max"], k),
            xytext=(8, 0),
            textcoords="offset points",
            va="center",
            fontsize=8,
        )
    axes.set_yticks(range(len(rows)), [row["name"] for row in rows], parse_math=False)
    axes.set(xscale="log", ylim=(len(rows) - 0.4, -0.6))
    axes.set_xlim(min(row["min"] for row in rows) / 3, max(row["max"] for row in rows) * 4)
    axes.set_xlabel("Seconds for each run", fontsize=8)
    return _svg(figure)


def scaling(races: list[Result]) -> str:
    """Median time against size, a line for each contender."""
    lines: dict[str, list[tuple[int, float]]] = {}
    for race in races:
        for row in race["contenders"]:
            lines.setdefault(row["name"], []).append((race["size"], row["median"]))
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, points in lines.items():
        style = "o-" if name.startswith("pyfh") else "s--"
        axes.loglog(*zip(*points, strict=True), style, label=name, ms=4)
    axes.set(xlabel="Size", ylabel="Seconds")
    figure.legend(loc="outside right upper", frameon=False, fontsize=8)
    return _svg(figure)


def densities(check: Result) -> str:
    """Both samplers' densities of the first few quantities."""
    panels = check["densities"]
    rows = (len(panels) + 3) // 4
    figure = Figure(figsize=(9, 0.3 + 1.6 * rows), layout="constrained")
    for k, panel in enumerate(panels):
        axes = figure.add_subplot(rows, 4, k + 1)
        axes.plot(panel["x"], panel["pyfh"], color=OURS, label="pyfh")
        axes.plot(panel["x"], panel["r"], "--", color=THEIRS, label="R, or the peer named")
        axes.set_title(panel["name"], fontsize=9, parse_math=False)
        axes.set(yticks=[], ylim=(0, None))
    figure.legend(handles=axes.lines, loc="outside upper right", ncols=2, frameon=False)
    return _svg(figure)

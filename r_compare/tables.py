"""Results as tables of text, which the terminal, the report and the docs all show."""

import math
from dataclasses import dataclass
from typing import Any

from r_compare.timing import LEAST_ESS

Result = dict[str, Any]

NOISE = "pyfh's random numbers alone"


@dataclass
class Table:
    """The first ``labels`` columns are words, and the rest are figures."""

    header: list[str]
    rows: list[list[str]]
    labels: int = 1

    def markdown(self, padded: bool = True) -> str:
        """Padding makes it read in a terminal too."""
        cells = [[cell.replace("|", r"\|") for cell in row] for row in [self.header, *self.rows]]
        widths = [max(3, padded * max(map(len, column))) for column in zip(*cells, strict=True)]
        rule = ["-" * (w - 1) + ("-" if k < self.labels else ":") for k, w in enumerate(widths)]
        lines = [
            [
                c.ljust(widths[k]) if k < self.labels else c.rjust(widths[k])
                for k, c in enumerate(row)
            ]
            for row in [cells[0], rule, *cells[1:]]
        ]
        return "\n".join(f"| {' | '.join(row)} |" for row in lines)


def figure(value: float | None, unit: str = "") -> str:
    """Three significant digits."""
    if value is None or not math.isfinite(value):
        return ""
    rounded = float(f"{value:.3g}")
    return (f"{rounded:,.0f}" if abs(rounded) >= 100 else f"{rounded:#.3g}") + unit


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size:
            return figure(seconds / size, f" {unit}")
    return figure(seconds * 1e9, " ns")


def memory(size: float | None) -> str:
    if size is None:
        return ""
    return "< 1 MB" if size < 1e6 else figure(size / 1e6, " MB")


def race_table(race: Result) -> Table:
    unit, gap = ("", "Error") if race.get("against_truth") else (" sd", "From a long chain")
    header = ["", "Min", "Mean", "Median", "Max", "Runs", "Time ratio", "ESS/s", "ESS/s ratio"]
    rows = [
        [
            row["name"] + (f" (from {row['work']:.0%} of the work)" if row["work"] < 1 else ""),
            *(duration(row[key]) for key in ("min", "mean", "median", "max")),
            str(len(row["seconds"])),
            figure(row["time_ratio"], "×"),
            f"ESS < {LEAST_ESS}" if row.get("too_few") else figure(row["ess_per_second"]),
            figure(row["ess_ratio"], "×"),
            figure(row.get("distance"), unit),
            memory(row["peak_bytes"]),
        ]
        for row in race["contenders"]
    ]
    header += [gap, "Peak memory"]
    kept = [k for k in range(len(header)) if any(row[k] for row in rows)]
    return Table([header[k] for k in kept], [[row[k] for k in kept] for row in rows])


def scaling_table(races: list[Result]) -> Table:
    """Median time and peak memory of each contender at each size."""
    names = list(dict.fromkeys(row["name"] for race in races for row in race["contenders"]))
    rows = []
    for race in races:
        cells = {
            row["name"]: ", ".join(
                filter(None, [duration(row["median"]), memory(row["peak_bytes"])])
            )
            for row in race["contenders"]
        }
        rows.append([f"{race['size']:,}", *(cells.get(name, "") for name in names)])
    return Table(["Size", *names], rows, labels=0)


def summary_table(sections: list[list[Result]]) -> Table:
    """A row for each race, and for the largest size of a curve that has all its contenders."""
    rows = []
    for races in sections:
        race = max(reversed(races), key=lambda race: len(race["contenders"]))
        ours, *others = race["contenders"]
        title, size = race["title"], f"{race['size'] or 0:,}"
        noise = [1 / row["time_ratio"] for row in others if row["name"] == NOISE]
        # A race by ESS says nothing about a contender that has too little.
        others = [
            row
            for row in others
            if row["name"] != NOISE and not (row.get("too_few") or ours.get("too_few"))
        ]
        if not others and len(race["contenders"]) > 1 + len(noise):
            continue
        others.sort(key=lambda row: (not row.get("rival", True), _ratio(row)))
        cells = [
            f"{figure(_ratio(row), '×')}{'†' * bool(row['ess_ratio'])} {row['name']}"
            for row in others
        ]
        if not (others and others[0].get("rival", True)):
            cells.insert(0, "")
        rows.append(
            [
                title if race["size"] is None or size in title else f"{title}: {size}",
                cells[0],
                "; ".join(cells[1:]),
                duration(ours["median"]),
                figure(noise[0], "×") if noise else "",
                memory(ours["peak_bytes"]),
            ]
        )
    header = ["Work", "Strongest rival", "Others", "pyfh's time", "Over its random numbers"]
    return Table([*header, "Memory"], rows, labels=3)


def distance_table(races: list[Result], against_truth: bool = False) -> Table:
    """How far each contender is from a long chain, or the truth, in the races that record it."""
    rows = [
        [race["title"], row["name"], duration(row["median"]), figure(row["distance"])]
        for race in races
        for row in race["contenders"]
        if row.get("distance") is not None and race.get("against_truth", False) == against_truth
    ]
    return Table(
        ["Work", "Program", "Time", "Error" if against_truth else "Distance"], rows, labels=2
    )


def _ratio(row: Result) -> float:
    return row["ess_ratio"] or row["time_ratio"]


def target_table(races: list[Result]) -> Table:
    rows = [
        [
            race["title"],
            target["against"],
            {"ess": "ESS/s"}.get(target["by"], target["by"]),
            f"{target['ratio']:g}×",
            figure(target["measured"], "×"),
            "met" if (target["measured"] or 0) >= target["ratio"] else "MISSED",
        ]
        for race in races
        for target in race["targets"]
    ]
    return Table(["Work", "Against", "By", "Target", "Measured", ""], rows, labels=3)


def parity_table(checks: list[Result]) -> Table:
    def gap(check: Result, key: str) -> str:
        value = math.inf if check[key] is None else check[key]
        return f"z = {value:.1f}" if check["unit"] == "z" else f"{value:.0e}"

    rows = [
        [
            check["title"],
            check["verdict"],
            check["where"],
            gap(check, "worst"),
            gap(check, "limit"),
            f"{check['comparisons']:,}",
            figure(check["smallest_ess"]),
        ]
        for check in checks
    ]
    header = ["Check", "Verdict", "Largest gap in", "Gap", "Limit", "Comparisons", "Least ESS"]
    return Table(header, rows, labels=3)


def quantity_table(check: Result, most: int = 8) -> Table:
    """The quantities of a check that differ most, with each statistic as "pyfh / R"."""

    def worst(quantity: Result) -> float:
        return max(math.inf if z is None else abs(z) for z in quantity["z"])

    rows = [
        [
            quantity["name"],
            *(f"{a:.4g} / {b:.4g}" for a, b in zip(quantity["pyfh"], quantity["r"], strict=True)),
            f"{worst(quantity):.1f}",
        ]
        for quantity in sorted(check["quantities"], key=worst, reverse=True)[:most]
        if quantity["pyfh"]
    ]
    return Table(["pyfh / R", "Mean", "sd", "2.5%", "97.5%", "Largest z"], rows)


def section_title(races: list[Result]) -> str:
    """The last race's title, in which its size becomes the range of sizes."""
    first, last = races[0]["size"], races[-1]["size"]
    title = races[-1]["title"]
    return title if first == last else title.replace(f"{last:,}", f"{first:,} to {last:,}", 1)


def section_table(races: list[Result]) -> Table:
    return race_table(races[0]) if races[0]["size"] is None else scaling_table(races)


def conditions(result: Result) -> str:
    """When, on what and how a result was measured."""
    machine = result["machine"]
    hardware = [machine["processor"], f"{machine['cores']} cores", *machine["instructions"]]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    mode = " in quick mode" if result["quick"] else ""
    clock = ", by processor time" if result.get("cpu_time") else ""
    return (
        f"Measured on {machine['date']}{mode}{clock}: {', '.join(hardware)}, "
        f"{machine['system']}. {versions}."
    )

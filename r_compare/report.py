"""Write results as one self-contained HTML page, or into the figures of a Markdown page."""

from base64 import b64encode
from itertools import groupby
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from pyfh.errors import InputError
from pyfh.io import atomic_write
from r_compare import figures, parity, tables, talk
from r_compare.tables import Result

START = "<!-- Written by r_compare: {} -->"
END = "<!-- End of the written figures. -->"


def _render(template: str, **values: object) -> str:
    environment = Environment(
        loader=PackageLoader("r_compare"),
        autoescape=template.endswith(".html"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["image"] = lambda svg: (
        "data:image/svg+xml;base64," + b64encode(svg.encode()).decode()
    )
    return environment.get_template(template).render(
        tables=tables, figures=figures, talk=talk, rules=parity, sections=_sections, **values
    )


def _sections(races: list[Result]) -> list[list[Result]]:
    """Each race alone, but those of one scaling curve together."""
    runs = groupby(races, lambda race: (race["case"], race["size"] is not None or race["title"]))
    return [list(run) for _, run in runs]


def write_html(path: Path, bench: Result | None, checks: Result | None) -> None:
    """The report on whichever of the two results there are."""
    page = _render("report.html", bench=bench, parity=checks)
    with atomic_write(path) as temporary:
        temporary.write_text(page, encoding="utf-8")


def write_between_marks(path: Path, texts: dict[str, str]) -> None:
    """Replace what stands between each subject's two marks, and keep the rest of the page."""
    page = path.read_text(encoding="utf-8")
    for subject, text in texts.items():
        start = START.format(subject)
        before, _, rest = page.partition(start)
        _, found, after = rest.partition(END)
        if not found:
            raise InputError(f"{path} needs the lines {start} and {END}")
        page = f"{before}{start}\n\n{text.strip()}\n\n{END}{after}"
    with atomic_write(path) as temporary:
        temporary.write_text(page, encoding="utf-8")


def figures_of(bench: Result, cases: list[str]) -> str:
    """These cases' tables, in Markdown."""
    races = [race for race in bench["races"] if race["case"] in cases]
    return _render("figures.md", bench=bench | {"races": races})

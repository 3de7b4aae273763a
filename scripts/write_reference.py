"""Write docs/reference.md from the docstrings and the registry of options."""

import inspect
import re
from functools import cached_property
from pathlib import Path

import pyfh
from pyfh.sae import comparison, registry
from pyfh.sae.assess.checks import Checks
from pyfh.sae.batch.result import Batch
from pyfh.sae.fit.sampled import Fit
from pyfh.sae.release.result import Release

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
HEAD = """# Reference

Written from the docstrings by `scripts/write_reference.py`. `help()` shows the same text.
"""
# What these classes have beyond this is for pyfh's own use.
MEMBERS = {
    "FayHerriot": "from_arrays sample integrate eblup conflict areas data arguments",
    "UnitLevel": "eblup",
    "Fit": "estimates summary draws converged acceptance_rate benchmark aggregate districts change "
    "by ranks difference thinned probability_above "
    "check plot plot_map plot_trace plot_density report publish save",
    "Checks": "ok table",
    "Batch": "ok estimates summary aggregates changes combined write problems",
    "Release": "write report revisions",
}


def signature(call):
    if isinstance(call, property | cached_property):
        return ""
    found = inspect.signature(call)
    bare = [p.replace(annotation=p.empty) for p in found.parameters.values() if p.name != "self"]
    text = str(inspect.Signature(bare))
    return re.sub(r"<(?:function|class) '?([\w.]+)[^>]*>", r"\1", text)


def prose(thing):
    """A docstring as Markdown: its sections become bold, and their entries a list."""
    text = re.sub(r"^(\w+)\n-{3,}\n", r"**\1**\n\n", inspect.getdoc(thing) or "", flags=re.M)
    return re.sub(r"^(\w[\w, ]*)\n {4}", r"- `\1`: ", text, flags=re.M).replace("``", "`")


def entry(name, thing, depth=3):
    yield f"{'#' * depth} {name}\n\n`{name}{signature(thing)}`\n\n{prose(thing)}\n"
    for member in MEMBERS.get(thing.__name__, "").split():
        found = getattr(thing, member)
        yield f"#### {thing.__name__}.{member}\n\n`{member}{signature(found)}`\n\n{prose(found)}\n"


def page():
    parts = [HEAD, "## Options of a model\n", "| Option | Meaning |", "|---|---|"]
    for name, option in registry.OPTIONS.items():
        choices = f" One of {option.metavar.replace('|', ', ')}." if "|" in option.metavar else ""
        parts.append(f"| `{name}` | {option.help}{choices} |")
    parts.append("\n## Small area estimation\n")
    for name in dir(pyfh):
        if callable(thing := getattr(pyfh, name)) and not name.endswith(("Error", "Warning")):
            parts += entry(f"pyfh.{name}", thing)
    parts += entry("pyfh.sae.comparison.leave_one_out", comparison.leave_one_out)
    parts.append("## Results\n")
    for result in (Fit, Checks, Batch, Release):
        head, *members = entry(result.__name__, result)
        parts += [re.sub(r"`\w+\(.*\)`\n\n", "", head, count=1), *members]
    for module in (pyfh.datasets, pyfh.diagnostics, pyfh.mcmc, pyfh.phase):
        parts.append(f"## {module.__name__}\n")
        for name in module.__all__:
            if callable(thing := getattr(module, name)):
                parts += entry(f"{module.__name__}.{name}", thing)
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")

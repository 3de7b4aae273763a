"""Write docs/reference.md from the docstrings, the registry of options and the commands."""

import inspect
import re
from functools import cached_property
from pathlib import Path

import click

import pyfh
from pyfh.cli import app
from pyfh.phase import models, tables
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
    "by ranks difference thinned probability_above covariates to_geodataframe "
    "check plot plot_map plot_trace plot_density report publish save",
    "Checks": "ok table",
    "Batch": "ok estimates summary aggregates changes combined write problems",
    "Release": "write report revisions",
    "Chains": "summary draws converged tail_problem acceptance acceptance_rate suggested_burn "
    "draws_needed extend plot_trace plot_density plot_autocorrelation plot_running_mean plot_pairs",
    "PhaseCurve": "fit sample compare",
    "PhaseFit": "summary derived predict residuals notes plot",
    "PhasePosterior": "summary draws derived derived_draws predict notes plot",
    "BasisSearch": "summary left_out_rms plot",
    "Basis": "save",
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


def phase_tables():
    yield "### Ranges of the parameters\n"
    yield 'A parameter whose 95% interval is wider than "too wide" is `undetermined`.\n'
    yield "| Model | Parameter | From | To | Too wide |\n|---|---|--:|--:|--:|"
    for name, model in models.MODELS.items():
        for p in model.parameters:
            yield f"| {name} | {p.name} | {p.low:g} | {p.high:g} | {p.vague:g} |"
    yield "\n### Usual names of columns\n"
    for role, names in tables._MAGNITUDE.items():
        other = tables._POLARIZATION[role]
        yield f"- `{role}`: {names}" + (f"; for polarization, {other}" if other != names else "")
    yield f"- `time`, in order of preference: {tables._TIMES}\n"


def commands():
    """Each command's options, of which those that it shares with `pyfh fit` are only named."""
    yield "## The command line\n"
    seen = set()
    for name, command in sorted(app.commands.items(), key=lambda item: item[0] != "fit"):
        yield f"### pyfh {name}\n\n{command.help}\n"
        context, shared = click.Context(command), []
        options = [p for p in command.params if isinstance(p, click.Option)]
        for flags, text in (option.get_help_record(context) for option in options):
            if (flags, text) in seen:
                shared.append(f"`{flags.split()[0]}`")
            else:
                yield f"- `{flags}`: {text}"
            if name == "fit":
                seen.add((flags, text))
        yield f"\nAs for `pyfh fit`: {', '.join(shared)}.\n" if shared else ""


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
    return "\n".join([*parts, *phase_tables(), *commands()]).rstrip() + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")

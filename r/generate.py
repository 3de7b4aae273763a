"""Write the R package's functions and help pages from Python's signatures and docstrings.

Run `python r/generate.py` after a change to either. A test fails until that is done.
"""

import ast
import inspect
import re
import textwrap
import tomllib
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pyfh
from pyfh.sae import registry
from pyfh.sae.assess.checks import Checks
from pyfh.sae.batch.result import Batch
from pyfh.sae.fit.sampled import Fit
from pyfh.sae.models import Model
from pyfh.sae.release.result import Release

FOLDER = Path(__file__).parent
NOTE = "Written by r/generate.py from the Python package: do not edit."
#: Where the name in snake case would hide one of R's own, or mean nothing in R.
RENAMED = {"load": "load_fit", "save": "save_fit", "by": "by_group", "function": "fun"}
RENAMED["to_geodataframe"] = "to_sf"
#: R's generics, which get a method.
GENERICS = ("aggregate", "plot")
#: What is for pyfh's own use, or has a method in R/methods.R.
LEFT_OUT = ("FormulaTerm", "parameters", "replayed", "warn_unless_converged", "summary")
#: The results whose members, reached with `$`, are listed on the page of what returns them.
RESULTS = {"check": Checks, "fit_many": Batch, "release": Release}
#: What only R needs to be told.
IN_R = {
    "fit": "A fit, as from `FayHerriot` or `UnitLevel`.",
    "formula": "A formula, such as ``y ~ x + (1 | region)``, or its text.",
    "data": "A data frame or an sf object.",
    "records": "A data frame with a row for each sampled unit, or a design of the survey package, "
    "which then gives the weights, strata, clusters or replicates.",
    "method": 'By default the posterior is sampled. ``"integrate"`` gives it by quadrature, and '
    '``"reml"``, ``"ml"`` or ``"fh"`` the EBLUP. Or a sampler: see Sampling.',
}
#: For arguments that their docstring does not explain.
USUAL = {
    "geojson": "A map: an sf object, or the path of GeoJSON, a shapefile or a GeoPackage.",
    "key": "The map's column that names the areas. By default, the one that matches most of them.",
    "level": "The intervals' level.",
    "path": "The file's path.",
    "progress": "Whether to show a progress bar. By default a long run has one in a terminal.",
    "seed": "A whole number, to repeat the draws. ``set.seed()`` has no effect on them.",
}
NAMESPACE = """export(install_pyfh, pyfh, pyfh_available, pyfh_call, pyfh_data)
importFrom(stats, aggregate, coef)
importFrom(utils, .DollarNames)
S3method("$", pyfh_module)
S3method("$", pyfh_object)
S3method(.DollarNames, pyfh_object)
S3method(as.data.frame, pyfh_object)
S3method(print, pyfh_object)
S3method(summary, pyfh_object)
S3method(coef, pyfh_fit)
S3method(posterior::as_draws, pyfh_fit)
"""


@dataclass
class Function:
    """An R function. ``formals`` maps each argument to its default in R, if it has one."""

    name: str
    formals: dict[str, str | None]
    body: str
    doc: str
    helps: dict[str, str] = field(default_factory=dict)
    sections: dict[str, str] = field(default_factory=dict)

    def call(self, start: str) -> str:
        # The spaces within an argument are kept from breaking.
        each = [
            n if x is None else f"{n} = {x}".replace(" ", "\0") for n, x in self.formals.items()
        ]
        text = textwrap.fill(
            f"{start}({', '.join(each)})", 80, subsequent_indent="    ", break_long_words=False
        )
        return text.replace("\0", " ")


def r_name(name: str) -> str:
    return RENAMED.get(name) or re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


def r_value(value: Any) -> str:
    if isinstance(value, dict):
        return f"list({', '.join(f'{r_value(str(k))} = {r_value(x)}' for k, x in value.items())})"
    if isinstance(value, list | tuple):
        return f"c({', '.join(map(r_value, value))})" if value else "NULL"
    if value is None or isinstance(value, bool):
        return "NULL" if value is None else str(value).upper()
    return f'"{value}"' if isinstance(value, str) else f"{value:.15g}".replace("inf", "Inf")


def formals(call: Any, options: tuple[str, ...] | None = None) -> dict[str, str | None]:
    """``options`` are the registry's names that stand for ``**options``."""
    found: dict[str, str | None] = {}
    parameters = inspect.signature(call).parameters
    open_ended = options is None and any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    for name, p in parameters.items():
        if open_ended and p.kind is p.KEYWORD_ONLY:
            found["..."] = None  # Before the dots, R would take se= to be short for seed=.
        if p.kind is p.VAR_KEYWORD and options is not None:
            found |= {x: r_value(registry.OPTIONS[x].default) for x in options if x not in found}
        elif p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            found["..."] = None
        elif name != "self":
            name = RENAMED[name] if name == "function" else name
            found[name] = None if p.default is p.empty else r_value(p.default)
    return found


def spans(text: str) -> list[str]:
    """Prose and code, by turns."""
    return re.split(r"``?([^`]+)``?", text)


def described(call: Any) -> tuple[str, dict[str, str], dict[str, str]]:
    """A docstring's prose, what it says of each argument, and its other sections."""
    doc, *parts = re.split(r"^(\w+)\n-{3,}\n", inspect.getdoc(call) or "", flags=re.M)
    sections, helps = dict(zip(parts[::2], parts[1::2], strict=True)), {}
    listed = dict(re.findall(r"^(\w.*)\n((?: {4}.*\n?)+)", sections.pop("Parameters", ""), re.M))
    sentences = re.split(r"(?<=\.) (?=[A-Z`])", " ".join(doc.split()))
    for name, p in inspect.signature(call).parameters.items():
        entries = [text for names, text in listed.items() if name in names.split(", ")]
        said = entries or [
            x for x in sentences if re.search(rf"\b{name}\b", " ".join(spans(x)[1::2]))
        ]
        many = p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        if said:
            helps["..." if many else RENAMED[name] if name == "function" else name] = " ".join(said)
    return doc, helps, sections


def model(name: str, kind: type[Model]) -> Function:
    options = tuple(registry.OPTIONS) if kind is pyfh.FayHerriot else registry.FOR_RECORDS
    doc, helps, sections = described(kind)
    # In R the options are arguments like the others.
    vectors = "An argument that stands for a column takes its name, a vector or one number."
    doc = re.sub(r"The ``options`` are those of.*?(?=\n\n|$)", vectors, doc, flags=re.S)
    sampling, sample_helps, _ = described(kind.sample)
    from_registry = {x: registry.OPTIONS[x] for x in options}
    helps = (
        sample_helps
        | helps
        | {
            x: f"{o.help} One of {', '.join(map(r_value, o.metavar.split('|')))}."
            if "|" in o.metavar
            else o.help
            for x, o in from_registry.items()
        }
        | IN_R
    )
    own = formals(kind, options) | formals(kind.sample)
    sections |= {"Sampling": sampling, "Returns": "A fit: see `pyfh_fit`."}
    body = f"fit_model(pyfh${name}, {arguments(name, own)})"
    return Function(r_name(name), own, body, doc, helps, sections)


def arguments(name: str, own: dict[str, str | None]) -> str:
    if "records" in own:
        return f"with_design(supplied(), names(formals({r_name(name)})))"
    return "gathered(supplied())" if list(own) == ["..."] else "supplied()"


def function(name: str, call: Any) -> Function:
    if isinstance(call, type) and issubclass(call, Model):
        return model(name, call)
    own, (doc, helps, sections) = formals(call), described(call)
    kinds = [p.kind for p in inspect.signature(call).parameters.values()]
    # What comes before *args can be given only by its position.
    before = (
        list(own)[: list(own).index("...")] if inspect.Parameter.VAR_POSITIONAL in kinds else []
    )
    given = arguments(name, own) + (f", {r_value(before)}" if before else "")
    helps |= {x: IN_R[x] for x in ("formula", "data", "records")}
    return Function(r_name(name), own, f"invoke(pyfh${name}, {given})", doc, helps, sections)


def method(name: str, call: Any) -> Function:
    doc, helps, sections = described(call)
    first, last = ("x", {"...": None}) if name in GENERICS else ("fit", {})
    own = {first: None, **formals(call), **last}
    helps |= {first: IN_R["fit"]} | dict.fromkeys(last, "Nothing: any other argument is an error.")
    body = f'invoke(member({first}, "{name}"), supplied()[-1])'
    return Function(r_name(name), own, body, doc, helps, sections)


def members(kind: type) -> dict[str, Any]:
    """The public methods and properties that have a docstring."""
    return {
        name: found
        for name, found in inspect.getmembers(kind)
        if not name.startswith("_")
        and (inspect.isfunction(found) or isinstance(found, property | cached_property))
        and inspect.getdoc(found)
    }


def functions() -> list[Function]:
    public = {name: getattr(pyfh, name) for name in dir(pyfh)}
    found = [
        function(name, call)
        for name, call in public.items()
        if callable(call) and name not in LEFT_OUT and not name.endswith(("Error", "Warning"))
    ]
    found += [
        method(name, call)
        for name, call in members(Fit).items()
        if inspect.isfunction(call) and name not in LEFT_OUT
    ]
    for made in found:
        if result := RESULTS.get(made.name):
            lines = [f"``${name}``: {inspect.getdoc(x)}" for name, x in members(result).items()]
            made.sections["Returns"] = "\n\n".join([inspect.getdoc(result) or "", *lines])
    return found


def escaped(text: str) -> str:
    return re.sub(r"([\\%{}])", r"\\\1", text)


def rd(text: str, pages: set[str]) -> str:
    """A docstring in R's markup, with R's names and values."""

    def code(span: str) -> str:
        span = " ".join(span.split())
        name = span.removeprefix("pyfh.").removesuffix("()")
        if r_name(name) in pages and (name != span or name != r_name(name) or "_" in name):
            return rf"\code{{\link{{{r_name(name)}}}}}"
        keyword, value = re.fullmatch(r"(\w+=)?(.*)", span).groups("")  # type: ignore[union-attr]
        try:
            span = keyword.replace("=", " = ") + r_value(ast.literal_eval(value))
        except (SyntaxError, ValueError, TypeError):
            span = names(span)
        return rf"\verb{{{escaped(span)}}}"

    def names(prose: str) -> str:
        prose = re.sub(r"pyfh\.(\w+)(?=\()", lambda found: r_name(found[1]), prose)
        return re.sub(r"\b(True|False|None)\b", lambda x: r_value(ast.literal_eval(x[0])), prose)

    parts = spans(textwrap.dedent(text).strip())
    return "".join(code(x) if k % 2 else escaped(names(x)) for k, x in enumerate(parts))


def page(made: Function, pages: set[str], about: dict[str, str]) -> str:
    generic = made.name in GENERICS
    name = f"{made.name}.pyfh_fit" if generic else made.name
    start = rf"\method{{{made.name}}}{{pyfh_fit}}" if generic else made.name
    # Neighbours of which the same is said share an entry.
    entries: list[tuple[list[str], str]] = []
    for argument in made.formals:
        said = " ".join((USUAL | made.helps).get(argument, "See the description.").split())
        if entries and entries[-1][1] == said:
            entries[-1][0].append(argument)
        else:
            entries.append(([argument], said))
    items = "".join(f"\\item{{{', '.join(x)}}}{{{rd(said, pages)}}}\n" for x, said in entries)
    title = about.get("title") or made.doc.splitlines()[0].replace("`", "").rstrip(".")
    blocks = {
        "name": name,
        "alias": name,
        "title": escaped(title),
        "description": f"\n{rd(made.doc, pages)}\n",
        "usage": f"\n{made.call(start).replace('%', escaped('%'))}\n",
        "arguments": f"\n{items}",
    }
    for heading, text in made.sections.items():
        blocks["value" if heading == "Returns" else f"section{{{heading}}}"] = (
            f"\n{rd(text, pages)}\n"
        )
    if "example" in about:
        example = about["example"].replace("\\", "\\\\").replace("%", r"\%")
        blocks["examples"] = (
            "\n\\dontshow{if (pyfh_available()) withAutoprint(\\{}\n"
            f"{example}\\dontshow{{\\}})}}\n"
        )
    return in_rd(blocks)


def in_rd(blocks: dict[str, str]) -> str:
    return f"% {NOTE}\n" + "".join(
        f"\\{key}{{{text}}}\n" for key, text in blocks.items() if text.strip()
    )


def data_page(pages: set[str]) -> str:
    blocks = {
        "name": "pyfh_data",
        "alias": "pyfh_data",
        "title": "Example data",
        "description": "A data frame, or a list where the data have several parts.",
        "usage": "pyfh_data(name)",
        "arguments": r"\item{name}{One of the names below.}",
    }
    for name in pyfh.datasets.__all__:
        doc = inspect.getdoc(getattr(pyfh.datasets, name)) or ""
        blocks[f"section{{{name}}}"] = f"\n{rd(doc, pages)}\n"
    return in_rd(blocks)


def files() -> dict[Path, str]:
    """What each file that is written here should hold."""
    found = functions()
    pages = {made.name for made in found if made.name not in GENERICS} | {"pyfh_fit"}
    about = tomllib.loads((FOLDER / "examples.toml").read_text("utf-8"))
    code, namespace, written = [f"# {NOTE}\n"], [f"# {NOTE}\n{NAMESPACE}"], {}
    for made in found:
        generic = made.name in GENERICS
        name = f"{made.name}.pyfh_fit" if generic else made.name
        code.append(f"{made.call(f'{name} <- function')} {{\n  {made.body}\n}}\n")
        namespace.append(f"S3method({made.name}, pyfh_fit)\n" if generic else f"export({name})\n")
        written[f"man/{name}.Rd"] = page(made, pages, about.get(made.name, {}))
    description = (FOLDER / "DESCRIPTION").read_text("utf-8")
    written |= {
        "DESCRIPTION": re.sub(r"(?m)^Version: .*", f"Version: {pyfh.__version__}", description),
        "NAMESPACE": "".join(namespace),
        "R/generated.R": "\n".join(code),
        "man/pyfh_data.Rd": data_page(pages),
    }
    return {FOLDER / name: text for name, text in written.items()}


def written_pages() -> list[Path]:
    return [path for path in FOLDER.glob("man/*.Rd") if NOTE in path.read_text("utf-8")]


if __name__ == "__main__":
    wanted = files()
    for path in written_pages():
        path.unlink()
    for path, text in wanted.items():
        path.write_text(text, "utf-8", newline="\n")

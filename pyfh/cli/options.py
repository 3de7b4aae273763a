"""The options that describe a table and its model, for any command that fits one."""

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass, field, fields, make_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import pyfh
from pyfh.cli.parsing import Argument, Option
from pyfh.errors import InputError, listing
from pyfh.sae.registry import OPTIONS, VALUES, Kind, value_class

if TYPE_CHECKING:
    import pandas as pd

    from pyfh.sae.models import FayHerriot

_UNCERTAINTY = ("se", "variance", "cv", "moe")
_SIGNS = re.compile(r"[-+*/^(`]")
BOUNDS = ("lower", "upper", "total", "total_se", "max_total")


def option(help: str, metavar: str | None = None) -> Any:
    return Option(help=help, metavar=metavar)


def names(values: list[str] | None) -> list[str]:
    """The columns of an option that is repeated, or lists several with commas."""
    return [name.strip() for value in values or () for name in value.split(",") if name.strip()]


def several(text: str | None) -> list[str]:
    """The columns of ``county,age``. One whose own name has a comma goes in backticks."""
    parts = re.findall(r"\s*`([^`]*)`\s*|([^,]+)", text or "")
    return [quoted or bare.strip() for quoted, bare in parts]


def labels(table: "pd.DataFrame", text: str | None) -> Any:
    """A column of labels, or a list of several, as the table spells them."""
    found = [column(table, name) for name in several(text)]
    return found if found[1:] else next(iter(found), None)


def amount(text: str | None) -> Any:
    """A number, ``north=10,south=20`` as a mapping, or else a column's name."""
    if text is None:
        return None
    try:
        if "=" not in text:
            return float(text)
        pairs = [part.rpartition("=") for part in text.split(",")]
        amounts = {group.strip(): float(number) for group, _, number in pairs}
    except ValueError:
        if "=" in text or re.fullmatch(r"[\d,. ]+", text):
            raise InputError(
                f"{text!r} is not a number: write it like 1402300.5, with no separators, or by "
                "group like north=10,south=20"
            ) from None
        return text
    if len(amounts) < len(pairs):
        raise InputError(f"{text!r} names a group twice")
    return amounts


def correlations(texts: list[str] | None) -> Any:
    """``0.8,0.6`` as a list, ``a:b=cov`` as a mapping, or one number or column."""
    parts = names(texts)
    if any("=" in part for part in parts):
        return {key: amount(text) for key, text in _pairs(texts).items()}
    return [amount(part) for part in parts] if parts[1:] else amount(next(iter(parts), None))


def _pairs(values: list[str] | None) -> dict[str, str]:
    """``x=x_se,z=z_se`` as a mapping."""
    pairs = [part.partition("=") for part in names(values)]
    if not all(key and value for key, _, value in pairs):
        raise InputError(f"write {','.join(values or ())!r} as NAME=COLUMN")
    return {key.strip(): value.strip() for key, _, value in pairs}


def parse_value(text: str | None) -> Any:
    """``half_cauchy:5`` or ``HalfCauchy(scale=5)`` as an object; other text is the model's."""
    parts = re.fullmatch(r"(?:pyfh\.)?([\w-]+)(?::(.*)|\((.*)\))?", (text or "").strip())
    classes = {name.lower(): name for name in VALUES}
    if not parts or not (name := classes.get(re.sub("[_-]", "", parts[1].lower()))):
        return text
    try:
        call: Any = ast.parse(f"prior({parts[2] or parts[3] or ''})", mode="eval").body
        keywords = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
        return value_class(name)(*map(ast.literal_eval, call.args), **keywords)
    except InputError:
        raise
    except (SyntaxError, ValueError, TypeError, AttributeError):
        arguments = ",".join(field.name for field in fields(value_class(name))[:2])
        raise InputError(f"write {text!r} as {parts[1]}:{arguments}") from None


Text = str | None
Several = list[str] | None


def _registered() -> type:
    """A dataclass with a field for each option of a model."""
    entries = []
    for name, entry in OPTIONS.items():
        kind: Any = Several if entry.kind in (Kind.COLUMNS, Kind.VALUES, Kind.PAIRS) else Text
        kind = float if entry.kind is Kind.NUMBER else kind
        annotation = Annotated[kind, option(entry.help, entry.metavar)]
        entries.append((name, annotation, field(default=entry.default)))
    return make_dataclass("Registered", entries, kw_only=True)


def _of_kind(kind: Kind) -> list[str]:
    return [name for name, entry in OPTIONS.items() if entry.kind is kind]


@dataclass(kw_only=True)
class NeighbourOptions:
    """The arguments of `BYM2` and `SAR`."""

    neighbours: Annotated[Path | None, option("A table of pairs, or a map.", "FILE")] = None
    neighbours_key: Annotated[Text, option("The map's property that names the areas.", "NAME")] = (
        None
    )
    neighbours_subset: Annotated[
        bool, Option("--neighbours-subset", help="Leave out pairs with areas outside the table.")
    ] = False

    def effects_of(self, words: Several) -> list[Any] | None:
        spatial = [word for word in names(words) if word.lower() in ("bym2", "sar")]
        if bool(spatial) != bool(self.neighbours):
            raise InputError("--effects bym2 or sar, and --neighbours, need each other")
        return [self._spatial(w) if w in spatial else parse_value(w) for w in names(words)] or None

    def _spatial(self, word: str) -> Any:
        from pyfh.sae.inputs.neighbours import opened

        given: Any = {"key": self.neighbours_key, "subset": self.neighbours_subset}
        return value_class(word.upper())(opened(self.neighbours), **given)


@dataclass(kw_only=True)
class ConstraintOptions:
    """The arguments of `Constraints`, under the same names."""

    lower: Annotated[Text, option("Lower bounds: a column or a number.", "VALUE")] = None
    upper: Annotated[Text, option("Upper bounds.", "VALUE")] = None
    total: Annotated[
        Text, option("The areas' sum: a number, a column, or GROUP=NUMBER,... with --by.", "VALUE")
    ] = None
    total_se: Annotated[Text, option("Its standard error, if it has one.", "VALUE")] = None
    max_total: Annotated[Text, option("The most that they may sum to.", "VALUE")] = None
    weights: Annotated[Text, option("Weights in every sum.", "COLUMN")] = None
    by: Annotated[Text, option("Groups that each have a total.", "COLUMNS")] = None
    restrict: Annotated[str, option("What the constraints restrict.", "bounds|posterior|prior")] = (
        "bounds"
    )

    @property
    def responses(self) -> list[str]:
        from pyfh.sae.inputs.formulas import by_response

        return list(by_response(getattr(self, "formula", "y ~ 1")))

    def parsed(self, text: Text) -> Any:
        """An `amount`. Several responses may have one each: ``a_se,b_se`` or ``a=a_se,b=b_se``."""
        parts = names([text or ""])
        if len(self.responses) > 1 and any("=" in part for part in parts):
            return {key: amount(value) for key, value in _pairs(parts).items()}
        if len(self.responses) == len(parts) > 1 and not re.fullmatch(r"[\d,. ]+", text or ""):
            return dict(zip(self.responses, map(amount, parts), strict=True))
        return amount(text)

    def constraints(self, table: "pd.DataFrame") -> Any:
        bounds = {name: column(table, self.parsed(getattr(self, name))) for name in BOUNDS}
        if bounds["total"] is not None or bounds["max_total"] is not None:
            bounds |= self.sums(table)
        if any(value is not None for value in bounds.values()) or self.restrict != "bounds":
            return pyfh.Constraints(**bounds, restrict=self.restrict)
        return None

    def sums(self, table: "pd.DataFrame") -> dict[str, Any]:
        """The weights and groups of a total."""
        return {"weights": column(table, self.parsed(self.weights)), "by": labels(table, self.by)}


@dataclass(kw_only=True)
class ModelOptions(NeighbourOptions, ConstraintOptions, _registered()):  # type: ignore[misc]
    """The arguments of `read_table`, `FayHerriot` and `Constraints`, under the same names."""

    file: Annotated[Path, Argument(help="A table: text, a workbook, Stata, SAS, SPSS, R, Parquet.")]
    formula: Annotated[str, option('Such as "acres ~ corn + C(region)".', "FORMULA")]

    join: Annotated[list[Path] | None, option("Join this file by area; repeatable.", "FILE")] = None
    add_areas: Annotated[
        bool, Option("--add-areas", help="Predict the areas that only a joined file has.")
    ] = False
    sheet: Annotated[Text, option("The sheet, or the file in a ZIP archive.", "NAME")] = None
    encoding: Annotated[Text, option("The text's encoding, such as cp1250.", "NAME")] = None
    separator: Annotated[Text, option("The field separator, or tab.", "CHARACTER")] = None
    decimal: Annotated[Text, option("The decimal mark.", ".|,")] = None
    missing: Annotated[Several, option("A mark for a missing number; repeatable.", "TEXT")] = None
    text: Annotated[Several, option("Columns that stay text.", "COLUMNS")] = None
    numbers: Annotated[Several, option("Columns that must be numbers.", "COLUMNS")] = None
    leave_out: Annotated[Several, option("A row that is no area; repeatable.", "AREA")] = None
    keep_totals: Annotated[
        bool, Option("--keep-totals", help="Keep the rows that look like totals.")
    ] = False

    @property
    def response(self) -> str | None:
        """The column of direct estimates, unless the formula computes them."""
        from pyfh.sae.inputs.formulas import response_name

        return response_name(self.formula)

    def model(self) -> "FayHerriot":
        """Read the files and build the model."""
        table = self.read()
        return pyfh.FayHerriot(self.formula, table, **self.arguments(table))

    def read(
        self, groups: Several = None, amounts: Several = None, each: Several = None
    ) -> "pd.DataFrame":
        """The table. The arguments are a command's other columns of labels and of numbers."""
        groups = [x for text in (self.by, self.nested_in, *(groups or [])) for x in several(text)]
        # Files are joined by the first of an area's columns, and by the others that they share.
        area, within = next(iter(several(self.area)), None), several(self.area)[1:]
        given = [
            *(getattr(self, name) for name in (*_of_kind(Kind.NUMBERS), *BOUNDS, "weights")),
            *(v for name in _of_kind(Kind.COLUMNS) for v in _pairs(getattr(self, name)).values()),
            *(amounts or ()),
        ]
        # The columns in an expression are checked by the model, once the table is known.
        values = [
            x for v in map(self.parsed, given) for x in (v.values() if isinstance(v, dict) else [v])
        ]
        values += self.responses if len(self.responses) > 1 else []
        numbers = [v for v in values if isinstance(v, str) and not _SIGNS.search(v)]
        table = pyfh.read_table(
            self.file,
            area=area,
            join=self.join or (),
            add_areas=self.add_areas,
            text=[*groups, *within, *names(self.text)],
            numbers=[*filter(None, [self.response]), *numbers, *names(self.numbers)],
            missing=self.missing or (),
            decimal=self.decimal,
            separator=self.separator,
            sheet=self.sheet,
            encoding=self.encoding,
            each=[*(each or ()), *within, *filter(None, [self.time])],
            leave_out=self.leave_out or (),
            keep_totals=self.keep_totals,
        )
        table.index += 1
        return table

    def arguments(self, table: "pd.DataFrame") -> dict[str, Any]:
        """The keyword arguments of `FayHerriot` for a table from `read`."""
        readers: dict[Kind, Callable[[Any], Any]] = {
            Kind.NUMBERS: lambda text: column(table, self.parsed(text)),
            Kind.LABELS: lambda text: labels(table, text),
            Kind.COLUMNS: lambda texts: (
                {key: column(table, amount(text)) for key, text in _pairs(texts).items()} or None
            ),
            Kind.VALUE: parse_value,
            Kind.VALUES: self.effects_of,
            Kind.PAIRS: correlations,
        }
        arguments = {name: getattr(self, name) for name in OPTIONS}
        for kind, read in readers.items():
            arguments |= {name: read(arguments[name]) for name in _of_kind(kind)}
        arguments |= self._uncertainty(table, arguments)
        arguments["constraints"] = self.constraints(table)
        if self.keep_totals:
            arguments["keep_totals"] = True
        return arguments | {"area": arguments["area"] or _likely_area(table)}

    def companion(self, table: "pd.DataFrame", kind: str) -> str | None:
        """The response's ``se`` or ``flag`` column, such as an agency's download is given."""
        from pyfh.io.columns import match_column

        return self.response and match_column(table.columns, f"{self.response}_{kind}")

    def _uncertainty(self, table: "pd.DataFrame", arguments: dict[str, Any]) -> dict[str, Any]:
        given = {name: arguments[name] for name in _UNCERTAINTY if arguments[name] is not None}
        if not given and (companion := self.companion(table, "se")):
            given = {"se": companion}
        columns = [name for name in given.values() if isinstance(name, str)]
        empty = [repr(name) for name in columns if name in table and table[name].isna().all()]
        by_size = self.transform == "arcsine" or self.statistic in ("proportion", "shares")
        if (empty or not given) and not by_size and self.likelihood in (None, "normal"):
            raise InputError(
                f"the fit needs standard errors{f', and {listing(empty)} is empty' * bool(empty)}: "
                "give a column of them with --se, --variance, --cv or --moe, from another file "
                "(--join) if need be"
            )
        return given


def column(table: "pd.DataFrame", value: Any) -> Any:
    """A column's name as the table spells it; arithmetic, or anything but text, as it is."""
    from pyfh.sae.inputs.columns import is_computed

    named = isinstance(value, str) and not is_computed(value, table.columns)
    return pyfh.io.find_column(table, value) if named else value


def _likely_area(table: "pd.DataFrame") -> str | None:
    """A text column called "area", or else the first column if it names every row."""
    from pyfh.io.columns import match_column

    named, first = match_column(table.columns, "area"), table.columns[0]
    if named and table[named].dtype.kind == "O":
        return named
    return first if table[first].dtype.kind == "O" and table[first].is_unique else None

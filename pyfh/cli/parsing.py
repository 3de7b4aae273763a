"""Commands from annotated functions, through click.

typer does the same, but takes a third as long as pandas to start.
"""

import gc
import inspect
import sys
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from importlib import import_module
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, get_args, get_origin

import click

Command = Callable[..., None]


class Option:
    """What `Annotated` adds to a parameter. Without ``flags``, the option has its name."""

    def __init__(self, *flags: str, help: str, metavar: str | None = None) -> None:
        self.flags, self.help, self.metavar = flags, help, metavar


class Argument(Option):
    """A parameter that is given by its position."""


class Commands(click.Group):
    def __init__(self, help: str) -> None:
        super().__init__(help=help, no_args_is_help=True)

    def add(self, function: Command, name: str | None = None) -> Command:
        """Make a function a command. The fields of its dataclass parameters are options too."""
        own = inspect.signature(function).parameters.values()
        groups: dict[str, Any] = {p.name: p.annotation for p in own if is_dataclass(p.annotation)}
        flat = [
            inner
            for p in own
            for inner in (
                inspect.signature(p.annotation).parameters.values() if p.name in groups else [p]
            )
        ]

        def call(**given: Any) -> None:
            # click gives a repeatable option as a tuple.
            given = {k: list(v) or None if isinstance(v, tuple) else v for k, v in given.items()}
            for key, group in groups.items():
                given[key] = group(**{field.name: given.pop(field.name) for field in fields(group)})
            _import_pandas()
            function(**given)

        described = [(p.name, get_args(p.annotation)[-1]) for p in flat]
        positional = [f"{n.upper()}: {a.help}" for n, a in described if isinstance(a, Argument)]
        text = "\n\n".join([inspect.getdoc(function) or "", *positional])
        parameters = list(map(_parameter, flat))
        name = name or function.__name__
        self.add_command(click.Command(name, callback=call, params=parameters, help=text))
        return function


def _import_pandas() -> None:
    """It makes no garbage, and looking for some, then and at exit, would slow a small fit."""
    if "pandas" not in sys.modules:
        gc.disable()
        import_module("pandas")
        gc.freeze()
        gc.enable()


def _only_one(context: click.Context, option: click.Parameter, values: tuple[Any, ...]) -> Any:
    if len(set(values)) > 1:
        raise click.UsageError(
            f"{option.opts[0]} takes one value, and was given {' and '.join(map(str, values))}: "
            "run the command once for each"
        )
    return values[0] if values else None


def _parameter(parameter: inspect.Parameter) -> click.Parameter:
    assert get_origin(parameter.annotation) is Annotated
    kind, about = get_args(parameter.annotation)
    if isinstance(kind, UnionType):
        [kind] = set(get_args(kind)) - {NoneType}
    repeated = get_origin(kind) is list
    kind = get_args(kind)[0] if repeated else kind
    settings: dict[str, Any] = {"required": parameter.default is parameter.empty}
    if not settings["required"]:
        settings["default"] = parameter.default
    if kind is not bool:
        settings["type"] = click.Path(path_type=Path) if kind is Path else kind
    if isinstance(about, Argument):
        return click.Argument([parameter.name], **settings)
    dashed = parameter.name.replace("_", "-")
    flags = about.flags or [f"--{dashed}/--no-{dashed}" if kind is bool else f"--{dashed}"]
    if kind is bool:
        settings["is_flag"] = True
    elif not repeated:
        # click would keep the last of several values, in silence.
        default = settings.get("default")
        settings |= {"callback": _only_one, "default": None if default is None else [default]}
        if settings["required"]:
            del settings["default"]
    return click.Option(
        [*flags, parameter.name],
        help=about.help,
        metavar=about.metavar,
        multiple=repeated or kind is not bool,
        show_default=kind is not bool,
        **settings,
    )

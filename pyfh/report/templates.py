"""The pages' templates, which escape all that they are given."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, Template


@cache
def template(name: str) -> Template:
    loader = PackageLoader("pyfh.report", ".")
    options = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    return options.get_template(name)

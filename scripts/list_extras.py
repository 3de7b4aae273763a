"""Print the requirements of these extras, such as test,docs, without pyfh itself."""

import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))


def requirements(extras: str) -> Iterator[str]:
    for extra in extras.split(","):
        for name in PROJECT["project"]["optional-dependencies"][extra]:
            yield from requirements(name[5:-1]) if name.startswith("pyfh[") else [name]


if __name__ == "__main__":
    print(*requirements(sys.argv[1]), sep="\n")

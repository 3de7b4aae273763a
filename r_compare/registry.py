"""The parity cases and benchmarks. Every module in ``cases/`` is loaded, and registers its own."""

from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from pkgutil import iter_modules
from typing import Generic, TypeVar

from pyfh.errors import InputError
from r_compare import cases
from r_compare.parity import Check
from r_compare.timing import Race

T = TypeVar("T")
Case = Callable[[bool], Iterable[T]]


class Registry(Generic[T]):
    """Named functions that take ``quick`` and yield their checks or races."""

    def __init__(self) -> None:
        self._cases: dict[str, Case[T]] = {}

    def __call__(self, name: str) -> Callable[[Case[T]], Case[T]]:
        def register(case: Case[T]) -> Case[T]:
            if self._cases.setdefault(name, case) is not case:
                raise ValueError(f"Two cases are named {name!r}.")
            return case

        return register

    def subjects(self) -> dict[str, list[str]]:
        """The names of each subject's cases."""
        for module in (*cases.FIRST, *(module.name for module in iter_modules(cases.__path__))):
            import_module(f"{cases.__name__}.{module}")
        found: dict[str, list[str]] = {}
        for name, case in self._cases.items():
            module = case.__module__.rpartition(".")[2]
            found.setdefault(cases.SUBJECTS.get(module, cases.SMALL_AREAS), []).append(name)
        return found

    def select(self, only: Sequence[str] = ()) -> dict[str, Case[T]]:
        """All the cases, or those with one of these names or subjects."""
        subjects = self.subjects()
        wanted = [case for name in only for case in subjects.get(name, [name])]
        for name in wanted:
            if name not in self._cases:
                choices = ", ".join([*self._cases, *subjects])
                raise InputError(f"No case is named {name!r}. Choose from {choices}.")
        return {name: case for name, case in self._cases.items() if name in wanted or not only}


parity: Registry[Check] = Registry()
benchmark: Registry[Race] = Registry()

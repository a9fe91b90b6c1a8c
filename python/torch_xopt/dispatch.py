"""Takes a call to the first trace that serves it. This is all the Python that a call runs."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ._torch import pytree
from .executable import ArgumentError, Executable, Statistics
from .importer import Formula, Frame, Recipe, compile_formulas
from .report import Report
from .tracing import Signature

NO_FIT = object()


class Route:
    """One trace. The fields of `tracing.Trace` describe the arguments."""

    def __init__(
        self,
        signature: Signature,
        roots: Sequence[Any],
        conditions: Sequence[Formula],
        inputs: int,
        leaves: Recipe,
        structure: pytree.TreeSpec,
        get_executable: Callable[[Sequence[Any]], Executable],
    ) -> None:
        self.gather = signature.compile(roots)
        self._evaluate = compile_formulas(conditions)
        self._inputs, self._structure = inputs, structure
        self._get_leaves = leaves.compile()
        self._get_executable = get_executable
        self.executable: Executable | None = None

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, str | None]:
        """Gives the result, or else why nothing ran."""
        values = self.gather(args, kwargs)
        if values is None:
            return None, "xopt: the arguments differ in their structure, or in a Python value"
        try:
            fits = all(self._evaluate(values))
        except (IndexError, ZeroDivisionError):
            fits = False
        if not fits:
            return None, "xopt: the traced code took another branch at other sizes"
        inputs = values[: self._inputs]
        self.executable = executable = self._get_executable(inputs)
        try:
            outputs = executable(inputs)
        except ArgumentError as error:
            if error.source is not executable:
                raise
            return None, str(error)
        torch.autograd.graph.increment_version([inputs[i] for i in executable.graph.updated])
        return self._structure.unflatten(self._get_leaves(Frame(outputs, (), values))), None


class Dispatcher:
    def __init__(self) -> None:
        self._routes: list[Route] = []
        self._latest: Route | None = None

    def _dispatch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, list[str]]:
        """Gives the result, or else `NO_FIT` and why each route refused."""
        refusals = []
        with torch.no_grad():
            for route in self._routes:
                result, refusal = route.run(args, kwargs)
                if not refusal:
                    self._latest = route
                    return result, []
                refusals.append(refusal)
        return NO_FIT, refusals

    def _dispatch_or_refuse(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result, refusals = self._dispatch(args, kwargs)
        if result is NO_FIT:
            raise ArgumentError("\n".join(dict.fromkeys(refusals)))
        return result

    @property
    def report(self) -> Report:
        """Of the latest call."""
        route = self._latest
        return route.executable.report if route and route.executable else Report()

    @property
    def statistics(self) -> Statistics:
        counts = [route.executable.statistics for route in self._routes if route.executable]
        return Statistics(*map(sum, zip(*counts, strict=True)))
